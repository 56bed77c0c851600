"""The mechanisms that define the network baselines, against plain loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, log_softmax

from medcas_jax.methods.baselines import dipole, layers, look_back, med2vec, medgraph, retain
from medcas_jax.model import graph
from medcas_jax.model.network import Batch

UNITS = 3
# Three rows of packed patients, with padding: 36 visits, which is more than one block.
LENGTHS = [[12], [1, 5, 2, 4], [7, 3, 1, 1]]
POSITION = np.array([np.concatenate([np.arange(length) for length in row]) for row in LENGTHS], np.int32).T


def random_arrays(seed, **shapes):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(0, 0.7, shape).astype(np.float32) for name, shape in shapes.items()}


def gru(from_input, kernel, state):
    (reset, update, new), from_state = np.split(from_input, 3), np.split(state @ kernel, 3)
    update = expit(update + from_state[1])
    return (1 - update) * np.tanh(new + expit(reset + from_state[0]) * from_state[2]) + update * state


def walks():
    """For each visit, the visits from it back to its patient's first."""
    for visit, position in enumerate(POSITION.ravel()):
        yield visit - POSITION.shape[1] * np.arange(position + 1)


def retain_loop(weights, inputs):
    contexts = []
    for walk in walks():
        alpha, beta, scores, values = np.zeros(UNITS), np.zeros(UNITS), [], []
        for visit in walk:
            alpha = gru(inputs["alpha"][visit], weights["alpha"], alpha)
            beta = gru(inputs["beta"][visit], weights["beta"], beta)
            scores.append(alpha @ weights["score"][:, 0])
            values.append(np.tanh(beta @ weights["gate"] + weights["gate_bias"]) * inputs["visit"][visit])
        contexts.append(np.exp(log_softmax(scores)) @ values)
    return np.array(contexts)


def dipole_loop(weights, inputs):
    contexts = []
    for walk in walks():
        state, scores, values = np.zeros(UNITS), [], []
        for visit in walk:
            state = gru(inputs["gates"][visit], weights["state"], state)
            scores.append(inputs["score"][visit, 0] + state @ weights["score"][:, 0])
            values.append(np.append(inputs["forward"][visit], state))
        contexts.append(
            np.exp(log_softmax(scores[1:])) @ values[1:] if len(walk) > 1 else np.zeros(2 * UNITS)
        )
    return np.array(contexts)


SIZE, GATES = POSITION.size, 3 * UNITS
ATTENTIONS = {
    "retain": (
        retain.walk(UNITS),
        retain_loop,
        random_arrays(
            0,
            alpha=(UNITS, GATES),
            beta=(UNITS, GATES),
            score=(UNITS, 1),
            gate=(UNITS, UNITS),
            gate_bias=UNITS,
        ),
        random_arrays(1, alpha=(SIZE, GATES), beta=(SIZE, GATES), visit=(SIZE, UNITS)),
    ),
    "dipole": (
        dipole.walk(UNITS),
        dipole_loop,
        random_arrays(2, state=(UNITS, GATES), score=(UNITS, 1)),
        random_arrays(3, gates=(SIZE, GATES), forward=(SIZE, UNITS), score=(SIZE, 1)),
    ),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_and_its_gradient_match_a_loop_over_prefixes(name):
    walk, loop, *arguments = ATTENTIONS[name]
    expected = loop(*arguments)
    rng = np.random.default_rng(4)
    mix = rng.normal(size=expected.shape)

    def total(arguments):
        context = jnp.hstack(look_back.attend_back(walk, *arguments, jnp.array(POSITION)))
        return jnp.sum(mix * context), context

    gradients, actual = jax.jit(jax.grad(total, has_aux=True))(arguments)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    for part, own in zip(arguments, gradients, strict=True):
        for key, array in part.items():
            direction, totals = rng.normal(size=array.shape), []
            for step in (1e-5, -1e-5):
                moved = [
                    other | {key: array + step * direction} if other is part else other for other in arguments
                ]
                totals.append(np.sum(mix * loop(*moved)))
            slope = (totals[0] - totals[1]) / 2e-5
            assert np.sum(own[key] * direction) == pytest.approx(slope, rel=1e-3, abs=1e-4), key


def test_the_time_aware_lstm_discounts_short_term_memory_alone():
    inputs, discount = random_arrays(5, x=(SIZE, 2))["x"], np.random.default_rng(6).random(POSITION.shape)
    shapes = {"state": (UNITS, 4 * UNITS), "short_term": (UNITS, UNITS), "short_term_bias": UNITS}
    weights = random_arrays(7, **shapes) | {"input": random_arrays(8, kernel=(2, 4 * UNITS), bias=4 * UNITS)}
    actual = jax.jit(layers.Lstm(UNITS).apply)({"params": weights}, inputs, POSITION, discount)
    for last, walk in enumerate(walks()):
        state, memory = np.zeros(UNITS), np.zeros(UNITS)
        for visit in walk[::-1]:
            short = np.tanh(memory @ weights["short_term"] + weights["short_term_bias"])
            adjusted = (memory - short) + short * discount.ravel()[visit]
            gates = (
                inputs[visit] @ weights["input"]["kernel"]
                + weights["input"]["bias"]
                + state @ weights["state"]
            )
            write, keep, read, new = np.split(gates, 4)
            memory = expit(keep + 1) * adjusted + expit(write) * np.tanh(new)
            state = expit(read) * np.tanh(memory)
        np.testing.assert_allclose(actual[last], state, atol=1e-5)


def edge_batch():
    """Three visits, with two codes, one code and two codes, and then two edges of padding."""
    edges = {"code": [0, 3, 1, 2, 4, 0, 0], "code_visit": [0, 0, 1, 2, 2, 3, 3], "stay": [7, 8, 9]}
    arrays = {name: jnp.array(values) for name, values in edges.items()}
    return Batch(**dict.fromkeys(Batch._fields) | arrays | {"graph_weight": jnp.array([1.0, 2.0, 3.0])})


def test_med2vec_pairs_each_code_with_another_of_its_visit():
    batch, table, seed = edge_batch(), random_arrays(9, table=(5, UNITS))["table"], jnp.uint32(1)
    negatives = np.asarray(graph.draw_negatives(seed, batch.edges, batch.stay, 5, 2))
    expected = 0.0
    for edge, code, partner, weight in [(0, 0, 3, 1), (1, 3, 0, 1), (3, 2, 4, 3), (4, 4, 2, 3)]:
        expected -= weight * log_softmax(table[[partner, *negatives[:, edge]]] @ table[code])[0]
    actual = jax.jit(med2vec.skip_gram_loss, static_argnums=3)(table, batch, seed, 2)
    assert actual == pytest.approx(expected, rel=1e-5)


def test_medgraph_scores_edges_by_wasserstein_distance():
    batch, negatives = edge_batch(), np.array([[1, 2, 3, 4, 0, 1, 2]])
    visits, codes = random_arrays(10, visits=(3, 2 * UNITS), codes=(5, 2 * UNITS)).values()
    expected = 0.0
    for visit, code, other in zip(
        *np.array([batch.code_visit, batch.code, negatives[0]])[:, :5], strict=True
    ):
        near, far = (np.sum((visits[visit] - codes[which]) ** 2) / UNITS for which in (code, other))
        expected -= (visit + 1) * (np.log(expit(-near)) + np.log(1 - expit(-far)))
    assert jax.jit(medgraph.wasserstein_loss)(visits, codes, negatives, batch) == pytest.approx(
        expected, rel=1e-5
    )
