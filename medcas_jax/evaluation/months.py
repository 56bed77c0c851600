"""Readmissions against those expected, over spans of months, with the limits that a sound model stays in.

Only discharges whose whole 30 days lie within the data count. Leaving out just those not yet readmitted would
make the latest month look high, and counting them as at home would make it look low.
"""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from medcas_jax.evaluation.bootstrap import Interval, Resamples, interval, resample
from medcas_jax.evaluation.censoring import Status, Waits
from medcas_jax.evaluation.profile import watched_days
from medcas_jax.evaluation.scores import risk_at
from medcas_jax.forecast import Forecast
from medcas_jax.records.schema import Cohort

LIMIT_ERRORS = 3.0
"""With the spans of `monitoring`, a year of monthly checks passes this by chance 3 times in 100 or less."""
USUAL_SWAY = 0.03
"""The deviation allowed to any hospital's level. So one that is within 9% never alarms, however large."""

_FEWEST_EXPECTED = 11  # Under this many readmissions, the limits below are not to be trusted.
_SLIVER_DAYS = 7  # So few days of a new month wait for the next check.
_RESAMPLES = 200


class Span(NamedTuple):
    """The discharges of one or more months. Risks are weighted means, as everywhere in a report.

    Attributes:
        first: The first month, like `2024-03`. It is empty if the dates are shifted.
        last: The last month.
        discharges: How many.
        readmissions: How many of them were seen to be readmitted.
        expected: The mean risk.
        observed: The Aalen-Johansen risk.
        low: The lowest observed risk that is no alarm. NaN if readmissions are too few to judge by.
        high: The highest.
        auc: With its 95% interval.
    """

    first: str
    last: str
    discharges: int
    readmissions: int
    expected: float
    observed: float
    low: float
    high: float
    auc: Interval

    @property
    def ratio(self) -> float:
        return self.observed / self.expected

    @property
    def excess(self) -> float:
        """How far the observed risk lies towards a limit: over 1 is beyond it."""
        limit = self.high if self.observed > self.expected else self.low
        return float(np.nan_to_num((self.observed - self.expected) / (limit - self.expected)))

    @property
    def months(self) -> str:
        return self.first if self.first == self.last else f"{self.first} to {self.last}"


@dataclasses.dataclass(frozen=True, eq=False)
class Months:
    """Discharges whose outcome is due, by month.

    Attributes:
        names: The months that have any, in order. Shifted dates give a single empty name.
        is_due: Which of the forecast's rows these are.
        month: (N,) each one's place in `names`.
        risk: (N,) its forecast risk.
        waits: What happened.
        resamples: Of their patients.
        days: When the risk is taken.
        level_error: The model's own relative error in its mean risk.
    """

    names: list[str]
    is_due: np.ndarray
    month: np.ndarray
    risk: np.ndarray
    waits: Waits
    resamples: Resamples
    days: float
    level_error: float

    @classmethod
    def of(cls, cohort: Cohort, forecast: Forecast, level_error: float) -> Self:
        """Takes a forecast that gives risks."""
        stays, days = cohort.stays.iloc[forecast.rows], watched_days(cohort.rules)
        waits, left = Waits.of(cohort, forecast.rows), stays["discharge_time"]
        if cohort.shifted_dates:
            is_due, month = np.ones(len(stays), bool), np.zeros(len(stays), int)
        else:
            due_until = (left + pd.to_timedelta(waits.days - days, "D")).max()
            month_start = due_until.normalize().replace(day=1)
            is_due = (left < month_start if due_until.day <= _SLIVER_DAYS else left <= due_until).to_numpy()
            month = left.to_numpy().astype("datetime64[M]")
        for one in np.unique(month[is_due]):  # Nothing is known of a month in which all were lost.
            if not waits.subset(own := is_due & (month == one)).status_at(days).weights.any():
                is_due = is_due & ~own
        months, place = np.unique(month[is_due], return_inverse=True)
        names = ["" if cohort.shifted_dates else str(one) for one in months]
        waits, risk = waits.subset(is_due), np.asarray(risk_at(forecast, days))[is_due]
        resamples = resample(stays["patient"].to_numpy()[is_due], _RESAMPLES, weights=waits.weights)
        return cls(names, is_due, place, risk, waits, resamples, days, level_error)

    def between(self, start: int, stop: int) -> tuple[np.ndarray, Status, Resamples]:
        """The discharges of `names[start:stop]` as a mask, with their own statuses and resamples."""
        keep = (self.month >= start) & (self.month < stop)
        return keep, self.waits.subset(keep).status_at(self.days), self.resamples.subset(keep)

    def span(self, start: int, stop: int) -> Span:
        """Sums up `names[start:stop]`."""
        keep, status, resamples = self.between(start, stop)
        risk = self.risk[keep]
        expected = float(np.average(risk, weights=resamples.weights))
        observed = float(np.average(status.readmitted, weights=status.weights * resamples.weights))
        low = high = np.nan
        if max(expected, observed) * resamples.weights.sum() >= _FEWEST_EXPECTED:
            chance = _sampling_error(risk, status, resamples) / expected
            error = np.linalg.norm([chance, self.level_error, USUAL_SWAY])
            # A count's power of 2/3 is nearly normal, where the count itself is skewed.
            low, high = expected * np.maximum(1 + np.array([-2, 2]) / 3 * LIMIT_ERRORS * error, 0) ** 1.5
        sizes = len(risk), int(status.readmitted.sum())
        auc = interval(resamples.auc(risk, *status))
        months = self.names[start], self.names[stop - 1]
        return Span(*months, *sizes, expected, observed, float(low), float(np.minimum(high, 1)), auc)


def _sampling_error(risk: np.ndarray, status: Status, resamples: Resamples) -> float:
    """The standard error of the observed risk if the forecast is right, wider if a patient's misses agree."""
    weights = status.weights * resamples.weights
    misses = status.readmitted - risk
    misses = weights * (misses - np.average(misses, weights=weights))
    by_patient = np.bincount(resamples.patient, misses)
    widening = max(1.0, by_patient @ by_patient / (misses @ misses)) if misses.any() else 1.0
    return float(np.sqrt(widening * weights**2 @ (risk * (1 - risk))) / weights.sum())
