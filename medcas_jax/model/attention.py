"""Additive causal attention over a patient's own visits so far (Eqs. 4 and 6).

One step may read back through blocks of keys, as far as the longest history among its rows and no further,
with a running softmax. Then the cost follows the histories in the batch, not its padded length, and nothing
of size T by T is stored. Sums are written as matrix products, which XLA's CPU backend runs three times as
fast as reductions.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

_MASKED = -1e30
_FEWEST_KEYS_A_BLOCK = 4


class Reach(NamedTuple):
    """How attention over T `steps` is done: `block` keys at a time, and whether for a `single` parent.

    With a block of fewer than T keys the loop's length depends on the data, so `jax.grad` does not apply.
    """

    steps: int
    block: int
    single: bool

    @classmethod
    def of(cls, position: Array, single: bool, block_pairs: int | None = None) -> Reach:
        """For (T, R) positions, in blocks of so many pairs of a row and a key, or else all at once."""
        steps, rows = position.shape
        block = steps if block_pairs is None else min(steps, max(_FEWEST_KEYS_A_BLOCK, block_pairs // rows))
        return cls(steps, block, single)


class Memory(NamedTuple):
    """Keys (R, T', A) and values (R, T', D), padded in front to a whole block, and (A,) score weights."""

    keys: Array
    values: Array
    score: Array


class Window(NamedTuple):
    """What one step may see: itself and the (R,) `position` steps before it, which span `blocks` blocks."""

    step: Array
    position: Array
    blocks: Array


class Read(NamedTuple):
    """What one step read.

    Attributes:
        context: (R, D) the ancestor context z.
        mean: (R, D) the softmax-weighted mean of the values, which is z unless there is a single parent.
        log_total: (R,) the log of the softmax's denominator.
        parent: (R,) how many steps back the best-aligned visit lies, if there is a single parent.
    """

    context: Array
    mean: Array
    log_total: Array
    parent: Array


def ancestor_weights(queries: Array, keys: Array, score: Array, position: Array, lags: int) -> Array:
    """The attention weights theta of Eq. 6, for showing rather than for training.

    Args:
        queries: (T, R, A) projected decoder states of the step before.
        keys: (T, R, A) projected encoder states.
        score: (A,) output layer of the alignment network.
        position: (T, R) place of each visit in its patient's history.
        lags: How many visits back to look; at least the longest history.

    Returns:
        (T, R, lags) weights: that of the visit itself, then of the one before it, and so on.
    """

    def looking_back(lag: Array) -> Array:
        return jnp.where(lag <= position, jnp.tanh(queries + jnp.roll(keys, lag, axis=0)) @ score, _MASKED)

    return jax.nn.softmax(jnp.moveaxis(lax.map(looking_back, jnp.arange(lags)), 0, -1))


def remember(keys: Array, values: Array, score: Array, reach: Reach) -> Memory:
    """Lays out time-major keys and values for `attend`."""
    padding = ((0, 0), (reach.block - 1, 0), (0, 0))
    return Memory(jnp.pad(keys.swapaxes(0, 1), padding), jnp.pad(values.swapaxes(0, 1), padding), score)


def forget(memory: Memory, steps: int) -> tuple[Array, Array, Array]:
    """Undoes `remember`."""
    return memory.keys[:, -steps:].swapaxes(0, 1), memory.values[:, -steps:].swapaxes(0, 1), memory.score


def windows(position: Array, reach: Reach) -> Window:
    """The window of each step, from (T, R) positions."""
    blocks = position.max(axis=1) // reach.block + 1
    return Window(jnp.arange(len(position)), position, blocks)


def attend(memory: Memory, query: Array, window: Window, reach: Reach) -> Read:
    """Reads the ancestor context of one step, for (R, A) queries."""

    def add_block(block: _Block, carry: tuple[Array, Array, Array, Array]) -> tuple:
        peak, total, weighted, parent = carry
        new_peak = jnp.maximum(peak, block.scores.max(axis=1))
        weights, fade = jnp.exp(block.scores - new_peak[:, None]), jnp.exp(peak - new_peak)
        if reach.single:
            parent = jnp.where(new_peak > peak, block.lags[block.scores.argmax(axis=1)], parent)
        values = lax.stop_gradient(block.values) if reach.single else block.values
        weighted = weighted * fade[:, None] + jnp.einsum("rc,rcd->rd", weights, values)
        return new_peak, total * fade + weights.sum(axis=1), weighted, parent

    zeros = jnp.zeros_like(query[:, 0])
    start = (zeros + _MASKED, zeros, jnp.zeros_like(memory.values[:, 0]), jnp.zeros_like(window.position))
    peak, total, weighted, parent = _over_blocks(memory, query, window, reach, add_block, start)
    context = mean = weighted / total[:, None]
    if reach.single:
        context = memory.values[jnp.arange(len(query)), window.step - reach.steps - parent]
        context += mean - lax.stop_gradient(mean)  # The scores learn as if from the softmax.
    return Read(context, mean, peak + jnp.log(total), parent)


def attend_backward(
    memory: Memory,
    query: Array,
    window: Window,
    reach: Reach,
    read: Read,
    d_context: Array,
    d_memory: Memory,
) -> tuple[Array, Memory]:
    """Returns the gradient of `attend` for the query, and `d_memory` with this step's share added."""
    baseline = jnp.einsum("rd,rd->r", d_context, read.mean)

    def add_block(block: _Block, carry: tuple[Array, Memory]) -> tuple[Array, Memory]:
        d_query, d_memory = carry
        weights = jnp.exp(block.scores - read.log_total[:, None])
        d_scores = weights * (jnp.einsum("rcd,rd->rc", block.values, d_context) - baseline[:, None])
        d_keys = d_scores[..., None] * (1 - block.hidden**2) * memory.score
        if reach.single:
            weights = (block.lags == read.parent[:, None]).astype(weights.dtype)
        return d_query + jnp.einsum("rc,rca->ra", jnp.ones_like(weights), d_keys), Memory(
            _add_at(d_memory.keys, d_keys, block.start),
            _add_at(d_memory.values, weights[..., None] * d_context[:, None], block.start),
            d_memory.score + d_scores.reshape(-1) @ block.hidden.reshape(d_scores.size, -1),
        )

    return _over_blocks(memory, query, window, reach, add_block, (jnp.zeros_like(query), d_memory))


class _Block(NamedTuple):
    """C keys: where they `start` in the memory, their (C,) lags, and (R, C, ...) results."""

    start: Array
    lags: Array
    hidden: Array
    scores: Array
    values: Array


def _over_blocks[Carry](
    memory: Memory,
    query: Array,
    window: Window,
    reach: Reach,
    add_block: Callable[[_Block, Carry], Carry],
    carry: Carry,
) -> Carry:
    size = reach.block

    def visit(index: Array | int, carry: Carry) -> Carry:
        start = window.step - index * size
        lags = index * size + jnp.arange(size - 1, -1, -1)
        hidden = jnp.tanh(query[:, None] + _slice(memory.keys, start, size))
        scores = (hidden.reshape(-1, len(memory.score)) @ memory.score).reshape(-1, size)
        scores = jnp.where(lags <= window.position[:, None], scores, _MASKED)
        return add_block(_Block(start, lags, hidden, scores, _slice(memory.values, start, size)), carry)

    return visit(0, carry) if size == reach.steps else lax.fori_loop(0, window.blocks, visit, carry)


def _slice(array: Array, start: Array, size: int) -> Array:
    return lax.dynamic_slice_in_dim(array, start, size, axis=1, allow_negative_indices=False)


def _add_at(array: Array, block: Array, start: Array) -> Array:
    block = block + _slice(array, start, block.shape[1])
    return lax.dynamic_update_slice_in_dim(array, block, start, axis=1, allow_negative_indices=False)
