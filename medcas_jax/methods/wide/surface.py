"""The log hazard as a smooth surface over a risk score and the wait.

Causes of readmission add up rather than multiply, which bends the surface along the score. Those at the very
top, such as patients who come every week, also have a course in time that is not everyone else's.
"""

import numpy as np
from scipy import linalg

from medcas_jax.methods.neural import base_rates
from medcas_jax.methods.wide.exposure import Exposure

QUANTILES = (0.0005, 0.2, 0.5, 0.8, 0.95, 0.985, 0.9995)
# Precisions: of a change from one knot to the next in the level and the scale; and of a bend.
_LEVEL_SMOOTHING, SCALE_SMOOTHING, _BENDING = 1.0, 100.0, 10.0
_BEND_SMOOTHING = (1000.0, 1000.0, 1000.0, 50.0, 50.0)  # Only the top two bends are free to change in time.
_STEPS, _JITTER = 5, 1e-3


def fit_surface(score: np.ndarray, bends: np.ndarray, start: np.ndarray, exposure: Exposure) -> np.ndarray:
    """The (Q, K) surface at the (N,) score's `QUANTILES`, its `bends`, from a line's (2, K) base and scale.

    The mean slope stays the line's: the rows that made the score would make that too steep.
    """
    basis, size, middle = exposure.basis, start.shape[1], bends[QUANTILES.index(0.5)]

    def terms_of(values: np.ndarray) -> np.ndarray:
        outward = np.where(bends[1:-1] < middle, -1, 1) * (values[:, None] - bends[1:-1])
        return np.column_stack([np.ones(len(values)), values - middle, outward.clip(0)])

    terms, roughness = terms_of(score), base_rates.roughness(size)
    of_bends = [smoothing * roughness + _BENDING / size * np.eye(size) for smoothing in _BEND_SMOOTHING]
    penalty = linalg.block_diag(_LEVEL_SMOOTHING * roughness, SCALE_SMOOTHING * roughness, *of_bends)
    amounts = np.vstack([start[0] + middle * start[1], start[1], np.zeros((len(bends) - 2, size))])
    first, second = np.triu_indices(terms.shape[1])
    products, pairs = terms[:, first] * terms[:, second], np.zeros((terms.shape[1],) * 2, int)
    pairs[first, second] = pairs[second, first] = np.arange(len(first))
    for _ in range(_STEPS if exposure.events.any() else 0):
        expected = exposure.time * np.exp(terms @ (amounts @ basis)) + 1e-12
        gradient = (terms.T @ (exposure.events - expected) @ basis.T).ravel() - penalty @ amounts.ravel()
        by_bin = (products.T @ expected)[pairs]
        curvature = np.einsum("ijb,kb,lb->ikjl", by_bin, basis, basis).reshape(penalty.shape) + penalty
        steepening = ((by_bin[1] - by_bin[0] * by_bin[0, 1] / by_bin[0, 0]) @ basis.T).ravel()
        step, away = np.linalg.solve(
            curvature + _JITTER * np.eye(len(penalty)), np.array([gradient, steepening]).T
        ).T
        step = (step - away * (steepening @ step) / max(steepening @ away, 1e-12)).reshape(amounts.shape)
        amounts += step / max(1.0, np.abs(terms_of(bends) @ step).max())
    return terms_of(bends) @ amounts
