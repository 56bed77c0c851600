"""What a patient's record so far says about each group."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from medcas_jax.model.network import Batch


class GroupHistory(NamedTuple):
    """(S, G) terms, for each visit and group.

    Attributes:
        now: Whether this visit has it.
        ever: Whether this visit or an earlier one has it.
        often: log(1 + visits with it).
        absent: log(1 + visits without it).
        share: Its share of the visits, shrunk toward zero.
        weeks: log(1 + earlier visits with it, each fading over some weeks at home).
        months: The same, fading over some months.
    """

    now: Array
    ever: Array
    often: Array
    absent: Array
    share: Array
    weeks: Array
    months: Array


def group_history(groups: Array, batch: Batch, memory_days: Sequence[float]) -> GroupHistory:
    """Accumulates (T, R, G) groups along each patient's visits."""
    gap_days = jnp.expm1(batch.log_gap)
    fading = jnp.stack([jnp.ones_like(gap_days), *(jnp.exp(-gap_days / days) for days in memory_days)], 1)

    def step(totals: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        earlier = totals * inputs[0][..., None]
        return earlier + inputs[1], earlier

    start = jnp.zeros((fading.shape[1], *groups.shape[1:]))
    _, earlier = lax.scan(step, start, (fading * (batch.position > 0)[:, None], groups))
    counts, visits = earlier[:, 0] + groups, batch.position[..., None] + 1.0
    terms = (
        groups,
        jnp.minimum(counts, 1.0),
        jnp.log(1 + counts),
        jnp.log(1 + visits - counts),
        counts / (visits + 1),
        jnp.log(1 + earlier[:, 1]),
        jnp.log(1 + earlier[:, 2]),
    )
    return GroupHistory(*(term.reshape(-1, groups.shape[-1]) for term in terms))


def trace_back(pushes: Array, worth: Array, batch: Batch, memory_days: Sequence[float]) -> Array:
    """Shares out what is pressing at each discharge among the visits so far that set it off.

    Args:
        pushes: (3, S, K) how much each visit raises K rates: while it is the latest, and then at full
            strength through the `weeks` and the `months` of `GroupHistory`.
        worth: (S, K) what each rate counts for at each discharge.
        batch: The visits.
        memory_days: How fast `weeks` and `months` fade.

    Returns:
        (S, T) shares: of the visit itself, then the one before it, and so on. They sum to 1, or to 0.
    """
    steps = len(batch.position)
    (latest, *later), worth = (a.reshape(*a.shape[:-2], *batch.position.shape, -1) for a in (pushes, worth))
    gap_days = jnp.expm1(batch.log_gap)[..., None]

    def looking_back(days: Array, lag: Array) -> tuple[Array, Array]:
        days += jnp.roll(gap_days, lag - 1, axis=0)
        faded = (
            jnp.roll(push, lag, 0) * jnp.exp(-days / fade)
            for push, fade in zip(later, memory_days, strict=True)
        )
        return days, jnp.sum(worth * jnp.maximum(sum(faded), 0.0), axis=-1) * (lag <= batch.position)

    _, earlier = lax.scan(looking_back, jnp.zeros_like(gap_days), jnp.arange(1, steps))
    own = jnp.sum(worth * jnp.maximum(latest, 0.0), axis=-1)
    shares = jnp.concatenate([own[None], earlier]).reshape(steps, -1).T
    return shares / jnp.maximum(shares.sum(axis=1, keepdims=True), 1e-30)
