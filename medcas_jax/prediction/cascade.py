"""Which earlier stays weigh in a forecast, and which set a readmission off."""

import numpy as np

from medcas_jax.methods.neural.network_method import NetworkMethod
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.run import Run
from medcas_jax.storage import threads

_ROWS_AT_ONCE = 4096


def trace_parents(run: Run, cohort: Cohort, rows: np.ndarray, by: str = "parents") -> tuple[np.ndarray, ...]:
    """The coded readmissions after `rows`, the stay likeliest to have set each off, and its share.

    This looks back from the readmission, with its groups known, so it is never part of a forecast. `by`
    names the internal of the run's network to go by.
    """
    children = cohort.stays["next_stay"].to_numpy()[rows]
    kept = (children >= 0) & (np.diff(cohort.codes.indptr)[children] > 0)
    if not kept.any() or not isinstance(run.method, NetworkMethod):
        return np.zeros(0, int), np.zeros(0, int), np.zeros(0)
    shares = run.method.outputs(run.params, run.vocabulary, cohort, rows[kept], (by,)).internals[by]
    found = shares.max(axis=1) > 0
    return children[kept][found], (rows[kept] - shares.argmax(axis=1))[found], shares.max(axis=1)[found]


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's `count` largest values, largest first. Fewer if there are fewer columns."""
    count = min(count, values.shape[1])
    if not count:
        return np.zeros((len(values), 0), int)

    def of(part: np.ndarray) -> np.ndarray:
        columns = np.sort(np.argpartition(-part, count - 1, axis=1)[:, :count], axis=1)
        order = np.argsort(-np.take_along_axis(part, columns, axis=1), axis=1, kind="stable")
        return np.take_along_axis(columns, order, axis=1)

    return np.vstack(list(threads.side_by_side(of, np.array_split(values, len(values) // _ROWS_AT_ONCE + 1))))


def attended_visits(
    cohort: Cohort, rows: np.ndarray, attention: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The (N, count) earlier stays with the most attention, and their weights: -1 and NaN for none."""
    lags = 1 + largest(attention[:, 1:], count)
    weights = np.take_along_axis(attention, lags, axis=1)
    exists = (lags <= cohort.stays["position"].to_numpy()[rows, None]) & (weights > 0)
    padding = ((0, 0), (0, count - lags.shape[1]))
    return (
        np.pad(np.where(exists, rows[:, None] - lags, -1), padding, constant_values=-1),
        np.pad(np.where(exists, weights, np.nan), padding, constant_values=np.nan),
    )
