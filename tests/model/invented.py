"""Random encoded visits, and a network with random weights to run on them."""

import jax
import numpy as np
from scipy import sparse

from medcas_jax.inputs.encoding import EncodedStays
from medcas_jax.methods.neural import base_rates
from medcas_jax.training import batching

CODES, GROUPS = 30, 11


def random_visits(lengths, seed=0):
    """Some visits have no codes, and some gaps and waits are zero."""
    rng, count = np.random.default_rng(seed), sum(lengths)
    position = np.concatenate([np.arange(length) for length in lengths]).astype(np.int32)
    has_next, is_coded = np.append(position[1:] > 0, False), rng.random((count, 1)) < 0.9
    log_gap = np.float32(rng.uniform(-1, 5.9, count).clip(0) * (position > 0))
    return EncodedStays(
        position=position,
        codes=sparse.csr_array((rng.random((count, CODES)) < 0.15) & is_coded),
        groups=np.packbits((rng.random((count, GROUPS)) < 0.25) & is_coded, axis=1),
        features=rng.normal(size=(count, 2)).astype(np.float32),
        log_gap=log_gap,
        log_days=np.roll(log_gap, -1),
        cause=np.where(has_next, 0, -1).astype(np.int32),
        has_wait=has_next,
        next_stay=np.where(has_next, np.arange(count) + 1, -1),
    )


def random_model(config, sizes, visits, scale=0.4):
    network, rows = config.build(sizes), np.flatnonzero(visits.has_wait)
    base = base_rates.estimate(visits, rows, np.ones(len(rows)), sizes)
    batch = batching.build(visits, batching.forecast_lots(visits, rows[:1])[0])
    shapes = jax.eval_shape(network.init, jax.random.key(0), batch, base)["params"]
    # Saved weights are never weakly typed, so their forward pass would be compiled a second time.
    assert not any(like.weak_type for like in jax.tree.leaves(shapes))
    rng = np.random.default_rng(1)
    return network, jax.tree.map(lambda like: np.float32(rng.normal(0, scale, like.shape)), shapes), base
