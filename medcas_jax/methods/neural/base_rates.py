"""The training data's base rates, from which a network starts and toward which weight decay pulls it."""

import numpy as np

from medcas_jax.inputs.encoding import EncodedStays
from medcas_jax.model.heads import hazard_knots, hazard_shapes
from medcas_jax.model.network import BaseRates, Sizes

_CHUNK = 1 << 16
_NODES = 8
_SMOOTHING = 1.0  # A unit normal prior on each change in log rate from one knot to the next.


def estimate(visits: EncodedStays, rows: np.ndarray, weights: np.ndarray, sizes: Sizes) -> BaseRates:
    """The rates after the stays in `rows`, each of which counts by its entry in `weights`."""
    has_next = visits.next_stay[rows] >= 0
    following, next_weights = visits.next_stay[rows[has_next]], weights[has_next]
    counts = np.zeros(sizes.targets)
    for start in range(0, len(following), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        has = np.unpackbits(visits.groups[following[chunk]], axis=1, count=sizes.targets)
        counts += np.einsum("n,ng->g", next_weights[chunk], has)
    # Half a visit with the average group, so that a group not yet seen next is rare rather than impossible.
    share = (counts.sum() + 1) / (next_weights.sum() * sizes.targets + max(2, sizes.targets))
    probs = (counts + 0.5) / (next_weights.sum() + 0.5 / share)
    log_days, cause = visits.log_days[rows].astype(float), visits.cause[rows]
    knots = hazard_knots(sizes.horizon_days or 365.0).astype(float)
    return BaseRates(
        group_logits=np.log(probs / (1 - probs)).astype(np.float32),
        knots=knots.astype(np.float32),
        shapes=hazard_shapes(len(knots)),
        log_rates=np.array(
            [_log_rates(log_days, cause == which, weights, knots) for which in (0, 1)], np.float32
        ),
        mean_log_days=np.float32(
            np.average(log_days, weights=weights * (cause == 0)) if (cause == 0).any() else 0.0
        ),
        num_rows=np.float32(weights.sum()),
    )


def bins(knots: np.ndarray, per_piece: int) -> tuple[np.ndarray, np.ndarray]:
    """The edges of bins that cut a spline's pieces evenly, and (bins, knots) each knot's share in them."""
    edges = np.interp(np.arange((len(knots) - 1) * per_piece + 1) / per_piece, np.arange(len(knots)), knots)
    return edges, np.array(
        [np.interp((edges[1:] + edges[:-1]) / 2, knots, unit) for unit in np.eye(len(knots))]
    ).T


def roughness(size: int) -> np.ndarray:
    """The quadratic form that sums the squared changes from one knot to the next."""
    changes = np.diff(np.eye(size), axis=0)
    return changes.T @ changes


def _log_rates(times: np.ndarray, happened: np.ndarray, weights: np.ndarray, knots: np.ndarray) -> np.ndarray:
    edges, basis = bins(knots, _NODES)
    exposure = np.diff([np.minimum(times, edge) @ weights for edge in edges])
    return log_rates(np.histogram(times[happened], edges, weights=weights[happened])[0], exposure, basis)


def log_rates(events: np.ndarray, exposure: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The likeliest spline hazard for the events and the time at risk in `bins`, by Newton's method."""
    # A sliver of an event keeps the rate finite where a cause never happens, such as death in some sources.
    exposure = exposure + 1e-3
    events = events + 0.05 * exposure / exposure.sum()
    penalty = _SMOOTHING * roughness(basis.shape[1])
    values = np.full(len(penalty), np.log(events.sum() / exposure.sum()))
    for _ in range(100):
        expected = exposure * np.exp(basis @ values)
        gradient = basis.T @ (events - expected) - penalty @ values
        step = np.linalg.solve(basis.T * expected @ basis + penalty, gradient)
        values += step / max(1.0, np.abs(step).max())
        if np.abs(step).max() < 1e-9:
            break
    return values
