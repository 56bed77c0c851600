"""The cohort: what the rules make of any source, and what every model and report reads."""

import dataclasses
import enum
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

from medcas_jax.records.options import CohortRules

NOTE = pd.StringDtype("python", np.nan)
"""The type of a column of notes. Choosing its rows copies no text."""


class Outcome(enum.IntEnum):
    """What ends the wait after a discharge."""

    CENSORED = 0
    READMITTED = 1
    DIED = 2


class FlowStep(NamedTuple):
    """One line of the cohort flow: how many of `unit` a rule read, dropped, changed or kept.

    `patients` is how many people those visits belong to, on the lines that are totals.
    """

    effect: Literal["read", "dropped", "changed", "kept"]
    reason: str
    number: int
    unit: str = "visits"
    patients: int | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Events:
    """What became known between each discharge and the one before, of S stays and C codes.

    A stay's `event_stay` is its place here, so a cohort's stays can be chosen or copied without these.

    Attributes:
        tables: The names of the tables that were read, other than the visits.
        names: (C,) the codes, sorted.
        labels: (C,) readable words for them.
        rows: One for each stay and code, in order: `code` (a place in `names`); `age_days` (from its latest
            time to the discharge); `first` (value in the stay); `last` (value); `days` (of the stay with one,
            up to 32); and `weeks` (a bit for each week with one, from the discharge back).
        starts: (S + 1,) where each stay's rows begin.
        moments: (S,) when each stay's events close, in days.
    """

    tables: tuple[str, ...]
    names: np.ndarray
    labels: np.ndarray
    rows: pl.DataFrame
    starts: np.ndarray
    moments: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Cohort:
    """Stays in order of patient and admission, with their codes and outcomes.

    Every stay is history for later forecasts. Those with `is_row` are forecast from and scored.

    Attributes:
        stays: One row a stay, with a range index. Columns are always present, and empty where unknown:
            `patient_id`, `visit_id` (text); `patient` (0, 1, ... in order); `position` (0 for a patient's
            first stay); `admit_time`, `discharge_time`; `gap_days` (the wait before this stay on the
            protocol's clock, 0 for a first one); `length_days`; `is_row` (a live discharge that the rules
            keep; under the paper's protocol, every visit); `outcome` (an `Outcome`) and `days` (uncapped by
            the horizon), where `is_row`; `next_stay` (the stay that is the readmission, else -1); `age`;
            `sex` (`F` or `M`), `race`, `insurance`, `admission_type`, `discharge_status`, `service` (text);
            `charlson`; `lace`; `in_hospital` (its discharge is only supposed, as `ReadOptions` asked);
            `is_live` (a live discharge, whatever the rules on age and diagnoses say); `followup_end`;
            `death_time`; `primary_code` (the first-listed diagnosis in `code_names`, else -1); `event_stay`
            where there are events; and `text`
            where notes were read. Unknown text is missing, not "". `service` joins a stay's services
            with `|`. `followup_end` and `death_time` are known only afterwards, and are never inputs.
        codes: Boolean, stays by codes.
        code_names: Sorted, like `icd9cm:4280`.
        code_groups: For each code, the index of its group.
        groups: Boolean, stays by groups.
        group_names: Sorted, like `dx:108`.
        group_labels: For each group, a readable label.
        is_target: For each group, whether it is forecast.
        covariates: The user's own columns, a row a stay, as written: text, unless the source has typed them.
        custom_groups: Code name to group name and label, where `--ccs` or a `code_group` column decided it.
            A saved run keeps this, so that prediction needs neither.
        source_splits: Patient id to `train`, `validation` or `test`, where the source has its own splits.
        rules: The rules that were applied.
        flow: What each rule did.
        assumptions: Sentences that a report must state, such as where follow-up was taken to end.
        source: A short description for reports, with no patient's id and no folder.
        simulated: Whether the patients are invented.
        fingerprint: A digest of the content, the same for any row order or file format.
        recorded: The columns of the plain format that the source has, whether or not any cell is filled.
        records_end: The latest admission or discharge in the source, whatever `as_of` says.
        shifted_dates: Whether each patient's dates are shifted, so that there is no common calendar.
        unlisted_codes: Indices in `code_names` of the ICD codes that the code maps do not list.
        events: Results, drugs and other visits, if the records have any and they were asked for.
        text_encoder: The pretrained model that the user named for reading the notes.
        explanation: What each rule did to the patient that `load_cohort` was asked about.
    """

    stays: pd.DataFrame
    codes: sparse.csr_array
    code_names: np.ndarray
    code_groups: np.ndarray
    groups: sparse.csr_array
    group_names: np.ndarray
    group_labels: np.ndarray
    is_target: np.ndarray
    covariates: pd.DataFrame
    custom_groups: Mapping[str, tuple[str, str]]
    source_splits: Mapping[str, str]
    rules: CohortRules
    flow: tuple[FlowStep, ...]
    assumptions: tuple[str, ...]
    source: str
    simulated: bool
    fingerprint: str
    recorded: frozenset[str] = frozenset()
    records_end: np.datetime64 | None = None
    shifted_dates: bool = False
    unlisted_codes: tuple[int, ...] = ()
    explanation: tuple[str, ...] = ()
    events: Events | None = None
    text_encoder: str | None = None
