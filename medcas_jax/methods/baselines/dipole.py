"""Dipole (Ma et al., "Dipole: Diagnosis Prediction in Healthcare via Attention-based Bidirectional Recurrent
Neural Networks"), with location-based attention."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from medcas_jax.methods.baselines import layers, look_back
from medcas_jax.model import heads, noise, recurrent
from medcas_jax.model.network import BaseRates, Batch, Losses, Outputs, Sizes
from medcas_jax.settings import Chance, Units


@dataclasses.dataclass(frozen=True)
class DipoleConfig:
    """`dim` is that of the visit embedding and of each direction."""

    dim: Units = 64
    dropout: Chance = 0.1

    def build(self, sizes: Sizes) -> nn.Module:
        return Dipole(self, sizes)


class Dipole(nn.Module):
    """Attends to both directions' states at the earlier visits. The backward one starts at each forecast."""

    config: DipoleConfig
    sizes: Sizes

    @nn.compact
    def __call__(self, batch: Batch, base: BaseRates, seed: Array | None = None) -> tuple[Outputs, Losses]:
        dim = self.config.dim
        visits = nn.relu(layers.VisitInput(self.sizes, dim)(batch))
        forward = layers.Gru(dim, self.sizes)(visits, batch.position)
        shapes = {"state": (dim, 3 * dim), "score": (dim, 1)}
        weights = {name: self.param(name, layers.KERNEL, shape) for name, shape in shapes.items()}
        inputs = {
            "gates": nn.Dense(3 * dim, name="backward_input")(visits),
            "forward": forward,
            "score": nn.Dense(1, use_bias=False, name="forward_score")(forward),
        }
        context = look_back.attend_back(walk(dim), weights, inputs, batch.position)
        backward = recurrent.gru_update(inputs["gates"], jnp.zeros(3 * dim), jnp.zeros(dim))
        joined = jnp.concatenate([*context, forward, backward], axis=-1)
        hidden = jnp.tanh(nn.Dense(2 * dim, use_bias=False, name="attentional")(joined))
        hidden = noise.dropout(hidden, self.config.dropout, seed, batch.stay, 0)
        probs, loss = heads.GroupHead(self.sizes)(hidden, batch, base)
        return Outputs(probs, internals={"visit": visits, "patient": joined}), Losses(loss)


def walk(dim: int) -> look_back.Walk:
    """The backward GRU, and the attention over the visits before the forecast's own."""
    return look_back.Walk((dim,), _advance, _read, first_lag=1)


def _advance(weights: dict[str, Array], states: tuple, earlier: dict[str, Array]) -> tuple:
    return (recurrent.gru_update(earlier["gates"], states[0] @ weights["state"], states[0]),)


def _read(weights: dict[str, Array], states: tuple, earlier: dict[str, Array]) -> tuple[Array, tuple]:
    return earlier["score"] + states[0] @ weights["score"], (earlier["forward"], states[0])
