"""With so many calls a week, how many readmissions a list reaches.

The scored discharges may be a sample of the hospital's. So they give the rates, and the whole cohort gives
the number of discharges a week. A call is a call, so here no stay counts for less than another.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.evaluation.bootstrap import Interval, interval
from medcas_jax.evaluation.censoring import Status
from medcas_jax.evaluation.findings import RunFindings
from medcas_jax.evaluation.risk import capture

_ROUND_CALLS = np.outer(10 ** np.arange(5), [1, 2, 5]).ravel()
_MOST_SIZES, _MOST_CALLED = 5, 0.5
_YEAR, _WEEK = pd.Timedelta(weeks=52), pd.Timedelta(weeks=1)
_FEWEST_A_WEEK = 10


class Capacity(NamedTuple):
    """Counts a week. Without a calendar, or with under 10 discharges a week, they are of 100 discharges.

    Attributes:
        is_weekly: Which of the two.
        days: Within which a readmission counts.
        discharges: The whole cohort's, over the last 52 weeks that were scored.
        readmissions: How many of them are readmitted.
        calls: Round numbers of calls, rising.
        reached: By method, the readmissions among those called, for each number of calls.
        status: Of the scored discharges.
    """

    is_weekly: bool
    days: float
    discharges: float
    readmissions: float
    calls: list[int]
    reached: dict[str, list[Interval]]
    status: Status

    def as_json(self) -> dict[str, Any]:
        return {
            "per": "week" if self.is_weekly else "100 discharges",
            **{name: getattr(self, name) for name in ("days", "discharges", "readmissions", "calls")},
            "reached": {name: [one.estimate for one in found] for name, found in self.reached.items()},
            "intervals": {name: [one[1:] for one in found] for name, found in self.reached.items()},
        }


def capacity(findings: RunFindings) -> Capacity | None:
    """Gives `None` if no risk can be scored."""
    if not findings.main_times:
        return None
    days, weekly = findings.main_times[0], _discharges_a_week(findings)
    discharges = weekly if weekly >= _FEWEST_A_WEEK else 100.0
    calls = _ROUND_CALLS[_MOST_CALLED * discharges >= _ROUND_CALLS][-_MOST_SIZES:]
    status = findings.waits._replace(weights=1.0).status_at(days)
    resamples = dataclasses.replace(findings.resamples, weights=np.ones(len(findings.rows)))
    readmissions = discharges * resamples.mean(*status)
    shares = (calls / discharges).tolist()
    reached = {
        name: [interval(draws) for draws in readmissions * capture(risk, status, resamples, shares)]
        for name, risk in findings.risks(days).items()
    }
    is_weekly = weekly >= _FEWEST_A_WEEK
    return Capacity(is_weekly, days, discharges, float(readmissions[0]), calls.tolist(), reached, status)


def _discharges_a_week(findings: RunFindings) -> float:
    """Zero if there is no calendar, or under a week of it."""
    stays = findings.cohort.stays
    scored = stays["discharge_time"].iloc[findings.rows].dt.normalize()
    end = scored.max() + pd.Timedelta(days=1)
    start = max(scored.min(), end - _YEAR)
    if findings.cohort.shifted_dates or not end - start >= _WEEK:
        return 0.0
    count = (
        stays["is_row"] & findings.info.is_chosen & stays["discharge_time"].between(start, end, "left")
    ).sum()
    return float(count / ((end - start) / _WEEK))
