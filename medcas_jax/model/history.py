"""What a patient's record so far says about each group."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from medcas_jax.model.cascade import faded_sums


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

    def first(self, count: int) -> GroupHistory:
        """Of the first so many groups."""
        return GroupHistory(*(term[:, :count] for term in self))

    def terms(self, base_logits: Array) -> list[Array]:
        """Ten terms for each group's logit. Having had a group says less, the commoner it is."""
        commonness = (base_logits - base_logits.mean()) / 2
        had = [self.now, self.ever, self.often, self.share, self.weeks, self.months, self.ever * self.absent]
        return [*had, self.absent, self.ever * commonness, self.absent * commonness]


def group_history(groups: Array, position: Array, kept: Array) -> GroupHistory:
    """Accumulates (T, R, G) groups along each patient's visits. `kept` is from `cascade.fading`."""
    lasting = (position > 0)[..., None]
    earlier = faded_sums(groups[:, :, None], jnp.concatenate([lasting, kept], axis=-1))
    counts, visits = earlier[:, :, 0] + groups, position[..., None] + 1.0
    terms = (
        groups,
        jnp.minimum(counts, 1.0),
        jnp.log(1 + counts),
        jnp.log(1 + visits - counts),
        counts / (visits + 1),
        jnp.log(1 + earlier[:, :, 1]),
        jnp.log(1 + earlier[:, :, 2]),
    )
    return GroupHistory(*(term.reshape(-1, groups.shape[-1]) for term in terms))
