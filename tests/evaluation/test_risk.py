import lifelines
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score
from sksurv import metrics as sksurv_metrics
from sksurv.nonparametric import cumulative_incidence_competing_risks
from sksurv.util import Surv

from medcas_jax.evaluation.bootstrap import interval, resample
from medcas_jax.evaluation.censoring import Status, Waits
from medcas_jax.evaluation.risk import called, capture, fit_logistic, net_benefit, risk_metrics
from medcas_jax.records.schema import Outcome
from tests.evaluation.cohorts import random_waits, true_risk

CENSORED, BACK, DIED = Outcome


def sample(size, seed=0, time=180):
    generator = np.random.default_rng(seed)
    rate = np.exp(generator.normal(-5.5, 1, size))
    days, outcome, uncensored = random_waits(rate, generator, longest_followup=400)
    return Waits(days, outcome), true_risk(rate, [time])[:, 0], uncensored <= time


def estimates(risk, status):
    found = risk_metrics(risk, status, resample(np.arange(len(risk)), 0))
    return {name: draws[0] for name, draws in found.items()}


def test_aalen_johansen_agrees_with_lifelines():
    waits, _, _ = sample(300)
    times = np.array([30, 180, 300])
    for cause in (BACK, DIED):
        fit = lifelines.AalenJohansenFitter(calculate_variance=False).fit(
            waits.days, waits.outcome, event_of_interest=int(cause)
        )
        expected = [fit.cumulative_density_.iloc[:, 0].asof(time) for time in times]
        np.testing.assert_allclose(waits.aalen_johansen(times, cause), expected)


def test_aalen_johansen_agrees_with_scikit_survival_when_times_tie():
    waits, _, _ = sample(300)
    waits = Waits(np.ceil(waits.days / 30), waits.outcome)
    times, expected = cumulative_incidence_competing_risks(waits.outcome, waits.days)
    np.testing.assert_allclose(waits.aalen_johansen(times), expected[BACK])


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 2)), max_size=30), st.integers(0, 6))
def test_weighted_readmissions_are_the_aalen_johansen_risk(pairs, time):
    waits = Waits(*np.array([*pairs, (6, CENSORED)]).T)
    readmitted, weights = waits.status_at(time)
    assert weights.sum() == pytest.approx(len(weights))
    assert weights @ readmitted / len(weights) == pytest.approx(waits.aalen_johansen(np.array([time]))[0])


@pytest.mark.parametrize("decimals", [1, 12])
def test_auc_and_brier_agree_with_scikit_survival(decimals):
    waits, risk, _ = sample(400)
    waits, risk = Waits(waits.days, np.minimum(waits.outcome, BACK)), risk.round(decimals)
    survival = Surv.from_arrays(waits.outcome == BACK, waits.days)
    found = estimates(risk, waits.status_at(180))
    auc, _ = sksurv_metrics.cumulative_dynamic_auc(survival, survival, risk, [180], tied_tol=0)
    assert found["auc"] == pytest.approx(auc[0])
    assert found["brier"] == pytest.approx(
        sksurv_metrics.brier_score(survival, survival, 1 - risk, 180)[1][0]
    )


def test_weighting_recovers_what_full_follow_up_would_show_with_death_competing():
    waits, risk, readmitted = sample(60_000)
    found = estimates(risk, waits.status_at(180))
    assert found["observed"] == pytest.approx(readmitted.mean(), abs=0.004)
    assert found["auc"] == pytest.approx(roc_auc_score(readmitted, risk), abs=0.004)
    assert found["brier"] == pytest.approx(brier_score_loss(readmitted, risk), abs=0.002)
    assert found["log_loss"] == pytest.approx(log_loss(readmitted, risk), abs=0.004)
    assert found["calibration_slope"] == pytest.approx(1, abs=0.03)
    assert found["calibration_intercept"] == pytest.approx(0, abs=0.03)
    assert estimates(expit(2 * logit(risk)), waits.status_at(180))["calibration_slope"] < 0.55
    shifted = estimates(expit(logit(risk) - 1), waits.status_at(180))
    assert shifted["calibration_intercept"] == pytest.approx(1, abs=0.03)


def test_intervals_cover_the_truth_about_95_times_in_100():
    waits, risk, _ = sample(200_000)
    truth = estimates(risk, waits.status_at(180))
    covered = []
    for rows in np.arange(200_000).reshape(-1, 1000):
        found = risk_metrics(risk[rows], waits.subset(rows).status_at(180), resample(rows, 200, rows[0]))
        bounds = {name: interval(draws) for name, draws in found.items()}
        covered.append([bounds[name].low <= value <= bounds[name].high for name, value in truth.items()])
    assert np.all((np.mean(covered, axis=0) >= 0.9) & (np.mean(covered, axis=0) <= 0.99))


def test_a_wait_of_exactly_the_horizon_is_known():
    status = Waits(np.array([365.0, 365, 365, 366]), np.array([BACK, CENSORED, DIED, BACK])).status_at(365)
    assert status.readmitted.tolist() == [True, False, False, False]
    assert status.weights.tolist() == [1, 1, 1, 1]


def test_nothing_is_scored_past_everyones_follow_up():
    status = Waits(np.array([5.0, 8, 20]), np.array([BACK, DIED, CENSORED])).status_at(30)
    found = estimates(np.array([0.1, 0.2, 0.3]), status)
    assert [name for name, value in found.items() if np.isfinite(value)] == ["predicted"]


def test_the_logistic_fit_agrees_with_scikit_learn():
    waits, risk, _ = sample(500)
    status = waits.status_at(180)
    fit = LogisticRegression(alpha=0, tol=1e-10).fit(risk[:, None], status.readmitted, status.weights)
    found = fit_logistic(np.column_stack([np.ones(500), risk]), status)
    np.testing.assert_allclose(found, [fit.intercept_[0], fit.coef_[0, 0]], rtol=1e-5)


@pytest.mark.parametrize("risk", [[0.3] * 4, [0.1, 0.2, 0.8, 0.9]], ids=["constant", "separated"])
def test_a_slope_that_does_not_exist_is_nan(risk):
    assert np.isnan(estimates(np.array(risk), Status(np.arange(4) > 1, np.ones(4)))["calibration_slope"])


def test_net_benefit_by_hand():
    risk, status = np.array([0.1, 0.2, 0.5, 0.9]), Status(np.array([True, False, False, True]), np.ones(4))
    found = net_benefit(risk, status, resample(np.arange(4), 0), np.array([0, 0.2, 0.6, 0.95]))
    np.testing.assert_allclose(found[:, 0], [2 / 4, (1 - 2 * 0.25) / 4, 1 / 4, 0])


def test_a_constant_risk_reaches_just_its_share_even_with_the_cases_first():
    status = Status(np.arange(90) < 30, np.ones(90))
    found = capture(np.full(90, 0.2), status, resample(np.arange(90), 50), [0.05, 0.2])
    np.testing.assert_allclose(found, np.repeat([[0.05], [0.2]], 51, axis=1))


@given(seed=st.integers(0, 1000), decimals=st.sampled_from([1, 9]), size=st.integers(40, 300))
def test_capture_is_the_mean_over_the_ways_to_break_ties(seed, decimals, size):
    generator = np.random.default_rng(seed)
    risk, status = generator.random(size).round(decimals), Status(np.arange(size) % 3 == 0, np.ones(size))
    places = np.clip(0.1 * size - np.arange(size), 0, 1)
    chance = np.array([places[np.sort(risk)[::-1] == value].mean() for value in risk])
    np.testing.assert_allclose(called(risk, 0.1, np.ones(len(risk))), chance, atol=1e-12)
    found = capture(risk, status, resample(np.arange(size), 0), [0.1])
    assert found[0, 0] == pytest.approx(chance[status.readmitted].mean())


@pytest.mark.parametrize(
    ("size", "time_days", "is_scored"), [(500, 180, False), (500, 150, True), (5000, 180, True)]
)
def test_a_time_that_a_handful_were_followed_to_is_not_scored(size, time_days, is_scored):
    waits = Waits(np.linspace(0, 184, size), np.full(size, Outcome.CENSORED))
    assert waits.status_at(time_days).weights.any() == is_scored
