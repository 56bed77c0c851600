"""The next visit as one of K reasons for admission, each of which brings groups of its own.

A group is recorded if the reason brings it, or for no reason (its background chance). A patient's reasons
compete, so their chances add, which a sum of logits cannot express. Arrays are S visits by G groups.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_TINY = 1e-7


class Mixture(NamedTuple):
    """(S, G) background logits, (S, K) chances of the reasons, and (K, G) logits of what each brings."""

    background: Array
    chances: Array
    brings: Array


def log_probabilities(mixture: Mixture) -> tuple[Array, Array]:
    """The (S, G) log chances that the next visit has, and lacks, each group."""
    brought = mixture.chances @ jax.nn.sigmoid(mixture.brings) * (1 - 1e-6)
    background = jax.nn.sigmoid(mixture.background)
    has = jnp.log(background + (1 - background) * brought + _TINY)
    return jnp.minimum(has, 0.0), jax.nn.log_sigmoid(-mixture.background) + jnp.log1p(-brought)


def joint_log_likelihood(mixture: Mixture, visit: Array, group: Array) -> Array:
    """The (S,) log chance of each next visit's whole set of groups.

    Groups that come together share a reason, so this teaches what each reason brings far sooner than
    separate losses do. Only the groups that are present are worked out for every reason.

    Args:
        mixture: The forecasts.
        visit: (P,) with `group`, the pairs of a visit and a group that its next visit has.
        group: (P,) a pair is ignored if its visit is S or more, or its group G or more.
    """
    quiet = jnp.sum(jax.nn.log_sigmoid(-mixture.background), axis=1)
    return quiet + jax.nn.logsumexp(_with_each_reason(mixture, visit, group), axis=1)


def posterior(mixture: Mixture, visit: Array, group: Array) -> Array:
    """The (S, K) chance of each reason, now that the next visit is known to have had these groups."""
    return jax.nn.softmax(_with_each_reason(mixture, visit, group))


def _with_each_reason(mixture: Mixture, visit: Array, group: Array) -> Array:
    """The (S, K) log chance of the reason and the groups together, less what all reasons share."""
    misses = jax.nn.log_sigmoid(-mixture.brings).T
    quiet = jax.nn.log_sigmoid(-mixture.background.at[visit, group].get(mode="clip"))
    absent = quiet[:, None] + misses.at[group].get(mode="clip")
    log_odds = (group < len(misses))[:, None] * (jnp.log(-jnp.expm1(absent - _TINY)) - absent)
    present = jax.ops.segment_sum(log_odds, visit, len(mixture.chances))
    return jnp.log(mixture.chances) + misses.sum(axis=0) + present
