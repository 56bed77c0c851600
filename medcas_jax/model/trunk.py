"""What both compositions of MEDCAS share: the graph embedding, the encoder and the cascade decoder."""

import dataclasses
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from medcas_jax.model import attention, graph, recurrent
from medcas_jax.model.network import Batch, Sizes
from medcas_jax.settings import Few, NonNegative, Units

_kernel = nn.initializers.lecun_normal()
_small = nn.initializers.normal(0.02)
_time_start = nn.initializers.normal(0.1)
_zeros = nn.initializers.zeros


@dataclasses.dataclass(frozen=True)
class TrunkConfig:
    """The trunk's settings, at the paper's values. Ablations 1, 2, 3 and 5 are other values.

    Attributes:
        marker_dim: D_m, the size of visit and code embeddings.
        time_dim: D_t, the size of the time context.
        state_dim: D, the units of the encoder and of the decoder.
        attention_dim: The hidden units of the alignment network.
        alpha: The weight of the loss on time (Eq. 13).
        beta: The weight of the graph loss (Eq. 13).
        num_negatives: K, for each edge.
        cascade: Attend to all visits so far, choose a `single` parent (ablation 5), or `none` (ablation 1).
        graph: Whether markers come from the graph. If not, from a feedforward network (ablation 2).
        time_context: Whether the gap becomes a vector. If not, it is one more input (ablation 3).
    """

    marker_dim: Units = 128
    time_dim: Units = 128
    state_dim: Units = 128
    attention_dim: Units = 64
    alpha: NonNegative = 0.01
    beta: NonNegative = 100.0
    num_negatives: Few = 2
    cascade: Literal["soft", "single", "none"] = "soft"
    graph: bool = True
    time_context: bool = True


class Trunk(nn.Module):
    """Holds the weights for a composition's `__call__`. The mathematics is in the functions that it calls."""

    config: TrunkConfig
    sizes: Sizes

    def embed(self, batch: Batch) -> tuple[Array, Array]:
        """The (V, D_m) markers of Eq. 1, and the table of codes that they are summed from."""
        dim = self.config.marker_dim
        table = self.param("visit_table", _small, (self.sizes.codes, dim))
        return graph.sum_codes(table, batch.edges, len(batch.stay)) + self.param(
            "visit_bias", _zeros, (dim,)
        ), table

    def settle(self, markers: Array, batch: Batch, seed: Array | None) -> tuple[Array, Array | float]:
        """The grid's (S, D_m) markers and, given a `seed`, the weighted graph loss (Eq. 2) of all V."""
        config, size = self.config, batch.position.size
        if not config.graph:
            return nn.Dense(config.marker_dim, name="feedforward")(nn.relu(markers))[:size], 0.0
        codes = self.param("code_table", _small, (self.sizes.codes, config.marker_dim))
        bias = self.param("code_bias", _zeros, (config.marker_dim,))
        if seed is None:
            return markers[:size], 0.0
        negatives = graph.draw_negatives(seed, batch.edges, batch.stay, len(codes), config.num_negatives)
        products = self.sizes.kernels.edge_products
        loss = graph.structural_loss(
            markers, codes, bias, batch.edges, negatives, batch.graph_weight, products
        )
        return markers[:size], config.beta * loss

    def project(self, markers: Array, batch: Batch) -> tuple[Array, Array]:
        """The (T, R, 3D) inputs of the encoder and of the decoder: each marker with its time context."""
        config, gates = self.config, 3 * self.config.state_dim
        time_context = jnp.ones(1)
        if config.time_context:
            time_context = self.param("time_context", _time_start, (config.time_dim,))

        def into(name: str) -> Array:
            # The time context has rank one, so it folds into the weights and is never built.
            kernel = self.param(f"{name}_input", _kernel, (config.marker_dim + len(time_context), gates))
            from_time = batch.log_gap.reshape(-1, 1) * (time_context @ kernel[config.marker_dim :])
            bias = self.param(f"{name}_bias", _zeros, (gates,))
            return grid(markers @ kernel[: config.marker_dim] + from_time + bias, batch)

        return into("encoder"), into("decoder")

    def encode(self, from_input: Array, batch: Batch) -> Array:
        """The (T, R, D) encoder states (Eq. 3)."""
        return self.sizes.kernels.encode(self._gates("encoder_state"), from_input, batch.position)

    def decode(self, from_input: Array, context: Array, batch: Batch) -> Array:
        """The (T, R, D) decoder states (Eq. 5), where the ancestor context is known beforehand."""
        from_input += grid(flat(context) @ self._gates("decoder_context"), batch)
        return self.sizes.kernels.encode(self._gates("decoder_state"), from_input, batch.position)

    def read(self, markers: Array, batch: Batch) -> tuple[Array, Array, Array]:
        """The (S, D) encoder and decoder states, and the (S, T) weights by lag, by the paper's attention."""
        config, position = self.config, batch.position
        to_encoder, to_decoder = self.project(markers, batch)
        encoded = self.encode(to_encoder, batch)
        if config.cascade == "none":
            return flat(encoded), flat(self.decode(to_decoder, encoded, batch)), jnp.ones((position.size, 1))
        weights = recurrent.DecoderWeights(
            state=self._gates("decoder_state", config.attention_dim),
            context=self._gates("decoder_context"),
            score=self.param("attention_score", _kernel, (config.attention_dim, 1))[:, 0],
        )
        keys = grid(nn.Dense(config.attention_dim, name="attention_keys")(flat(encoded)), batch)
        decoded = self.sizes.kernels.decode(
            weights, to_decoder, keys, encoded, position, config.cascade == "single"
        )
        queries = recurrent.previous(decoded, position) @ weights.state[:, -config.attention_dim :]
        ancestors = attention.ancestor_weights(queries, keys, weights.score, position, len(position))
        return flat(encoded), flat(decoded), flat(ancestors)

    def _gates(self, name: str, more: int = 0) -> Array:
        return self.param(name, _kernel, (self.config.state_dim, 3 * self.config.state_dim + more))


def grid(values: Array, batch: Batch) -> Array:
    """(S, ...) values as (T, R, ...)."""
    return values.reshape(*batch.position.shape, *values.shape[1:])


def flat(values: Array) -> Array:
    """(T, R, ...) values as (S, ...)."""
    return values.reshape(-1, *values.shape[2:])
