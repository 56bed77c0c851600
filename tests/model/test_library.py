"""The pure functions under each of JAX's transformations, and written-out gradients against autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from medcas_jax.model import attention, cascade, graph, point_process, recurrent
from medcas_jax.model.gradients import Kernels

STEPS, ROWS, UNITS, WIDTH, CODES = 9, 2, 3, 2, 7
POSITION = np.array([[0, 1, 2, 3, 4, 5, 6, 7, 8], [0, 1, 2, 0, 0, 1, 2, 3, 0]]).T
EDGES = graph.Edges(np.array([0, 3, 3, 6, 1, 0]), np.array([0, 0, 1, 2, 2, 3]))  # The last is padding.
NEGATIVES = np.array([[1, 2, 4, 5, 6, 0], [2, 2, 0, 1, 3, 3]])
KNOTS = np.array([0.0, 1.0, 2.5, 4.0], np.float32)

GRID = (STEPS, ROWS)
DECODER = [
    (UNITS, 3 * UNITS + WIDTH),
    (UNITS, 3 * UNITS),
    (WIDTH,),
    (*GRID, 3 * UNITS),
    (*GRID, WIDTH),
    (*GRID, UNITS),
]


def decoder(decode, single=False):
    return lambda *a: decode(recurrent.DecoderWeights(*a[:3]), *a[3:], POSITION, single)


def graph_loss(products):
    return lambda markers, table, bias: graph.structural_loss(
        markers, table, bias, EDGES, NEGATIVES, np.ones(3), products
    )


def cascade_context(own, later, values, log_gap):
    kept = cascade.fading(log_gap + 3, POSITION, (60, 365))
    return cascade.attend(cascade.Pushes(jnp.exp(own), jnp.exp(later)), values, kept)[1]


def of_hazard(function):
    return lambda log_rates: function(point_process.spline_hazard(jnp.asarray(KNOTS), log_rates - 1))


FUNCTIONS = {
    "sum_codes": (lambda table: graph.sum_codes(table, EDGES, 3), [(CODES, 4)]),
    "structural_loss": (graph_loss(graph.edge_products), [(3, 4), (CODES, 4), (4,)]),
    "encode": (lambda *a: recurrent.encode(*a, POSITION), [(UNITS, 3 * UNITS), (*GRID, 3 * UNITS)]),
    "decode": (decoder(recurrent.decode), DECODER),
    "attention": (
        lambda *a: attention.ancestor_weights(*a, POSITION, STEPS),
        [(*GRID, WIDTH), (*GRID, WIDTH), (WIDTH,)],
    ),
    "cascade": (cascade_context, [(*GRID, 2), (*GRID, 2, 2), (*GRID, UNITS), GRID]),
    "likelihood": (of_hazard(lambda h: point_process.negative_log_likelihood(h, 2.0, 0)), [(2, 4)]),
    "risks": (of_hazard(lambda h: point_process.cumulative_incidence(h, jnp.array([0.5, 3.0]))), [(2, 4)]),
    "mean": (of_hazard(point_process.expectation), [(2, 4)]),
}


def arrays(shapes, seed):
    rng = np.random.default_rng(seed)
    return tuple(np.float32(rng.normal(0, 0.6, shape)) for shape in shapes)


def scalar(function):
    def total(*inputs):
        result = function(*inputs)
        return jnp.sum(result * jnp.cos(jnp.arange(result.size)).reshape(result.shape))

    return total


@pytest.mark.parametrize("name", FUNCTIONS)
def test_jit_vmap_grad_and_jvp_all_agree_with_finite_differences(name):
    function, shapes = scalar(FUNCTIONS[name][0]), FUNCTIONS[name][1]
    inputs, direction, step = arrays(shapes, 0), arrays(shapes, 1), 3e-3

    @jax.jit
    def slopes(inputs, direction):
        both_sides = [jnp.stack([x + step * d, x - step * d]) for x, d in zip(inputs, direction, strict=True)]
        above, below = jax.vmap(function)(*both_sides)
        grads = jax.grad(lambda inputs: function(*inputs))(inputs)
        backward = sum(jnp.vdot(grad, d) for grad, d in zip(grads, direction, strict=True))
        return (above - below) / (2 * step), backward, jax.jvp(function, inputs, direction)[1]

    with jax.default_matmul_precision("highest"):
        difference, backward, forward = slopes(inputs, direction)
    assert abs(difference) > 0.01
    np.testing.assert_allclose([backward, forward], difference, rtol=5e-3, atol=5e-4)


def textbook_decoder(state_kernel, context_kernel, score, from_input, keys, values, single=False):
    """Eqs. 4 to 6 as a scan with a dense mask, for autodiff."""

    def step(state, at):
        state = state * (jnp.asarray(POSITION)[at] > 0)[:, None]
        lag = at - jnp.arange(STEPS)[:, None]
        is_seen = (lag >= 0) & (lag <= jnp.asarray(POSITION)[at])
        scores = jnp.tanh(keys + state @ state_kernel[:, 3 * UNITS :]) @ score
        theta = jax.nn.softmax(scores, axis=0, where=is_seen)
        if single:
            theta += jax.lax.stop_gradient(jax.nn.one_hot(theta.argmax(axis=0), STEPS, axis=0) - theta)
        gates = from_input[at] + jnp.einsum("tr,trd->rd", theta, values) @ context_kernel
        state = recurrent.gru_update(gates, state @ state_kernel[:, : 3 * UNITS], state)
        return state, state

    return jax.lax.scan(step, jnp.zeros((ROWS, UNITS)), jnp.arange(STEPS))[1]


def textbook_encoder(kernel, from_input):
    def step(state, inputs):
        state = state * (inputs[1] > 0)[:, None]
        state = recurrent.gru_update(inputs[0], state @ kernel, state)
        return state, state

    return jax.lax.scan(step, jnp.zeros((ROWS, UNITS)), (from_input, POSITION))[1]


IN_BLOCKS = Kernels(written_out=True, block_pairs=8)
PAIRS = {
    "encode": (lambda *a: IN_BLOCKS.encode(*a, POSITION), textbook_encoder, FUNCTIONS["encode"][1]),
    "decode in blocks": (decoder(IN_BLOCKS.decode), textbook_decoder, DECODER),
    "decode at once": (decoder(Kernels(written_out=True).decode), textbook_decoder, DECODER),
    "single parent": (decoder(IN_BLOCKS.decode, True), lambda *a: textbook_decoder(*a, True), DECODER),
    "single parent, plain": (decoder(recurrent.decode, True), lambda *a: textbook_decoder(*a, True), DECODER),
    "graph": (
        graph_loss(IN_BLOCKS.edge_products),
        graph_loss(lambda markers, table, visit, codes: jnp.sum(markers[visit] * table[codes], axis=-1)),
        FUNCTIONS["structural_loss"][1],
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_written_out_gradients_are_those_of_autodiff(name):
    *functions, shapes = PAIRS[name]
    with jax.default_matmul_precision("highest"):
        ours, theirs = (
            jax.tree.leaves(jax.jit(jax.value_and_grad(scalar(f), range(len(shapes))))(*arrays(shapes, 0)))
            for f in functions
        )
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5)
