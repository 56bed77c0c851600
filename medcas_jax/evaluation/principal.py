"""How good a forecast of the next stay's principal diagnosis is, and two that it should beat.

Rows are scored if their next stay has a first-listed diagnosis. An unknown group is a miss.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from medcas_jax.evaluation.bootstrap import Resamples
from medcas_jax.evaluation.risk import bounded
from medcas_jax.forecast import Forecast
from medcas_jax.records.schema import Cohort
from medcas_jax.records.weights import stay_weights

PRINCIPAL_TOP_K = (1, 3)
PRINCIPAL_METRICS = (*(f"principal_top{k}" for k in PRINCIPAL_TOP_K), "log_loss_principal")
_RARE_PRIOR = 0.1  # A group that no training stay was for is taken as a tenth of one.


def principal_metrics(cohort: Cohort, forecast: Forecast, resamples: Resamples) -> dict[str, np.ndarray]:
    """Returns draws of each of `PRINCIPAL_METRICS`, with ties averaged, or nothing if none can be scored."""
    if forecast.principal_probs is None:
        return {}
    is_scored, truth = _following(cohort, forecast.rows, forecast.group_names)
    if not is_scored.any():
        return {}
    probs, truth = forecast.principal_probs[is_scored], truth[is_scored]
    given = probs[np.arange(len(truth)), truth]
    above, tied = ((probs > given[:, None]).sum(axis=1), (probs == given[:, None]).sum(axis=1))
    hits = [np.clip((k - above) / tied, 0, 1) * (truth >= 0) for k in PRINCIPAL_TOP_K]
    values = [*hits, -np.log(bounded(given * (truth >= 0)))]
    return dict(zip(PRINCIPAL_METRICS, map(resamples.subset(is_scored).mean, values), strict=True))


def fit_references(cohort: Cohort, rows: np.ndarray, group_names: np.ndarray) -> dict[str, np.ndarray]:
    """Learns each group's share of next stays, and how often one is for the same as the stay before."""
    _, truth = _following(cohort, rows, group_names)
    weights, last = stay_weights(cohort)[rows] * (truth >= 0), _columns(cohort, group_names)[rows]
    counts = np.bincount(truth.clip(0), weights, len(group_names)) + _RARE_PRIOR
    same = (weights @ (last == truth) + 0.5) / (weights @ (last >= 0) + 1)
    return {"rates": counts / counts.sum(), "same": np.array([same])}


def forecast_references(
    params: Mapping[str, np.ndarray], cohort: Cohort, rows: np.ndarray, group_names: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns (N, G) the base rates, and "the same as last time" on top of them."""
    rates = np.broadcast_to(np.asarray(params["rates"], np.float32), (len(rows), len(group_names)))
    last, same = _columns(cohort, group_names)[rows], float(params["same"][0])
    known = np.flatnonzero(last >= 0)
    repeated = rates.copy()
    repeated[known] *= (1 - same) / np.maximum(1 - rates[known, last[known], None], 1e-6)
    repeated[known, last[known]] = same
    return rates, repeated


def _columns(cohort: Cohort, group_names: np.ndarray) -> np.ndarray:
    """Each stay's principal group among `group_names`, or -1."""
    of_code = pd.Index(group_names).get_indexer(pd.Index(cohort.group_names))[cohort.code_groups]
    return np.append(of_code, -1)[cohort.stays["primary_code"].to_numpy()]


def _following(cohort: Cohort, rows: np.ndarray, group_names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row's next stay has a principal diagnosis, and its column or -1."""
    following = cohort.stays["next_stay"].to_numpy()[rows]
    has_one = (following >= 0) & (cohort.stays["primary_code"].to_numpy()[following] >= 0)
    return has_one, np.where(has_one, _columns(cohort, group_names)[following], -1)
