"""From a cohort's stays to labelled notes, with each one's count of prior admissions."""

import dataclasses

import numpy as np
import pandas as pd

from medcas_jax.codes.maps import level_two_label
from medcas_jax.errors import UserError
from medcas_jax.evaluation.censoring import Waits
from medcas_jax.records.flow import Ledger
from medcas_jax.records.options import Date
from medcas_jax.records.schema import Cohort
from medcas_jax.records.selection import stays_with
from medcas_jax.records.splits import cut_time
from notes_baseline.data.copies import find_copies
from notes_baseline.data.dataset import NoteRules, NotesDataset, standard_notes

_PSYCHIATRIC_SERVICE = r"psych|mental health|behaviou?ral"
# CCS's chapter of mental illness, and the ICD chapters for data that brings its own groups.
_MENTAL_ILLNESS = (
    *(f"dx:{category}" for category in range(650, 671)),
    *(f"icd9cm:{category}" for category in range(290, 320)),
    "icd10cm:F",
)
_YEAR_SECONDS = 365 * 86_400


def notes_of(
    cohort: Cohort, rules: NoteRules, predicting: bool, split_date: Date | None = None
) -> NotesDataset:
    """Selects and labels the notes. Every stay, selected or not, counts as a readmission."""
    stays, ledger = cohort.stays, Ledger(list(cohort.flow))
    on_service, has_diagnosis = selected(cohort, rules, predicting)
    reasons = {
        "Not on a chosen service": ~on_service,
        "Has none of the index diagnoses": ~has_diagnosis,
        "Has no discharge note": stays["text"].isna().to_numpy(),
    }
    kept = stays["is_row"].to_numpy(copy=True)
    if predicting:  # A note may be written before the discharge is recorded.
        kept |= (stays["discharge_time"].isna() & stays["death_time"].isna()).to_numpy()
    else:
        too_late = f"Too close to the end of the data to be followed for {rules.horizon_days:g} days"
        reasons[too_late] = _days_observable(stays) < rules.horizon_days
    for reason, mask in reasons.items():
        ledger.count("dropped", reason, np.sum(kept & mask), "visits")
        kept &= ~mask
    is_later = None
    if split_date is not None:
        kept, is_later = _by_date(cohort, kept, cut_time(cohort, split_date), rules.horizon_days, ledger)
    ledger.count("kept", "Notes", kept.sum(), "visits", stays["patient"][kept].nunique())

    is_psychiatric = _is_psychiatric(cohort)
    if rules.prior is None and (rules.services or rules.diagnoses):
        rules = dataclasses.replace(rules, prior="selected")
    elif rules.prior is None:
        rules = dataclasses.replace(rules, prior="psychiatric" if is_psychiatric[kept].any() else "all")
    counted = {"selected": on_service & has_diagnosis, "psychiatric": is_psychiatric}
    is_back = Waits.of(cohort, np.arange(len(stays))).readmitted_by(rules.horizon_days)
    notes = stays.assign(
        readmitted=np.nan if predicting else is_back,
        prior_admissions=_count_in_year_before(stays, counted.get(str(rules.prior), np.ones_like(kept))),
    )[kept].assign(diagnosis=_diagnoses(cohort, np.flatnonzero(kept)))
    outcome = (
        f"The outcome is a readmission for any cause within {rules.horizon_days:g} days of discharge. "
        "A patient who dies first is not readmitted."
    )
    assumptions = (
        outcome,
        *ledger.assumptions,
        *(sentence for sentence in cohort.assumptions if "LACE" not in sentence),
    )
    return NotesDataset(
        standard_notes(notes),
        rules,
        tuple(ledger.steps),
        assumptions,
        cohort.source,
        cohort.simulated,
        is_later,
    )


def _by_date(
    cohort: Cohort, kept: np.ndarray, cut: np.datetime64, horizon_days: float, ledger: Ledger
) -> tuple[np.ndarray, np.ndarray]:
    """The stays that are left on either side of `cut`, and which of those are on the later one."""
    days_before = ((cut - cohort.stays["discharge_time"]) / pd.Timedelta(days=1)).to_numpy()
    is_later = days_before <= 0
    is_undecided = kept & ~is_later & (days_before < horizon_days)
    ledger.count(
        "dropped", "Not followed for the whole horizon by --split_date", is_undecided.sum(), "visits"
    )
    rows = np.flatnonzero(kept & ~is_undecided)
    if not 0 < is_later[rows].sum() < len(rows):
        raise UserError("No notes with an outcome are on one side of --split_date. Choose another date.")
    groups = find_copies(standard_notes(cohort.stays.iloc[rows])).groups
    is_seen = is_later[rows] & np.isin(groups, groups[~is_later[rows]])
    ledger.count("dropped", "A training patient's, or a copy, after --split_date", is_seen.sum(), "visits")
    ledger.assumptions.append(
        f"Training notes are those whose outcome was known by {str(cut)[:10]}. Test notes are those of other "
        "patients from then on."
    )
    return np.isin(np.arange(len(kept)), rows[~is_seen]), is_later[rows[~is_seen]]


def selected(cohort: Cohort, rules: NoteRules, predicting: bool) -> tuple[np.ndarray, np.ndarray]:
    """Marks the stays on a chosen service, and those with an index diagnosis."""
    has_diagnosis = np.ones(len(cohort.stays), bool)
    if rules.diagnoses and (cohort.codes.nnz or not predicting):
        has_diagnosis = stays_with(cohort, rules.diagnoses)
    return on_services(cohort.stays["service"], rules, cohort.source, predicting), has_diagnosis


def on_services(services: pd.Series, rules: NoteRules, source: str, predicting: bool) -> np.ndarray:
    """Marks the stays on a chosen service. New notes that name no service are taken to be on one.

    Raises:
        UserError: If there is no such stay.
    """
    if not rules.services or (predicting and services.isna().all()):
        return np.ones(len(services), bool)
    wanted = {name.strip().casefold() for name in rules.services}
    names = services.dropna().unique()
    chosen = [joined for joined in names if wanted & set(joined.casefold().split("|"))]
    if not chosen:
        found = ", ".join(sorted({name for joined in names for name in joined.split("|")})[:30]) or "none"
        raise UserError(
            f"{source} has no service {' or '.join(rules.services)}. Give --service one that it has: {found}."
        )
    return services.isin(chosen).to_numpy()


def _is_psychiatric(cohort: Cohort) -> np.ndarray:
    """By service or primary diagnosis; by any diagnosis where neither is recorded."""
    service, has_primary = cohort.stays["service"], cohort.stays["primary_code"].to_numpy() >= 0
    return (
        service.str.contains(_PSYCHIATRIC_SERVICE, case=False).to_numpy(bool)
        | stays_with(cohort, _MENTAL_ILLNESS, primary=True)
        | (stays_with(cohort, _MENTAL_ILLNESS) & service.isna().to_numpy() & ~has_primary)
    )


def _diagnoses(cohort: Cohort, rows: np.ndarray) -> list[str | None]:
    labels, codes = [level_two_label(name) for name in cohort.code_names], cohort.codes
    joined = []
    for row, primary in zip(rows, cohort.stays["primary_code"].iloc[rows], strict=True):
        chosen = [primary] if primary >= 0 else codes.indices[codes.indptr[row] : codes.indptr[row + 1]]
        joined.append("|".join(sorted({labels[code] or "" for code in chosen} - {""})) or None)
    return joined


def _days_observable(stays: pd.DataFrame) -> np.ndarray:
    """Days from discharge to the end of the data. Follow-up that a death ended would have run on."""
    end = stays["followup_end"].dt.normalize()
    end = end.mask(stays["death_time"].dt.normalize() == end, end.max())
    left = stays[["admit_time", "discharge_time"]].max(axis=1).dt.normalize()
    return (end - left).dt.days.to_numpy()


def _count_in_year_before(stays: pd.DataFrame, counted: np.ndarray) -> np.ndarray:
    seconds = stays["admit_time"].to_numpy("datetime64[s]").astype(np.int64)
    seconds = seconds - seconds.min()
    # One clock for everyone, with more than a year between patients.
    clock = stays["patient"].to_numpy(np.int64) * (seconds.max() + 2 * _YEAR_SECONDS) + seconds
    before = np.append(0, np.cumsum(counted))
    return before[:-1] - before[np.searchsorted(clock, clock - _YEAR_SECONDS)]
