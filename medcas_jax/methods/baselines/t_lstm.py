"""T-LSTM (Baytas et al., "Patient Subtyping via Time-Aware LSTM Networks")."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from medcas_jax.methods.baselines import layers
from medcas_jax.model import heads, noise
from medcas_jax.model.network import BaseRates, Batch, Losses, Outputs, Sizes
from medcas_jax.settings import Chance, Units


@dataclasses.dataclass(frozen=True)
class TLstmConfig:
    """`dim` is that of the visit embedding and of the LSTM."""

    dim: Units = 64
    dropout: Chance = 0.1

    def build(self, sizes: Sizes) -> nn.Module:
        return TLstm(self, sizes)


class TLstm(nn.Module):
    """An LSTM whose short-term memory is discounted by 1 / log(e + days) across each gap."""

    config: TLstmConfig
    sizes: Sizes

    @nn.compact
    def __call__(self, batch: Batch, base: BaseRates, seed: Array | None = None) -> tuple[Outputs, Losses]:
        dim = self.config.dim
        discount = 1 / jnp.log(jnp.e + jnp.expm1(batch.log_gap))
        states = layers.Lstm(dim)(layers.VisitInput(self.sizes, dim)(batch), batch.position, discount)
        hidden = noise.dropout(states, self.config.dropout, seed, batch.stay, 0)
        probs, loss = heads.GroupHead(self.sizes)(hidden, batch, base)
        return Outputs(probs, internals={}), Losses(loss)
