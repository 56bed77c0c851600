"""The default's cascade attention: each stay pushes the reasons for a later admission, and its push fades.

A stay's weight in the attention (Eq. 6) is its share of all that is pressing at a discharge. So the weight is
what the stay adds to the chance of a readmission, and has no other meaning. Fading by a factor lets a running
sum stand for the whole past: the cost is linear in the length of a history.

Arrays are time-major, T steps by R rows, as in `recurrent`. There are K reasons and M speeds of fading.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

_TINY, _ROUNDING = 1e-30, 1e-4


class Pushes(NamedTuple):
    """What each stay adds to the rates of the reasons. None is negative.

    Attributes:
        own: (T, R, K) at its own discharge.
        later: (T, R, M, K) at the discharges after it, before any fading.
    """

    own: Array
    later: Array


def fading(log_gap: Array, position: Array, fade_days: Sequence[float]) -> Array:
    """The (T, R, M) share of a push that outlasts the wait before each stay. None passes between patients."""
    return jnp.exp(-jnp.expm1(log_gap)[..., None] / jnp.array(fade_days)) * (position > 0)[..., None]


def faded_sums(values: Array, kept: Array) -> Array:
    """At each stay, the sums of the earlier stays' (T, R, M or 1, D) values, faded by (T, R, M) `kept`."""

    def step(total: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        earlier = total * inputs[1][..., None]
        return earlier + inputs[0], earlier

    return lax.scan(step, jnp.zeros((*kept.shape[1:], values.shape[-1])), (values, kept))[1]


def attend(pushes: Pushes, values: Array, kept: Array, single: bool = False) -> tuple[Array, Array]:
    """The (T, R, K) rates of the reasons, and the (T, R, D) ancestor context of Eq. 4.

    Args:
        pushes: Of each stay.
        values: (T, R, D) encoder states.
        kept: (T, R, M) from `fading`.
        single: Whether only the strongest push of an earlier stay counts (ablation 5).
    """
    reasons = pushes.own.shape[-1]

    def with_values(push: Array, values: Array) -> Array:
        return jnp.concatenate([push, push.sum(axis=-1, keepdims=True) * values], axis=-1)

    later = with_values(pushes.later, values[:, :, None])
    earlier = _strongest(later, kept, reasons) if single else faded_sums(later, kept).sum(axis=2)
    rates, weighted = jnp.split(with_values(pushes.own, values) + earlier, [reasons], axis=-1)
    return rates, weighted / rates.sum(axis=-1, keepdims=True)


def weights(pushes: Pushes, worth: Array, kept: Array, single: bool = False) -> Array:
    """The (T, R, T) attention weights, for showing: of the stay itself, then the one before it, and so on.

    `worth` is the (T, R, K) amount that each reason counts for: 1 in a forecast. Looking back from a
    readmission, it is the reason's chance given what came, over its rate. The weights sum to 1, or to 0.
    """
    strength = pushes.later.sum(axis=-1, keepdims=True)
    least = _strongest(strength, kept, 1) * (1 - _ROUNDING) if single else -jnp.inf

    def looking_back(left: Array, lag: Array) -> tuple[Array, Array]:
        left *= jnp.roll(kept, lag - 1, axis=0)
        counted = left * (left * jnp.roll(strength[..., 0], lag, axis=0) >= least)
        push = jnp.sum(counted[..., None] * jnp.roll(pushes.later, lag, axis=0), axis=2)
        return left, jnp.sum(worth * jnp.maximum(push, 0.0), axis=-1)

    _, earlier = lax.scan(looking_back, jnp.ones_like(kept), jnp.arange(1, len(kept)))
    shares = jnp.concatenate([jnp.sum(worth * jnp.maximum(pushes.own, 0.0), axis=-1)[None], earlier])
    return jnp.moveaxis(shares / jnp.maximum(shares.sum(axis=0), _TINY), 0, -1)


def _strongest(values: Array, kept: Array, reasons: int) -> Array:
    """As `faded_sums` summed over M, but of the one entry whose first `reasons` columns add up to most."""

    def strength(values: Array) -> Array:
        return values[..., :reasons].sum(axis=-1, keepdims=True)

    def step(best: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        earlier = best * inputs[1][..., None]
        return jnp.where(strength(inputs[0]) > strength(earlier), inputs[0], earlier), earlier

    earlier = lax.scan(step, jnp.zeros_like(values[0]), (values, kept))[1]
    return jnp.take_along_axis(earlier, strength(earlier).argmax(axis=2, keepdims=True), axis=2)[:, :, 0]
