"""Intervals by resampling patients.

A resample is a weight for each patient: how often they were drawn. Every statistic here returns *draws*: an
array whose first entry is the estimate on the data as it is, followed by one entry a resample. The same
patients and seed give the same resamples, so the difference of two methods' draws is a paired comparison:

    resamples = resample(patient_ids)
    gain = interval(resamples.auc(new, label) - resamples.auc(old, label))
"""

import dataclasses
import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

NOT_AVAILABLE = "n/a"
_BLOCK_CELLS, _DRAWS_AT_ONCE = 2_000_000, 30_000


class Interval(NamedTuple):
    """An estimate and its 95% interval. What cannot be computed is NaN."""

    estimate: float
    low: float = math.nan
    high: float = math.nan

    def format(self, spec: str = ".3f") -> str:
        """Returns text like `0.712 (0.684 to 0.741)`, with each number in the format `spec`."""
        if not math.isfinite(self.estimate):
            return NOT_AVAILABLE
        spec = re.sub(r"^\+?", r"\g<0>z", spec)  # No "-0.00".
        if not (math.isfinite(self.low) and math.isfinite(self.high)):
            return f"{self.estimate:{spec}}"
        return f"{self.estimate:{spec}} ({self.low:{spec}} to {self.high:{spec}})"

    def __str__(self) -> str:
        return self.format()


def interval(draws: np.ndarray) -> Interval:
    """Returns the percentile interval of draws; only the estimate if over a tenth of them are undefined."""
    estimate, resampled = float(draws[0]), draws[1:]
    defined = resampled[np.isfinite(resampled)]
    if not math.isfinite(estimate):
        return Interval(math.nan)
    if not len(defined) or len(defined) < 0.9 * len(resampled):
        return Interval(estimate)
    low, high = np.quantile(defined, [0.025, 0.975])
    return Interval(estimate, float(low), float(high))


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> np.ndarray:
    """Divides, with NaN where the denominator is zero."""
    denominator = np.asarray(denominator, float)
    return np.asarray(numerator) / np.where(denominator == 0, np.nan, denominator)


@dataclasses.dataclass(frozen=True, eq=False)
class Resamples:
    """The resamples of N rows that belong to P patients.

    Attributes:
        patient: (N,) each row's patient, from 0 to P - 1.
        counts: (P, 1 + resamples) how often each patient was drawn. The first column is all ones.
        weights: (N,) how much each row counts in every statistic here, on top of any weights that it takes.
    """

    patient: np.ndarray
    counts: np.ndarray
    weights: np.ndarray

    def subset(self, keep: np.ndarray) -> Resamples:
        """Returns the same resamples for some of the rows, given as a mask or as positions."""
        present, patient = np.unique(self.patient[keep], return_inverse=True)
        return Resamples(patient, self.counts[present], self.weights[keep])

    def sums(self, *values: ArrayLike) -> np.ndarray:
        """Returns (len(values), 1 + resamples) draws of the sum of each (N,) array."""
        by_patient = np.stack([self._by_patient(value) for value in values])
        return self._in_blocks(lambda counts: by_patient @ counts)

    def mean(self, values: ArrayLike, weights: ArrayLike = 1.0) -> np.ndarray:
        """Returns draws of a weighted mean. A row of weight zero may hold NaN."""
        weights = np.asarray(weights, float)
        return ratio(*self.sums(np.where(weights > 0, values, 0) * weights, weights))

    def binned_sums(self, bins: np.ndarray, num_bins: int, weights: ArrayLike = 1.0) -> np.ndarray:
        """Returns (num_bins, 1 + resamples) draws of the weight in each bin."""
        by_patient = self._by_bin_and_patient(bins, num_bins, weights)
        return self._in_blocks(lambda counts: by_patient @ counts)

    def auc(self, scores: ArrayLike, is_case: ArrayLike, weights: ArrayLike = 1.0) -> np.ndarray:
        """Returns draws of the chance that a case scores above a non-case. A tie counts as a half.

        Args:
            scores: (N,) higher for a likelier case. A NaN among them makes every draw NaN.
            is_case: (N,) booleans, or 0 and 1.
            weights: (N,) or a scalar, such as weights for censoring.
        """
        scores, is_case = np.asarray(scores, float), np.asarray(is_case, bool)
        if np.isnan(scores).any():
            return np.full(self.counts.shape[1], np.nan)
        # Only the cases' scores matter: a non-case is placed by the first that ties it and that beats it.
        levels = np.unique(scores[is_case])
        ties, beats = (np.searchsorted(levels, scores, side) for side in ("left", "right"))
        size, others = len(levels) + 1, ~is_case * np.asarray(weights, float) / 2
        cases = self._by_bin_and_patient(ties, size, is_case * np.asarray(weights, float))
        controls = self._by_bin_and_patient(ties, size, others) + self._by_bin_and_patient(
            beats, size, others
        )

        def block_auc(counts: np.ndarray) -> np.ndarray:
            at_level, below = cases @ counts, np.cumsum(controls @ counts, axis=0)
            return ratio(np.einsum("ld,ld->d", at_level, below), at_level.sum(axis=0) * below[-1])

        return self._in_blocks(block_auc)

    def _by_patient(self, values: ArrayLike) -> np.ndarray:
        return np.bincount(self.patient, np.asarray(values, float) * self.weights, len(self.counts))

    def _by_bin_and_patient(self, bins: np.ndarray, num_bins: int, weights: ArrayLike) -> sparse.csr_array:
        weights = np.asarray(weights, float) * self.weights
        used = weights != 0
        return sparse.csr_array(
            (weights[used], (bins[used], self.patient[used])), (num_bins, len(self.counts))
        )

    def _in_blocks(self, statistic: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Counts are kept as bytes, and widened a few resamples at a time."""
        width = max(16, _BLOCK_CELLS // max(len(self.patient), 1))
        starts = range(0, self.counts.shape[1], width)
        return np.concatenate([statistic(self.counts[:, at : at + width].astype(float)) for at in starts], -1)


def resample(
    patients: ArrayLike, num_resamples: int | None = None, seed: int = 0, weights: np.ndarray | float = 1.0
) -> Resamples:
    """Draws patients with replacement.

    Args:
        patients: (N,) each row's patient, as ids of any type. The order of the rows does not matter.
        num_resamples: By default 1,000, falling to 200 for 25,000 patients or more. Zero gives estimates
            alone.
        seed: Of the draws.
        weights: (N,) how much each row counts.
    """
    patient, names = pd.factorize(np.asarray(patients), sort=True)
    size = len(names)
    if num_resamples is None:
        num_resamples = int(np.clip(5_000_000 // max(size, 1), 200, 1000))
    generator = np.random.default_rng(seed)
    counts = np.ones((1 + num_resamples, size), np.uint8)
    height = max(1, _DRAWS_AT_ONCE // max(size, 1))
    for rows in np.split(counts[1:], range(height, num_resamples, height)):
        drawn = generator.integers(max(size, 1), size=rows.shape) + size * np.arange(len(rows))[:, None]
        rows[:] = np.bincount(drawn.ravel(), minlength=rows.size).reshape(rows.shape)
    return Resamples(patient, np.ascontiguousarray(counts.T), np.ones(len(patient)) * weights)
