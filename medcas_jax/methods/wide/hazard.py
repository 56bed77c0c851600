"""One cause's hazard as a regression: a score that holds throughout the wait, and one for its first weeks.

The log hazard at the spline's knots is `base + lasting score * scale + early score * tilt`. One score serves
the whole wait, so every readmission, early or late, informs every risk. Its scale may change slowly, and
at the end that line is bent into a `surface`.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import sparse

from medcas_jax.methods.neural import base_rates
from medcas_jax.methods.wide.exposure import Exposure
from medcas_jax.methods.wide.pairs import find_pairs, with_pairs
from medcas_jax.methods.wide.surface import QUANTILES, SCALE_SMOOTHING, fit_surface
from medcas_jax.numerics import shrinkage
from medcas_jax.numerics.shrinkage import Ridges

_USUAL_DEVIATIONS = (0.25, 0.2)  # Of the log hazard, that one block adds to the lasting and the early score.
_EARLY_DAYS = 20.0
_MOST_STEPS, _SHORT_STEP = 8, 0.7
_LONGEST_CHANGE = 4.0  # Of any row's score in one step. Past it a few rows take all the curvature.
# With few events, one in a rare column passes for a huge effect. The priors widen, and the fit runs away.
_EVENTS_A_WEIGHT = 10.0
_PAIRS = -1  # Their block.


class WideHazard(NamedTuple):
    """A fitted hazard, over F columns and K knots.

    Attributes:
        knots: (K,) on the clock log(1 + days).
        pairs: (P, 2) columns whose products count too.
        weights: (F + P, 2) of the lasting and the early score.
        bends: (2, Q) quantiles of those scores in training. Beyond them a score is not believed.
        surface: (Q, K) the log hazard at each of those lasting scores.
        shapes: (2, K) what each score adds at each knot, and `base` the rest, before the surface is bent.
    """

    knots: np.ndarray
    pairs: np.ndarray
    weights: np.ndarray
    bends: np.ndarray
    surface: np.ndarray
    shapes: np.ndarray
    base: np.ndarray

    def log_rates(self, columns: sparse.csr_array) -> np.ndarray:
        """(N, K) at the knots."""
        lasting, early = _times(with_pairs(columns, self.pairs), self.weights).T
        bent = np.column_stack([np.interp(lasting, self.bends[0], values) for values in self.surface.T])
        return bent + early.clip(*self.bends[1, [0, -1]])[:, None] * self.shapes[1]


@dataclasses.dataclass
class HazardFit:
    """A hazard being fitted by Newton's method. It can carry on with more rows."""

    blocks: np.ndarray
    model: WideHazard
    ridges: list[Ridges]

    @classmethod
    def start(cls, knots: np.ndarray, blocks: np.ndarray, scores: int) -> HazardFit:
        """With 1 of `scores` there is no early one."""
        shapes, bends = np.array([np.ones(len(knots)), 0 * knots]), np.zeros((2, len(QUANTILES)))
        model = WideHazard(
            knots,
            np.zeros((0, 2), int),
            np.zeros((len(blocks), 2)),
            bends,
            np.outer(bends[0], knots),
            shapes,
            0 * knots,
        )
        return cls(blocks, model, [Ridges.start(len(blocks))] * scores)

    def improve(self, columns: sparse.csr_array, exposure: Exposure, steps: int) -> None:
        """Takes so many steps. One that is cut short does not count, and has the curvature measured anew."""
        columns = with_pairs(columns, self.model.pairs)
        scores, covariance = _times(columns, self.model.weights), None
        freedom = exposure.events.sum() / _EVENTS_A_WEIGHT
        for taken in range(_MOST_STEPS if exposure.events.any() else 0):
            if taken == steps:
                break
            self._reshape(scores, exposure)
            for which, ridges in enumerate(self.ridges):
                expected, shape = self._rebase(scores, exposure), self.model.shapes[which] @ exposure.basis
                curvature, slope = expected @ shape**2, (exposure.events - expected) @ shape
                covariance = shrinkage.covariance(columns, curvature) if covariance is None else covariance
                mean, weights = _times(columns.T, curvature) / curvature.sum(), self.model.weights[:, which]
                pull = (
                    _times(columns.T, slope)
                    - mean * slope.sum()
                    + curvature.sum() * (covariance @ np.float32(weights))
                )
                found, ridges = shrinkage.refine(
                    covariance,
                    curvature.sum(),
                    pull[:, None],
                    self.blocks,
                    _USUAL_DEVIATIONS[which],
                    ridges,
                    freedom,
                )
                step = found - weights[:, None]
                change = _times(columns, step)
                length = shrinkage.step_lengths(
                    change - mean @ step, curvature[:, None], step, covariance, ridges
                )
                length = np.minimum(length, _LONGEST_CHANGE / (np.abs(change - mean @ step).max() + 1e-9))
                weights += step @ length
                scores[:, which] += change @ length
                self.ridges[which] = ridges
                if length < _SHORT_STEP and not which:
                    steps, covariance = steps + 1, None
        self._bend(scores, exposure)

    def add_pairs(self, columns: sparse.csr_array, exposure: Exposure) -> None:
        """Looks for pairs of columns in what is left unexplained, and fits again with any it finds."""
        model, scale = self.model, self.model.shapes[0] @ exposure.basis
        expected = exposure.time * np.exp(model.log_rates(columns) @ exposure.basis)
        found = find_pairs(columns, (exposure.events - expected) @ scale, expected @ scale**2)
        if count := len(found):
            weights = np.pad(model.weights, ((0, count), (0, 0)))
            self.model = model._replace(pairs=np.vstack([model.pairs, found]), weights=weights)
            self.blocks = np.append(self.blocks, np.full(count, _PAIRS))
            more = Ridges.start(count)
            self.ridges = [Ridges(*map(np.concatenate, zip(own, more, strict=True))) for own in self.ridges]
            self.improve(columns, exposure, 2)

    def _bend(self, scores: np.ndarray, exposure: Exposure) -> None:
        """Fits the surface of the lasting score, with the early score's part as it is."""
        self._rebase(scores, exposure)
        model, counts = self.model, exposure.time[:, 0]
        bends = np.array(
            [np.quantile(own, QUANTILES, weights=counts, method="inverted_cdf") for own in scores.T]
        )
        lasting, early = scores.clip(bends[:, 0], bends[:, -1]).T
        time = exposure.time * np.exp(early[:, None] * (model.shapes[1] @ exposure.basis))
        start = np.array([model.base, model.shapes[0]])
        surface = fit_surface(lasting, bends[0], start, exposure._replace(time=time))
        self.model = model._replace(bends=bends, surface=surface)

    def _rebase(self, scores: np.ndarray, exposure: Exposure) -> np.ndarray:
        """Fits the base to these scores, and returns the (N, B) events that are then expected."""
        mean = scores.mean(axis=0)
        at_risk = exposure.time * np.exp(((scores - mean) @ self.model.shapes @ exposure.basis).clip(-20, 20))
        base = base_rates.log_rates(exposure.events.sum(axis=0), at_risk.sum(axis=0), exposure.basis.T)
        self.model = self.model._replace(base=base - mean @ self.model.shapes)
        return at_risk * np.exp(base @ exposure.basis) + 1e-12

    def _reshape(self, scores: np.ndarray, exposure: Exposure) -> None:
        """Takes a step in the lasting score's scale, and sets the tilt at right angles to it."""
        expected, basis, scale = self._rebase(scores, exposure), exposure.basis, self.model.shapes[0]
        centred = scores[:, :1] - scores[:, 0] @ expected / expected.sum(axis=0)
        penalty = SCALE_SMOOTHING * base_rates.roughness(len(scale))
        slope = basis @ np.sum((exposure.events - expected) * centred, axis=0) - penalty @ scale
        curvature = basis * np.sum(expected * centred**2, axis=0) @ basis.T + penalty + np.eye(len(scale))
        shares = basis @ expected.sum(axis=0) / expected.sum()
        scale = (scale + np.linalg.solve(curvature, slope)).clip(0.01)
        scale, tilt = scale / (shares @ scale), np.exp(-np.expm1(self.model.knots) / _EARLY_DAYS)
        tilt -= scale * (shares @ (tilt * scale)) / (shares @ scale**2)
        self.model = self.model._replace(shapes=np.array([scale, tilt]))


def _times(columns: sparse.sparray, values: np.ndarray) -> np.ndarray:
    """The product, in the columns' own precision. SciPy would otherwise copy them all into a higher one."""
    return (columns @ values.astype(columns.dtype)).astype(float)
