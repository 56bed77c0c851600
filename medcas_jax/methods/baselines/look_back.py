"""A recurrence that runs afresh from each visit back to its patient's first, as RETAIN and Dipole need.

The work is one step for each pair of a visit and an earlier one. Visits are ranked by the length of their
history and taken in blocks, and each block stops at its own longest, so padding costs almost nothing. The
backward pass repeats one block at a time, so memory grows with the longest history and not with its square.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

_IN_BOUNDS = "promise_in_bounds"
_MAX_SCORE = 30.0


class Walk(NamedTuple):
    """What happens at each earlier visit. All arrays have a leading axis of visits.

    Attributes:
        units: The width of each recurrent state. All start at zero.
        advance: (weights, states, the earlier visit's inputs) -> states.
        read: (weights, states, the same inputs) -> its (B, 1) attention score and a tuple of (B, D) values.
        first_lag: 0 if a visit attends to itself too, 1 if only to earlier ones.
    """

    units: tuple[int, ...]
    advance: Callable[[Any, tuple, Any], tuple]
    read: Callable[[Any, tuple, Any], tuple[Array, tuple]]
    first_lag: int = 0


class _Blocks(NamedTuple):
    """(blocks, B) visits, longest history first; how many earlier ones each has; and the grid's R."""

    visits: Array
    position: Array
    stride: Array


def attend_back(walk: Walk, weights: Any, inputs: Any, position: Array) -> tuple[Array, ...]:
    """For each visit, the softmax-weighted mean of each value along its walk; zero with nothing to attend to.

    Args:
        walk: The recurrence. Its functions must not close over arrays.
        weights: Given to its functions.
        inputs: (S, ...) arrays for the S = T * R visits.
        position: (T, R) place of each visit in its patient's history.
    """
    size = position.size
    width = min(size, (32 if len(position) < 128 else 64) if jax.default_backend() == "cpu" else 256)
    order = jnp.argsort(-position.ravel())
    visits = jnp.pad(order, (0, -size % width), mode="edge").reshape(-1, width)
    blocks = _Blocks(visits, position.ravel()[visits], jnp.int32(position.shape[1]))
    place = jnp.zeros_like(order).at[order].set(jnp.arange(size), unique_indices=True)
    total, *sums = (
        part.reshape(visits.size, -1)[place] for part in _sums(walk, len(position), weights, inputs, blocks)
    )
    return tuple(part / jnp.where(total > 0, total, 1.0) for part in sums)


def _earlier(block: _Blocks, lag: Array) -> Array:
    """The visits `lag` steps back. A walk that has ended stays at its patient's first."""
    return block.visits - jnp.clip(lag, 0, block.position) * block.stride


def _over_lags(
    body: Callable, carry: Any, inputs: Any, block: _Blocks, count: Array, reverse: bool = False
) -> Any:
    """Folds `body(lag, carry, the inputs that far back)` over the first `count` lags.

    Inputs are gathered one turn ahead. XLA would otherwise fuse the gather into the gates' arithmetic, which
    then runs unvectorised and twenty times slower.
    """

    def lag(turn: Array) -> Array:
        return count - 1 - turn if reverse else turn

    def gather(turn: Array) -> Any:
        return jax.tree.map(lambda part: part.at[_earlier(block, lag(turn))].get(mode=_IN_BOUNDS), inputs)

    def take(turn: Array, both: tuple) -> tuple:
        return body(lag(turn), *both), gather(turn + 1)

    return lax.fori_loop(0, count, take, (carry, gather(jnp.int32(0))))[0]


def _step(walk: Walk, block: _Blocks, lag: Array, weights: Any, states: tuple, earlier: Any) -> tuple:
    """The next states, and this lag's terms of the softmax's denominator and numerators."""
    states = walk.advance(weights, states, earlier)
    score, values = walk.read(weights, states, earlier)
    counts = (lag <= block.position[:, None]) & (lag >= walk.first_lag)
    # Scores are linear in bounded states, so they stay far inside the clip and need no running maximum.
    weight = jnp.where(counts, jnp.exp(jnp.clip(score, -_MAX_SCORE, _MAX_SCORE)), 0.0)
    return states, (weight, *(weight * value for value in values))


def _start(walk: Walk, *shape: int) -> tuple:
    return tuple(jnp.zeros((*shape, units)) for units in walk.units)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _sums(walk: Walk, steps: int, weights: Any, inputs: Any, blocks: _Blocks) -> tuple:
    def block_sums(rows: tuple[Array, Array]) -> tuple:
        block = _Blocks(*rows, blocks.stride)

        def add(lag: Array, carry: tuple, earlier: Any) -> tuple:
            states, terms = _step(walk, block, lag, weights, carry[0], earlier)
            return states, jax.tree.map(jnp.add, carry[1], terms)

        start = _start(walk, len(block.visits))
        _, values = walk.read(weights, start, jax.tree.map(lambda part: part[block.visits], inputs))
        sums = (jnp.zeros((len(block.visits), 1)), *map(jnp.zeros_like, values))
        return _over_lags(add, (start, sums), inputs, block, block.position[0] + 1)[1]

    return lax.map(block_sums, (blocks.visits, blocks.position))


def _sums_forward(walk: Walk, steps: int, *arguments: Any) -> tuple:
    return _sums(walk, steps, *arguments), arguments


def _sums_backward(walk: Walk, steps: int, saved: tuple, d_sums: tuple) -> tuple:
    weights, inputs, blocks = saved
    start = _start(walk, blocks.visits.shape[1])

    def block_gradients(carry: tuple, rows: tuple) -> tuple[tuple, None]:
        trail, *gradients = carry
        block, d_terms = _Blocks(rows[0], rows[1], blocks.stride), rows[2]

        def retrace(lag: Array, carry: tuple, earlier: Any) -> tuple:
            states = walk.advance(weights, carry[0], earlier)
            return states, jax.tree.map(lambda kept, new: kept.at[lag + 1].set(new), carry[1], states)

        _, trail = _over_lags(retrace, (start, trail), inputs, block, block.position[0])

        def pull(lag: Array, carry: tuple, earlier: Any) -> tuple:
            d_states, d_weights, d_inputs = carry
            before = tuple(kept[lag] for kept in trail)
            _, back = jax.vjp(partial(_step, walk, block, lag), weights, before, earlier)
            to_weights, d_states, to_earlier = back((d_states, d_terms))
            d_inputs = jax.tree.map(
                lambda whole, part: whole.at[_earlier(block, lag)].add(part, mode=_IN_BOUNDS),
                d_inputs,
                to_earlier,
            )
            return d_states, jax.tree.map(jnp.add, d_weights, to_weights), d_inputs

        _, *gradients = _over_lags(
            pull, (start, *gradients), inputs, block, block.position[0] + 1, reverse=True
        )
        return (trail, *gradients), None

    zeros = (_start(walk, steps, blocks.visits.shape[1]), *jax.tree.map(jnp.zeros_like, (weights, inputs)))
    (_, d_weights, d_inputs), _ = lax.scan(block_gradients, zeros, (blocks.visits, blocks.position, d_sums))
    return d_weights, d_inputs, None


_sums.defvjp(_sums_forward, _sums_backward)
