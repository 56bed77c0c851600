"""MEDCAS: the graph embedding, encoder, cascade decoder and heads, composed (section III)."""

import dataclasses
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from medcas_jax.model import attention, graph, heads, history, noise, recurrent
from medcas_jax.model.network import BaseRates, Batch, Losses, Outputs, Sizes, unpack
from medcas_jax.model.risk_heads import RiskHeads, breadth, row_norms, scarcity
from medcas_jax.settings import Chance, Few, NonNegative, Units

_kernel = nn.initializers.lecun_normal()
_small = nn.initializers.normal(0.02)
_zeros = nn.initializers.zeros


@dataclasses.dataclass(frozen=True)
class MedcasConfig:
    """The settings. The default, the published model and ablations 1, 2, 3 and 5 are values of this class.

    Attributes:
        marker_dim: D_m, the size of visit and code embeddings.
        time_dim: D_t, the size of the time context.
        state_dim: D, the units of the encoder and of the decoder.
        attention_dim: The hidden units of the alignment network.
        alpha: The weight of the loss on time (Eq. 13). The default heads raise it for a small cohort.
        beta: The weight of the graph loss (Eq. 13).
        num_negatives: K, for each edge.
        cascade: Attend to all visits so far, choose a `single` parent (ablation 5), or `none` (ablation 1).
        graph: Whether markers come from the graph. If not, from a feedforward network (ablation 2).
        time_context: Whether the gap becomes a vector. If not, it is one more input (ablation 3).
        hidden_dim: Units of the default heads.
        num_reasons: Reasons for admission that the default heads tell apart.
        dropout: In the default heads; half as much on the states that they read.
    """

    marker_dim: Units = 48
    time_dim: Units = 16
    state_dim: Units = 48
    attention_dim: Units = 32
    alpha: NonNegative = 3.0
    beta: NonNegative = 0.002
    num_negatives: Few = 2
    cascade: Literal["soft", "single", "none"] = "soft"
    graph: bool = True
    time_context: bool = True
    hidden_dim: Units = 128
    num_reasons: Units = 48
    dropout: Chance = 0.2

    def build(self, sizes: Sizes) -> nn.Module:
        return Medcas(self, sizes)


PAPER = MedcasConfig(marker_dim=128, time_dim=128, state_dim=128, attention_dim=64, alpha=0.01, beta=100.0)


class Medcas(nn.Module):
    """The network. Flax holds the weights; the mathematics is in the functions that it calls."""

    config: MedcasConfig
    sizes: Sizes

    @nn.compact
    def __call__(self, batch: Batch, base: BaseRates, seed: Array | None = None) -> tuple[Outputs, Losses]:
        """Forecasts from every visit of the batch. A `seed` turns on dropout and the graph loss."""
        config, sizes, size = self.config, self.sizes, batch.position.size
        table = self.param("visit_table", _small, (sizes.codes, config.marker_dim))
        markers = graph.sum_codes(table, batch) + self.param("visit_bias", _zeros, (config.marker_dim,))
        published = sizes.horizon_days is None
        if not published:
            # The default also sees the visit's groups, so that a rare or unseen code counts, and its inputs.
            groups = unpack(batch.groups, sizes.groups)
            inputs = jnp.hstack([batch.features.reshape(size, -1), batch.log_gap.reshape(size, 1) / 3])
            group_table = self.param("group_table", _kernel, (sizes.groups, config.marker_dim))
            known = 1.8 * groups.reshape(size, -1) @ group_table
            known += 0.5 * nn.Dense(config.marker_dim, use_bias=False, name="inputs")(inputs)
            markers += jnp.pad(known, ((0, len(markers) - size), (0, 0)))
        if not config.graph:
            markers = nn.Dense(config.marker_dim, name="feedforward")(nn.relu(markers))
        graph_loss = config.beta * self._graph_loss(markers, batch, seed) if config.graph else 0.0
        markers = markers[:size]
        encoded, decoded, attention_weights = self._states(markers, batch)
        # `ancestors` weighs the visits so far in the forecast, and `parents` in the next visit, once known.
        internals = {"visit": markers, "patient": decoded, "attention": attention_weights}

        if published:
            probs, group_loss = heads.GroupHead(sizes, name="what")(decoded, batch, base)
            states = jnp.hstack([encoded, decoded, markers])
            hazard, time_loss = heads.TimeHead(sizes, name="when")(states, batch, base)
            losses = Losses(group_loss, config.alpha * time_loss, graph_loss)
            internals |= dict.fromkeys(("ancestors", "parents"), attention_weights)
            return Outputs(probs, hazard, internals=internals), losses
        states = noise.dropout(jnp.hstack([encoded, decoded]), config.dropout / 2, seed, batch.stay, 2)
        outputs, losses = RiskHeads(
            sizes, config.hidden_dim, config.num_reasons, config.dropout, name="heads"
        )(
            jnp.hstack([5.5 * states, 0.7 * markers, inputs]),
            history.group_history(groups, batch),
            batch,
            base,
            seed,
        )
        input_penalty = (
            72.0 * breadth(sizes) * scarcity(base) ** 0.18 * (row_norms(table) + row_norms(group_table))
        )
        return outputs._replace(internals={**internals, **(outputs.internals or {})}), losses._replace(
            time=config.alpha * jnp.maximum(breadth(sizes) * scarcity(base) ** 0.4, 1.0) * losses.time,
            graph=graph_loss,
            penalty=(losses.penalty + input_penalty) / base.num_rows,
        )

    def _graph_loss(self, markers: Array, batch: Batch, seed: Array | None) -> Array | float:
        """Eq. 2, for the (V, D_m) visit embeddings of Eq. 1."""
        codes = self.param("code_table", _small, (self.sizes.codes, self.config.marker_dim))
        bias = self.param("code_bias", _zeros, (self.config.marker_dim,))
        if seed is None:
            return 0.0
        negatives = graph.draw_negatives(seed, batch, len(codes), self.config.num_negatives)
        return graph.structural_loss(markers, codes, bias, negatives, batch)

    def _states(self, markers: Array, batch: Batch) -> tuple[Array, Array, Array]:
        """The (S, D) encoder and decoder states, and the (S, T) attention weights by lag."""
        config, position = self.config, batch.position
        units, gates = config.state_dim, 3 * config.state_dim

        def grid(values: Array) -> Array:
            return values.reshape(*position.shape, -1)

        time_context = jnp.ones(1)
        if config.time_context:
            time_context = self.param("time_context", nn.initializers.normal(0.1), (config.time_dim,))

        def project(name: str) -> Array:
            # The time context has rank one, so it folds into the weights and is never built.
            kernel = self.param(f"{name}_input", _kernel, (config.marker_dim + len(time_context), gates))
            from_time = batch.log_gap.reshape(-1, 1) * (time_context @ kernel[config.marker_dim :])
            return (
                markers @ kernel[: config.marker_dim]
                + from_time
                + self.param(f"{name}_bias", _zeros, (gates,))
            )

        encoded = recurrent.encode(
            self.param("encoder_state", _kernel, (units, gates)), grid(project("encoder")), position
        )
        flat = encoded.reshape(-1, units)
        context = self.param("decoder_context", _kernel, (units, gates))
        if config.cascade == "none":
            state = self.param("decoder_state", _kernel, (units, gates))
            decoded = recurrent.encode(state, grid(project("decoder") + flat @ context), position)
            return flat, decoded.reshape(-1, units), jnp.ones((len(flat), 1))
        weights = recurrent.DecoderWeights(
            state=self.param("decoder_state", _kernel, (units, gates + config.attention_dim)),
            context=context,
            score=self.param("attention_score", _kernel, (config.attention_dim, 1))[:, 0],
        )
        keys = grid(nn.Dense(config.attention_dim, name="attention_keys")(flat))
        decoded = recurrent.decode(
            weights, grid(project("decoder")), keys, encoded, position, config.cascade == "single"
        )
        queries = recurrent.previous(decoded, position) @ weights.state[:, gates:]
        ancestors = attention.ancestor_weights(queries, keys, weights.score, position, len(position))
        return flat, decoded.reshape(-1, units), ancestors.reshape(len(flat), -1)
