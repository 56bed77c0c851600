"""The compiled network against a slow loop written from the paper's equations, in double precision."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import special

from medcas_jax.methods.neural import programs
from medcas_jax.model import graph, mixture
from medcas_jax.model.default import DefaultConfig
from medcas_jax.model.gradients import Kernels
from medcas_jax.model.network import Sizes
from medcas_jax.model.paper import PaperConfig
from medcas_jax.training import batching
from tests.model.invented import CODES, GROUPS, random_model, random_visits

LENGTHS = [70, 9, 2, 2, 3, 5, 31, 4, 2, 40, 6]  # Several patients a row, and several blocks of keys.
SMALL = PaperConfig(marker_dim=12, time_dim=3, state_dim=5, attention_dim=4, alpha=0.5, beta=2.0)
VISITS = random_visits(LENGTHS)
SEED = np.uint32(7)


def gru(from_input, from_state, state):
    (reset_x, update_x, new_x), (reset_h, update_h, new_h) = np.split(from_input, 3), np.split(from_state, 3)
    update = special.expit(update_x + update_h)
    return (1 - update) * np.tanh(new_x + special.expit(reset_x + reset_h) * new_h) + update * state


def by_the_equations(w, config, base, negatives):
    """Returns the loss of Eq. 13 in its three parts, and each visit's decoder state and attention."""
    losses, decoded, thetas, gates = np.zeros(3), [], [], 3 * config.state_dim
    targets = np.unpackbits(VISITS.groups, axis=1, count=GROUPS)
    for first, length in zip(np.cumsum([0, *LENGTHS]), LENGTHS, strict=False):
        h, s, states, own = np.zeros(config.state_dim), np.zeros(config.state_dim), [], np.zeros(3)
        for i in range(first, first + length):
            x = VISITS.codes[[i]].toarray()[0]
            v = x @ w["visit_table"] + w["visit_bias"]  # Eq. 1
            for code in np.flatnonzero(x):  # Eq. 2
                scores = (w["code_table"][[code, *negatives[i, code]]] + w["code_bias"]) @ v
                own[2] -= special.log_expit(scores[0]) + special.log_expit(-scores[1:]).sum()
            inputs = np.concatenate([v, w.get("time_context", np.ones(1)) * VISITS.log_gap[i]])
            h = gru(inputs @ w["encoder_input"] + w["encoder_bias"], h @ w["encoder_state"], h)  # Eq. 3
            states.append(h)
            theta = np.eye(len(states))[-1]
            if config.cascade != "none":
                keys = np.array(states) @ w["attention_keys"]["kernel"] + w["attention_keys"]["bias"]
                scores = np.tanh(keys + s @ w["decoder_state"][:, gates:]) @ w["attention_score"][:, 0]
                theta = special.softmax(scores)  # Eq. 6
            z = states[theta.argmax()] if config.cascade == "single" else theta @ np.array(states)  # Eq. 4
            from_input = inputs @ w["decoder_input"] + w["decoder_bias"] + z @ w["decoder_context"]
            s = gru(from_input, s @ w["decoder_state"][:, :gates], s)  # Eq. 5
            decoded.append(s)
            thetas.append(theta)
            if i < first + length - 1:
                what, when, slope = w["what"]["Dense_0"], w["when"]["Dense_0"], w["when"]["slope"]
                bias = what["bias"] + special.log_expit(base.group_logits)
                probs = special.softmax(s @ what["kernel"] + bias)  # Eq. 7
                own[0] -= np.log(np.where(targets[i + 1], probs, 1 - probs)).sum()  # Eq. 8
                level = np.concatenate([h, s, v]) @ when["kernel"] + when["bias"] - np.log(base.mean_log_days)
                wait = float(VISITS.log_days[i])
                own[1] += (
                    np.exp(level[0]) * np.expm1(slope * wait) / slope - level[0] - slope * wait
                )  # 9 to 11
        losses += own * [1, config.alpha, config.beta] / length / len(LENGTHS)  # Eq. 13
    return losses, np.array(decoded), thetas


def compiled(config):
    network, params, base = random_model(
        config, Sizes(CODES, GROUPS, GROUPS, None, Kernels(True, 128)), VISITS
    )
    rows = np.flatnonzero(VISITS.has_wait)
    batches = batching.TrainingBatches(VISITS, rows, batch_visits=400, epochs=1, graph="own")
    (lot,) = batches.epoch(0, 0)
    batch = jax.device_put(batches.build(lot))

    def total(params):
        outputs, losses = network.apply({"params": params}, batch, base, SEED)
        return sum(losses), (losses, outputs.internals)

    grads, (losses, internals) = jax.jit(jax.grad(total, has_aux=True))(params)
    drawn = np.asarray(graph.draw_negatives(SEED, batch.edges, batch.stay, CODES, 2)).T
    stays = np.append(batch.stay, np.int32(-1))[batch.code_visit]
    negatives = dict(zip(zip(stays.tolist(), batch.code.tolist(), strict=True), drawn, strict=True))
    params = jax.tree.map(np.float64, params)
    return params, base, negatives, batching.grid_stays(lot).ravel(), grads, losses, internals


@pytest.mark.parametrize(
    "changes", [{}, {"cascade": "none", "time_context": False}, {"cascade": "single"}], ids=str
)
def test_the_scans_and_their_gradients_agree_with_the_equations(changes):
    config = dataclasses.replace(SMALL, **changes)
    with jax.default_matmul_precision("highest"):
        params, base, negatives, stays, grads, losses, internals = compiled(config)
    expected, decoded, thetas = by_the_equations(params, config, base, negatives)
    np.testing.assert_allclose(losses[:3], expected, rtol=1e-4)
    np.testing.assert_allclose(
        np.asarray(internals["patient"])[stays >= 0], decoded[stays[stays >= 0]], atol=1e-4
    )
    if config.cascade == "single":
        assert np.abs(grads["attention_score"]).min() > 0, "the choice of parent must get a gradient"
        return
    if config.cascade == "soft":
        for stay, weights in zip(stays, np.asarray(internals["ancestors"]), strict=True):
            if stay >= 0:
                np.testing.assert_allclose(weights[: len(thetas[stay])], thetas[stay][::-1], atol=1e-5)
    leaves, structure = jax.tree.flatten(params)
    for index, grad in enumerate(jax.tree.leaves(grads)):
        direction = np.random.default_rng(index).normal(size=grad.shape)

        def moved(step, index=index, direction=direction):
            changed = [leaf + step * direction if at == index else leaf for at, leaf in enumerate(leaves)]
            return by_the_equations(structure.unflatten(changed), config, base, negatives)[0].sum()

        slope = (moved(1e-7) - expected.sum()) / 1e-7
        assert np.sum(grad * direction) == pytest.approx(slope, rel=2e-3, abs=2e-5)


def test_the_default_has_finite_gradients_with_padding_empty_visits_and_zero_gaps():
    config = DefaultConfig(marker_dim=6, state_dim=5, attention_dim=4, hidden_dim=8)
    network, params, base = random_model(config, Sizes(CODES, GROUPS, GROUPS - 2, 365.0), VISITS, scale=1.0)
    (lot,) = batching.forecast_lots(VISITS, np.arange(70, 90))
    batch = batching.build(VISITS, lot, np.ones(len(VISITS.position), np.float32))
    assert (batch.stay < 0).any()
    run = jax.jit(jax.value_and_grad(lambda p, batch: sum(programs.losses(network, p, batch, base, SEED))))
    for weights in (params, jax.tree.map(np.zeros_like, params)):
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(run(weights, batch)))


def mixture_and_truth(sets, seed=0):
    """One mixture of three reasons for every set, and each set's chance together with each reason."""
    rng, (count, size) = np.random.default_rng(seed), sets.shape
    background, chances = rng.normal(-1, 2, size), rng.dirichlet(np.ones(3))
    brings = rng.normal(-1, 2, (3, size))
    lacks = special.log_expit(-background) + special.log_expit(-brings)
    log_truth = sets @ np.log(-np.expm1(lacks)).T + (1 - sets) @ lacks.T + np.log(chances)
    parts = (np.tile(background, (count, 1)), np.tile(chances, (count, 1)), brings)
    return mixture.Mixture(*map(np.float32, parts)), log_truth


def test_the_chances_of_all_sets_of_sixteen_groups_sum_to_one():
    sets = np.unpackbits(np.arange(2**16, dtype=np.uint16).view(np.uint8)).reshape(-1, 16)
    mixed, log_truth = mixture_and_truth(sets)
    with jax.default_matmul_precision("highest"):
        joint = np.exp(jax.jit(mixture.joint_log_likelihood)(mixed, *sets.nonzero()), dtype=float)
        has, lacks = np.exp(jax.jit(mixture.log_probabilities)(mixed))[:, 0]
    assert joint.sum() == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(joint, np.exp(log_truth).sum(axis=1), rtol=1e-3)
    np.testing.assert_allclose([has, lacks], [joint @ sets, joint @ (1 - sets)], rtol=1e-3)


@pytest.mark.parametrize("shards", [1, 2])
def test_every_target_of_a_batch_counts_in_the_likelihood_and_the_posterior(shards):
    """Visits have from none to all of 200 groups, of which 150 are forecast."""
    count = len(VISITS.position)
    groups = np.random.default_rng(0).random((count, 200)) < np.linspace(0, 1, count)[:, None]
    visits = VISITS._replace(groups=np.packbits(groups, axis=1))
    (lot,) = batching.forecast_lots(visits, np.arange(count), shards)
    batch = batching.build(visits, lot)
    parts = (batching.grid_stays(lot), batch.next_group_visit, batch.next_group)
    for stays, *pairs in zip(*(part.reshape(shards, -1) for part in parts), strict=True):
        sets = groups[visits.next_stay[stays], :150] * (visits.has_wait[stays] & (stays >= 0))[:, None]
        mixed, log_truth = mixture_and_truth(sets.astype(float))
        joint = jax.jit(mixture.joint_log_likelihood)(mixed, *pairs)
        np.testing.assert_allclose(joint, special.logsumexp(log_truth, axis=1), rtol=1e-4)
        posterior = jax.jit(mixture.posterior)(mixed, *pairs)
        np.testing.assert_allclose(posterior, special.softmax(log_truth, axis=1), atol=1e-3)
