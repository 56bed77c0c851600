"""What moves a risk: each part of the record in turn is taken out, and the forecast is made again.

A cause is a number: first the cohort's codes, then its `typical_inputs`, and last the earlier stays.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import sparse
from tqdm import tqdm

from medcas_jax.codes.descriptions import describe
from medcas_jax.codes.groups import incidence, regroup
from medcas_jax.methods.registry import ReferenceMethod
from medcas_jax.numerics.ragged import ranges
from medcas_jax.prediction import histories
from medcas_jax.prediction.choice import Choice
from medcas_jax.prediction.typical import Typical, typical_inputs
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.run import Run

SOON_DAYS = 30.0
"""The risk that ranks a call list and that reasons explain is within so many days, or by the horizon."""
_STAYS_AT_ONCE = 250_000


class Effects(NamedTuple):
    """M effects, by forecast, and then the largest of either sign first.

    Attributes:
        owners: (M,) which forecast each is on.
        causes: (M,) what was taken out.
        changes: (M,) the risk with it, less the risk without it.
    """

    owners: np.ndarray
    causes: np.ndarray
    changes: np.ndarray

    def largest(self, is_wanted: np.ndarray, size: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The (size, count) causes and changes of each forecast's first wanted effects; else -1 and NaN."""
        owners, causes, changes = (part[is_wanted] for part in self)
        place = np.arange(len(owners)) - np.searchsorted(owners, owners)
        kept = place < count
        found, sizes = np.full((size, count), -1), np.full((size, count), np.nan)
        found[owners[kept], place[kept]], sizes[owners[kept], place[kept]] = causes[kept], changes[kept]
        return found, sizes


def cost(run: Run, cohort: Cohort, rows: np.ndarray) -> np.ndarray:
    """(N,) how many stays the model must read to explain each forecast."""
    lengths, firsts = histories.lengths_of(cohort, rows), histories.first_records(cohort, cohort.codes)[1]
    distinct = np.append(0, np.cumsum(np.bincount(firsts, minlength=len(cohort.stays))))
    return (
        distinct[rows + 1] - distinct[rows + 1 - lengths] + len(typical_inputs(run, cohort)) + 1
    ) * lengths


def find_effects(
    run: Run, cohort: Cohort, choice: Choice, risks: np.ndarray, chosen: np.ndarray, is_long: np.ndarray
) -> Effects:
    """Takes each code out of all the stays so far, makes each input typical there, and drops earlier stays.

    A code's group goes with it, unless another code of that stay has the group.

    Args:
        run: A model that gives risks.
        cohort: The records.
        choice: N discharges that were forecast from.
        risks: (N,) their risks within `SOON_DAYS`.
        chosen: The places of those to explain.
        is_long: (N,) where only the last stay's codes are to be tried.
    """
    inputs, lengths = typical_inputs(run, cohort), histories.lengths_of(cohort, choice.rows)
    earlier = len(cohort.code_names) + len(inputs)
    reads_history = not isinstance(run.method, ReferenceMethod)
    tried = np.where(is_long, 1, lengths)[chosen] * reads_history
    entries = cohort.codes[ranges(choice.rows[chosen] + 1 - tried, tried)].tocoo()
    coded, codes = incidence(
        np.repeat(chosen, tried)[entries.row], entries.col, (len(risks), earlier)
    ).nonzero()
    returning = chosen[(lengths[chosen] > 1) & reads_history]
    owners = np.concatenate([coded, np.repeat(chosen, len(inputs)), returning])
    by_input = np.tile(np.arange(len(cohort.code_names), earlier), len(chosen))
    causes = np.concatenate([codes, by_input, np.full(len(returning), earlier)])
    kept = np.where(causes == earlier, 1, lengths[owners])
    changes, order = np.empty(len(owners)), np.argsort(kept, kind="stable")  # Like lengths pack well.
    chunks = np.split(order, np.flatnonzero(np.diff(np.cumsum(kept[order]) // _STAYS_AT_ONCE)) + 1)
    for chunk in tqdm(chunks if len(order) else [], "Reasons", leave=False, disable=None, delay=2):
        whose = choice.take(owners[chunk])
        copies, rows = histories.cut(cohort, whose.rows, kept[chunk])
        edited = _without(copies, np.repeat(causes[chunk], kept[chunk]), inputs)
        forecast = run.look_ahead(edited, rows, np.array([SOON_DAYS]), whose.elapsed_days).forecast
        changes[chunk] = risks[owners[chunk]] - np.asarray(forecast.readmitted)[:, 0]
    order = np.lexsort((causes, -np.abs(changes).round(6), owners))
    return Effects(owners[order], causes[order], changes[order])


def in_words(run: Run, cohort: Cohort, rows: np.ndarray, causes: np.ndarray) -> np.ndarray:
    """The (N,) causes of the forecasts from `rows`, for a reader. -1 is `None`."""
    inputs, num_codes = typical_inputs(run, cohort), len(cohort.code_names)
    words = np.full(len(causes), None, object)
    is_code = (causes >= 0) & (causes < num_codes)
    codes, places = np.unique(causes[is_code], return_inverse=True)
    words[is_code] = np.array(describe_codes(cohort, codes), object)[places]
    for cause, one in enumerate(inputs, num_codes):
        if (is_this := causes == cause).any():
            words[is_this] = one.words(cohort, rows[is_this])
    is_earlier = causes == num_codes + len(inputs)
    counts = histories.lengths_of(cohort, rows[is_earlier]) - 1
    words[is_earlier] = [f"{count:,} earlier stay{'s' * (count > 1)}" for count in counts.tolist()]
    return words


def describe_codes(cohort: Cohort, codes: np.ndarray) -> list[str]:
    labels = cohort.group_labels[cohort.code_groups[codes]]
    return list(map(describe, cohort.code_names[codes].tolist(), labels.tolist()))


def _without(cohort: Cohort, causes: np.ndarray, inputs: list[Typical]) -> Cohort:
    """The cohort with one cause taken out of each stay."""
    whole = cohort.codes
    is_kept = whole.indices != np.repeat(causes, np.diff(whole.indptr))
    starts = np.append(0, np.cumsum(is_kept))[whole.indptr]
    matrix = sparse.csr_array((whole.data[is_kept], whole.indices[is_kept], starts), whole.shape)
    for cause, one in enumerate(inputs, len(cohort.code_names)):
        cohort = one.put(cohort, causes == cause)
    groups = regroup(matrix, cohort.code_groups, len(cohort.group_names))
    return dataclasses.replace(cohort, codes=matrix, groups=groups)
