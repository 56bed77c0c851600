"""One optimiser step, as a pure function: (batch, state) -> state."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from medcas_jax.model.network import Batch, Losses
from medcas_jax.training import devices

_WARM_UP = 0.05  # As shares of all steps, and of the peak rate.
_FLOOR = 0.02

LossFunction = Callable[[Any, Batch, Any, Array | None], Losses]
"""(params, batch, constants, seed) -> losses. Without a seed there is no noise, as when validating."""


class State(NamedTuple):
    """What a step carries forward. `loss` sums the training losses since it was last set to zero."""

    params: Any
    moments: Any
    step: Array
    loss: Array


class Schedule(NamedTuple):
    """Numbers that a step reads as data, so that changing them compiles nothing."""

    total_steps: Any
    learning_rate: Any
    weight_decay: Any
    seed: Any


def initial_state(params: Any, annealed: bool) -> State:
    moments = _optimiser(annealed, 0.0, 0.0).init(params)
    return State(params, moments, jnp.zeros((), jnp.int32), jnp.zeros(len(Losses())))


def gradients(
    loss: LossFunction, params: Any, batch: Batch, constants: Any, seed: Array
) -> tuple[Array, Any]:
    """The losses and the gradient of their total, summed over devices."""

    def total(params: Any) -> tuple[Array, Array]:
        losses = loss(params, batch, constants, seed)
        parts = jnp.array(losses._replace(penalty=losses.penalty / jax.device_count()))
        return parts.sum(), parts

    grads, parts = jax.grad(total, has_aux=True)(params)
    return devices.total((parts, grads))


def train_step(
    loss: LossFunction, annealed: bool, batch: Batch, state: State, constants: Any, schedule: Schedule
) -> State:
    """Takes one step.

    Args:
        loss: The model's losses.
        annealed: Whether to use AdamW with a warm-up and a cosine fall. If not, it is the paper's Adam at a
            fixed rate, with the decay as the coefficient of half the squared weights in the loss.
        batch: This device's shard.
        state: Weights and moments.
        constants: Passed to `loss`.
        schedule: The rates.
    """
    seed = schedule.seed + state.step.astype(jnp.uint32)
    parts, grads = gradients(loss, state.params, batch, constants, seed)
    rate = schedule.learning_rate
    if annealed:
        progress = (state.step + 1) / schedule.total_steps
        rate *= jnp.minimum(progress / _WARM_UP, 1.0) * optax.cosine_decay_schedule(1.0, 1, _FLOOR)(progress)
    updates, moments = _optimiser(annealed, rate, schedule.weight_decay).update(
        grads, state.moments, state.params
    )
    return State(optax.apply_updates(state.params, updates), moments, state.step + 1, state.loss + parts)


def _optimiser(annealed: bool, rate: Any, decay: Any) -> optax.GradientTransformation:
    def matrices(params: Any) -> Any:
        return jax.tree.map_with_path(
            lambda path, array: array.ndim > 1 and not path[-1].key.endswith("bias"), params
        )

    if annealed:
        return optax.adamw(rate, weight_decay=decay, mask=matrices)
    return optax.chain(optax.add_decayed_weights(decay, matrices), optax.adam(rate))
