"""The default's attention against a loop over every pair of stays."""

import jax
import numpy as np
import pytest

from medcas_jax.model import cascade

POSITION = np.array([[0, 1, 2, 3, 4, 5, 6], [0, 1, 2, 0, 0, 1, 2]]).T
FADE_DAYS = (60.0, 365.0)


@pytest.mark.parametrize("single", [False, True])
def test_the_weights_are_each_stays_share_of_the_push_and_give_the_context(single):
    rng, grid = np.random.default_rng(0), POSITION.shape
    pushes = cascade.Pushes(rng.random((*grid, 3)), rng.random((*grid, 2, 3)))
    values, gap_days, worth = rng.normal(size=(*grid, 4)), rng.uniform(0, 200, grid), rng.random((*grid, 3))

    @jax.jit
    def attended(pushes):
        kept = cascade.fading(np.log1p(gap_days), POSITION, FADE_DAYS)
        return *cascade.attend(pushes, values, kept, single), cascade.weights(pushes, worth, kept, single)

    rates, context, weights = attended(pushes)
    for step, row in np.ndindex(grid):
        left = np.zeros((len(POSITION), 2, 3))  # By lag, speed of fading and reason.
        for lag in range(1, POSITION[step, row] + 1):
            days = gap_days[step - lag + 1 : step + 1, row].sum()
            left[lag] = pushes.later[step - lag, row] * np.exp(-days / np.array(FADE_DAYS))[:, None]
        if single:
            left *= (left.sum(axis=2) == left.sum(axis=2).max())[..., None]
        by_lag = left.sum(axis=1)
        by_lag[0] = pushes.own[step, row]
        theta = by_lag.sum(axis=1) / by_lag.sum()
        np.testing.assert_allclose(rates[step, row], by_lag.sum(axis=0), rtol=1e-5)
        np.testing.assert_allclose(context[step, row], theta[: step + 1] @ values[step::-1, row], atol=1e-5)
        shares = by_lag @ worth[step, row]
        np.testing.assert_allclose(weights[step, row], shares / shares.sum(), atol=1e-5)
