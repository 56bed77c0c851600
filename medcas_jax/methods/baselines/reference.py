"""Simple forecasts that any model should beat: `frequent`, `repeat`, `constant` and `lace`.

Each is a pair of pure functions. `fit(cohort, rows, group_names)` returns a dict of non-empty float arrays,
and `forecast(params, cohort, rows, times_days, group_names)` applies them to any cohort, given the same
`group_names`. Under the paper's protocol they give no risks.
"""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit

from medcas_jax.evaluation.bootstrap import ratio
from medcas_jax.evaluation.censoring import Waits
from medcas_jax.evaluation.groups import VisitGroups
from medcas_jax.evaluation.risk import fit_logistic
from medcas_jax.evaluation.scores import evaluation_times
from medcas_jax.forecast import Forecast
from medcas_jax.records.schema import Cohort, Outcome
from medcas_jax.records.weights import stay_weights

Kind = Literal["frequent", "repeat", "constant", "lace"]
Params = Mapping[str, np.ndarray]

_RARE_PRIOR = 0.1  # A group that no training visit had is taken as a tenth of one more visit.
_MOST_REPEATS = 4
_NUM_STATES = 2 * _MOST_REPEATS + 2
_EARLY_DAYS = (1, 3, 7, 14, 60)
_LACE_SCALE = 4.0  # About one standard deviation, in points.
_LACE_RIDGE = 0.1  # Keeps the fit finite when nobody, or everybody, is back.


class Reference(NamedTuple):
    fit: Callable[[Cohort, np.ndarray, np.ndarray], dict[str, np.ndarray]]
    forecast: Callable[[Params, Cohort, np.ndarray, np.ndarray, np.ndarray], Forecast]


def fit_frequent(cohort: Cohort, rows: np.ndarray, group_names: np.ndarray) -> dict[str, np.ndarray]:
    """Counts the next visits that have each group. The last count is of all next visits."""
    groups = VisitGroups(cohort, group_names)
    rows = rows[groups.is_scored(rows)]
    weights = stay_weights(cohort)[rows]
    return {"counts": np.append((weights @ groups.following(rows))[: len(group_names)], weights.sum())}


def forecast_frequent(
    params: Params, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray, group_names: np.ndarray
) -> Forecast:
    """Gives everyone each group's share of the training patients' next visits."""
    counts = np.asarray(params["counts"])
    shares = ((counts[:-1] + _RARE_PRIOR) / (counts[-1] + 1)).astype(np.float32)
    return Forecast(rows, times_days, group_names, np.broadcast_to(shares, (len(rows), len(shares))))


def fit_repeat(cohort: Cohort, rows: np.ndarray, group_names: np.ndarray) -> dict[str, np.ndarray]:
    """Learns how often a patient's own groups recur, and how often each other group is new."""
    groups, known = VisitGroups(cohort, group_names), len(group_names)
    rows = rows[groups.is_scored(rows)]
    weights = stay_weights(cohort)[rows]
    chances, hits = np.zeros((2, _NUM_STATES + known))
    for chunk in groups.chunks(len(rows)):
        states = _history_states(groups, rows[chunk], known)
        chances += np.bincount(states.ravel(), np.repeat(weights[chunk], known), len(chances))
        row, group = groups.following(rows[chunk])[:, :known].nonzero()
        hits += np.bincount(states[row, group], weights[chunk][row], len(hits))
    priors = np.where(np.arange(len(hits)) < _NUM_STATES, 0.5, _RARE_PRIOR)
    return {"rates": (hits + priors) / (chances + 1)}


def forecast_repeat(
    params: Params, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray, group_names: np.ndarray
) -> Forecast:
    """Repeats the history, by how often and how lately each group was seen; then the frequent groups."""
    groups, rates = VisitGroups(cohort, group_names), np.asarray(params["rates"], np.float32)
    probs = np.empty((len(rows), len(group_names)), np.float32)
    for chunk in groups.chunks(len(rows)):
        probs[chunk] = rates[_history_states(groups, rows[chunk], len(group_names))]
    return Forecast(rows, times_days, group_names, probs)


def fit_constant(cohort: Cohort, rows: np.ndarray, group_names: np.ndarray) -> dict[str, np.ndarray]:
    """Takes the Aalen-Johansen risks day by day, and the means of the waits that ended in a readmission."""
    waits, horizon = Waits.of(cohort, rows), cohort.rules.horizon_days
    days = np.append(np.arange(horizon, dtype=float), horizon)
    ended = waits.subset(waits.readmitted_by(cohort.rules.longest_wait_days))
    ended_days = np.maximum(ended.days, 0)
    return {
        "days": days,
        "readmitted": waits.aalen_johansen(days, Outcome.READMITTED),
        "died": waits.aalen_johansen(days, Outcome.DIED),
        "mean_waits": ratio(np.dot([ended_days, np.log1p(ended_days)], ended.weights), np.sum(ended.weights)),
    }


def forecast_constant(
    params: Params, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray, group_names: np.ndarray
) -> Forecast:
    """Gives everyone the training patients' risks and mean wait."""
    mean_days, mean_log_days = (np.full(len(rows), mean) for mean in np.asarray(params["mean_waits"]))
    timing = Forecast(rows, times_days, group_names, expected_days=mean_days, mean_log_days=mean_log_days)
    if not cohort.rules.traits.follows_discharges:
        return timing
    readmitted, died = (
        np.tile(np.interp(times_days, params["days"], params[name]), (len(rows), 1))
        for name in ("readmitted", "died")
    )
    return timing._replace(readmitted=readmitted, died=died)


def fit_lace(cohort: Cohort, rows: np.ndarray, group_names: np.ndarray) -> dict[str, np.ndarray]:
    """Fits a logistic regression on the LACE score at each of several times, weighted for censoring."""
    waits, points = Waits.of(cohort, rows), _lace_points(cohort, rows)
    known = np.isfinite(points)
    centre = np.array([waits.subset(known).mean(points[known]) if known.any() else 0.0])
    design = _lace_design(points, centre)
    early = [day for day in _EARLY_DAYS if day < cohort.rules.horizon_days]
    days = np.unique([*early, *evaluation_times(cohort.rules), cohort.rules.horizon_days]).astype(float)
    fits = [np.array([-10.0, 0.0])]
    for status in (waits.status_at(day).weighted(waits.weights) for day in days):
        # Past everyone's follow-up the risk stays level, as the Aalen-Johansen estimate does.
        fits.append(fit_logistic(design, status, ridge=_LACE_RIDGE) if status.weights.any() else fits[-1])
    return {"days": np.append(0, days), "centre": centre, "coefficients": np.stack(fits)}


def forecast_lace(
    params: Params, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray, group_names: np.ndarray
) -> Forecast:
    """Maps each LACE score to risks that never fall with time. An unknown score is taken as the mean."""
    if not cohort.rules.traits.follows_discharges:
        return Forecast(rows, times_days, group_names)
    design = _lace_design(_lace_points(cohort, rows), np.asarray(params["centre"]))
    scores, index = np.unique(design[:, 1], return_inverse=True)
    intercepts, slopes = np.asarray(params["coefficients"]).T
    curves = np.maximum.accumulate(expit(intercepts + scores[:, None] * slopes), axis=1)
    risks = [np.interp(np.log1p(times_days), np.log1p(params["days"]), curve) for curve in curves]
    readmitted = np.reshape(risks, (len(scores), len(times_days)))[index]
    return Forecast(rows, times_days, group_names, readmitted=readmitted)


def _history_states(groups: VisitGroups, rows: np.ndarray, known: int) -> np.ndarray:
    """A seen group's state is its count and whether this stay had it. An unseen one has a state to itself."""
    counts = np.minimum(groups.history(rows), _MOST_REPEATS)[:, :known]
    return np.where(
        counts > 0, 2 * counts + groups.current(rows).toarray()[:, :known], _NUM_STATES + np.arange(known)
    )


def _lace_points(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
    return cohort.stays["lace"].iloc[rows].to_numpy(float, na_value=np.nan)


def _lace_design(points: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(points)), np.nan_to_num(points - centre) / _LACE_SCALE])


REFERENCES: dict[Kind, Reference] = {
    "frequent": Reference(fit_frequent, forecast_frequent),
    "repeat": Reference(fit_repeat, forecast_repeat),
    "constant": Reference(fit_constant, forecast_constant),
    "lace": Reference(fit_lace, forecast_lace),
}
