"""Telling whether records are the very data that a run was made from."""

import numpy as np
import pandas as pd
import polars as pl

from medcas_jax.errors import UserError
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.overlap import stay_digests
from medcas_jax.runs.run import RECALIBRATION, Run

# How far the same records may differ under later cohort rules, which merge or drop some stays.
_PATIENTS_KEPT = 0.9
_STAYS_KEPT = 0.6
_ADDED = 0.02


def is_own(run: Run, cohort: Cohort, *, where_it_was: bool = False) -> bool:
    """Whether this is the run's own data. `where_it_was` says that it came from its path."""
    is_same = cohort.fingerprint == run.origin["fingerprint"]
    if run.origin.get("earlier_rules") and run.split is not None:
        _require_whole_split(run, run.split, cohort, is_same)
        is_same = is_same or _is_nearly_same(run, run.split, cohort, where_it_was)
    return is_same


def is_in(cohort: Cohort, patient_ids: pd.Series) -> np.ndarray:
    """Which stays are of these patients."""
    own, others = (pl.Series(ids, dtype=pl.String) for ids in (cohort.stays["patient_id"], patient_ids))
    return own.is_in(others.implode()).to_numpy(writable=True)


def was_seen(run: Run, cohort: Cohort) -> np.ndarray:
    """Which stays the run had. It had none that can be told, if it kept no digests."""
    if run.stays is None or not len(run.stays):
        return np.zeros(len(cohort.stays), bool)
    digests = stay_digests(cohort)
    return run.stays.take(np.searchsorted(run.stays, digests), mode="clip") == digests


def _is_nearly_same(run: Run, split: pd.DataFrame, cohort: Cohort, where_it_was: bool) -> bool:
    """Whether the cohort has the run's patients and stays, and hardly any others."""
    ids, own = cohort.stays["patient_id"], own_ids(run, split)
    with_row = ids[cohort.stays["is_row"]].drop_duplicates()
    if own.isin(ids).mean() < _PATIENTS_KEPT or (~with_row.isin(split["patient_id"])).mean() > _ADDED:
        return False
    if run.stays is not None and (
        was_seen(run, cohort).mean() < _STAYS_KEPT or len(ids) > (1 + _ADDED) * len(run.stays)
    ):
        return False
    if run.correction is None or where_it_was:
        return True
    # A recalibrated run knows the stays of two sites alike. If their ids collide, only a name tells which.
    learned = split["patient_id"][split["split"].isin(["train", "validation"])]
    is_named = run.origin["trained_on"].get("source") != cohort.source == run.origin["source"]
    return is_named or not own.isin(learned).any()


def _require_whole_split(run: Run, split: pd.DataFrame, cohort: Cohort, is_same: bool) -> None:
    """Format 1 kept no digest of `split.csv`, but a patient whose stays the run knows must be in it."""
    is_known = was_seen(run, cohort) | is_same
    ids = cohort.stays["patient_id"]
    lost = ids[is_known & ~is_in(cohort, split["patient_id"]) & cohort.stays["is_row"]].nunique()
    if run.correction is None:
        is_cut = lost > 0
    else:  # Its list is only of the latest site's patients with a discharge, and perhaps the first site's.
        own = own_ids(run, split)
        is_cut = (
            len(own) < len(split)
            and own.isin(ids[is_known]).mean() >= _PATIENTS_KEPT
            and lost > _ADDED * len(own)
        )
    if is_cut:
        raise UserError(f"The run's split.csv lacks {lost:,} of its patients, as if half copied. Restore it.")


def own_ids(run: Run, split: pd.DataFrame) -> pd.Series:
    """Those of the split that are of the data that the run was last fitted on."""
    return (
        split["patient_id"]
        if run.correction is None
        else split["patient_id"][split["split"] == RECALIBRATION]
    )
