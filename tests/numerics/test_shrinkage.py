import itertools

import numpy as np
import pytest
from scipy import sparse, special, stats

from medcas_jax.numerics import shrinkage


def posterior_means(covariance, information, pull):
    blocks, ridges = np.zeros(len(pull), int), shrinkage.Ridges.start(*pull.shape)
    for _ in range(8):
        weights, ridges = shrinkage.refine(covariance, information, pull, blocks, 0.5, ridges)
    return weights


def test_it_agrees_with_summing_over_every_prior_and_every_width():
    covariance = np.array([[1, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 1]]) / 4
    curvature, estimate = 400 * covariance, np.array([0.6, 0.05, -0.12])
    doubt = np.sqrt(np.trace(covariance) / 0.5**2 * shrinkage.DEVIATIONS**2 @ shrinkage._PRIORS)
    chances, total, weighted = special.softmax(shrinkage._LOG_CHANCES - doubt), 0, 0
    for widths in map(list, itertools.product(range(len(shrinkage.DEVIATIONS)), repeat=3)):
        prior = np.diag(shrinkage.DEVIATIONS[widths] ** 2)
        spread = prior + np.linalg.inv(curvature)
        mass = (
            shrinkage._PRIORS[widths].prod(axis=0)
            @ chances
            * stats.multivariate_normal.pdf(estimate, cov=spread)
        )
        total, weighted = total + mass, weighted + mass * prior @ np.linalg.solve(spread, estimate)
    found = posterior_means(covariance, 400, curvature @ estimate[:, None])
    np.testing.assert_allclose(found[:, 0], weighted / total, atol=0.015)


@pytest.mark.parametrize(
    ("share", "size", "most"), [(0.03, 0.8, 0.4), (1.0, 0.06, 1.1)], ids=["few strong", "many weak"]
)
@pytest.mark.parametrize("outputs", [1, 6])
def test_it_matches_or_beats_the_ridge_that_hindsight_would_choose(share, size, most, outputs):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 200)) + 0.5 * rng.normal(size=(400, 1))
    truth = size * rng.normal(size=(200, outputs)) * (rng.random((200, outputs)) < share)
    gram, pull = features.T @ features, features.T @ (features @ truth + rng.normal(size=(400, outputs)))
    ridges = [np.linalg.solve(gram + penalty * np.eye(200), pull) for penalty in np.geomspace(1, 3000, 20)]
    ours, *theirs = (np.sum((one - truth) ** 2) for one in (posterior_means(gram / 400, 400, pull), *ridges))
    assert ours < most * min(theirs)


def test_the_covariance_is_numpys(monkeypatch):
    monkeypatch.setattr(shrinkage, "_ROWS_AT_ONCE", 7)
    rng = np.random.default_rng(0)
    columns, weights = np.float32(rng.poisson(0.4, (30, 5))), rng.random(30)
    expected = np.cov(columns.T, aweights=weights, bias=True)
    np.testing.assert_allclose(shrinkage.covariance(sparse.csr_array(columns), weights), expected, atol=1e-6)


def test_the_covariance_of_full_and_nearly_empty_columns_is_numpys():
    rng = np.random.default_rng(0)
    is_filled = rng.random((9000, 30)) < rng.choice([0, 0.002, 0.03, 0.5, 1], 30)
    values, weights = rng.normal(1, 1, is_filled.shape) * is_filled, rng.gamma(1, size=9000)
    found = shrinkage.covariance(sparse.csr_array(values, dtype=np.float32), weights)
    np.testing.assert_allclose(found, np.cov(values.T, aweights=weights, ddof=0), atol=1e-5)
