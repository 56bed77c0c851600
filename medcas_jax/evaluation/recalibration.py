"""Correcting a model's risks for another site, under censoring and competing death.

Time is cut into the intervals of `curves.grid_days`. A patient who starts one at home is readmitted in it
with some chance, and otherwise dies in it with another. A logistic regression corrects each of the two. Risks
that are built from such chances never fall with time and never add up to more than 1.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit, logit

from medcas_jax.errors import UserError
from medcas_jax.evaluation.censoring import Status, Waits
from medcas_jax.evaluation.risk import bounded, fit_logistic
from medcas_jax.forecast import Forecast
from medcas_jax.records.schema import Outcome

Correction = Mapping[str, np.ndarray]
"""`shifts` (2, intervals) and `slopes` (2,) on the log odds of readmission, then of death."""

# Prior standard deviations, in log odds: of the level, the trend in time, the slope, and one interval's own.
_LEVEL, _TREND, _SLOPE, _OWN = 2.0, 0.5, 0.5, 0.2
_MOST_ROWS = 50_000
_STAND_IN_DEATH_CHANCE = 0.003


def fit(forecast: Forecast, waits: Waits) -> Correction:
    """Learns the correction from a forecast at `grid_days` and what happened.

    A patient who is lost within an interval counts for the share of it that was followed.

    Raises:
        UserError: If no finite correction fits.
    """
    chosen = np.random.default_rng(0).permutation(len(waits.days))[:_MOST_ROWS]
    log_odds = _log_odds(forecast)[:, chosen]
    days, outcome, weights = (np.asarray(part)[:, None] for part in waits.subset(chosen))
    starts, ends = forecast.times_days[:-1], forecast.times_days[1:]
    began = (days > starts) | (starts == 0)
    followed = np.where(outcome == Outcome.CENSORED, np.clip((days - starts) / (ends - starts), 0, 1), began)
    followed = followed * weights
    back, died = (began & (days <= ends) & (outcome == end) for end in (Outcome.READMITTED, Outcome.DIED))
    centres = np.average(log_odds, axis=1, weights=weights[:, 0])
    fits = map(_fit_cause, log_odds, centres, (back, died), (followed, followed * ~back), strict=True)
    shifts, slopes = map(np.array, zip(*fits, strict=True))
    if not np.isfinite(shifts).all():
        raise UserError("No recalibration fits these outcomes. Check them with build_cohort.")
    return {"shifts": shifts, "slopes": slopes}


def apply(correction: Correction, forecast: Forecast) -> Forecast:
    """Corrects the risks of a forecast at `grid_days`. `curves.Curves` then gives the mean waits anew."""
    back, dies = expit(
        correction["shifts"][:, None] + correction["slopes"][:, None, None] * _log_odds(forecast)
    )
    at_home = np.cumprod(np.pad((1 - back) * (1 - dies), ((0, 0), (1, 0)), constant_values=1), axis=1)[:, :-1]
    readmitted, died = (
        np.pad(np.cumsum(at_home * chance, axis=1), ((0, 0), (1, 0))) for chance in (back, (1 - back) * dies)
    )
    return forecast._replace(readmitted=readmitted, died=None if forecast.died is None else died)


def _log_odds(forecast: Forecast) -> np.ndarray:
    """(2, N, intervals) log odds of the two chances."""
    readmitted = np.asarray(forecast.readmitted, float)
    died = np.zeros_like(readmitted) if forecast.died is None else np.asarray(forecast.died, float)
    at_home = np.maximum(1 - readmitted - died, 1e-9)[:, :-1]
    back = bounded(np.diff(readmitted) / at_home)
    dies = bounded(np.diff(died) / (at_home * (1 - back)))
    if forecast.died is None:  # The site's deaths still compete, so their level is learned.
        dies[:] = _STAND_IN_DEATH_CHANCE
    return logit(np.stack([back, dies]))


def _fit_cause(
    log_odds: np.ndarray, centres: np.ndarray, happened: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """One cause's shifts and slope, from (N, intervals) arrays. The slope turns about the `centres`."""
    size = len(centres)
    by_interval = np.column_stack(
        [np.full(size, _LEVEL), np.linspace(-_TREND, _TREND, size), _OWN * np.eye(size)]
    )
    at_risk = weights > 0
    design = np.column_stack([by_interval[at_risk.nonzero()[1]], _SLOPE * (log_odds - centres)[at_risk]])
    found = fit_logistic(design, Status(happened[at_risk], weights[at_risk]), log_odds[at_risk], ridge=1.0)
    steeper = _SLOPE * found[-1]
    return by_interval @ found[:-1] - steeper * centres, 1 + steeper
