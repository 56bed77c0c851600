"""A batch in pieces, on several threads, moves the weights as it does whole."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np

from medcas_jax.methods.neural.stepping import Stepper
from medcas_jax.model.network import Sizes
from medcas_jax.model.paper import PaperConfig
from medcas_jax.training import batching, devices, step
from tests.model.invented import CODES, GROUPS, random_model, random_visits


def test_a_step_in_pieces_is_the_step_on_the_whole_batch():
    visits = random_visits([40, 30, 11, 21, 21] * 8)
    config = PaperConfig(marker_dim=6, time_dim=2, state_dim=5, attention_dim=4, beta=1.0)
    network, params, base = random_model(config, Sizes(CODES, GROUPS, GROUPS, None), visits, scale=0.05)
    base, schedule = devices.replicate((base, step.Schedule(*np.float32([1, 0.01, 0.001]), np.uint32(3))))

    def stepped(layout):
        batches = batching.TrainingBatches(
            visits, np.flatnonzero(visits.has_wait), batch_visits=9999, epochs=1, layout=layout, graph="own"
        )
        bench = SimpleNamespace(network=network, training=batches, epochs=1, seed=0)
        (lot,) = batches.epoch(0, 0)
        state = devices.replicate(jax.tree.map(np.array, step.initial_state(params, False)))
        with ThreadPoolExecutor() as pool, jax.default_matmul_precision("highest"):
            state = Stepper(bench, False, state, base, schedule, pool)(lot, state)
        return len(lot.rows), np.concatenate([np.ravel(part) for part in jax.tree.leaves(state[1:])])

    (one, whole), (several, cut) = stepped(batching.Layout()), stepped(batching.Layout(1, 200, 2))
    assert one == 1 and several > 4
    np.testing.assert_allclose(cut, whole, rtol=1e-3, atol=1e-6)
