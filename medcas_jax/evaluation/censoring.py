"""Waits that may be cut short by the end of follow-up, and that death may end first.

Where times tie, readmissions and deaths come before censoring. A wait of exactly t days counts by day t, and
a patient followed for exactly t days is known not to have come back by then.
"""

from typing import NamedTuple

import numpy as np

from medcas_jax.records.schema import Cohort, Outcome
from medcas_jax.records.weights import stay_weights

# Below both, a handful of patients would stand for everyone, and no interval would show it.
_LEAST_FOLLOWED, _FEWEST_FOLLOWED = 0.1, 30


class Status(NamedTuple):
    """What had happened by one time.

    Attributes:
        readmitted: (N,) whether a readmission was seen by then.
        weights: (N,) the inverse of the chance of still being followed when the status became known, and zero
            where it never did. They average 1, or are all zero if hardly anyone is followed that long.
    """

    readmitted: np.ndarray
    weights: np.ndarray

    def weighted(self, row_weights: np.ndarray | float) -> Status:
        """Returns it with the rows' own weights too, for a fit. `Resamples` apply those themselves."""
        return self._replace(weights=self.weights * row_weights)


class Waits(NamedTuple):
    """(N,) days from discharge, the `Outcome` that ended each wait, and how much each counts."""

    days: np.ndarray
    outcome: np.ndarray
    weights: np.ndarray | float = 1.0

    @classmethod
    def of(cls, cohort: Cohort, rows: np.ndarray) -> Waits:
        days, outcome = (cohort.stays[name].iloc[rows] for name in ("days", "outcome"))
        return cls(days.to_numpy(float), outcome.to_numpy(int), stay_weights(cohort)[rows])

    def subset(self, keep: np.ndarray) -> Waits:
        return Waits(self.days[keep], self.outcome[keep], np.broadcast_to(self.weights, len(self.days))[keep])

    def mean(self, values: np.ndarray) -> float:
        """Returns the mean of (N,) values, such as risks, as it is to be set beside what was observed."""
        return float(np.average(values, weights=np.broadcast_to(self.weights, len(self.days))))

    def readmitted_by(self, time_days: float) -> np.ndarray:
        """Returns (N,) whether a readmission was seen by then."""
        return (self.outcome == Outcome.READMITTED) & (self.days <= time_days)

    def status_at(self, time_days: float) -> Status:
        """Returns each status, weighted by the Kaplan-Meier estimate of follow-up (IPCW)."""
        is_lost = (self.outcome == Outcome.CENSORED) & (self.days < time_days)
        times, at_risk, lost = self._life_table(is_lost)
        later = np.append(at_risk[1:], 0)
        followed = np.append(1, np.cumprod(1 - lost / np.where(lost > 0, later + lost, 1)))
        is_thin = followed[-1] < _LEAST_FOLLOWED and np.sum(self.days >= time_days) < _FEWEST_FOLLOWED
        if is_thin or followed[-1] == 0:
            return Status(self.readmitted_by(time_days), np.zeros(len(self.days)))
        weights = ~is_lost / followed[np.searchsorted(times, self.days, "left")]
        return Status(self.readmitted_by(time_days), weights)

    def aalen_johansen(self, times_days: np.ndarray, cause: Outcome = Outcome.READMITTED) -> np.ndarray:
        """Returns (K,) the chance of `cause` by each time. It stays level after the longest wait."""
        times, at_risk, ended, by_cause = self._life_table(
            self.outcome != Outcome.CENSORED, self.outcome == cause
        )
        waiting = np.append(1, np.cumprod(1 - ended / at_risk))[:-1]
        risks = np.cumsum(waiting * by_cause / at_risk)
        return np.append(0, risks)[np.searchsorted(times, times_days, "right")]

    def _life_table(self, *kinds: np.ndarray) -> list[np.ndarray]:
        """Returns the distinct times, the weight at risk at each, and that of each kind that ends there."""
        times, index = np.unique(self.days, return_inverse=True)
        leaving, *ending = (np.bincount(index, kind * self.weights) for kind in (np.ones(len(index)), *kinds))
        return [times, np.cumsum(leaving[::-1])[::-1], *ending]
