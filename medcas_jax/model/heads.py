"""Linear heads from a visit's states to forecasts: the published ones, and their like for true risks."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from medcas_jax.model import losses, point_process
from medcas_jax.model.network import BaseRates, Batch, Sizes
from medcas_jax.model.point_process import Hazard

_KNOTS_DAYS = (0, 1, 3, 7, 14, 30, 60, 90, 180, 365, 730, 1460, 2920)
_LAST_KNOT_SHARE = 0.75  # Of the horizon, so that the last piece is not a sliver.
_ROUGHNESS_POWER = 1.1
_SHORTEST_LOG_DAYS = 0.1


def hazard_knots(horizon_days: float, beyond_days: float = 0.0) -> np.ndarray:
    """The spline's knots on the clock log(1 + days): to the horizon, and any after it up to `beyond_days`."""
    inner = [days for days in _KNOTS_DAYS if days < _LAST_KNOT_SHARE * horizon_days]
    later = [days for days in _KNOTS_DAYS if horizon_days / _LAST_KNOT_SHARE < days <= beyond_days]
    return np.log1p([*inner, horizon_days, *later]).astype(np.float32)


def hazard_shapes(knots: int) -> np.ndarray:
    """Cosines over the knots, smaller if rougher, so a patient's level is learned first, then tilt."""
    order = np.arange(knots)[:, None]
    return (np.cos(np.pi * order * (order.T + 0.5) / knots) / (1 + order) ** _ROUGHNESS_POWER).astype(
        np.float32
    )


class GroupHead(nn.Module):
    """The next visit's groups: a softmax under the paper's protocol (Eq. 7), else a sigmoid for each."""

    sizes: Sizes

    @nn.compact
    def __call__(self, states: Array, batch: Batch, base: BaseRates) -> tuple[Array, Array]:
        """Returns (S, G) probabilities and their loss, from (S, D) states."""
        logits = nn.Dense(self.sizes.targets, kernel_init=nn.initializers.zeros)(states)
        if not self.sizes.gives_risks:
            logits += jax.nn.log_sigmoid(base.group_logits)
            return jax.nn.softmax(logits), losses.softmax_group_loss(logits, batch)
        logits += base.group_logits
        return jax.nn.sigmoid(logits), losses.sigmoid_group_loss(logits, batch)


class TimeHead(nn.Module):
    """The wait: Eq. 9 under the paper's protocol, else splines for readmission and death."""

    sizes: Sizes

    @nn.compact
    def __call__(self, states: Array, batch: Batch, base: BaseRates) -> tuple[Hazard, Array]:
        """Returns S hazards and their loss, from (S, D) states."""
        if not self.sizes.gives_risks:
            log_rate = nn.Dense(1, kernel_init=nn.initializers.zeros)(states)[:, 0]
            log_rate -= jnp.log(jnp.maximum(base.mean_log_days, _SHORTEST_LOG_DAYS))
            slope = self.param("slope", nn.initializers.zeros, ())
            hazard = jax.vmap(point_process.straight_hazard, (0, None))(log_rate, slope)
        else:
            mix = nn.Dense(base.log_rates.size, kernel_init=nn.initializers.zeros)(states)
            hazard = spline_hazards(mix, base)
        return hazard, losses.wait_loss(hazard, batch)


def spline_hazards(mix: Array, base: BaseRates) -> Hazard:
    """S hazards that depart from the base rates by (S, 2 * knots) amounts of the spline's shapes."""
    change = jnp.matmul(mix.reshape(len(mix), 2, -1), base.shapes, precision="highest")
    return jax.vmap(point_process.spline_hazard, (None, 0))(jnp.asarray(base.knots), base.log_rates + change)
