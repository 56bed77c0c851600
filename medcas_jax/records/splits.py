"""Which patients train, choose the stopping epoch, and are held out."""

import dataclasses
import enum
import hashlib

import numpy as np
import pandas as pd

from medcas_jax.codes import groups
from medcas_jax.errors import UserError
from medcas_jax.records.options import Date
from medcas_jax.records.schema import Cohort, FlowStep, Outcome
from medcas_jax.tables import dates

_FEWEST_TO_SPLIT = 10
_TEST_SHARE = 0.15


class Split(enum.IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


def split_cohort(cohort: Cohort, seed: int = 0, split_date: Date | None = None) -> tuple[Cohort, np.ndarray]:
    """Splits patients, and returns the cohort to train and score on with one `Split` a patient.

    Without a date that is `cohort` itself. With one, training and validation patients keep only what was
    known before it. Test patients and the numbering of patients are unchanged; that of stays is not.
    """
    if split_date is None:
        return cohort, split_patients(cohort, seed)
    cohort = _hide_from(cohort, _cut_time(cohort, split_date))
    return cohort, split_patients(cohort, seed, split_date)


def split_patients(cohort: Cohort, seed: int = 0, split_date: Date | None = None) -> np.ndarray:
    """Gives each patient a `Split`: 75:10:15, stratified by having a readmission.

    The paper's protocol has 80:5:15, and a source's own splits are kept. With `split_date`, the patients
    first admitted on or after it are the test patients: use `split_cohort`, which also hides what
    happened to the others from then on.

    Raises:
        UserError: If there are too few patients.
    """
    stays = cohort.stays
    patient, is_row = stays["patient"].to_numpy(), stays["is_row"].to_numpy()
    has_row = np.bincount(patient, is_row) > 0
    is_back = np.bincount(patient, is_row & (stays["outcome"].to_numpy() == Outcome.READMITTED)) > 0
    split = np.full(len(has_row), Split.TRAIN, np.int8)
    shares = {Split.TEST: _TEST_SHARE, Split.VALIDATION: cohort.rules.traits.validation_share}
    if has_row.sum() < _FEWEST_TO_SPLIT:
        raise UserError(
            f"Too few patients: {has_row.sum()} in {cohort.source} have a discharge to learn from, and at "
            f"least {_FEWEST_TO_SPLIT} are needed. Give more records, or wider rules."
        )
    if split_date is not None:
        split[_first_admissions(cohort) >= _cut_time(cohort, split_date)] = Split.TEST
        before, after = (np.sum(has_row & (split == part)) for part in (Split.TRAIN, Split.TEST))
        if before < _FEWEST_TO_SPLIT or not after:
            raise UserError(
                f"Too few patients on one side of --split_date: {before} before it and {after} first "
                "admitted from then on. Choose another date."
            )
    elif cohort.source_splits:
        given = _patient_ids(cohort).map(dict(cohort.source_splits)).fillna("train")
        own = given.map({part.name.lower(): part.value for part in Split}).to_numpy(np.int8)
        if {Split.TRAIN, Split.TEST} <= set(own[has_row].tolist()):
            split = own
    if (split == Split.TEST).any():
        has_validation = (split[has_row] == Split.VALIDATION).any()
        shares = {} if has_validation else {Split.VALIDATION: shares[Split.VALIDATION] / (1 - _TEST_SHARE)}
    rng, is_free = np.random.default_rng(seed), split == Split.TRAIN
    for pool in (np.flatnonzero(is_free & has_row), np.flatnonzero(is_free & ~has_row)):
        queue = _interleaved(rng.permutation(pool), is_back)
        for part, share in shares.items():
            count = max(1, round(share * len(pool)))
            split[queue[:count]], queue = part, queue[count:]
    return split


def split_table(cohort: Cohort, split: np.ndarray) -> pd.DataFrame:
    """The rows of `split.csv`."""
    names = np.array([part.name.lower() for part in Split])
    return pd.DataFrame({"patient_id": _patient_ids(cohort), "split": names[split]})


def _patient_ids(cohort: Cohort) -> pd.Series:
    return cohort.stays["patient_id"][cohort.stays["position"] == 0].reset_index(drop=True)


def _first_admissions(cohort: Cohort) -> np.ndarray:
    return cohort.stays["admit_time"].to_numpy()[cohort.stays["position"].to_numpy() == 0]


def _interleaved(patients: np.ndarray, is_back: np.ndarray) -> np.ndarray:
    """Orders patients so that any run of them has the same share of readmitted ones."""
    quantile = np.zeros(len(patients))
    for stratum in (is_back[patients], ~is_back[patients]):
        quantile[stratum] = (np.arange(stratum.sum()) + 0.5) / max(stratum.sum(), 1)
    return patients[np.argsort(quantile, kind="stable")]


def _cut_time(cohort: Cohort, split_date: Date) -> np.datetime64:
    if cohort.shifted_dates:
        raise UserError(
            f"{cohort.source} shifts each patient's dates, so they cannot split it. Drop --split_date."
        )
    return np.datetime64(dates.read_time(split_date, "--split_date"), "s")


def _hide_from(cohort: Cohort, cut: np.datetime64) -> Cohort:
    """Leaves the patients first admitted before `cut` as an extract made at `cut` would show them."""
    stays = cohort.stays
    is_early = (_first_admissions(cohort) < cut)[stays["patient"].to_numpy()]
    is_kept = ~(is_early & (stays["admit_time"] >= cut).to_numpy())
    stays, is_early = stays[is_kept].reset_index(drop=True), is_early[is_kept]
    is_open = is_early & ~(stays["discharge_time"] < cut).to_numpy()
    is_paper = not cohort.rules.traits.follows_discharges
    room = ((cut - stays["admit_time" if is_paper else "discharge_time"]) / pd.Timedelta(days=1)).to_numpy()
    is_cut = is_early & (is_open | (stays["days"].to_numpy() >= room))
    was_row = int(cohort.stays["is_row"].sum())
    stays["next_stay"] = np.append(np.cumsum(is_kept) - 1, -1)[stays["next_stay"].to_numpy()]
    stays.loc[is_cut, ["outcome", "next_stay"]] = Outcome.CENSORED.value, -1
    stays.loc[is_cut, "days"] = 0.0 if is_paper else room[is_cut]
    stays.loc[is_open, ["is_row", "is_live"]] = False
    stays.loc[is_open, "primary_code"] = -1
    for name in stays.columns.intersection(
        ["discharge_time", "length_days", "days", "charlson", "lace", "discharge_status", "service", "text"]
    ):
        stays[name] = stays[name].mask(is_open)
    stays["death_time"] = stays["death_time"].mask(is_early & (stays["death_time"] >= cut))
    stays["followup_end"] = stays["followup_end"].mask(is_early & (stays["followup_end"] > cut), cut)
    row, code = cohort.codes[is_kept].nonzero()
    matrix = groups.incidence(row[~is_open[row]], code[~is_open[row]], (len(stays), len(cohort.code_names)))
    day, rows = str(cut)[:10], int(stays["is_row"].sum())
    return dataclasses.replace(
        cohort,
        stays=stays,
        codes=matrix,
        groups=groups.regroup(matrix, cohort.code_groups, len(cohort.group_names)),
        covariates=cohort.covariates[is_kept].reset_index(drop=True),
        flow=(
            *cohort.flow,
            FlowStep("dropped", "A training patient's, on or after the split date", was_row - rows),
            FlowStep(
                "kept",
                "Discharges after the split by date",
                rows,
                patients=stays["patient"][stays["is_row"]].nunique(),
            ),
        ),
        assumptions=(
            *cohort.assumptions,
            f"Test patients are those first admitted on or after {day}, so their histories are short. "
            "The others are censored on that day, and nothing later is learned from.",
        ),
        fingerprint=hashlib.sha256(f"{cohort.fingerprint} {cut}".encode()).hexdigest()[:16],
    )
