"""Logistic regression along a path of penalties, with scikit-learn's objective at alpha = 1 / C.

A common word weighs thousands of times as much in the loss as a rare one, and scikit-learn's solvers need
hundreds of steps for a light penalty on many notes. Here each weight is searched for in units of its own
curvature, which leaves the optimum where it is and takes about ten.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse, special
from sklearn.utils.sparsefuncs import mean_variance_axis

from medcas_jax.inputs.words import NOTES_AT_ONCE
from medcas_jax.numerics.ragged import row_range
from medcas_jax.storage import threads
from notes_baseline.models.scorers import Linear

# The gradient's length as a share of the weights', both in those units. A saved model is a path's first fit.
_FIRST_TOLERANCE, _LATER_TOLERANCE = 1e-4, 3e-3
# From the last fits, newest first, to a guess at the next: a line through two, or a parabola through three.
_EXTRAPOLATIONS = {1: (1,), 2: (2, -1), 3: (3, -3, 1)}


def fit_path(features: sparse.csr_array, labels: np.ndarray, strengths: Iterable[float]) -> Iterator[Linear]:
    """Yields the fit to labels of 0 and 1 at each C of `strengths`. Even steps in log C are quickest."""
    loss = _Loss(features, labels)
    path: list[np.ndarray] = []
    for strength in strengths:
        if path:
            fitted = loss.minimise(np.dot(_EXTRAPOLATIONS[len(path)], path), strength, _LATER_TOLERANCE)
        else:
            start = np.append(np.zeros(features.shape[1]), special.logit(labels.mean()))
            fitted = loss.minimise(start, strength, _FIRST_TOLERANCE)
        path = [fitted, *path[: len(_EXTRAPOLATIONS) - 1]]
        yield Linear(fitted[:-1], fitted[-1] - loss.mean @ fitted[:-1])


class _Loss:
    """A function of the weights and, last, the score of the mean note, which they then do not move."""

    def __init__(self, features: sparse.csr_array, labels: np.ndarray) -> None:
        features = features.astype(np.float64, copy=False)
        self.mean, variance = mean_variance_axis(features, axis=0)
        self._spread = np.append(variance, 1)
        self._parts = [
            _Part.of(features, labels, slice(first, first + NOTES_AT_ONCE))
            for first in range(0, len(labels), NOTES_AT_ONCE)
        ]
        self._doubt = len(labels) * labels.var()  # The sum of p(1 - p), at the latest point.

    def minimise(self, start: np.ndarray, strength: float, tolerance: float) -> np.ndarray:
        penalty = np.append(np.full(len(self.mean), 1 / strength), 0)
        unit, is_near = (self._doubt * self._spread + penalty) ** -0.5, False

        def in_units(point: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal is_near
            value, gradient = self._penalised(unit * point, penalty)
            is_near = bool(np.linalg.norm(unit * gradient) < tolerance * np.linalg.norm(point[:-1]))
            return value, unit * gradient

        def stop_if_near(_point: np.ndarray) -> None:
            if is_near:
                raise StopIteration

        options = {"ftol": 0, "gtol": 1e-9}
        found = optimize.minimize(
            in_units, start / unit, method="L-BFGS-B", jac=True, callback=stop_if_near, options=options
        )
        return unit * found.x

    def _penalised(self, point: np.ndarray, penalty: np.ndarray) -> tuple[float, np.ndarray]:
        weights, intercept = point[:-1], point[-1] - self.mean @ point[:-1]
        sums: Any = sum(threads.side_by_side(lambda part: part.sums(weights, intercept), self._parts))
        gradient, (value, self._doubt) = sums[:-2], sums[-2:]
        gradient[:-1] -= self.mean * gradient[-1]
        return value + (penalty * point) @ point / 2, gradient + penalty * point


class _Part(NamedTuple):
    """Some of the notes, which one core takes."""

    features: Any
    transposed: Any
    labels: np.ndarray

    @classmethod
    def of(cls, features: sparse.csr_array, labels: np.ndarray, rows: slice) -> _Part:
        own = row_range(features, rows)
        if 2 * features.nnz > np.prod(features.shape):
            return cls(dense := own.toarray(), dense.T, labels[rows])
        transposed = sparse.csc_array(own.shape[::-1])  # `own.T` would copy.
        transposed.data, transposed.indices, transposed.indptr = own.data, own.indices, own.indptr
        return cls(own, transposed, labels[rows])

    def sums(self, weights: np.ndarray, intercept: float) -> np.ndarray:
        """The gradient in the weights and the intercept; the loss; and the sum of p(1 - p)."""
        scores = self.features @ weights + intercept
        risks = special.expit(scores)
        errors, loss = risks - self.labels, np.logaddexp(0, scores).sum() - self.labels @ scores
        return np.append(self.transposed @ errors, [errors.sum(), loss, risks @ (1 - risks)])
