"""The default MEDCAS: the trunk on all that is known of a visit, and heads that give true probabilities."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from medcas_jax.model import history, noise
from medcas_jax.model.gains import Gains, Priors
from medcas_jax.model.network import BaseRates, Batch, Losses, Outputs, Sizes, unpack
from medcas_jax.model.risk_heads import RiskHeads, row_norms
from medcas_jax.model.trunk import Trunk, TrunkConfig
from medcas_jax.settings import Chance, NonNegative, Units


@dataclasses.dataclass(frozen=True)
class DefaultConfig(TrunkConfig):
    """The default's settings, beyond the trunk's. Its `alpha` is raised for a small cohort.

    Attributes:
        hidden_dim: Units of the heads.
        num_reasons: Reasons for admission that the heads tell apart.
        dropout: In the heads; half as much on the states that they read.
        gains: What each block of weights is multiplied by.
        priors: What holds the weights near the base rates.
    """

    marker_dim: Units = 48
    time_dim: Units = 16
    state_dim: Units = 48
    attention_dim: Units = 32
    alpha: NonNegative = 3.0
    beta: NonNegative = 0.002
    hidden_dim: Units = 128
    num_reasons: Units = 48
    dropout: Chance = 0.2
    gains: Gains = dataclasses.field(default_factory=Gains)
    priors: Priors = dataclasses.field(default_factory=Priors)

    def build(self, sizes: Sizes) -> nn.Module:
        return DefaultMedcas(self, sizes)


class DefaultMedcas(Trunk):
    config: DefaultConfig

    @nn.compact
    def __call__(self, batch: Batch, base: BaseRates, seed: Array | None = None) -> tuple[Outputs, Losses]:
        """Forecasts from every visit of the batch. A `seed` turns on dropout and the graph loss."""
        config, sizes, size = self.config, self.sizes, batch.position.size
        gains, priors = config.gains, config.priors
        markers, table = self.embed(batch)
        # A visit's groups are seen too, so that a rare or unseen code counts.
        groups = unpack(batch.groups, sizes.groups)
        inputs = jnp.hstack([batch.features.reshape(size, -1), gains.gap * batch.log_gap.reshape(size, 1)])
        group_table = self.param(
            "group_table", nn.initializers.lecun_normal(), (sizes.groups, config.marker_dim)
        )
        known = gains.groups * groups.reshape(size, -1) @ group_table
        known += gains.inputs * nn.Dense(config.marker_dim, use_bias=False, name="inputs")(inputs)
        markers, graph_loss = self.settle(
            markers + jnp.pad(known, ((0, len(markers) - size), (0, 0))), batch, seed
        )
        encoded, decoded, attention = self.read(markers, batch)

        states = noise.dropout(jnp.hstack([encoded, decoded]), config.dropout / 2, seed, batch.stay, 2)
        heads = RiskHeads(
            sizes, config.hidden_dim, config.num_reasons, config.dropout, gains, priors, name="heads"
        )
        past = history.group_history(groups, batch, gains.memory_days)
        outputs, losses = heads(
            jnp.hstack([gains.states * states, gains.markers * markers, inputs]), past, batch, base, seed
        )
        breadth, scarcity = priors.breadth(sizes), priors.scarcity(base)
        on_inputs = priors.embeddings * breadth * scarcity**priors.embeddings_power
        # `ancestors` weighs the visits so far in the forecast, and `parents` in the next visit, once known.
        internals = {
            "visit": markers,
            "patient": decoded,
            "attention": attention,
            **(outputs.internals or {}),
        }
        return outputs._replace(internals=internals), losses._replace(
            time=config.alpha * jnp.maximum(breadth * scarcity**priors.alpha_power, 1.0) * losses.time,
            graph=graph_loss,
            penalty=(losses.penalty + on_inputs * (row_norms(table) + row_norms(group_table)))
            / base.num_rows,
        )
