"""The default heads of MEDCAS, which give true probabilities from little data.

Every output starts at the base rates. Penalties are priors: they are divided by the number of training
discharges, so they hold a small cohort near those rates and let go of a large one. Most of them switch whole
groups off, since few groups predict any other.

Adam moves all weights at about the same pace, so each block is multiplied by a gain that sets its own pace.
Gains and penalties were searched on simulated hospitals and validation patients; see docs/model.md.
Saved runs depend on the gains.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from medcas_jax.model import heads, losses, noise, reasons
from medcas_jax.model.history import GroupHistory, trace_back
from medcas_jax.model.network import BaseRates, Batch, Losses, Outputs, Sizes, unpack
from medcas_jax.model.point_process import Hazard

_zeros = nn.initializers.zeros
_JOINT_SHARE = 0.55  # Of the loss on groups while training; the rest is Eq. 8.
_START_RATE = 1.5  # Before the softplus, where a reason's rate is nearly linear in its inputs.


def scarcity(base: BaseRates) -> Array:
    """How many times fewer training discharges there are than the 25,000 that the settings centre on."""
    return jnp.clip(25_000 / base.num_rows, 1 / 30, 30)


def breadth(sizes: Sizes) -> float:
    """1 for the 250 or so groups of CCS, less for fewer: each of a few groups is likelier to matter."""
    return min(1.0, sizes.groups / 250) ** 0.5


def row_norms(matrix: Array) -> Array:
    """The group lasso penalty, which drives whole rows to zero."""
    return jnp.sum(jnp.sqrt(jnp.sum(matrix**2, axis=1) + 1e-8))


class RiskHeads(nn.Module):
    """Groups as a mixture of reasons over a background from the patient's history; waits as splines."""

    sizes: Sizes
    hidden_dim: int
    num_reasons: int
    dropout: float

    @nn.compact
    def __call__(
        self, states: Array, history: GroupHistory, batch: Batch, base: BaseRates, seed: Array | None
    ) -> tuple[Outputs, Losses]:
        """Forecasts from (S, D) states. The loss on time is not yet weighted, nor the penalty divided."""
        hidden = nn.gelu(nn.Dense(self.hidden_dim, name="hidden")(states))
        hidden = noise.dropout(hidden, self.dropout, seed, batch.stay, 1)
        background, background_penalty = self._background(hidden, history, base)
        rates, brings, triggers, reason_penalty = self._reasons(hidden, history, base)
        total = rates.sum(axis=1, keepdims=True)
        mixture = reasons.Mixture(background, rates / total, brings)
        pressure = jnp.log(total / (rates.shape[1] * nn.softplus(_START_RATE)))
        hazard, hazard_penalty = self._hazard(jnp.hstack([1.2 * states, 0.06 * hidden]), pressure, base)

        groups = unpack(batch.next_groups, self.sizes.targets).reshape(background.shape)
        has, lacks = reasons.log_probabilities(mixture)
        log_likelihood = jnp.sum(lacks + groups * (has - lacks), axis=1)
        pairs = (batch.next_group_visit, batch.next_group)
        if seed is not None:
            log_likelihood += _JOINT_SHARE * (reasons.joint_log_likelihood(mixture, *pairs) - log_likelihood)
        pushes = jnp.einsum("sg,tgk->tsk", history.now, triggers[jnp.array([0, 2, 3])])
        internals = {
            "ancestors": trace_back(pushes, jnp.ones_like(rates), batch),
            "parents": trace_back(pushes, reasons.posterior(mixture, *pairs) / rates, batch),
        }
        return Outputs(jnp.exp(has), hazard, internals=internals), Losses(
            groups=-jnp.sum(batch.group_weight.ravel() * log_likelihood),
            time=losses.wait_loss(hazard, batch),
            penalty=background_penalty + reason_penalty + hazard_penalty,
        )

    def _background(self, hidden: Array, history: GroupHistory, base: BaseRates) -> tuple[Array, Array]:
        """Each group's logit: its base rate, its own history, and the state, read anew if it was seen."""
        targets = self.sizes.targets
        past = GroupHistory(*(term[:, :targets] for term in history))
        commonness = (base.group_logits - base.group_logits.mean()) / 2
        own_terms = [past.now, past.ever, past.often, past.share, past.weeks, past.months]
        own_terms.append(past.ever * past.absent)
        terms = [*own_terms, past.absent, past.ever * commonness, past.absent * commonness]
        own = 2.0 * self.param("own_history", _zeros, (len(own_terms), targets))
        shared = 6.0 * self.param("history_bias", _zeros, (len(terms),))
        shared += 0.2 * hidden @ self.param("history_gates", _zeros, (self.hidden_dim, len(terms)))
        new, seen = (self.param(name, _zeros, (self.hidden_dim, targets)) for name in ("new", "seen"))
        logits = base.group_logits + 1.7 * self.param("group_bias", _zeros, (targets,))
        logits += (0.75 - 0.35 * past.ever) * (hidden @ new) + 0.4 * past.ever * (hidden @ seen)
        for index, term in enumerate(terms):
            logits += term * (shared[:, index, None] + (own[index] if index < len(own) else 0.0))
        return logits, 33.0 * breadth(self.sizes) * (row_norms(new.T) + row_norms(seen.T)) + 0.45 * jnp.abs(
            own
        ).sum()

    def _reasons(self, hidden: Array, history: GroupHistory, base: BaseRates) -> tuple[Array, ...]:
        """The (S, K) rates of the reasons, nearly additive in the history; what each brings; the weights."""
        count = min(self.num_reasons, self.sizes.targets)

        def one_common_group_each(key: Array) -> Array:
            anchors = jax.nn.one_hot(jax.lax.top_k(base.group_logits, count)[1], self.sizes.targets)
            return 0.5 * anchors + 0.12 * jax.random.normal(key, anchors.shape)

        brings = base.group_logits - 9.0 + 20.0 * self.param("brings_bias", one_common_group_each)
        triggers = self.param("triggers", _zeros, (4, self.sizes.groups, count))
        weights = jnp.array([32.0, 23.0, 39.0, 44.0])[:, None, None] * triggers
        terms = (history.now, history.ever, history.weeks, history.months)
        rates = _START_RATE + 5.0 * self.param("reason_bias", _zeros, (count,))
        rates += 0.15 * hidden @ self.param("reason_state", _zeros, (self.hidden_dim, count))
        rates += sum(term @ kernel for term, kernel in zip(terms, weights, strict=True))
        penalty = (
            78.0 * breadth(self.sizes) * scarcity(base) ** 0.25 * jnp.abs(triggers).sum()
            + 6.0 * nn.sigmoid(brings).sum()
        )
        return nn.softplus(rates) + 1e-6, brings, weights, penalty

    def _hazard(self, inputs: Array, pressure: Array, base: BaseRates) -> tuple[Hazard, Array]:
        """The splines. The more reasons are pressing, the higher the whole hazard of readmission."""
        kernel = self.param("spline", _zeros, (inputs.shape[1], base.log_rates.size))
        mix = inputs @ kernel + self.param("spline_bias", _zeros, (base.log_rates.size,))
        mix += 0.65 * pressure * (jnp.arange(base.log_rates.size) == 0)
        penalty = 300.0 * scarcity(base) ** 0.2 * jnp.sum(kernel**2) + 12.0 * row_norms(kernel.T)
        return heads.spline_hazards(mix, base, self.sizes), penalty
