"""How good a forecast of the next visit's groups is.

Rows are scored if their next visit has a target group. A group of that visit that the method does not know
is a miss: it is in no top k, and has probability zero.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from medcas_jax.evaluation.bootstrap import Resamples, ratio
from medcas_jax.evaluation.risk import PROBABILITY_FLOOR, bounded
from medcas_jax.forecast import Forecast
from medcas_jax.records.schema import Cohort

TOP_K = (10, 20, 30)
GROUP_METRICS = (
    *(f"recall_at_{k}" for k in TOP_K),
    *(f"recall_new_at_{k}" for k in TOP_K),
    "auc_micro",
    "log_loss_groups",
)
_CHUNK_CELLS = 500_000
# The micro AUC counts probabilities by their leading bits, in place of sorting tens of millions of them.
# Two that differ by less than one part in 8,000 may tie.
_DROPPED_BITS = 10
_LOWEST_LEVEL, _HIGHEST_LEVEL = np.array([2.0**-64, 1], np.float32).view(np.int32) >> _DROPPED_BITS
_NUM_LEVELS = int(_HIGHEST_LEVEL - _LOWEST_LEVEL + 1)


class VisitGroups:
    """A cohort's target groups, in a method's columns followed by those that the method does not know."""

    def __init__(self, cohort: Cohort, group_names: np.ndarray) -> None:
        targets = np.flatnonzero(cohort.is_target)
        columns = pd.Index(group_names).get_indexer(cohort.group_names[targets])
        unknown = columns < 0
        columns[unknown] = len(group_names) + np.arange(unknown.sum())
        shape = (len(cohort.group_names), len(group_names) + unknown.sum())
        placing = sparse.csr_array((np.ones(len(targets), np.int32), (targets, columns)), shape)
        self._groups = cohort.groups @ placing
        self._next_stay = cohort.stays["next_stay"].to_numpy()
        self._position = cohort.stays["position"].to_numpy()

    def is_scored(self, rows: np.ndarray) -> np.ndarray:
        """Returns (N,) whether each row has a next visit with a target group."""
        following = self._next_stay[rows]
        return (following >= 0) & (np.diff(self._groups.indptr)[following] > 0)

    def chunks(self, size: int) -> Iterator[slice]:
        """Cuts `size` rows into pieces that are small when dense."""
        step = max(1, _CHUNK_CELLS // max(self._groups.shape[1], 1))
        return (slice(start, start + step) for start in range(0, size, step))

    def current(self, rows: np.ndarray) -> sparse.csr_array:
        """Returns the groups of the stays themselves."""
        return self._groups[rows]

    def following(self, rows: np.ndarray) -> sparse.csr_array:
        """Returns the groups of the next visits of scored rows."""
        return self._groups[self._next_stay[rows]]

    def history(self, rows: np.ndarray) -> np.ndarray:
        """Returns, dense, how many of the patient's stays up to and including each row had each group."""
        ordered, restore = np.unique(rows, return_inverse=True)
        first = ordered - self._position[ordered]
        # Each stay is added once, to the first row that sees it; a running sum then carries it on.
        starts = np.maximum(first, np.append(0, ordered[:-1] + 1))
        ends = np.append(0, np.cumsum(ordered + 1 - starts))
        stays = np.arange(ends[-1]) + np.repeat(starts - ends[:-1], np.diff(ends))
        adding = sparse.csr_array(
            (np.ones_like(stays, np.int32), stays, ends), (len(ordered), len(self._position))
        )
        running = np.zeros((len(ordered) + 1, self._groups.shape[1]), np.int32)
        np.cumsum((adding @ self._groups).toarray(), axis=0, out=running[1:])
        return (running[1:] - running[np.searchsorted(ordered, first)])[restore]


def group_metrics(cohort: Cohort, forecast: Forecast, resamples: Resamples) -> dict[str, np.ndarray]:
    """Returns draws of each of `GROUP_METRICS`, or nothing if no row can be scored."""
    probs = forecast.group_probs
    if probs is None or not probs.size or np.isnan(probs.min()):
        return {}
    groups = VisitGroups(cohort, forecast.group_names)
    scored = np.flatnonzero(groups.is_scored(forecast.rows))
    if not len(scored):
        return {}

    resamples = resamples.subset(scored)

    def pieces() -> Iterator[tuple[slice, np.ndarray, sparse.coo_array]]:
        for chunk in groups.chunks(len(scored)):
            truth = groups.following(forecast.rows[scored[chunk]]).tocoo()
            yield chunk, probs[scored[chunk]].astype(np.float32, copy=False), truth

    by_row, levels = [], np.zeros((2, _NUM_LEVELS))
    for chunk, scores, truth in pieces():
        is_new = groups.history(forecast.rows[scored[chunk]]) == 0
        unseen_scores = np.where(is_new[:, : scores.shape[1]], scores, -1)
        new_truth = is_new[truth.coords]
        recalls = _recalls(scores, truth.row, truth.col)
        new_recalls = _recalls(unseen_scores, truth.row[new_truth], truth.col[new_truth])
        by_row.append(np.stack([*recalls, *new_recalls, _log_loss(scores, truth)]))
        all_cells, positives, is_known = _levels(scores, truth)
        weights = resamples.weights[chunk]
        np.add.at(levels[0], all_cells.ravel(), np.repeat(weights, scores.shape[1]))
        np.add.at(levels[0], positives[is_known], -weights[truth.row[is_known]])
        np.add.at(levels[1], positives, weights[truth.row])

    names = [name for name in GROUP_METRICS if name != "auc_micro"]
    draws = {
        name: resamples.mean(values, np.isfinite(values))
        for name, values in zip(names, np.concatenate(by_row, axis=1), strict=True)
    }
    if not cohort.rules.traits.follows_discharges:
        del draws["log_loss_groups"]  # A softmax over groups is no chance of each group.
    beaten = ratio(np.cumsum(levels, axis=1) - levels / 2, levels.sum(axis=1, keepdims=True))
    placements = [_placements(scores, truth, beaten) for _, scores, truth in pieces()]
    wins, positives, losses, negatives = resamples.sums(*np.concatenate(placements, axis=1))
    # The AUC is the positives' mean placement and also the negatives'; a resample moves it by both.
    by_positives, by_negatives = ratio(wins, positives), ratio(losses, negatives)
    return draws | {"auc_micro": np.clip(by_positives - (by_negatives - by_negatives[0]), 0, 1)}


def _true_scores(scores: np.ndarray, row: np.ndarray, column: np.ndarray, unknown: float) -> np.ndarray:
    known = scores.shape[1]
    return np.where(column < known, scores[row, np.minimum(column, known - 1)], np.float32(unknown))


def _recalls(scores: np.ndarray, row: np.ndarray, column: np.ndarray) -> Iterator[np.ndarray]:
    """Yields each row's recall at each k, averaged over all ways to break ties; NaN with nothing to find."""
    true_scores, wanted = _true_scores(scores, row, column, -np.inf), np.bincount(row, minlength=len(scores))
    top = np.sort(scores, axis=1)[:, : -max(TOP_K) - 1 : -1]
    for k in TOP_K:
        places = min(k, top.shape[1])
        last = top[:, places - 1 : places]
        tied_chance = (top[:, :places] == last).sum(axis=1) / np.count_nonzero(scores == last, axis=1)
        hits = (true_scores > last[row, 0]) + (true_scores == last[row, 0]) * tied_chance[row]
        yield ratio(np.bincount(row, hits, len(scores)), wanted)


def _log_loss(scores: np.ndarray, truth: sparse.coo_array) -> np.ndarray:
    """Returns each row's binary cross-entropy, summed over groups."""
    if_absent = -np.log(np.clip(1 - scores, PROBABILITY_FLOOR, 1))
    if_present = -np.log(bounded(_true_scores(scores, truth.row, truth.col, 0)))
    change = if_present - _true_scores(if_absent, truth.row, truth.col, 0)
    return if_absent.sum(axis=1, dtype=float) + np.bincount(truth.row, change, len(scores))


def _levels(scores: np.ndarray, truth: sparse.coo_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the level of every cell and of each positive, and which positives are among the cells."""
    bits = np.clip(scores.view(np.int32) >> _DROPPED_BITS, _LOWEST_LEVEL, _HIGHEST_LEVEL)
    levels = np.subtract(bits, _LOWEST_LEVEL, dtype=np.intp)
    return levels, _true_scores(levels, truth.row, truth.col, 0).astype(np.intp), truth.col < scores.shape[1]


def _placements(scores: np.ndarray, truth: sparse.coo_array, beaten: np.ndarray) -> np.ndarray:
    """Returns, by row, the positives' summed placements and their number, then the same for negatives.

    A cell's placement is the share of the other class that it beats: `beaten[0]` of the negatives, and
    `beaten[1]` of the positives, by level.
    """
    all_cells, positives, is_known = _levels(scores, truth)
    wins, number, not_negative, known = (
        np.bincount(truth.row, values, len(scores))
        for values in (beaten[0][positives], None, beaten[1][positives] * is_known, is_known)
    )
    return np.stack([wins, number, beaten[1][all_cells].sum(axis=1) - not_negative, scores.shape[1] - known])
