"""Doctor AI (Choi et al., "Doctor AI: Predicting Clinical Events via Recurrent Neural Networks")."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from medcas_jax.methods.baselines import layers
from medcas_jax.model import heads, noise
from medcas_jax.model.network import BaseRates, Batch, Losses, Outputs, Sizes
from medcas_jax.settings import Chance, Few, Units


@dataclasses.dataclass(frozen=True)
class DoctorAiConfig:
    """Stacked GRUs of `dim` units on each visit and the gap before it."""

    dim: Units = 64
    num_layers: Few = 1
    dropout: Chance = 0.1

    def build(self, sizes: Sizes) -> nn.Module:
        return DoctorAi(self, sizes)


class DoctorAi(nn.Module):
    """Forecasts the groups, and the log of the wait by a rectified linear output with a squared loss."""

    config: DoctorAiConfig
    sizes: Sizes

    @nn.compact
    def __call__(self, batch: Batch, base: BaseRates, seed: Array | None = None) -> tuple[Outputs, Losses]:
        config = self.config
        states = layers.with_gap(jnp.tanh(layers.VisitInput(self.sizes, config.dim)(batch)), batch)
        for layer in range(config.num_layers):
            states = layers.Gru(config.dim, self.sizes)(states, batch.position)
            states = noise.dropout(states, config.dropout, seed, batch.stay, layer)
        probs, group_loss = heads.GroupHead(self.sizes)(states, batch, base)
        # From zero weights, this output would drive the GRU's units to saturate before they learn any group.
        log_days = nn.relu(nn.Dense(1)(states)[:, 0] + base.mean_log_days)
        errors = log_days - batch.log_days.ravel()
        time_loss = jnp.sum(layers.ended_waits(batch).time_weight.ravel() * errors**2) / 2
        return Outputs(probs, mean_log_days=log_days, internals={}), Losses(group_loss, time_loss)
