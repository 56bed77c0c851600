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


class Gradients(NamedTuple):
    """The gradient of the total loss, and its parts as in `Losses`. Those of a batch's pieces add up."""

    params: Any
    losses: Array


def initial_state(params: Any, annealed: bool) -> State:
    moments = _optimiser(annealed, 0.0, 0.0).init(params)
    return State(params, moments, jnp.zeros((), jnp.int32), jnp.zeros(len(Losses())))


def gradients(
    loss: LossFunction, batch: Batch, state: State, constants: Any, schedule: Schedule, pieces: Any = 1
) -> Gradients:
    """The gradients on this device's shard of one of a batch's `pieces`, summed over devices."""

    def total(params: Any) -> tuple[Array, Array]:
        losses = loss(params, batch, constants, schedule.seed + state.step.astype(jnp.uint32))
        parts = jnp.array(losses._replace(penalty=losses.penalty / (pieces * jax.device_count())))
        return parts.sum(), parts

    return devices.total(Gradients(*jax.grad(total, has_aux=True)(state.params)))


def update(annealed: bool, found: Gradients, state: State, schedule: Schedule) -> State:
    """Moves the weights.

    Args:
        annealed: Whether to use AdamW with a warm-up and a cosine fall. If not, it is the paper's Adam at a
            fixed rate, with the decay as the coefficient of half the squared weights in the loss.
        found: On a whole batch.
        state: Weights and moments.
        schedule: The rates.
    """
    rate = schedule.learning_rate
    if annealed:
        progress = (state.step + 1) / schedule.total_steps
        rate *= jnp.minimum(progress / _WARM_UP, 1.0) * optax.cosine_decay_schedule(1.0, 1, _FLOOR)(progress)
    optimiser = _optimiser(annealed, rate, schedule.weight_decay)
    updates, moments = optimiser.update(found.params, state.moments, state.params)
    params = optax.apply_updates(state.params, updates)
    return State(params, moments, state.step + 1, state.loss + found.losses)


def train_step(
    loss: LossFunction, annealed: bool, batch: Batch, state: State, constants: Any, schedule: Schedule
) -> State:
    """Takes one step on a batch that is in one piece."""
    return update(annealed, gradients(loss, batch, state, constants, schedule), state, schedule)


def _optimiser(annealed: bool, rate: Any, decay: Any) -> optax.GradientTransformation:
    def matrices(params: Any) -> Any:
        return jax.tree.map_with_path(
            lambda path, array: array.ndim > 1 and not path[-1].key.endswith("bias"), params
        )

    if annealed:
        return optax.adamw(rate, weight_decay=decay, mask=matrices)
    return optax.chain(optax.add_decayed_weights(decay, matrices), optax.adam(rate))
