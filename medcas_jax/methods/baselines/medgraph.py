"""MedGraph (Hettige et al., "MedGraph: Structural and Temporal Representation Learning of Electronic Medical
Records")."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from medcas_jax.methods.baselines import layers
from medcas_jax.model import graph, heads, noise
from medcas_jax.model.network import BaseRates, Batch, Losses, Outputs, Sizes
from medcas_jax.settings import Chance, Few, NonNegative, Units

_NARROW = -3.0  # Spreads start near exp(-3), so that sampling does not drown the means.


@dataclasses.dataclass(frozen=True)
class MedGraphConfig:
    """MedGraph's settings.

    Attributes:
        dim: Of the Gaussian embeddings and of the LSTM.
        graph_weight: Of the loss on visit-code edges.
        time_weight: Of the point process's loss.
        num_negatives: Random codes for each edge.
        dropout: On the LSTM's output.
    """

    dim: Units = 64
    graph_weight: NonNegative = 0.1
    time_weight: NonNegative = 0.1
    num_negatives: Few = 2
    dropout: Chance = 0.1

    def build(self, sizes: Sizes) -> nn.Module:
        return MedGraph(self, sizes)


class MedGraph(nn.Module):
    """Visits and codes are Gaussians, close where they share an edge. Visits mark a recurrent point process.

    That process learns only from waits that ended, so it shapes the states and gives no forecast.
    """

    config: MedGraphConfig
    sizes: Sizes

    @nn.compact
    def __call__(self, batch: Batch, base: BaseRates, seed: Array | None = None) -> tuple[Outputs, Losses]:
        config, dim, size = self.config, self.config.dim, batch.position.size
        encoded = nn.relu(layers.VisitInput(self.sizes, 2 * dim)(batch))
        visits = _gaussians(nn.Dense(2 * dim, name="gaussian")(encoded))
        codes = self.param("codes", layers.TABLE, (self.sizes.codes, 2 * dim))
        markers = visits[:, :dim]
        if seed is not None:
            draws = noise.bits(seed, 1, batch.stay[:size, None], jnp.arange(dim)) >> 9
            markers += visits[:, dim:] * special.ndtri((draws + 0.5) / 2**23)
        states = layers.Lstm(dim)(layers.with_gap(markers, batch), batch.position)
        states = noise.dropout(states, config.dropout, seed, batch.stay, 0)
        probs, loss = heads.GroupHead(self.sizes)(states, batch, base)
        uncensored = dataclasses.replace(self.sizes, horizon_days=None)
        _, time_loss = heads.TimeHead(uncensored)(states, layers.ended_waits(batch), base)
        if seed is None:
            return Outputs(probs, internals={}), Losses(loss)
        negatives = graph.draw_negatives(seed, batch.edges, batch.stay, len(codes), config.num_negatives)
        edge_loss = wasserstein_loss(visits, _gaussians(codes), negatives, batch)
        losses = Losses(loss, config.time_weight * time_loss, config.graph_weight * edge_loss)
        return Outputs(probs, internals={}), losses


def wasserstein_loss(visits: Array, codes: Array, negatives: Array, batch: Batch) -> Array:
    """The loss on edges whose log odds are minus the squared 2-Wasserstein distance.

    Between diagonal Gaussians, given as means and then spreads, that is a squared Euclidean distance.
    Two more columns make it the inner product that `structural_loss` takes.
    """
    # The distance is taken for each unit. Summed, it would press the markers down to the size of their noise.
    visits, codes = (part / (part.shape[1] / 2) ** 0.5 for part in (visits, codes))
    visit_norms, code_norms = (jnp.sum(part**2, axis=1, keepdims=True) for part in (visits, codes))
    left = jnp.hstack([2 * visits, -visit_norms, -jnp.ones_like(visit_norms)])
    right = jnp.hstack([codes, jnp.ones_like(code_norms), code_norms])
    return graph.structural_loss(
        left, right, jnp.zeros(left.shape[1]), batch.edges, negatives, batch.graph_weight
    )


def _gaussians(values: Array) -> Array:
    means, spreads = jnp.split(values, 2, axis=-1)
    return jnp.hstack([means, nn.elu(spreads + _NARROW) + 1])
