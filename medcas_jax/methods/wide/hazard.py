"""One cause's hazard as a regression: a score that holds throughout the wait, and one for its first weeks.

The log hazard at the spline's knots is `base + lasting score * scale + early score * tilt`. One score serves
the whole wait, so every readmission, early or late, informs every risk. Its scale may change slowly.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import sparse

from medcas_jax.methods.neural import base_rates
from medcas_jax.methods.wide.pairs import find_pairs, with_pairs
from medcas_jax.numerics import shrinkage
from medcas_jax.numerics.shrinkage import Ridges

_USUAL_DEVIATIONS = (0.25, 0.1)  # Of the log hazard, that one block adds to the lasting and the early score.
_EARLY_DAYS = 30.0
_SCALE_SMOOTHING = 100.0  # The precision of each change in scale from one knot to the next.
_BINS_A_PIECE, _MOST_STEPS, _SHORT_STEP = 3, 8, 0.7
_PAIRS = -1  # Their block.
_LINK_QUANTILES = (0.0005, 0.2, 0.5, 0.8, 0.95, 0.9995)
_LINK_SMOOTHING = 10.0  # The precision of each change in the link's slope.


class WideHazard(NamedTuple):
    """A fitted hazard, over F columns and K knots.

    Attributes:
        knots: (K,) on the clock log(1 + days).
        pairs: (P, 2) columns whose products count too.
        weights: (F + P, 2) of the lasting and the early score.
        bends: (2, Q) quantiles of those scores in training. Beyond them a score is not believed.
        linked: (2, Q) what each of those counts as. Causes that add up, rather than multiply, bend this line.
        shapes: (2, K) what each score adds at each knot.
        base: (K,) the rest of the log hazard.
    """

    knots: np.ndarray
    pairs: np.ndarray
    weights: np.ndarray
    bends: np.ndarray
    linked: np.ndarray
    shapes: np.ndarray
    base: np.ndarray

    def log_rates(self, columns: sparse.csr_array) -> np.ndarray:
        """(N, K) at the knots."""
        return self.base + self.link(with_pairs(columns, self.pairs) @ self.weights) @ self.shapes

    def link(self, scores: np.ndarray) -> np.ndarray:
        return np.column_stack([*map(np.interp, scores.T, self.bends, self.linked)])


class Exposure(NamedTuple):
    """N weighted waits, cut into B bins.

    Attributes:
        basis: (K, B) each knot's share in each bin.
        time: (N, B) the time at risk.
        events: (N, B) where the cause struck.
    """

    basis: np.ndarray
    time: np.ndarray
    events: np.ndarray

    @classmethod
    def of(
        cls, knots: np.ndarray, times: np.ndarray, happened: np.ndarray, weights: np.ndarray
    ) -> "Exposure":
        edges, basis = base_rates.bins(knots, _BINS_A_PIECE)
        time = (times[:, None] - edges[:-1]).clip(0, np.diff(edges))
        events = (np.searchsorted(edges[1:-1], times)[:, None] == np.arange(len(basis))) & happened[:, None]
        return cls(basis.T, time * weights[:, None], events * weights[:, None])

    def only(self, rows: np.ndarray) -> "Exposure":
        return Exposure(self.basis, self.time[rows], self.events[rows])

    def log_likelihood(self, log_rates: np.ndarray) -> float:
        """Of (N, K) log hazards at the knots."""
        in_bins = log_rates @ self.basis
        return float(np.sum(self.events * in_bins - self.time * np.exp(in_bins)))


@dataclasses.dataclass
class HazardFit:
    """A hazard being fitted by Newton's method. It can carry on with more rows."""

    blocks: np.ndarray
    model: WideHazard
    ridges: list[Ridges]

    @classmethod
    def start(cls, knots: np.ndarray, blocks: np.ndarray, scores: int) -> "HazardFit":
        """With 1 of `scores` there is no early one."""
        shapes, link = np.array([np.ones(len(knots)), 0 * knots]), np.zeros((2, len(_LINK_QUANTILES)))
        model = WideHazard(
            knots, np.zeros((0, 2), int), np.zeros((len(blocks), 2)), link, link, shapes, 0 * knots
        )
        return cls(blocks, model, [Ridges.start(len(blocks))] * scores)

    def improve(self, columns: sparse.csr_array, exposure: Exposure, steps: int) -> None:
        """Takes so many steps. One that is cut short does not count, and has the curvature measured anew."""
        columns = with_pairs(columns, self.model.pairs)
        scores, covariance = columns @ self.model.weights, None
        for taken in range(_MOST_STEPS if exposure.events.any() else 0):
            if taken == steps:
                break
            self._reshape(scores, exposure)
            for which, ridges in enumerate(self.ridges):
                expected, shape = self._rebase(scores, exposure), self.model.shapes[which] @ exposure.basis
                curvature, slope = expected @ shape**2, (exposure.events - expected) @ shape
                covariance = shrinkage.covariance(columns, curvature) if covariance is None else covariance
                mean, weights = columns.T @ curvature / curvature.sum(), self.model.weights[:, which]
                pull = (
                    columns.T @ slope
                    - mean * slope.sum()
                    + curvature.sum() * (covariance @ np.float32(weights))
                )
                found, ridges = shrinkage.refine(
                    covariance, curvature.sum(), pull[:, None], self.blocks, _USUAL_DEVIATIONS[which], ridges
                )
                step = found - weights[:, None]
                change = columns @ step
                length = shrinkage.step_lengths(
                    change - mean @ step, curvature[:, None], step, covariance, ridges
                )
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
        """Fits the lasting score's link. Its mean slope is kept: these rows would make that too steep."""
        bends = np.quantile(scores, _LINK_QUANTILES, axis=0).T
        self.model = self.model._replace(bends=bends, linked=bends.copy())
        score, scale = self.model.link(scores)[:, 0], self.model.shapes[0] @ exposure.basis
        line, root = (
            np.vander(score, 2),
            np.sqrt(self._rebase(self.model.link(scores), exposure) @ scale**2)[:, None],
        )
        hinges, at_bends = (np.maximum(values[:, None] - bends[0, 1:-1], 0) for values in (score, bends[0]))
        straight = np.linalg.lstsq(root * line, root * hinges)[0]
        hinges, at_bends = hinges - line @ straight, at_bends - np.vander(bends[0], 2) @ straight
        amounts = np.zeros(hinges.shape[1])
        for _ in range(3):
            expected = self._rebase(self.model.link(scores), exposure)
            curvature = hinges.T * (expected @ scale**2) @ hinges + _LINK_SMOOTHING * np.eye(len(amounts))
            amounts += np.linalg.solve(
                curvature, (exposure.events - expected) @ scale @ hinges - _LINK_SMOOTHING * amounts
            )
            self.model.linked[0] = np.maximum.accumulate(bends[0] + at_bends @ amounts)
        self._rebase(self.model.link(scores), exposure)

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
        penalty = _SCALE_SMOOTHING * base_rates.roughness(len(scale))
        slope = basis @ np.sum((exposure.events - expected) * centred, axis=0) - penalty @ scale
        curvature = basis * np.sum(expected * centred**2, axis=0) @ basis.T + penalty + np.eye(len(scale))
        shares = basis @ expected.sum(axis=0) / expected.sum()
        scale = (scale + np.linalg.solve(curvature, slope)).clip(0.01)
        scale, tilt = scale / (shares @ scale), np.exp(-np.expm1(self.model.knots) / _EARLY_DAYS)
        tilt -= scale * (shares @ (tilt * scale)) / (shares @ scale**2)
        self.model = self.model._replace(shapes=np.array([scale, tilt]))
