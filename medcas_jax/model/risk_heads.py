"""The default heads of MEDCAS, which give true probabilities from little data.

Every output starts at the base rates, where the priors keep it unless the data says otherwise.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from medcas_jax.model import heads, losses, mixture, noise
from medcas_jax.model.gains import Gains, Priors
from medcas_jax.model.history import GroupHistory, trace_back
from medcas_jax.model.network import BaseRates, Batch, Losses, Outputs, Sizes, unpack
from medcas_jax.model.point_process import Hazard

_zeros = nn.initializers.zeros
_TINY = 1e-6


def row_norms(matrix: Array) -> Array:
    """The group lasso penalty, which drives whole rows to zero."""
    return jnp.sum(jnp.sqrt(jnp.sum(matrix**2, axis=1) + _TINY / 100))


class RiskHeads(nn.Module):
    """Groups as a mixture of reasons over a background from the patient's history; waits as splines."""

    sizes: Sizes
    hidden_dim: int
    num_reasons: int
    dropout: float
    gains: Gains
    priors: Priors

    @nn.compact
    def __call__(
        self, states: Array, history: GroupHistory, batch: Batch, base: BaseRates, seed: Array | None
    ) -> tuple[Outputs, Losses]:
        """Forecasts from (S, D) states. The loss on time is not yet weighted, nor the penalty divided."""
        gains = self.gains
        hidden = nn.gelu(nn.Dense(self.hidden_dim, name="hidden")(states))
        hidden = noise.dropout(hidden, self.dropout, seed, batch.stay, 1)
        background, background_penalty = self._background(hidden, history, base)
        rates, brings, triggers, reason_penalty = self._reasons(hidden, history, base)
        total = rates.sum(axis=1, keepdims=True)
        mix = mixture.Mixture(background, rates / total, brings)
        pressure = jnp.log(total / (rates.shape[1] * nn.softplus(gains.start_rate)))
        hazard, hazard_penalty = self._hazard(
            jnp.hstack([gains.spline_states * states, gains.spline_hidden * hidden]), pressure, base
        )

        groups = unpack(batch.next_groups, self.sizes.targets).reshape(background.shape)
        has, lacks = mixture.log_probabilities(mix)
        log_likelihood = jnp.sum(lacks + groups * (has - lacks), axis=1)
        pairs = (batch.next_group_visit, batch.next_group)
        if seed is not None:
            log_likelihood += self.priors.joint_share * (
                mixture.joint_log_likelihood(mix, *pairs) - log_likelihood
            )
        pushes = jnp.einsum("sg,tgk->tsk", history.now, triggers[jnp.array([0, 2, 3])])
        internals = {
            "ancestors": trace_back(pushes, jnp.ones_like(rates), batch, gains.memory_days),
            "parents": trace_back(pushes, mixture.posterior(mix, *pairs) / rates, batch, gains.memory_days),
        }
        return Outputs(jnp.exp(has), hazard, internals=internals), Losses(
            groups=-jnp.sum(batch.group_weight.ravel() * log_likelihood),
            time=losses.wait_loss(hazard, batch),
            penalty=background_penalty + reason_penalty + hazard_penalty,
        )

    def _background(self, hidden: Array, history: GroupHistory, base: BaseRates) -> tuple[Array, Array]:
        """Each group's logit: its base rate, its own history, and the state, read anew if it was seen."""
        targets, gains, priors = self.sizes.targets, self.gains, self.priors
        past = GroupHistory(*(term[:, :targets] for term in history))
        commonness = gains.commonness * (base.group_logits - base.group_logits.mean())
        own_terms = [past.now, past.ever, past.often, past.share, past.weeks, past.months]
        own_terms.append(past.ever * past.absent)
        terms = [*own_terms, past.absent, past.ever * commonness, past.absent * commonness]
        own = gains.own_history * self.param("own_history", _zeros, (len(own_terms), targets))
        shared = gains.history_bias * self.param("history_bias", _zeros, (len(terms),))
        shared += (
            gains.history_gates * hidden @ self.param("history_gates", _zeros, (self.hidden_dim, len(terms)))
        )
        new, seen = (self.param(name, _zeros, (self.hidden_dim, targets)) for name in ("new", "seen"))
        logits = base.group_logits + gains.group_bias * self.param("group_bias", _zeros, (targets,))
        logits += (gains.unseen + gains.seen_change * past.ever) * (hidden @ new)
        logits += gains.seen * past.ever * (hidden @ seen)
        for index, term in enumerate(terms):
            logits += term * (shared[:, index, None] + (own[index] if index < len(own) else 0.0))
        penalty = priors.background * priors.breadth(self.sizes) * (row_norms(new.T) + row_norms(seen.T))
        return logits, penalty + priors.own_history * jnp.abs(own).sum()

    def _reasons(self, hidden: Array, history: GroupHistory, base: BaseRates) -> tuple[Array, ...]:
        """The (S, K) rates of the reasons, nearly additive in the history; what each brings; the weights."""
        gains, priors = self.gains, self.priors
        count = min(self.num_reasons, self.sizes.targets)

        def one_common_group_each(key: Array) -> Array:
            anchors = jax.nn.one_hot(jax.lax.top_k(base.group_logits, count)[1], self.sizes.targets)
            return priors.anchor * anchors + priors.anchor_noise * jax.random.normal(key, anchors.shape)

        brings = (
            base.group_logits
            + gains.brings_offset
            + gains.brings_bias * self.param("brings_bias", one_common_group_each)
        )
        triggers = self.param("triggers", _zeros, (len(gains.triggers), self.sizes.groups, count))
        weights = jnp.array(gains.triggers)[:, None, None] * triggers
        terms = (history.now, history.ever, history.weeks, history.months)
        rates = gains.start_rate + gains.reason_bias * self.param("reason_bias", _zeros, (count,))
        rates += gains.reason_state * hidden @ self.param("reason_state", _zeros, (self.hidden_dim, count))
        rates += sum(term @ kernel for term, kernel in zip(terms, weights, strict=True))
        penalty = (
            priors.triggers
            * priors.breadth(self.sizes)
            * priors.scarcity(base) ** priors.triggers_power
            * jnp.abs(triggers).sum()
            + priors.brings * nn.sigmoid(brings).sum()
        )
        return nn.softplus(rates) + _TINY, brings, weights, penalty

    def _hazard(self, inputs: Array, pressure: Array, base: BaseRates) -> tuple[Hazard, Array]:
        """The splines. The more reasons are pressing, the higher the whole hazard of readmission."""
        kernel = self.param("spline", _zeros, (inputs.shape[1], base.log_rates.size))
        mix = inputs @ kernel + self.param("spline_bias", _zeros, (base.log_rates.size,))
        mix += self.gains.pressure * pressure * (jnp.arange(base.log_rates.size) == 0)
        priors = self.priors
        penalty = priors.spline * priors.scarcity(base) ** priors.spline_power * jnp.sum(kernel**2)
        penalty += priors.spline_shapes * row_norms(kernel.T)
        return heads.spline_hazards(mix, base, self.sizes), penalty
