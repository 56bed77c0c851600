import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from medcas_jax.model import heads, point_process
from medcas_jax.model.point_process import FOREVER, spline_hazard, straight_hazard

KNOTS = heads.hazard_knots(365.0)
slopes = st.one_of(st.just(0.0), st.floats(1e-4, 5), st.floats(-5, -1e-4))


def splines(low, high):
    values = st.lists(st.floats(low, high, width=32), min_size=2 * len(KNOTS), max_size=2 * len(KNOTS))
    return values.map(lambda flat: np.float32(flat).reshape(2, -1))


@jax.jit
def straight(log_rate, slope, times):
    hazard = straight_hazard(log_rate, slope)
    return {
        "integral": point_process.integrated_intensity(hazard, times[0]),
        "risks": point_process.cumulative_incidence(hazard, times)[0],
        "mean": point_process.expectation(hazard),
    }


@jax.jit
def spline(log_rates, times):
    hazard = spline_hazard(jnp.asarray(KNOTS), log_rates)
    return {
        "risks": point_process.cumulative_incidence(hazard, times),
        "neither": jax.vmap(point_process.survival, (None, 0))(hazard, times),
        "integral": jax.vmap(point_process.integrated_intensity, (None, 0))(hazard, times),
        "mean_days": point_process.expectation(hazard, jnp.expm1),
    }


def exact_mean(log_rate, slope):
    """The mean given a return, from exponential integrals."""
    if not slope:
        return np.exp(-log_rate)
    with mpmath.workdps(40):
        level = mpmath.exp(log_rate) / abs(slope)
        if slope > 0:
            return float(mpmath.exp(level) * mpmath.e1(level) / slope)
        return float((mpmath.ei(level) - mpmath.log(level) - mpmath.euler) / mpmath.expm1(level) / -slope)


@given(log_rate=st.floats(-12, 6), slope=slopes, time=st.floats(1e-3, 6))
def test_the_integral_matches_the_closed_form(log_rate, slope, time):
    exact = np.exp(log_rate) * time * special.exprel(slope * time)
    assert straight(log_rate, slope, np.full(3, time))["integral"] == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize("slope", [-5, -1, -0.02, -1e-4, 0, 1e-4, 0.02, 1, 5])
@given(log_rate=st.floats(-12, 6))
def test_the_mean_matches_mpmath(log_rate, slope):
    actual = straight(log_rate, float(slope), np.ones(3))["mean"]
    assert actual == pytest.approx(exact_mean(log_rate, slope), rel=1e-4)


def test_a_fading_intensity_may_never_bring_a_visit():
    result = straight(float(np.log(0.01)), -0.02, np.array([FOREVER, 30, 180]))
    np.testing.assert_allclose(result["risks"], [0.3935, 0.2020, 0.3851], atol=5e-5)
    assert result["mean"] == pytest.approx(43.94, abs=5e-3)
    assert straight(float(np.log(0.01)), 0.0, np.ones(3))["mean"] == pytest.approx(100, rel=1e-5)


@given(log_rates=splines(-7, 2))
def test_competing_risks_and_the_mean_wait_match_an_ode_solver(log_rates):
    def change(time, state):
        rates = np.exp([np.interp(time, KNOTS, values) for values in log_rates])
        flow = rates * np.exp(-state[0])
        return [rates.sum(), *flow, flow[0] * np.expm1(time)]

    times = np.linspace(0, float(KNOTS[-1]), 9)
    solved = integrate.solve_ivp(change, times[[0, -1]], np.zeros(4), t_eval=times, rtol=1e-9, atol=1e-12).y
    result = spline(log_rates, times)
    np.testing.assert_allclose(result["integral"], solved[0], rtol=1e-4, atol=1e-7)
    np.testing.assert_allclose(result["risks"], solved[1:3], rtol=1e-4, atol=1e-7)
    assert result["mean_days"] == pytest.approx(solved[3, -1] / solved[1, -1], rel=1e-4)


@pytest.mark.parametrize(("low", "high", "error"), [(-12, 6, 1e-4), (-60, 30, 1e-2)])
@given(data=st.data())
def test_outcomes_sum_to_one_and_risk_never_falls(low, high, error, data):
    result = spline(data.draw(splines(low, high)), np.linspace(0, 7, 200))
    np.testing.assert_allclose(result["risks"].sum(axis=0) + result["neither"], 1, atol=error)
    assert np.diff(result["risks"]).min() >= 0
    assert 0 <= result["mean_days"] <= 365.01


def test_sampled_waits_follow_the_distribution():
    log_rates = np.random.default_rng(0).normal(-2, 1, (2, len(KNOTS))).astype(np.float32)
    hazard = spline_hazard(jnp.asarray(KNOTS), log_rates)
    keys = jax.random.split(jax.random.key(0), 20_000)
    times, causes = map(np.asarray, jax.jit(jax.vmap(point_process.sample, (0, None)))(keys, hazard))
    grid = np.linspace(0, KNOTS[-1], 200)
    for cause, risk in enumerate(np.asarray(spline(log_rates, grid)["risks"])):
        assert np.mean(causes == cause) == pytest.approx(risk[-1], abs=0.01)
        assert stats.kstest(np.interp(times[causes == cause], grid, risk / risk[-1]), "uniform").pvalue > 0.01


@jax.jit
@jax.value_and_grad
def everything(inputs):
    log_rates, slope, time = inputs
    total = 0.0
    for hazard in (spline_hazard(jnp.asarray(KNOTS), log_rates), straight_hazard(log_rates[0, 0], slope)):
        total += point_process.negative_log_likelihood(hazard, time, 0) + point_process.expectation(hazard)
        total += point_process.cumulative_incidence(hazard, time[None]).sum()
    return total


@given(log_rates=splines(-100, 100), slope=slopes, time=st.floats(0, 10))
@example(log_rates=np.zeros((2, len(KNOTS)), np.float32), slope=0.0, time=0.0)
@example(log_rates=np.full((2, len(KNOTS)), -100, np.float32), slope=0.0, time=10.0)
@example(log_rates=np.full((2, len(KNOTS)), 100, np.float32), slope=5.0, time=10.0)
def test_values_and_gradients_are_finite_at_extremes(log_rates, slope, time):
    for leaf in jax.tree.leaves(everything((log_rates, slope, time))):
        assert np.isfinite(leaf).all()
