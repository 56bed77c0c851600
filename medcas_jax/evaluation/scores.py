"""Every metric of one method's forecast."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from medcas_jax.evaluation import risk
from medcas_jax.evaluation.bootstrap import Interval, Resamples, interval, resample
from medcas_jax.evaluation.censoring import Waits
from medcas_jax.evaluation.groups import GROUP_METRICS, group_metrics
from medcas_jax.evaluation.principal import PRINCIPAL_METRICS, principal_metrics
from medcas_jax.forecast import Forecast
from medcas_jax.records.options import CohortRules
from medcas_jax.records.schema import Cohort
from medcas_jax.records.weights import stay_weights

CALL_SHARES = (0.05, 0.1, 0.2)
HEADLINE_DAYS = (30.0, 180.0)
_USUAL_DAYS = (30.0, 90.0, 180.0, 365.0)


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """One method's metrics. What cannot be computed is NaN.

    Attributes:
        draws: By metric, the estimate and then its value in each resample. All methods that are scored under
            the same rules have the same metrics.
    """

    draws: Mapping[str, np.ndarray]

    @property
    def estimates(self) -> dict[str, float]:
        return {name: float(values[0]) for name, values in self.draws.items()}

    @property
    def intervals(self) -> dict[str, Interval]:
        return {name: self[name] for name in self.draws}

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """The ends of each interval that there is."""
        return {name: (low, high) for name, (_, low, high) in self.intervals.items() if np.isfinite(low)}

    def __getitem__(self, name: str) -> Interval:
        return interval(self.draws[name])

    def __sub__(self, other: Scores) -> Scores:
        """Returns paired differences, if both were scored on the same rows with the same seed."""
        return Scores({name: values - other.draws[name] for name, values in self.draws.items()})


def evaluation_times(rules: CohortRules) -> np.ndarray:
    """Returns the days at which risks are scored: 30, 90, 180 and 365 within the horizon, and the horizon.

    The paper's protocol has none.
    """
    if not rules.traits.follows_discharges:
        return np.zeros(0)
    return np.array([*(days for days in _USUAL_DAYS if days < rules.horizon_days), rules.horizon_days], float)


def at_time(metric: str, time_days: float) -> str:
    """Returns a name like `auc_30d`."""
    return f"{metric}_{time_days:g}d"


def capture_name(share: float) -> str:
    return f"capture_top{100 * share:g}"


def risk_at(forecast: Forecast, time_days: float) -> np.ndarray | None:
    """Returns (N,) the risks of readmission by one of the forecast's times, if the method gives any."""
    if forecast.readmitted is None:
        return None
    matches = np.flatnonzero(np.isclose(forecast.times_days, time_days))
    if not len(matches):
        raise ValueError(f"The forecast has no risk at {time_days:g} days. Ask it for evaluation_times().")
    return np.asarray(forecast.readmitted)[:, matches[0]].astype(float)


def resample_rows(cohort: Cohort, rows: np.ndarray, seed: int = 0, intervals: bool = True) -> Resamples:
    patients = cohort.stays["patient"].to_numpy()[rows]
    return resample(patients, None if intervals else 0, seed, stay_weights(cohort)[rows])


def score(cohort: Cohort, forecast: Forecast, seed: int = 0, intervals: bool = True) -> Scores:
    """Scores a forecast against what happened.

    Args:
        cohort: What happened.
        forecast: For rows of the cohort, with any risks given at `evaluation_times` at least.
        seed: Of the resamples of patients.
        intervals: Whether to resample at all.
    """
    return score_resamples(cohort, forecast, resample_rows(cohort, forecast.rows, seed, intervals))


def score_resamples(cohort: Cohort, forecast: Forecast, resamples: Resamples) -> Scores:
    """Does what `score` does, on resamples of the forecast's rows that several methods share."""
    waits = Waits.of(cohort, forecast.rows)
    draws = {}
    if forecast.mean_log_days is not None:
        errors = np.asarray(forecast.mean_log_days, float) - np.log1p(np.maximum(waits.days, 0))
        is_scored = waits.readmitted_by(cohort.rules.longest_wait_days)
        draws["rmse_log_days"] = np.sqrt(resamples.mean(errors**2, is_scored))
    draws |= group_metrics(cohort, forecast, resamples) | principal_metrics(cohort, forecast, resamples)
    times = evaluation_times(cohort.rules)
    draws |= score_risks(cohort, forecast, resamples, CALL_SHARES).draws

    at_each_time = (*risk.RISK_METRICS, *map(capture_name, CALL_SHARES))
    names = ["rmse_log_days", *GROUP_METRICS]
    names += [at_time(name, time) for time in sorted({*times, *HEADLINE_DAYS}) for name in at_each_time]
    names += PRINCIPAL_METRICS
    missing = np.full(resamples.counts.shape[1], np.nan)
    return Scores({name: draws.get(name, missing) for name in names})


def score_risks(
    cohort: Cohort, forecast: Forecast, resamples: Resamples, shares: Sequence[float] = ()
) -> Scores:
    """Only the metrics of the risks, if there are any, and what calling the riskiest `shares` would reach."""
    waits, draws = Waits.of(cohort, forecast.rows), dict[str, np.ndarray]()
    for time in evaluation_times(cohort.rules):
        if (risks := risk_at(forecast, time)) is not None:
            status = waits.status_at(time)
            found = risk.risk_metrics(risks, status, resamples)
            if shares:
                found |= zip(
                    map(capture_name, shares), risk.capture(risks, status, resamples, shares), strict=True
                )
            draws |= {at_time(name, time): values for name, values in found.items()}
    return Scores(draws)
