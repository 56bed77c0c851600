"""Which discharges train, choose the stopping epoch, and are held out."""

import dataclasses
import enum
import hashlib
from typing import NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.codes import groups
from medcas_jax.errors import UserError
from medcas_jax.records.options import Date
from medcas_jax.records.schema import Cohort, Outcome
from medcas_jax.tables import dates

_FEWEST_TO_SPLIT = 10
_TEST_SHARE = 0.15


class Split(enum.IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


class Division(NamedTuple):
    """What a model learns from, and what it is tested on.

    Attributes:
        cohort: The records to test on.
        parts: The `Split` of each of its stays.
        known: The records to learn from: `cohort` itself, unless a date hides some. Patients are numbered
            alike in both, and stays are not.
        split: Each patient's `Split` in `known`. Nothing is learned from a test patient.
        date: From when every discharge is tested, whoever's it is.
    """

    cohort: Cohort
    parts: np.ndarray
    known: Cohort
    split: np.ndarray
    date: np.datetime64 | None = None

    @classmethod
    def by_patient(cls, cohort: Cohort, split: np.ndarray) -> Division:
        return cls(cohort, split[cohort.stays["patient"].to_numpy()], cohort, split)

    @property
    def test_rows(self) -> np.ndarray:
        return np.flatnonzero(self.cohort.stays["is_row"].to_numpy() & (self.parts == Split.TEST))


def divide(cohort: Cohort, seed: int = 0, split_date: Date | None = None) -> Division:
    """Splits by patient; or learns from what was known before a date, and tests every discharge from then.

    Raises:
        UserError: If there are too few patients, on either side of the date.
    """
    if split_date is None:
        return Division.by_patient(cohort, split_patients(cohort, seed))
    cut, stays = cut_time(cohort, split_date), cohort.stays
    known, is_tested = _hide_from(cohort, cut), end_times(cohort) >= cut
    before, after = (stays["patient"][stays["is_row"] & side].nunique() for side in (~is_tested, is_tested))
    if before < _FEWEST_TO_SPLIT or not after:
        raise UserError(
            f"Too few patients on one side of --split_date: {before} were discharged before it, and {after} "
            "from then on. Choose another date."
        )
    split = split_patients(known, seed, is_tested=_first_admissions(cohort) >= cut)
    parts = np.where(is_tested, Split.TEST, split[stays["patient"].to_numpy()]).astype(np.int8)
    sentence = (
        f"The model learns from what was known before {str(cut)[:10]}, so follow-up ends then for earlier "
        "discharges. Every discharge from then on is tested, with the patient's earlier stays as history."
    )
    tested = dataclasses.replace(
        cohort, stays=_censored(cohort, cut), assumptions=(*cohort.assumptions, sentence)
    )
    return Division(tested, parts, known, split, cut)


def end_times(cohort: Cohort) -> np.ndarray:
    """When each stay ended, or else when it began."""
    return cohort.stays["discharge_time"].fillna(cohort.stays["admit_time"]).to_numpy()


def split_patients(cohort: Cohort, seed: int = 0, is_tested: np.ndarray | None = None) -> np.ndarray:
    """Gives each patient a `Split`: 75:10:15, stratified by having a readmission.

    The paper's protocol has 80:5:15, and a source's own splits are kept. If `is_tested` marks the test
    patients, the others only train or validate.

    Raises:
        UserError: If there are too few patients.
    """
    has_row, is_back = _strata(cohort)
    split = np.full(len(has_row), Split.TRAIN, np.int8)
    shares = {Split.TEST: _TEST_SHARE, Split.VALIDATION: cohort.rules.traits.validation_share}
    if has_row.sum() < _FEWEST_TO_SPLIT:
        raise UserError(
            f"Too few patients: {has_row.sum()} in {cohort.source} have a discharge to learn from, and at "
            f"least {_FEWEST_TO_SPLIT} are needed. Give more records, or wider rules."
        )
    if is_tested is not None:
        split[is_tested] = Split.TEST
    elif cohort.source_splits:
        given = _patient_ids(cohort).map(dict(cohort.source_splits)).fillna("train")
        own = given.map({part.name.lower(): part.value for part in Split}).to_numpy(np.int8)
        if {Split.TRAIN, Split.TEST} <= set(own[has_row].tolist()):
            split = own
    if is_tested is not None or (split == Split.TEST).any():
        has_validation = (split[has_row] == Split.VALIDATION).any()
        shares = {} if has_validation else {Split.VALIDATION: shares[Split.VALIDATION] / (1 - _TEST_SHARE)}
    rng, is_free = np.random.default_rng(seed), split == Split.TRAIN
    for pool in (np.flatnonzero(is_free & has_row), np.flatnonzero(is_free & ~has_row)):
        queue = _interleaved(rng.permutation(pool), is_back)
        for part, share in shares.items():
            count = max(1, round(share * len(pool)))
            split[queue[:count]], queue = part, queue[count:]
    return split


def fold_patients(cohort: Cohort, count: int, seed: int = 0) -> np.ndarray:
    """Deals patients into folds from 0 to `count - 1`, each with the same share of readmitted ones.

    Raises:
        UserError: If a fold would be empty, or would leave too few to learn from.
    """
    has_row, is_back = _strata(cohort)
    if (size := has_row.sum()) < count or size - -(-size // count) < _FEWEST_TO_SPLIT:
        raise UserError(
            f"Too few patients for --folds={count}: {size} in {cohort.source} have a discharge. "
            "Give more records, or another number."
        )
    queue = np.lexsort((np.random.default_rng(seed).permutation(len(has_row)), ~is_back, ~has_row))
    return np.argsort(queue) % count


def fold_split(cohort: Cohort, folds: np.ndarray, fold: int, seed: int = 0) -> np.ndarray:
    """Each patient's `Split` when one fold is held out."""
    return split_patients(cohort, seed + fold, is_tested=folds == fold)


def fold_names(count: int) -> np.ndarray:
    return np.array([f"fold_{number + 1}" for number in range(count)])


def fold_table(cohort: Cohort, folds: np.ndarray) -> pd.DataFrame:
    """The rows of `split.csv` for a run with folds."""
    return pd.DataFrame({"patient_id": _patient_ids(cohort), "split": fold_names(folds.max() + 1)[folds]})


def split_table(cohort: Cohort, split: np.ndarray) -> pd.DataFrame:
    """The rows of `split.csv`."""
    names = np.array([part.name.lower() for part in Split])
    return pd.DataFrame({"patient_id": _patient_ids(cohort), "split": names[split]})


def _strata(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """Whether each patient has a discharge to forecast from, and a readmission."""
    patient, is_row, outcome = (cohort.stays[name].to_numpy() for name in ("patient", "is_row", "outcome"))
    return np.bincount(patient, is_row) > 0, np.bincount(
        patient, is_row & (outcome == Outcome.READMITTED)
    ) > 0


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


def cut_time(cohort: Cohort, split_date: Date) -> np.datetime64:
    if cohort.shifted_dates:
        raise UserError(
            f"{cohort.source} shifts each patient's dates, so they cannot split it. Drop --split_date."
        )
    return np.datetime64(dates.read_time(split_date, "--split_date"), "s")


def _censored(cohort: Cohort, cut: np.datetime64) -> pd.DataFrame:
    """The stays, with follow-up ending at `cut` for those that ended before it."""
    stays, is_paper = cohort.stays.copy(), not cohort.rules.traits.follows_discharges
    room = ((cut - stays["admit_time" if is_paper else "discharge_time"]) / pd.Timedelta(days=1)).to_numpy()
    following = stays["next_stay"].to_numpy()
    is_back_later = (following >= 0) & (stays["admit_time"].to_numpy()[following] >= cut)
    is_cut = (end_times(cohort) < cut) & (is_back_later | (stays["days"].to_numpy() >= room))
    stays.loc[is_cut, ["outcome", "next_stay"]] = Outcome.CENSORED.value, -1
    stays.loc[is_cut, "days"] = 0.0 if is_paper else room[is_cut]
    return stays


def _hide_from(cohort: Cohort, cut: np.datetime64) -> Cohort:
    """Leaves the patients first admitted before `cut` as an extract made at `cut` would show them."""
    stays = _censored(cohort, cut)
    is_early = (_first_admissions(cohort) < cut)[stays["patient"].to_numpy()]
    is_kept = ~(is_early & (stays["admit_time"] >= cut).to_numpy())
    stays, is_early = stays[is_kept].reset_index(drop=True), is_early[is_kept]
    is_open = is_early & ~(stays["discharge_time"] < cut).to_numpy()
    stays["next_stay"] = np.append(np.cumsum(is_kept) - 1, -1)[stays["next_stay"].to_numpy()]
    stays.loc[is_open, ["outcome", "next_stay"]] = Outcome.CENSORED.value, -1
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
    return dataclasses.replace(
        cohort,
        stays=stays,
        codes=matrix,
        groups=groups.regroup(matrix, cohort.code_groups, len(cohort.group_names)),
        covariates=cohort.covariates[is_kept].reset_index(drop=True),
        fingerprint=hashlib.sha256(f"{cohort.fingerprint} {cut}".encode()).hexdigest()[:16],
    )
