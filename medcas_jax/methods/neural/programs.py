"""A network's compiled programs, made once for each network and shared by all that use it."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from medcas_jax.model import point_process
from medcas_jax.model.network import BaseRates, Batch, Losses
from medcas_jax.model.point_process import Hazard
from medcas_jax.training import devices, step

_cached = functools.lru_cache(maxsize=16)


def losses(network: nn.Module, params: Any, batch: Batch, base: BaseRates, seed: Array | None) -> Losses:
    result: Any = network.apply({"params": params}, batch, base, seed)
    return result[1]


@_cached
def initialise(network: nn.Module, annealed: bool) -> Any:
    """(key, batch, base) -> the starting state."""
    return devices.jit(
        lambda key, *inputs: step.initial_state(network.init(key, *inputs)["params"], annealed),
        optimised=False,
    )


@_cached
def train_step(network: nn.Module, annealed: bool, optimised: bool) -> Any:
    """(batch, state, base, schedule) -> state."""
    function = functools.partial(step.train_step, functools.partial(losses, network), annealed)
    return devices.compile_over_shards(function, gather=False, donate=(1,), optimised=optimised)


@_cached
def gradients(network: nn.Module, optimised: bool) -> Any:
    """(piece, state, base, schedule, pieces) -> `Gradients`."""
    function = functools.partial(step.gradients, functools.partial(losses, network))
    return devices.compile_over_shards(function, gather=False, optimised=optimised)


@_cached
def update(annealed: bool, optimised: bool) -> Any:
    """(gradients, state, schedule) -> state."""
    return devices.jit(functools.partial(step.update, annealed), optimised, donate_argnums=1)


@_cached
def add(optimised: bool) -> Any:
    """(gradients, gradients) -> their sum."""
    return devices.jit(optax.tree.add, optimised, donate_argnums=0)


@_cached
def outputs(network: nn.Module, internals: tuple[str, ...], with_groups: bool, optimised: bool) -> Any:
    """(batch, params, base) -> `Outputs` with only the parts that are named, and each shard's two losses.

    Only the plainest form has the losses. It both validates and forecasts, since compiling takes longer than
    the part that each wastes.
    """

    def function(batch: Batch, params: Any, base: BaseRates) -> Any:
        result: Any = network.apply({"params": params}, batch, base)
        kept = result[0]._replace(internals={name: result[0].internals[name] for name in internals})
        if not with_groups:
            return kept._replace(group_probs=None), None
        return kept, None if internals else jnp.array([result[1][:2]], jnp.float32)

    return devices.compile_over_shards(function, gather=True, optimised=optimised)


@_cached
def summarise_waits(censored: bool) -> Any:
    """((hazard, times),) -> (risks, mean days, mean log days).

    Times are on the clock log(1 + days). Without censoring, Eq. 12 is taken on that clock too.
    """

    def one(hazard: Hazard, times: Array) -> tuple[Array, Array, Array]:
        mean_log_days = point_process.expectation(hazard)
        mean_days = point_process.expectation(hazard, jnp.expm1) if censored else jnp.expm1(mean_log_days)
        return point_process.cumulative_incidence(hazard, times), mean_days, mean_log_days

    return devices.compile_over_shards(lambda inputs: jax.vmap(one)(*inputs), gather=True)
