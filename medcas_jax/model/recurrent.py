"""The GRU encoder and the cascade decoder (Eqs. 3 and 5), as scans over packed patients.

Arrays are time-major: T steps by R rows. A row holds several patients end to end, and `position` is 0
where one begins. Both scans take their inputs already projected, since that product needs no recurrence."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from medcas_jax.model import attention


class DecoderWeights(NamedTuple):
    """The weights inside the decoder's recurrence: D state units, A attention units.

    Attributes:
        state: (D, 3D + A), from the previous state to the gates and then the attention query.
        context: (D, 3D), from the ancestor context to the gates.
        score: (A,), the output layer of the alignment network.
    """

    state: Array
    context: Array
    score: Array


def gru_update(from_input: Array, from_state: Array, state: Array) -> Array:
    """One GRU step, given the (..., 3D) reset, update and candidate terms of the input and of the state."""
    input_reset, input_update, input_new = jnp.split(from_input, 3, axis=-1)
    state_reset, state_update, state_new = jnp.split(from_state, 3, axis=-1)
    new = jnp.tanh(input_new + _sigmoid(input_reset + state_reset) * state_new)
    return new + _sigmoid(input_update + state_update) * (state - new)


def previous(states: Array, position: Array) -> Array:
    """For each step, the (T, R, D) state of the visit before it; zero at a patient's first."""
    return carry_over(jnp.concatenate([jnp.zeros_like(states[:1]), states[:-1]]), position)


def scan(step: Callable, start: Any, inputs: Any, reverse: bool = False) -> tuple[Any, Any]:
    """`lax.scan`, with each step's inputs sliced out by the step before and handed on in the carry.

    XLA's CPU backend does not vectorise a fused loop that reads a dynamic slice more than once, which makes
    the gates of a GRU ten times slower.
    """
    length = len(jax.tree.leaves(inputs)[0])
    order = jnp.arange(length)

    def at(index: Array | int) -> Any:
        return jax.tree.map(
            lambda array: lax.dynamic_index_in_dim(
                array, index, keepdims=False, allow_negative_indices=False
            ),
            inputs,
        )

    def staged(carry: tuple, following: Array) -> tuple[tuple, Any]:
        state, output = step(*carry)
        return (state, at(following)), output

    first, following = (length - 1, jnp.maximum(order - 1, 0)) if reverse else (0, order + 1)
    (final, _), outputs = lax.scan(staged, (start, at(first)), following, reverse=reverse)
    return final, outputs


def encode(kernel: Array, from_input: Array, position: Array) -> Array:
    """Runs a GRU over each patient's visits (Eq. 3).

    Args:
        kernel: (D, 3D) recurrent weights.
        from_input: (T, R, 3D) projected inputs, bias included.
        position: (T, R) place of each visit in its patient's history.

    Returns:
        The (T, R, D) states h.
    """
    return trace_encoder(kernel, from_input, position)[0]


def trace_encoder(kernel: Array, from_input: Array, position: Array) -> tuple[Array, tuple]:
    """`encode`, and what a written-out gradient needs of it."""

    def step(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        state = carry_over(state, inputs[1])
        from_state = state @ kernel
        state = gru_update(inputs[0], from_state, state)
        return state, (state, from_state)

    start = jnp.zeros_like(from_input[0, :, : len(kernel)])
    _, (states, from_state) = scan(step, start, (from_input, position))
    return states, (kernel, from_input, position, states, from_state)


def decode(
    weights: DecoderWeights,
    from_input: Array,
    keys: Array,
    values: Array,
    position: Array,
    single: bool = False,
) -> Array:
    """Runs the decoder, which attends at each step to the patient's visits so far (Eqs. 4 to 6).

    Args:
        weights: The recurrent weights.
        from_input: (T, R, 3D) projected inputs, bias included.
        keys: (T, R, A) encoder states, projected into the alignment network.
        values: (T, R, D) encoder states.
        position: (T, R) place of each visit in its patient's history.
        single: Whether only the best-aligned visit is the parent. Its gradient is then that of the
            softmax (a straight-through estimate).

    Returns:
        The (T, R, D) states s.
    """
    return trace_decoder(weights, from_input, keys, values, position, attention.Reach.of(position, single))[0]


def trace_decoder(
    weights: DecoderWeights,
    from_input: Array,
    keys: Array,
    values: Array,
    position: Array,
    reach: attention.Reach,
) -> tuple[Array, tuple]:
    """`decode`, and what a written-out gradient needs of it."""
    memory = attention.remember(keys, values, weights.score, reach)
    gates = from_input.shape[-1]

    def step(state: Array, inputs: tuple) -> tuple[Array, tuple]:
        from_input, window = inputs
        state = carry_over(state, window.position)
        from_state = state @ weights.state
        read = attention.attend(memory, from_state[:, gates:], window, reach)
        from_input = from_input + read.context @ weights.context
        state = gru_update(from_input, from_state[:, :gates], state)
        return state, (state, from_input, from_state, read)

    windows = attention.windows(position, reach)
    _, (states, *rest) = scan(step, jnp.zeros_like(values[0]), (from_input, windows))
    return states, (weights, memory, windows, states, *rest)


def _sigmoid(x: Array) -> Array:
    """The logistic function by way of tanh, which is cheaper and has no overflow in its gradient."""
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


def carry_over(state: Array, position: Array) -> Array:
    """The state, or zero where a patient begins."""
    return jnp.where(position[..., None] > 0, state, 0.0)
