"""Med2Vec (Choi et al., "Multi-layer Representation Learning for Medical Concepts")."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from medcas_jax.methods.baselines import layers
from medcas_jax.model import graph, heads, noise
from medcas_jax.model.network import BaseRates, Batch, Losses, Outputs, Sizes
from medcas_jax.settings import Few, NonNegative, Units


@dataclasses.dataclass(frozen=True)
class Med2VecConfig:
    """Med2Vec's settings.

    Attributes:
        dim: Of the code representation. The visit's is twice as wide.
        code_weight: Of the skip-gram loss among a visit's codes.
        num_negatives: Random codes that stand in for the rest of that loss's softmax.
    """

    dim: Units = 64
    code_weight: NonNegative = 0.1
    num_negatives: Few = 2

    def build(self, sizes: Sizes) -> nn.Module:
        return Med2Vec(self, sizes)


class Med2Vec(nn.Module):
    """Two rectified layers on one visit, which predict the visits on either side of it. It has no memory."""

    config: Med2VecConfig
    sizes: Sizes

    @nn.compact
    def __call__(self, batch: Batch, base: BaseRates, seed: Array | None = None) -> tuple[Outputs, Losses]:
        config = self.config
        embed = layers.VisitInput(self.sizes, config.dim)
        visits = nn.relu(nn.Dense(2 * config.dim)(nn.relu(embed(batch))))
        probs, loss = heads.GroupHead(self.sizes, name="next")(visits, batch, base)
        backward = batch._replace(
            next_groups=jnp.roll(batch.groups, 1, axis=0),
            group_weight=batch.group_weight * (batch.position > 0),
        )
        _, previous_loss = heads.GroupHead(self.sizes, name="previous")(visits, backward, base)
        if seed is None:
            return Outputs(probs, internals={}), Losses(loss)
        code_loss = skip_gram_loss(nn.relu(embed.table), batch, seed, config.num_negatives)
        return Outputs(probs, internals={}), Losses(
            loss, graph=previous_loss + config.code_weight * code_loss
        )


def skip_gram_loss(table: Array, batch: Batch, seed: Array, num_negatives: int) -> Array:
    """Each code picks out another of its visit, drawn at random, from among random codes."""
    counts = jnp.bincount(batch.code_visit, length=len(batch.stay) + 1)
    first, count = (jnp.cumsum(counts) - counts)[batch.code_visit], counts[batch.code_visit]
    draw = noise.bits(seed, batch.stay.at[batch.code_visit].get(mode="clip"), batch.code) >> 1
    onward = 1 + draw.astype(int) % jnp.maximum(count - 1, 1)
    partner = batch.code[first + (jnp.arange(len(first)) - first + onward) % count]
    others = jnp.concatenate(
        [partner[None], graph.draw_negatives(seed, batch.edges, batch.stay, len(table), num_negatives)]
    )
    logits = jnp.sum(table[others] * table[batch.code], axis=-1)
    weights = jnp.append(batch.graph_weight, 0.0)[batch.code_visit] * (count > 1)
    return -jnp.sum(weights * nn.log_softmax(logits, axis=0)[0])
