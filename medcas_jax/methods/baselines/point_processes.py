"""The homogeneous Poisson process and the Hawkes process with an exponential kernel, by maximum likelihood.

After a stay, the rate of readmission is `background + jump * excitation * exp(-decay * days)`, where the
excitation is the sum of the kernel over the patient's stays so far. Time runs on the protocol's clock, so by
default days in hospital do not count. Death competes at a constant rate, and a censored wait counts by its
survival. Under the paper's protocol only waits that ended are learned from.
"""

import dataclasses
from pathlib import Path

import numpy as np
from scipy import optimize

from medcas_jax.evaluation.censoring import Waits
from medcas_jax.forecast import Forecast
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.methods.baselines.returns import require_returns
from medcas_jax.methods.contract import Fitted, Params, Problem
from medcas_jax.numerics import quadrature
from medcas_jax.records.schema import Cohort, Outcome
from medcas_jax.records.weights import stay_weights
from medcas_jax.training.loop import History

# With a wait of zero days the likelihood grows without bound as the kernel narrows, so the decay is capped.
_LOG_DECAYS = np.log(np.geomspace(1e-4, 2.0, 15))
_LEAST_EXPOSURE_DAYS = 1.0
_MOST_EXCITED = 0.999
_SHORTEST_DAYS, _PIECES, _NODES = 1e-4, 32, 6
_MEAN_WAITS = 40.0  # Survival is negligible after this many of the background's mean waits.
_ROWS_AT_ONCE = 4096


@dataclasses.dataclass(frozen=True)
class PointProcess:
    """A Hawkes process, or a Poisson process if it is not `self_exciting`. All rates are per day."""

    self_exciting: bool

    def fit(self, problem: Problem, scratch: Path | None = None, name: str = "") -> Fitted:
        cohort, rows = problem.cohort, problem.train_rows
        if not cohort.rules.traits.follows_discharges:
            rows = rows[Waits.of(cohort, rows).outcome == Outcome.READMITTED]
        waits, horizon = Waits.of(cohort, rows), cohort.rules.longest_wait_days
        returned, days = waits.readmitted_by(horizon), np.clip(waits.days, 0, horizon)
        require_returns(problem, rows[returned])
        weights = stay_weights(cohort)[rows]
        exposure = max(weights @ days, _LEAST_EXPOSURE_DAYS)
        deaths = weights @ ((waits.outcome == Outcome.DIED) & (waits.days <= horizon))
        rates = {
            "background": weights @ returned / exposure,
            "jump": 0.0,
            "decay": 1.0,
            "death": deaths / exposure,
        }
        if self.self_exciting and exposure > _LEAST_EXPOSURE_DAYS:
            rates |= _fit_hawkes(cohort, rows, days, returned, weights)
        return Fitted({name: np.array(rate, float) for name, rate in rates.items()}, History())

    def forecast(
        self, params: Params, vocabulary: Vocabulary, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray
    ) -> Forecast:
        times_days = np.asarray(times_days, float)
        background, jump, decay, death = (float(params[k]) for k in ("background", "jump", "decay", "death"))
        horizon = cohort.rules.longest_wait_days
        end = horizon if np.isfinite(horizon) else _MEAN_WAITS / background
        days, weights = _quadrature(end, times_days)
        reached, fading = days[:, None] <= times_days, np.exp(-decay * days)
        measures = np.column_stack([np.ones_like(days), days, np.log1p(days), reached])
        boosts, index = np.unique(jump * excitation(cohort, decay)[rows], return_inverse=True)
        returns, deaths = np.empty((len(boosts), measures.shape[1])), np.empty((len(boosts), len(times_days)))
        for start in range(0, len(boosts), _ROWS_AT_ONCE):
            chunk = slice(start, start + _ROWS_AT_ONCE)
            boost = boosts[chunk, None]
            at_home = weights * np.exp(-(background + death) * days + boost * np.expm1(-decay * days) / decay)
            returns[chunk] = (at_home * (background + boost * fading)) @ measures
            deaths[chunk] = death * at_home @ reached
        returns = returns[index]
        mean_days, mean_log_days = returns[:, 1:3].T / returns[:, 0]
        forecast = Forecast(
            rows, times_days, vocabulary.target_names, expected_days=mean_days, mean_log_days=mean_log_days
        )
        if not np.isfinite(horizon):
            return forecast
        return forecast._replace(readmitted=np.minimum(returns[:, 3:], 1), died=deaths[index])


def excitation(cohort: Cohort, decay: float) -> np.ndarray:
    """For each stay, the kernel summed over the patient's stays so far. Each pass doubles the reach."""
    position = cohort.stays["position"].to_numpy()
    carried = np.exp(-decay * cohort.stays["gap_days"].to_numpy(float)) * (position > 0)
    total, reach = np.ones(len(position)), 1
    while reach <= position.max(initial=0):
        total[reach:] += carried[reach:] * total[:-reach]
        carried[reach:] = carried[reach:] * carried[:-reach]
        reach *= 2
    return total


def _fit_hawkes(
    cohort: Cohort, rows: np.ndarray, days: np.ndarray, returned: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    """Searches the decay. At the best rates for any one, as many returns are expected as were seen, which
    leaves one concave choice: the share of them that excitation explains."""

    def profile(log_decay: float) -> tuple[float, dict[str, float]]:
        decay = np.exp(log_decay)
        start = excitation(cohort, decay)[rows]
        steady, excited = weights @ days, -weights @ (start * np.expm1(-decay * days)) / decay
        at_return = start[returned] * np.exp(-decay * days[returned]) / excited
        best = optimize.minimize_scalar(
            lambda share: -np.log((1 - share) / steady + share * at_return) @ weights[returned],
            bounds=(0, _MOST_EXCITED),
        )
        count = weights @ returned
        return best.fun, {
            "background": count * (1 - best.x) / steady,
            "jump": count * best.x / excited,
            "decay": decay,
        }

    nearest = int(np.argmin([profile(log_decay)[0] for log_decay in _LOG_DECAYS]))
    bounds = _LOG_DECAYS[np.clip([nearest - 1, nearest + 1], 0, len(_LOG_DECAYS) - 1)]
    return profile(optimize.minimize_scalar(lambda log_decay: profile(log_decay)[0], bounds=bounds).x)[1]


def _quadrature(end_days: float, times_days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights from 0 to `end_days`, on widening pieces that break at each time."""
    edges = np.unique(
        [0, *np.geomspace(_SHORTEST_DAYS, end_days, _PIECES), *np.minimum(times_days, end_days)]
    )
    rule, widths = quadrature.gauss_legendre(_NODES), np.diff(edges)[:, None]
    return (edges[:-1, None] + widths * rule.nodes).ravel(), (widths * rule.weights).ravel()
