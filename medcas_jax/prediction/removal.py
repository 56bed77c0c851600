"""Which codes move a risk: each is taken out of the patient's record, and the forecast is made again."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import sparse
from tqdm import tqdm

from medcas_jax.codes.groups import incidence, regroup
from medcas_jax.numerics.ragged import ranges
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.run import Run

SOON_DAYS = 30.0
"""The risk that ranks a call list and that reasons explain is within so many days, or by the horizon."""
SMALLEST_EFFECT = 5e-5
_STAYS_AT_ONCE = 250_000


class Effects(NamedTuple):
    """For N forecasts, the codes that move each most.

    Attributes:
        codes: (N, count) places in `Cohort.code_names`, the largest effect of either sign first; -1 for none.
        changes: (N, count) the risk with the code, less the risk without it.
    """

    codes: np.ndarray
    changes: np.ndarray

    @classmethod
    def none(cls, size: int, count: int) -> "Effects":
        return cls(np.full((size, count), -1), np.full((size, count), np.nan))


def cost(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
    """(N,) how many stays the model must read to explain each forecast."""
    matrix, position = cohort.codes, cohort.stays["position"].to_numpy()
    stay = np.repeat(np.arange(len(position)), np.diff(matrix.indptr))
    _, first = np.unique((stay - position[stay]) * matrix.shape[1] + matrix.indices, return_index=True)
    distinct = np.append(0, np.cumsum(np.bincount(stay[first], minlength=len(position))))
    return (distinct[rows + 1] - distinct[rows - position[rows]] + 1) * (position[rows] + 1)


def code_effects(
    run: Run, cohort: Cohort, rows: np.ndarray, risks: np.ndarray, elapsed_days: np.ndarray | None, count: int
) -> Effects:
    """Removes every code in turn from all the stays so far. Its group goes too, unless another code has it.

    Args:
        run: A model that gives risks.
        cohort: The records.
        rows: (N,) the stays that were forecast from.
        risks: (N,) their risks within `SOON_DAYS`.
        elapsed_days: (N,) as for `look_ahead`.
        count: How many codes to give for each.
    """
    lengths = cohort.stays["position"].to_numpy()[rows] + 1
    owners = np.repeat(np.arange(len(rows)), lengths)
    entries = cohort.codes[_histories(rows, lengths)].tocoo()
    owner, code = incidence(owners[entries.row], entries.col, (len(rows), entries.shape[1])).nonzero()
    change = np.empty(len(owner))
    order = np.argsort(lengths[owner], kind="stable")  # Like lengths together, so that rows stay short.
    chunks = np.split(order, np.flatnonzero(np.diff(np.cumsum(lengths[owner[order]]) // _STAYS_AT_ONCE)) + 1)
    for chunk in tqdm(chunks if len(order) else [], "Reasons", leave=False, disable=None, delay=2):
        whose = owner[chunk]
        edited = _without(cohort, rows[whose], lengths[whose], code[chunk])
        elapsed = None if elapsed_days is None else elapsed_days[whose]
        forecast = run.look_ahead(
            edited, np.cumsum(lengths[whose]) - 1, np.array([SOON_DAYS]), elapsed
        ).forecast
        change[chunk] = risks[whose] - np.asarray(forecast.readmitted)[:, 0]
    order = np.lexsort((-np.abs(change).round(6), owner))
    owner, code, change = owner[order], code[order], change[order]
    place = np.arange(len(owner)) - np.searchsorted(owner, owner)
    kept = (place < count) & (np.abs(change) >= SMALLEST_EFFECT)
    effects = Effects.none(len(rows), count)
    effects.codes[owner[kept], place[kept]] = code[kept]
    effects.changes[owner[kept], place[kept]] = change[kept]
    return effects


def _histories(rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The `lengths` stays up to each of `rows`, end to end."""
    return ranges(rows + 1 - lengths, lengths)


def _without(cohort: Cohort, rows: np.ndarray, lengths: np.ndarray, removed: np.ndarray) -> Cohort:
    """A cohort with a patient for each of `rows`: its history, less one code. It has no outcomes."""
    stays, patient = _histories(rows, lengths), np.repeat(np.arange(len(rows)), lengths)
    whole = cohort.codes[stays]
    is_kept = whole.indices != np.repeat(removed[patient], np.diff(whole.indptr))
    starts = np.append(0, np.cumsum(is_kept))[whole.indptr]
    matrix = sparse.csr_array((whole.data[is_kept], whole.indices[is_kept], starts), whole.shape)
    return dataclasses.replace(
        cohort,
        stays=cohort.stays.take(stays).reset_index(drop=True).assign(patient=patient, next_stay=-1),
        codes=matrix,
        groups=regroup(matrix, cohort.code_groups, len(cohort.group_names)),
        covariates=cohort.covariates.take(stays).reset_index(drop=True),
    )
