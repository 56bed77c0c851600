"""The default network of format 1, for the runs that were saved with it. It forecasts, and cannot be trained.

Its numbers multiply the saved weights, so they are part of that format.
"""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from medcas_jax.model import cascade, heads, history, mixture
from medcas_jax.model.history import GroupHistory
from medcas_jax.model.network import BaseRates, Batch, Losses, Outputs, Sizes, unpack
from medcas_jax.model.trunk import Trunk, TrunkConfig, flat, grid

_FADE_DAYS, _START_RATE = (60.0, 365.0), 1.5
_TRIGGER_GAINS = (32.0, 23.0, 39.0, 44.0)


@dataclasses.dataclass(frozen=True)
class Format1Config(TrunkConfig):
    """The settings as they were saved. `format` tells them from today's."""

    hidden_dim: int = 128
    num_reasons: int = 48
    dropout: float = 0.2
    format: int = 1

    def build(self, sizes: Sizes) -> nn.Module:
        return Format1Medcas(self, sizes)


class Format1Medcas(Trunk):
    config: Format1Config

    @nn.compact
    def __call__(self, batch: Batch, base: BaseRates) -> tuple[Outputs, Losses]:
        dim, groups = self.config.marker_dim, unpack(batch.groups, self.sizes.groups)
        inputs = jnp.hstack([flat(batch.features), batch.log_gap.reshape(-1, 1) / 3])
        known = 1.8 * flat(groups) @ _saved(self, "group_table")
        known += 0.5 * nn.Dense(dim, use_bias=False, name="inputs")(inputs)
        markers, _ = self.settle(self.embed(batch)[0][: len(known)] + known, batch, None)
        encoded, decoded, _ = self.read(markers, batch)
        states = jnp.hstack([5.5 * encoded, 5.5 * decoded, 0.7 * markers, inputs])
        outputs = _Heads(self.sizes, self.config.hidden_dim, name="heads")(states, groups, batch, base)
        internals = {"visit": markers, "patient": decoded, **(outputs.internals or {})}
        return outputs._replace(internals=internals), Losses()


class _Heads(nn.Module):
    sizes: Sizes
    hidden_dim: int

    @nn.compact
    def __call__(self, states: Array, groups: Array, batch: Batch, base: BaseRates) -> Outputs:
        hidden = nn.gelu(nn.Dense(self.hidden_dim, name="hidden")(states))
        kept = cascade.fading(batch.log_gap, batch.position, _FADE_DAYS)
        past = history.group_history(groups, batch.position, kept)
        triggers = jnp.array(_TRIGGER_GAINS)[:, None, None] * _saved(self, "triggers")
        rates = _START_RATE + 5 * _saved(self, "reason_bias") + 0.15 * hidden @ _saved(self, "reason_state")
        terms = (past.now, past.ever, past.weeks, past.months)
        rates = nn.softplus(rates + sum(map(jnp.matmul, terms, triggers, strict=True))) + 1e-6
        total, brings = (
            rates.sum(axis=1, keepdims=True),
            base.group_logits - 9 + 20 * _saved(self, "brings_bias"),
        )
        mix = mixture.Mixture(self._background(hidden, past, base), rates / total, brings)

        shapes = jnp.hstack([1.2 * states, 0.06 * hidden]) @ _saved(self, "spline") + _saved(
            self, "spline_bias"
        )
        shapes = shapes.at[:, :1].add(0.65 * jnp.log(total / (rates.shape[1] * nn.softplus(_START_RATE))))
        later = jnp.einsum("trg,mgk->trmk", groups, triggers[2:])
        pushes = cascade.Pushes(groups @ triggers[0], later)
        chances = mixture.posterior(mix, batch.next_group_visit, batch.next_group)
        return Outputs(
            jnp.exp(mixture.log_probabilities(mix)[0]),
            heads.spline_hazards(shapes, base),
            internals={
                name: flat(cascade.weights(pushes, grid(worth, batch), kept))
                for name, worth in {"ancestors": jnp.ones_like(rates), "parents": chances / rates}.items()
            },
        )

    def _background(self, hidden: Array, past: GroupHistory, base: BaseRates) -> Array:
        own = past.first(self.sizes.targets)
        shared = 6 * _saved(self, "history_bias") + 0.2 * hidden @ _saved(self, "history_gates")
        each = jnp.pad(2 * _saved(self, "own_history"), ((0, 3), (0, 0)))
        logits = base.group_logits + 1.7 * _saved(self, "group_bias")
        logits += (0.75 - 0.35 * own.ever) * (hidden @ _saved(self, "new"))
        logits += 0.4 * own.ever * (hidden @ _saved(self, "seen"))
        terms = enumerate(own.terms(base.group_logits))
        return logits + sum(term * (shared[:, index, None] + each[index]) for index, term in terms)


def _saved(module: nn.Module, name: str) -> Array:
    return module.get_variable("params", name)
