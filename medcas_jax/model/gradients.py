"""The scans and the graph's products again, with gradients written out because they train faster.

Each weight's gradient is one product after a scan, not T small ones inside it, and attention and gathered
rows are recomputed rather than stored. The results are the plain functions', but `jax.jvp` does not apply.
"""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from medcas_jax.model import attention, graph, recurrent
from medcas_jax.model.recurrent import DecoderWeights, carry_over, gru_update, previous, scan


@dataclasses.dataclass(frozen=True)
class Kernels:
    """Which form of the functions a network is built from.

    Attributes:
        written_out: Whether they have this module's gradients.
        block_pairs: With those, how many pairs of a row and a key attention takes at once; `None` for all.
    """

    written_out: bool = False
    block_pairs: int | None = None

    def encode(self, kernel: Array, from_input: Array, position: Array) -> Array:
        return (_encode if self.written_out else recurrent.encode)(kernel, from_input, position)

    def decode(
        self,
        weights: DecoderWeights,
        from_input: Array,
        keys: Array,
        values: Array,
        position: Array,
        single: bool,
    ) -> Array:
        if self.written_out:
            reach = attention.Reach.of(position, single, self.block_pairs)
            return _decode(weights, from_input, keys, values, position, reach)
        return recurrent.decode(weights, from_input, keys, values, position, single)

    def edge_products(self, markers: Array, table: Array, visit: Array, codes: Array) -> Array:
        return (_edge_products if self.written_out else graph.edge_products)(markers, table, visit, codes)


def _encode_backward(saved: tuple, d_states: Array) -> tuple:
    kernel, from_input, position, states, from_state = saved
    before, transposed = previous(states, position), kernel.T

    def step(d_state: Array, inputs: tuple) -> tuple[Array, tuple[Array, Array]]:
        d_output, position, *gru_inputs = inputs
        d_input, d_from_state, d_state = jax.vjp(gru_update, *gru_inputs)[1](d_state + d_output)
        return carry_over(d_state + d_from_state @ transposed, position), (d_input, d_from_state)

    inputs = (d_states, position, from_input, from_state, before)
    _, (d_input, d_from_state) = scan(step, jnp.zeros_like(states[0]), inputs, reverse=True)
    return _outer(before, d_from_state), d_input, None


def _decode_backward(reach: attention.Reach, saved: tuple, d_states: Array) -> tuple:
    weights, memory, windows, states, from_input, from_state, reads = saved
    before, gates = previous(states, windows.position), from_input.shape[-1]
    to_state, to_context = weights.state.T, weights.context.T

    def step(carry: tuple, inputs: tuple) -> tuple[tuple, tuple[Array, Array]]:
        d_state, d_memory = carry
        d_output, window, from_input, from_state, state, read = inputs
        _, pull = jax.vjp(gru_update, from_input, from_state[:, :gates], state)
        d_input, d_gates, d_state = pull(d_state + d_output)
        d_query, d_memory = attention.attend_backward(
            memory, from_state[:, gates:], window, reach, read, d_input @ to_context, d_memory
        )
        d_from_state = jnp.concatenate([d_gates, d_query], axis=-1)
        d_state = carry_over(d_state + d_from_state @ to_state, window.position)
        return (d_state, d_memory), (d_input, d_from_state)

    start = (jnp.zeros_like(states[0]), jax.tree.map(jnp.zeros_like, memory))
    inputs = (d_states, windows, from_input, from_state, before, reads)
    (_, d_memory), (d_input, d_from_state) = scan(step, start, inputs, reverse=True)
    d_keys, d_values, d_score = attention.forget(d_memory, len(states))
    d_weights = DecoderWeights(_outer(before, d_from_state), _outer(reads.context, d_input), d_score)
    return d_weights, d_input, d_keys, d_values, None


def _edge_products_backward(saved: tuple, d_products: Array) -> tuple:
    markers, table, visit, codes = jax.lax.optimization_barrier((*saved, d_products))[:4]
    to_markers = sum(d[:, None] * graph.rows(table, ids) for d, ids in zip(d_products, codes, strict=True))
    to_table = d_products.reshape(-1, 1) * graph.rows(markers, jnp.tile(visit, len(codes)))
    d_markers = jnp.zeros_like(markers).at[visit].add(to_markers, mode=graph.IN_BOUNDS)
    return d_markers, jnp.zeros_like(table).at[codes.ravel()].add(to_table, mode=graph.IN_BOUNDS), None, None


def _outer(inputs: Array, d_outputs: Array) -> Array:
    return inputs.reshape(-1, inputs.shape[-1]).T @ d_outputs.reshape(-1, d_outputs.shape[-1])


@partial(jax.custom_vjp, nondiff_argnums=(5,))
def _decode(
    weights: DecoderWeights,
    from_input: Array,
    keys: Array,
    values: Array,
    position: Array,
    reach: attention.Reach,
) -> Array:
    return recurrent.trace_decoder(weights, from_input, keys, values, position, reach)[0]


_encode = jax.custom_vjp(recurrent.encode)
_edge_products = jax.custom_vjp(graph.edge_products)
_encode.defvjp(recurrent.trace_encoder, _encode_backward)
_decode.defvjp(recurrent.trace_decoder, _decode_backward)
_edge_products.defvjp(lambda *inputs: (graph.edge_products(*inputs), inputs), _edge_products_backward)
