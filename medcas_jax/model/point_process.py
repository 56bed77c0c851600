"""The wait after one visit: its likelihood, risks, mean and samples (Eqs. 9 to 12).

The log of each cause's intensity is piecewise linear in time. Eq. 9 is the case of one cause and one
piece. Functions are written for one visit, take any clock, and use no matrix product, so they keep full
precision on accelerators. `vmap` them over visits.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from medcas_jax.numerics import quadrature

FOREVER = 1e12
"""A time that stands for infinity, and keeps gradients finite."""

_MIN_LOG_RATE, _MAX_LOG_RATE = -40.0, 20.0
_NUM_QUANTILES = 32


class Hazard(NamedTuple):
    """C competing intensities over P pieces of time. Cause 0 is the next visit.

    Attributes:
        knots: (P + 1,) rising times from 0. Nothing happens after the last, which may be `FOREVER`.
        log_rate: (C, P) log intensity where each piece begins.
        slope: (C, P) its change for each unit of time (W_t in Eq. 9).
    """

    knots: Array
    log_rate: Array
    slope: Array


def spline_hazard(knots: Array, log_rates: Array) -> Hazard:
    """The hazard whose log runs straight between (C, P + 1) values at the knots."""
    log_rates = jnp.clip(log_rates, _MIN_LOG_RATE, _MAX_LOG_RATE)
    return Hazard(knots, log_rates[:, :-1], jnp.diff(log_rates) / jnp.diff(knots))


def straight_hazard(log_rate: Array, slope: Array) -> Hazard:
    """The intensity of Eq. 9, exp(log_rate + slope * time), for all time."""
    log_rate = jnp.clip(log_rate, _MIN_LOG_RATE, _MAX_LOG_RATE)
    return Hazard(jnp.array([0.0, FOREVER]), jnp.reshape(log_rate, (1, 1)), jnp.reshape(slope, (1, 1)))


def integrated_intensity(hazard: Hazard, time: Array) -> Array:
    """The integral of all causes' intensities up to a scalar time (Eq. 10), by Gauss-Legendre quadrature."""
    rule = quadrature.gauss_legendre(32 if len(hazard.knots) == 2 else 8)
    spans = _spans(hazard, time)
    log_rates = hazard.log_rate[..., None] + (hazard.slope * spans)[..., None] * rule.nodes
    return jnp.sum(spans[:, None] * rule.weights * jnp.exp(jnp.minimum(log_rates, 2 * _MAX_LOG_RATE)))


def negative_log_likelihood(hazard: Hazard, time: Array, cause: Array) -> Array:
    """The loss of one wait (Eq. 11) that ended at `time` by `cause`, or was censored there (cause -1)."""
    log_rates = hazard.log_rate[:, 0] + jnp.sum(hazard.slope * _spans(hazard, time), axis=1)
    observed = jnp.sum(jnp.where(jnp.arange(len(log_rates)) == cause, log_rates, 0.0))
    return integrated_intensity(hazard, time) - observed


def survival(hazard: Hazard, time: Array) -> Array:
    """The chance that nothing has happened by a scalar time, which may be `FOREVER`."""
    return jnp.exp(-jnp.sum(_piece_integral(hazard.log_rate, hazard.slope, _spans(hazard, time))))


def cumulative_incidence(hazard: Hazard, times: Array) -> Array:
    """The (C, K) chance that each cause has ended the wait by each of (K,) times."""
    widths = jnp.diff(hazard.knots)
    reached = jnp.exp(_log_reached(hazard))
    whole = reached * jax.vmap(_piece_risks, (1, 1, 0), 1)(hazard.log_rate, hazard.slope, widths)
    before = jnp.cumsum(whole, axis=1) - whole

    def by(time: Array) -> Array:
        piece = jnp.sum(hazard.knots[1:-1] <= time)
        span = jnp.clip(time - hazard.knots[piece], 0.0, widths[piece])
        part = reached[piece] * _piece_risks(hazard.log_rate[:, piece], hazard.slope[:, piece], span)
        return jnp.minimum(before[:, piece] + jnp.minimum(part, whole[:, piece]), 1.0)

    # Quadrature's error must not let a risk fall from one time to a later one.
    return jnp.max(jax.vmap(by, out_axes=1)(times)[:, None] * (times <= times[:, None]), axis=-1)


def expectation(hazard: Hazard, function: Callable[[Array], Array] = lambda time: time) -> Array:
    """The mean of a function of the wait, given that the next visit ends it before the last knot (Eq. 12).

    The integral runs over the wait's quantiles, not over time, so it finds the mass wherever that lies.
    """
    offsets, log_masses = jax.vmap(_piece_nodes, (1, 1, 0))(
        hazard.log_rate, hazard.slope, jnp.diff(hazard.knots)
    )
    log_weights = _log_reached(hazard)[:, None] + log_masses[:, 0]
    weights = jax.nn.softmax(log_weights, axis=None)
    return jnp.sum(weights * function(hazard.knots[:-1, None] + offsets[:, 0]))


def sample(key: Array, hazard: Hazard) -> tuple[Array, Array]:
    """Draws a wait and the cause that ended it; the last knot and -1 if none did."""
    widths = jnp.diff(hazard.knots)
    integrals = _piece_integral(hazard.log_rate, hazard.slope, widths)
    levels = jax.random.exponential(key, integrals.shape)  # Memorylessness allows a fresh draw in each piece.
    offsets = _piece_inverse(hazard.log_rate, hazard.slope, widths, levels)
    times = jnp.where(levels < integrals, hazard.knots[:-1] + offsets, jnp.inf).min(axis=1)
    return jnp.minimum(times.min(), hazard.knots[-1]), jnp.where(times.min() < jnp.inf, times.argmin(), -1)


def _spans(hazard: Hazard, time: Array) -> Array:
    return jnp.clip(time, hazard.knots[:-1], hazard.knots[1:]) - hazard.knots[:-1]


def _log_reached(hazard: Hazard) -> Array:
    """(P,) log chance that nothing has happened when each piece begins."""
    integrals = _piece_integral(hazard.log_rate, hazard.slope, jnp.diff(hazard.knots)).sum(axis=0)
    return -jnp.cumsum(jnp.concatenate([jnp.zeros(1), integrals[:-1]]))


def _piece_risks(log_rate: Array, slope: Array, width: Array) -> Array:
    """(C,) chance of each cause within a piece. Quadrature only shares out the total, so they sum to it."""
    total = -jnp.expm1(-jnp.sum(_piece_integral(log_rate, slope, width)))
    return total * jax.nn.softmax(_piece_nodes(log_rate, slope, width)[1], axis=None).sum(axis=1)


def _piece_nodes(log_rate: Array, slope: Array, width: Array) -> tuple[Array, Array]:
    """(C, Q) times at the quantiles of each cause alone in a piece, and the log chance that each carries."""
    rule = quadrature.tanh_sinh(_NUM_QUANTILES)
    log_rate, slope = log_rate[:, None], slope[:, None]
    integral = _piece_integral(log_rate, slope, width)
    chance = -jnp.expm1(-integral)
    early = rule.nodes * chance < 0.5
    levels = jnp.where(
        early,
        -jnp.log1p(-jnp.where(early, rule.nodes * chance, 0.0)),
        -jnp.log(rule.complements + rule.nodes * jnp.exp(-integral)),
    )
    offsets = _piece_inverse(log_rate, slope, width, levels)
    log_masses = jnp.log(jnp.maximum(chance, 1e-30)) + jnp.log(rule.weights)
    for shift in range(1, len(log_rate)):  # Every other cause must not have struck first.
        log_masses -= _piece_integral(jnp.roll(log_rate, shift, 0), jnp.roll(slope, shift, 0), offsets)
    return offsets, log_masses


def _piece_integral(log_rate: Array, slope: Array, span: Array) -> Array:
    """One piece's integral in closed form, which holds over endless spans and can be inverted."""
    rise = slope * span
    flat = jnp.abs(rise) < 1e-3
    size = jnp.where(flat, 1.0, jnp.abs(rise))
    safe_slope = jnp.where(flat, 1.0, jnp.abs(slope))
    length = jnp.where(flat, span * (1 - jnp.abs(rise) / 2), -jnp.expm1(-size) / safe_slope)
    return length * jnp.exp(jnp.minimum(log_rate + jnp.maximum(rise, 0.0), 2 * _MAX_LOG_RATE))


def _piece_inverse(log_rate: Array, slope: Array, width: Array, level: Array) -> Array:
    """The time within a piece at which its integral reaches `level`."""
    steady = level * jnp.exp(-log_rate)
    growth = jnp.maximum(slope * steady, -1 + 1e-7)
    flat = jnp.abs(growth) < 1e-3
    curved = jnp.log1p(growth) / jnp.where(flat, 1.0, slope)
    return jnp.minimum(jnp.where(flat, steady * (1 - jnp.where(flat, growth, 0.0) / 2), curved), width)
