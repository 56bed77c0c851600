"""The stays so far of some discharges: as a cohort of their own, and what is new in them."""

import dataclasses

import numpy as np
from scipy import sparse

from medcas_jax.numerics.ragged import ranges
from medcas_jax.records.schema import Cohort

_STAYS_AT_ONCE = 100_000


def lengths_of(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
    """(N,) how many stays each patient has had, up to and with the one in `rows`."""
    return cohort.stays["position"].to_numpy()[rows] + 1


def cut(cohort: Cohort, rows: np.ndarray, lengths: np.ndarray | None = None) -> tuple[Cohort, np.ndarray]:
    """A cohort with a patient for each of `rows`, and where those stays are in it.

    Each has the `lengths` stays up to that one, by default all.
    """
    lengths = lengths_of(cohort, rows) if lengths is None else lengths
    kept, last = ranges(rows + 1 - lengths, lengths), np.cumsum(lengths) - 1
    patient, position = np.repeat(np.arange(len(rows)), lengths), ranges(np.zeros_like(lengths), lengths)
    stays = cohort.stays.take(kept).reset_index(drop=True)
    following = stays["next_stay"].to_numpy()
    moved = following - kept + np.arange(len(kept))
    stays = stays.assign(
        patient=patient,
        position=position,
        gap_days=stays["gap_days"].where(position > 0, 0),
        next_stay=np.where((following >= 0) & (moved <= last[patient]), moved, -1),
    )
    covariates = cohort.covariates.take(kept).reset_index(drop=True)
    codes, groups = cohort.codes[kept], cohort.groups[kept]
    return dataclasses.replace(cohort, stays=stays, codes=codes, groups=groups, covariates=covariates), last


def up_to(cohort: Cohort, rows: np.ndarray) -> tuple[Cohort, np.ndarray]:
    """A cohort of only the patients of rising `rows`, each up to their last, and where the rows are in it."""
    patient = cohort.stays["patient"].to_numpy()[rows]
    is_last = np.append(patient[1:] != patient[:-1], True)
    own, ends = cut(cohort, rows[is_last])
    return own, rows + (ends - rows[is_last])[np.cumsum(is_last) - is_last]


def parts(lengths: np.ndarray) -> list[np.ndarray]:
    """The places of histories to `cut` together: few enough to hold, and of like lengths, which pack well."""
    order = np.argsort(lengths, kind="stable")
    starts = np.flatnonzero(np.diff(np.cumsum(lengths[order]) // _STAYS_AT_ONCE)) + 1
    return np.split(order, starts) if len(order) else []


def first_records(cohort: Cohort, matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each patient's first stay with each column of `codes` or `groups`.

    Returns:
        The rising keys `patient * columns + column`, and those stays.
    """
    stay = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    patient = cohort.stays["patient"].to_numpy()[stay]
    keys, first = np.unique(patient * matrix.shape[1] + matrix.indices, return_index=True)
    return keys, stay[first]
