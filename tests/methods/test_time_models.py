"""The point processes and the regressions, against known answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, sparse, special
from sklearn import linear_model

from medcas_jax.errors import UserError
from medcas_jax.methods.baselines.point_processes import PointProcess
from medcas_jax.methods.baselines.regression import Examples, Ridge
from medcas_jax.methods.contract import Problem
from medcas_jax.methods.registry import get_method
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules
from medcas_jax.records.schema import Outcome
from medcas_jax.records.weights import stay_weights
from tests.methods.planted import START, plain

TRUE = {"background": 0.003, "jump": 0.015, "decay": 0.03, "death": 0.0005}
TIMES_DAYS = np.array([30.0, 180.0, 365.0])


@pytest.fixture(scope="module")
def hawkes_records():
    """Draws patients by thinning, with deaths, until a common end of follow-up."""
    rng, rows, deaths = np.random.default_rng(0), [], {}
    for patient in map(str, range(3000)):
        days = [rng.uniform(0, 900)]
        now, death = days[0], days[0] + rng.exponential(1 / TRUE["death"])

        def rate(day, days=days):
            return TRUE["background"] + TRUE["jump"] * np.exp(-TRUE["decay"] * (day - np.array(days))).sum()

        while (later := now + rng.exponential(1 / rate(now))) < min(death, 1000):
            is_visit, now = rng.random() < rate(later) / rate(now), later
            days += [now] * int(is_visit)
        rows += [(patient, str(number), day, day, "a") for number, day in enumerate(days)]
        deaths[patient] = death if death < 1000 else np.nan
    records = plain(rows)
    death_time = START + pd.to_timedelta(records["patient_id"].map(deaths), "D").dt.round("s")
    return records.assign(death_time=death_time)


def fitted(records, self_exciting, protocol="default"):
    cohort = load_cohort(records, rules=CohortRules(protocol))
    problem = Problem.of(cohort, np.zeros(cohort.stays["patient"].max() + 1, int), 0)
    method = PointProcess(self_exciting)
    params = method.fit(problem).params
    times_days = TIMES_DAYS if protocol == "default" else np.zeros(0)
    return cohort, params, method.forecast(params, problem.vocabulary, cohort, problem.train_rows, times_days)


def test_hawkes_recovers_known_rates_under_censoring_and_death(hawkes_records):
    cohort, params, forecast = fitted(hawkes_records, self_exciting=True)
    assert {name: float(value) for name, value in params.items()} == pytest.approx(TRUE, rel=0.12)

    background, jump, decay, death = (float(params[name]) for name in TRUE)
    place = cohort.stays["position"].to_numpy()[forecast.rows].argmax()
    row = forecast.rows[place]
    admitted = cohort.stays["admit_time"].iloc[row - cohort.stays["position"].iloc[row] : row + 1]
    ages = (admitted.iloc[-1] - admitted).dt.total_seconds().to_numpy() / 86400

    def change(day, state):
        rate = background + jump * np.exp(-decay * (day + ages)).sum()
        return state[0] * np.array([-rate - death, rate, death, rate * day, rate * np.log1p(day)])

    solved = integrate.solve_ivp(
        change, (0, 365), [1, 0, 0, 0, 0], t_eval=TIMES_DAYS, rtol=1e-8, atol=1e-10
    ).y
    np.testing.assert_allclose([forecast.readmitted[place], forecast.died[place]], solved[1:3], rtol=2e-3)
    means = [forecast.expected_days[place], forecast.mean_log_days[place]]
    np.testing.assert_allclose(means, solved[3:, -1] / solved[1, -1], rtol=2e-3)


def test_poisson_equals_its_closed_form(hawkes_records):
    cohort, _, forecast = fitted(hawkes_records, self_exciting=False)
    stays = cohort.stays[cohort.stays["is_row"]]
    weights, ended = stay_weights(cohort)[stays.index], stays["outcome"].where(stays["days"] <= 365)
    counts = np.array([weights @ (ended == cause) for cause in (Outcome.READMITTED, Outcome.DIED)])
    rates = counts / (weights @ stays["days"].clip(upper=365))
    risks = np.outer(rates / rates.sum(), -np.expm1(-rates.sum() * TIMES_DAYS))
    np.testing.assert_allclose([forecast.readmitted[0], forecast.died[-1]], risks, rtol=1e-6)
    np.testing.assert_allclose(
        forecast.expected_days, 1 / rates.sum() - 365 / np.expm1(365 * rates.sum()), 1e-6
    )


def test_poisson_under_the_papers_protocol_gives_the_mean_gap_and_no_risk(hawkes_records):
    cohort, _, forecast = fitted(hawkes_records, self_exciting=False, protocol="paper")
    mean_days = cohort.stays["gap_days"][cohort.stays["position"] > 0].mean()
    assert forecast.readmitted is None
    np.testing.assert_allclose(forecast.expected_days, mean_days, rtol=1e-5)
    np.testing.assert_allclose(
        forecast.mean_log_days, np.exp(1 / mean_days) * special.exp1(1 / mean_days), 1e-5
    )


def test_visits_on_one_day_leave_hawkes_finite():
    days = [0, 0, 0, 40]
    records = plain(
        [(str(patient), str(n), day, day, "a") for patient in range(12) for n, day in enumerate(days)]
    )
    _, params, forecast = fitted(records, self_exciting=True, protocol="paper")
    assert params["decay"] <= 2 and np.isfinite(forecast.expected_days).all()


@pytest.mark.parametrize("name", ["poisson", "hawkes", "linear:codes", "retain"])
def test_records_in_which_nobody_returns_are_refused(name):
    cohort = load_cohort(plain([(str(patient), "1", patient, patient + 1, "a") for patient in range(20)]))
    with pytest.raises(UserError, match="no readmissions"):
        get_method(name, "default").fit(Problem.of(cohort, np.arange(20) % 3, 0))


def test_ridge_on_sparse_and_dense_blocks_matches_scikit_learn():
    rng = np.random.default_rng(0)
    codes, embeddings = (rng.random((300, 20)) < 0.2).astype(np.float32), rng.normal(3, 5, (300, 4))
    log_days = codes[:, 0] + 0.2 * embeddings[:, 1] + rng.normal(size=300)
    blocks = [sparse.csr_array(codes), embeddings.astype(np.float32)]
    weights = rng.random(300)
    deviations = np.diag(np.cov(embeddings.T, ddof=0, aweights=weights)) ** 0.5
    table = np.hstack([codes, embeddings / deviations])
    sample = Examples(blocks, log_days, weights)
    actual = Ridge(20.0).predict(Ridge(20.0).fit(sample, sample), blocks)
    np.testing.assert_allclose(
        actual, linear_model.Ridge(20.0).fit(table, log_days, weights).predict(table), atol=1e-3
    )
