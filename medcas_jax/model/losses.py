"""The losses on the next visit's groups (Eq. 8) and on the wait (Eq. 11), summed with a batch's weights."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from medcas_jax.model import mixture, point_process
from medcas_jax.model.network import Batch, unpack
from medcas_jax.model.point_process import Hazard


def softmax_group_loss(logits: Array, batch: Batch) -> Array:
    """Eq. 8 as published: each group's cross-entropy, on a softmax of (S, G) logits."""
    log_probs = jax.nn.log_softmax(logits)
    log_others = jnp.log1p(-jnp.minimum(jnp.exp(log_probs), 1 - 1e-6))
    present = _next_groups(logits, batch)
    return -jnp.sum(batch.group_weight.reshape(-1, 1) * jnp.where(present > 0, log_probs, log_others))


def sigmoid_group_loss(logits: Array, batch: Batch) -> Array:
    """Eq. 8 on a sigmoid for each group, which makes the outputs true probabilities."""
    losses = optax.sigmoid_binary_cross_entropy(logits, _next_groups(logits, batch))
    return jnp.sum(batch.group_weight.reshape(-1, 1) * losses)


def mixture_group_loss(
    mix: mixture.Mixture, log_chances: tuple[Array, Array], batch: Batch, joint_share: float
) -> Array:
    """Eq. 8 on a mixture's `log_probabilities`, with a share of it replaced by the loss on the whole set."""
    has, lacks = log_chances
    log_likelihood = jnp.sum(lacks + _next_groups(has, batch) * (has - lacks), axis=1)
    if joint_share:
        joint = mixture.joint_log_likelihood(mix, batch.next_group_visit, batch.next_group)
        log_likelihood += joint_share * (joint - log_likelihood)
    return -jnp.sum(batch.group_weight.ravel() * log_likelihood)


def wait_loss(hazard: Hazard, batch: Batch) -> Array:
    """Eq. 11 for S hazards. A censored wait counts by its survival."""
    losses = jax.vmap(point_process.negative_log_likelihood)(
        hazard, batch.log_days.ravel(), batch.cause.ravel()
    )
    return jnp.sum(batch.time_weight.ravel() * losses)


def _next_groups(logits: Array, batch: Batch) -> Array:
    return unpack(batch.next_groups, logits.shape[-1]).reshape(logits.shape)
