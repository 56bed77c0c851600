"""From numbers to scores of about unit spread, which no few values can upset."""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

_MOST_DEVIATIONS = 5.0
_KNOT_SHARES = ndtr(np.linspace(-3, 3, 25))
# In lengths of the usual range: how far past it a value is clipped, and how far past it a value is not
# believed, in an even column and in one with a long tail.
_MARGIN, _EVEN_REACH, _TAILED_REACH = 0.25, 3.0, 20.0
_MOST_PLACEHOLDERS = 3  # At each end, such as 9997, 9998 and 9999.


@dataclasses.dataclass(frozen=True)
class Scale:
    """A rising, piecewise linear map that is level beyond its ends.

    Attributes:
        knots: Rising values. One beyond the ends is clipped.
        scores: The score at each.
        believed: The lowest and highest value that is not taken as a mistake or a placeholder, if any is.
    """

    knots: list[float]
    scores: list[float]
    believed: list[float] | None = None

    @classmethod
    def learn(cls, numbers: np.ndarray, patient: np.ndarray, *, trusted: bool = False) -> Self:
        """Standardises an even column. One with a long tail, or mostly of one value, goes by its ranks.

        Args:
            numbers: (N,) one or more, none of them NaN.
            patient: (N,) whose they are.
            trusted: Whether even the farthest values are real.
        """
        is_real = np.ones(len(numbers), bool) if trusted else ~_is_placeholder(numbers)
        low, high = _usual_range(numbers[is_real], patient[is_real])
        if low == high:
            return cls([low], [0.0])
        usual = np.sort(numbers[is_real].clip(low, high))
        ends = np.array([-1, 1]) * (high - low)
        knots = scores = np.array([low, high]) + _MARGIN * ends
        has_tail = np.abs(usual - usual.mean()).max() > _MOST_DEVIATIONS * usual.std()
        if has_tail:
            knots = np.unique([*knots, low, high, *np.quantile(usual, _KNOT_SHARES)])
            ranks = sum(np.searchsorted(usual, knots.clip(low, high), side) for side in ("left", "right"))
            scores = ndtri(ranks / (2 * len(usual)))
        mapped = np.interp(usual, knots, scores)
        scores = (scores - mapped.mean()) / mapped.std()
        reach = _TAILED_REACH if has_tail and is_real.all() else _EVEN_REACH
        return cls(
            knots.tolist(),
            (scores.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS) if has_tail else scores).tolist(),
            None if trusted else (np.array([low, high]) + reach * ends).tolist(),
        )

    def apply(self, numbers: np.ndarray) -> np.ndarray:
        """The scores: NaN for a number that is NaN or is not believed."""
        is_unknown = np.isnan(numbers) | self.is_unbelievable(numbers)
        return np.where(is_unknown, np.nan, np.interp(numbers, self.knots, self.scores))

    def is_outside(self, numbers: np.ndarray) -> np.ndarray:
        """Which numbers lie beyond the ends. A column that never varied has none."""
        return ((numbers < self.knots[0]) | (numbers > self.knots[-1])) & (len(self.knots) > 1)

    def is_unbelievable(self, numbers: np.ndarray) -> np.ndarray:
        low, high = self.believed or (-np.inf, np.inf)
        return (numbers < low) | (numbers > high)


def _usual_range(numbers: np.ndarray, patient: np.ndarray) -> tuple[float, float]:
    """The range that is left without the most extreme patients at each end: 1% of them, less if many."""
    own = pd.Series(numbers).groupby(patient)
    lowest, highest = np.sort(own.min()), np.sort(own.max())[::-1]
    skipped = max(min(len(lowest) // 100, 10), len(lowest) // 500)
    if lowest[skipped] == highest[skipped]:  # Nothing else varies, as in a rare flag.
        skipped = 0
    return float(lowest[skipped]), float(highest[skipped])


def _is_placeholder(numbers: np.ndarray) -> np.ndarray:
    """The few outermost values that lie far from all the others, however many cells have them."""
    distinct = np.unique(numbers)
    ends = range(_MOST_PLACEHOLDERS, -1, -1)
    for below, above in sorted(((low, high) for low in ends for high in ends), key=sum, reverse=True):
        rest = distinct[below : max(len(distinct) - above, 0)]
        if len(rest) < max(2, below + above):
            continue
        far = _EVEN_REACH * (rest[-1] - rest[0])
        if (not below or rest[0] - distinct[below - 1] > far) and (
            not above or distinct[-above] - rest[-1] > far
        ):
            return (numbers < rest[0]) | (numbers > rest[-1])
    return np.zeros(len(numbers), bool)
