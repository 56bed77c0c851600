"""How many of the patients at home will be back in each coming week."""

import numpy as np
import pandas as pd
from scipy.special import betainc

WEEKS = 12
WEEK_ENDS_DAYS = 7.0 * np.arange(1, WEEKS + 1)
_TAIL = 0.025


def weekly_table(risks: np.ndarray, as_of: np.datetime64) -> pd.DataFrame:
    """The expected readmissions in each week after `as_of`, from (N, WEEKS) cumulative risks."""
    chances = np.maximum(np.diff(risks, prepend=0), 0)
    low, high = zip(*map(count_interval, chances.T), strict=True)
    first_days = (as_of + np.timedelta64(1, "s")).astype("datetime64[D]") + np.arange(WEEKS) * np.timedelta64(
        7, "D"
    )
    return pd.DataFrame(
        {
            "week": np.arange(1, WEEKS + 1),
            "first_day": first_days.astype(str),
            "last_day": (first_days + np.timedelta64(6, "D")).astype(str),
            "expected": chances.sum(axis=0).round(2),
            "low": low,
            "high": high,
        }
    )


def count_interval(chances: np.ndarray) -> tuple[int, int]:
    """The 95% interval of a count of independent events, by the binomial of its mean and variance."""
    mean, squares = chances.sum(), np.square(chances).sum()
    if not squares:
        return 0, 0
    trials = mean**2 / squares
    counts = np.arange(np.ceil(trials - 1e-9))
    at_most = betainc(trials - counts, counts + 1, 1 - squares / mean)
    return int(np.sum(at_most < _TAIL)), int(np.sum(at_most < 1 - _TAIL))
