"""The default MEDCAS: the trunk on all that is known of a visit, and heads that give true probabilities.

Each stay pushes some reasons for admission. The cascade attention weighs the stays by those pushes. Their
total raises the hazard of readmission, and their shares say which groups the next visit will bring. Every
output starts at the base rates.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from medcas_jax.model import cascade, heads, history, losses, mixture, noise
from medcas_jax.model.network import BaseRates, Batch, Losses, Outputs, Sizes, unpack
from medcas_jax.model.point_process import Hazard
from medcas_jax.model.trunk import Trunk, TrunkConfig, flat, grid
from medcas_jax.settings import Chance, NonNegative, Positive, Units

_zeros = nn.initializers.zeros
_TINY = 1e-6
# Where training starts, in log odds: earlier stays push little, and each reason brings one common group.
_LATER_PUSH, _OTHER_GROUPS, _OWN_GROUP, _NOISE = -3.0, -9.0, 10.0, 2.4


@dataclasses.dataclass(frozen=True)
class DefaultConfig(TrunkConfig):
    """The default's settings, beyond the trunk's. Penalties are divided by the number of training discharges.

    Attributes:
        hidden_dim: Units of the heads.
        num_reasons: Reasons for admission that the heads tell apart.
        dropout: In the heads; half as much on the states that they read.
        fade_days: How fast earlier stays fade, while the patient is at home: over weeks, and over months.
        table_pace: Multiplies weights that are log odds themselves. They must travel far, and Adam moves
            every weight at about the same pace.
        readout_pace: Multiplies weights whose sum over many units is a log hazard or a slope.
        sparsity: The lasso penalty on what sets a reason off and on what it brings: few groups each.
        row_sparsity: The penalty that switches off a code's embedding, or a group's use of states.
        wait_ridge: The ridge penalty on the wait's head. A discharge has many groups, but only one wait.
        joint_share: Of the loss on groups while training, that on their whole set. The rest is Eq. 8.
    """

    marker_dim: Units = 48
    time_dim: Units = 16
    state_dim: Units = 48
    attention_dim: Units = 32
    alpha: NonNegative = 1.0
    beta: NonNegative = 0.002
    hidden_dim: Units = 128
    num_reasons: Units = 48
    dropout: Chance = 0.2
    fade_days: tuple[Positive, Positive] = (60.0, 365.0)
    table_pace: Positive = 20.0
    readout_pace: Positive = 0.25
    sparsity: NonNegative = 1.0
    row_sparsity: NonNegative = 40.0
    wait_ridge: NonNegative = 70.0
    joint_share: Chance = 0.5

    def build(self, sizes: Sizes) -> nn.Module:
        return DefaultMedcas(self, sizes)


class DefaultMedcas(Trunk):
    config: DefaultConfig

    @nn.compact
    def __call__(self, batch: Batch, base: BaseRates, seed: Array | None = None) -> tuple[Outputs, Losses]:
        """Forecasts from every visit of the batch. A `seed` turns on dropout and the graph loss."""
        config, inputs = self.config, flat(batch.features)
        (markers, table), groups = self.embed(batch), unpack(batch.groups, self.sizes.groups)
        # A visit's groups are seen too, so that a rare or unseen code counts.
        known = nn.Dense(config.marker_dim, use_bias=False, name="known")(jnp.hstack([flat(groups), inputs]))
        markers += jnp.pad(known, ((0, len(markers) - len(known)), (0, 0)))
        markers, graph_loss = self.settle(markers, batch, seed)
        to_encoder, to_decoder = self.project(markers, batch)
        encoded = self.encode(to_encoder, batch)

        kept = cascade.fading(batch.log_gap, batch.position, config.fade_days)
        pushes, triggers = self._pushes(flat(groups), jnp.hstack([flat(encoded), markers]), batch)
        single = config.cascade == "single"
        rates, context = cascade.attend(pushes, encoded, kept, single)
        decoded = flat(self.decode(to_decoder, context, batch))

        states = jnp.hstack([flat(encoded), decoded, markers])
        states = jnp.hstack([noise.dropout(states, config.dropout / 2, seed, batch.stay, 2), inputs])
        hidden = nn.gelu(nn.Dense(config.hidden_dim, name="hidden")(states))
        hidden = noise.dropout(hidden, config.dropout, seed, batch.stay, 1)
        past = history.group_history(groups[..., : self.sizes.targets], batch.position, kept)
        background, readout = self._background(hidden, past, base)
        total = flat(rates).sum(axis=1, keepdims=True)
        mix = mixture.Mixture(background, flat(rates) / total, self._brings(base))
        pressure = jnp.log(total / (self._reasons * nn.softplus(0.0)))
        hazard, spline = self._hazard(jnp.hstack([states, hidden]), pressure, base)

        # `ancestors` weighs the visits so far in the forecast, and `parents` in the next visit, once known.
        chances = grid(mixture.posterior(mix, batch.next_group_visit, batch.next_group), batch)
        internals = {
            "visit": markers,
            "patient": decoded,
            "ancestors": flat(cascade.weights(pushes, jnp.ones_like(rates), kept, single)),
            "parents": flat(cascade.weights(pushes, chances / rates, kept, single)),
        }
        penalty = config.sparsity * (jnp.abs(triggers).sum() + nn.sigmoid(mix.brings).sum())
        penalty += config.row_sparsity * (_row_norms(table) + _row_norms(readout.T))
        penalty += config.wait_ridge * jnp.sum(spline**2)
        log_chances = mixture.log_probabilities(mix)
        return Outputs(jnp.exp(log_chances[0]), hazard, internals=internals), Losses(
            groups=losses.mixture_group_loss(
                mix, log_chances, batch, 0.0 if seed is None else config.joint_share
            ),
            time=config.alpha * losses.wait_loss(hazard, batch),
            graph=graph_loss,
            penalty=penalty / base.num_rows,
        )

    @property
    def _reasons(self) -> int:
        return min(self.config.num_reasons, self.sizes.targets)

    def _pushes(self, groups: Array, states: Array, batch: Batch) -> tuple[cascade.Pushes, Array]:
        """Each stay's pushes, from its groups and an alignment network; and the groups' weights."""
        config, shape = self.config, (1 + len(self.config.fade_days), self._reasons)
        size = shape[0] * shape[1]
        triggers = config.table_pace * self.param("triggers", _zeros, (self.sizes.groups, size))
        start = jnp.float32(_LATER_PUSH / config.table_pace) * (jnp.arange(size) >= self._reasons)
        scores = groups @ triggers + config.table_pace * self.param("push_bias", lambda _: start)
        aligned = jnp.tanh(nn.Dense(config.attention_dim, name="alignment")(states))
        scores += aligned @ self.param("push_state", _zeros, (config.attention_dim, size))
        pushes = grid(nn.softplus(scores).reshape(-1, *shape), batch)
        return cascade.Pushes(
            pushes[:, :, 0] + _TINY, pushes[:, :, 1:] * (config.cascade != "none")
        ), triggers

    def _background(self, hidden: Array, past: history.GroupHistory, base: BaseRates) -> tuple[Array, Array]:
        """Each group's logit without a reason, by its own history and the state; and the state's weights."""
        config, terms = self.config, past.terms(base.group_logits)
        slopes = config.table_pace * self.param("history_bias", _zeros, (len(terms),))
        slopes += hidden @ self.param("history_state", _zeros, (config.hidden_dim, len(terms)))
        readout = self.param("group_state", _zeros, (config.hidden_dim, self.sizes.targets))
        logits = (
            base.group_logits + self.param("group_bias", _zeros, (self.sizes.targets,)) + hidden @ readout
        )
        slopes *= config.readout_pace
        return logits + sum(term * slopes[:, index, None] for index, term in enumerate(terms)), readout

    def _brings(self, base: BaseRates) -> Array:
        """The (K, G) logits that each reason brings each group."""

        def start(key: Array) -> Array:
            own = jax.nn.one_hot(jax.lax.top_k(base.group_logits, self._reasons)[1], self.sizes.targets)
            logits = _OTHER_GROUPS + _OWN_GROUP * own + _NOISE * jax.random.normal(key, own.shape)
            return logits / self.config.table_pace

        return base.group_logits + self.config.table_pace * self.param("brings_bias", start)

    def _hazard(self, states: Array, pressure: Array, base: BaseRates) -> tuple[Hazard, Array]:
        """The splines, and the states' weights. Readmission starts out in proportion to what is pressing."""
        size = base.log_rates.size
        kernel = self.param("spline", _zeros, (states.shape[1], size))
        shapes = self.config.readout_pace * states @ kernel + self.param("spline_bias", _zeros, (size,))
        shapes += pressure * self.param("pressure", lambda _: jax.nn.one_hot(0, size))
        return heads.spline_hazards(shapes, base), kernel


def _row_norms(matrix: Array) -> Array:
    return jnp.sum(jnp.sqrt(jnp.sum(matrix**2, axis=1) + _TINY**2))
