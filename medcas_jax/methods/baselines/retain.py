"""RETAIN (Choi et al., "RETAIN: An Interpretable Predictive Model for Healthcare using Reverse Time
Attention Mechanism")."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from medcas_jax.methods.baselines import layers, look_back
from medcas_jax.model import heads, noise, recurrent
from medcas_jax.model.network import BaseRates, Batch, Losses, Outputs, Sizes
from medcas_jax.settings import Chance, Units


@dataclasses.dataclass(frozen=True)
class RetainConfig:
    """`dim` is that of the visit embedding and of both GRUs."""

    dim: Units = 64
    dropout: Chance = 0.1

    def build(self, sizes: Sizes) -> nn.Module:
        return Retain(self, sizes)


class Retain(nn.Module):
    """Two GRUs run back from each forecast. One weighs the visits (alpha), the other their units (beta)."""

    config: RetainConfig
    sizes: Sizes

    @nn.compact
    def __call__(self, batch: Batch, base: BaseRates, seed: Array | None = None) -> tuple[Outputs, Losses]:
        dim, rate = self.config.dim, self.config.dropout
        visits = noise.dropout(layers.VisitInput(self.sizes, dim)(batch), rate, seed, batch.stay, 0)
        shapes = {"alpha": (dim, 3 * dim), "beta": (dim, 3 * dim), "score": (dim, 1), "gate": (dim, dim)}
        weights = {name: self.param(name, layers.KERNEL, shape) for name, shape in shapes.items()}
        # An open gate lets the visits through from the first step.
        weights["gate_bias"] = self.param("gate_bias", nn.initializers.ones, (dim,))
        inputs = {name: nn.Dense(3 * dim, name=f"{name}_input")(visits) for name in ("alpha", "beta")}
        (context,) = look_back.attend_back(walk(dim), weights, inputs | {"visit": visits}, batch.position)
        probs, loss = heads.GroupHead(self.sizes)(
            noise.dropout(context, rate, seed, batch.stay, 1), batch, base
        )
        return Outputs(probs, internals={"visit": visits, "patient": context}), Losses(loss)


def walk(dim: int) -> look_back.Walk:
    """Both GRUs, and the attention over every visit so far."""
    return look_back.Walk((dim, dim), _advance, _read)


def _advance(weights: dict[str, Array], states: tuple, earlier: dict[str, Array]) -> tuple:
    return tuple(
        recurrent.gru_update(earlier[name], state @ weights[name], state)
        for name, state in zip(("alpha", "beta"), states, strict=True)
    )


def _read(weights: dict[str, Array], states: tuple, earlier: dict[str, Array]) -> tuple[Array, tuple]:
    beta = jnp.tanh(states[1] @ weights["gate"] + weights["gate_bias"])
    return states[0] @ weights["score"], (beta * earlier["visit"],)
