"""A patient with hundreds of stays leaves the methods' forecasts for the others nearly as they were."""

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from medcas_jax.inputs import encoding
from medcas_jax.methods import registry
from medcas_jax.methods.contract import Problem
from medcas_jax.methods.neural import base_rates
from medcas_jax.model.network import Sizes
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.weights import stay_weights
from medcas_jax.training import batching
from tests.methods.planted import plain, planted_records

STAYS = 700
NAMES = ("frequent", "repeat", "constant", "lace", "poisson", "hawkes", "linear:codes", "counts-logistic")


@pytest.fixture(scope="module")
def problems():
    """The same problem without and with a frequent patient in training and another in validation."""
    stays = [(who, f"v{n:03}", 3 * n, 3 * n + 1, "chronic3") for who in "yz" for n in range(STAYS)]
    cohort = load_cohort(pd.concat([planted_records(600), plain(stays)]), followup_end="2021-01-01")
    whole = Problem.of(cohort, np.append(np.arange(600) % 5 == 0, [0, 1]), 0)
    ordinary = whole._replace(
        train_rows=whole.train_rows[:-STAYS], validation_rows=whole.validation_rows[:-STAYS]
    )
    return ordinary, whole


@pytest.mark.parametrize("name", NAMES)
def test_forecasts_for_the_others_barely_move(problems, name):
    method, ordinary = registry.get_method(name, "default"), problems[0]
    about = (ordinary.vocabulary, ordinary.cohort, ordinary.validation_rows, np.array([30.0]))
    with threadpool_limits(1):
        without, beside = (method.forecast(method.fit(problem).params, *about) for problem in problems)
    for field, most in {"readmitted": 0.02, "group_probs": 0.008, "mean_log_days": 0.12}.items():
        if getattr(without, field) is not None:
            assert np.abs(getattr(beside, field) - getattr(without, field)).mean() < most, field


def test_a_network_starts_from_and_is_pulled_by_the_others(problems):
    cohort, vocabulary, rows = problems[1][:3]
    visits, weights = encoding.encode(cohort, vocabulary), stay_weights(cohort)
    sizes = Sizes(vocabulary.num_codes, len(vocabulary.group_names), vocabulary.num_targets, 365.0)
    without, beside = (base_rates.estimate(visits, r, weights[r], sizes) for r in (rows[:-STAYS], rows))
    np.testing.assert_allclose(beside.group_logits, without.group_logits, atol=0.1)
    assert beside.num_rows - without.num_rows < 20
    batches = batching.TrainingBatches(visits, rows, batch_visits=64, epochs=1, weights=weights)
    assert batches.weights[rows[-STAYS:]].sum() < 20 * batches.weights[rows[0]]
