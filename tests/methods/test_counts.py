import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from benchmarks import accuracy
from benchmarks.hospitals.laws import draw_laws
from benchmarks.hospitals.patients import draw_hospital
from medcas_jax.evaluation.censoring import Waits
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.methods import contract
from medcas_jax.methods.baselines import count_features, counts
from medcas_jax.methods.baselines.count_learners import Examples, solve_ridge
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules
from medcas_jax.records.schema import Outcome
from medcas_jax.records.splits import Split, split_patients
from medcas_jax.simulation.hospital import simulate_hospital

TIMES = np.array([0.0, 3, 30, 90, 180, 365])
NAMES = np.array([*draw_laws(6).group_names[:8], "absent"])


@pytest.fixture(scope="module")
def simulation():
    return draw_hospital(6, 2500)


@pytest.fixture(scope="module")
def cohort(simulation):
    return load_cohort(simulation.records)


@pytest.fixture(scope="module", params=["logistic", "xgboost"])
def method(request):
    return getattr(counts, f"fit_{request.param}"), getattr(counts, f"forecast_{request.param}")


def split_rows(cohort):
    return [contract.split_rows(cohort, split_patients(cohort), part) for part in Split]


def vocabulary_of(cohort, names=NAMES):
    """Forecasts only a few groups, to be quick."""
    whole = Vocabulary.learn(cohort, np.arange(len(cohort.stays)))
    others = [name for name in whole.group_names if name not in names]
    return dataclasses.replace(whole, group_names=[*names, *others], num_targets=len(names))


@pytest.fixture(scope="module")
def params(method, cohort):
    return method[0](cohort, *split_rows(cohort)[:2], vocabulary_of(cohort))


def test_the_joint_solver_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    features, weights = rng.poisson(0.5, (300, 6)).astype(np.float32), rng.uniform(0.5, 2, (300, 2))
    outcomes = (rng.logistic(size=(300, 2)) < features[:, :2] - 1).astype(np.float32)
    examples = Examples(sparse.csr_array(features), sparse.csr_array(outcomes), weights)
    found = solve_ridge(examples, 4.0, np.zeros((7, 2), np.float32), tolerance=1e-4)
    for column in range(2):
        exact = LogisticRegression(alpha=4, tol=1e-8).fit(features, outcomes[:, column], weights[:, column])
        np.testing.assert_allclose(found[:, column], [*exact.coef_[0], *exact.intercept_], atol=3e-3)


def test_history_features_agree_with_a_running_sum(cohort):
    rows = np.flatnonzero(cohort.stays["is_row"])[::3]
    layout = count_features.learn_layout(cohort, rows, vocabulary_of(cohort))
    groups = pd.DataFrame(cohort.groups.toarray(), columns=cohort.group_names)[layout.groups]
    so_far = groups.groupby(cohort.stays["patient"]).cumsum()
    expected = np.hstack([groups, so_far > 0, np.log1p(so_far)])[rows]
    actual = count_features.features(layout, cohort, rows)[:, : expected.shape[1]].toarray()
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_weights_undo_censoring_that_grows_with_history(cohort):
    rng, size = np.random.default_rng(0), 40_000
    position = rng.choice([0, 4], size)
    back, death = rng.exponential(np.where(position, 100, 400)), rng.exponential(500, size)
    waits = np.stack([rng.exponential(np.where(position, 150, 900)), back, death])
    assert [*Outcome] == [Outcome.CENSORED, Outcome.READMITTED, Outcome.DIED]
    stays = pd.DataFrame({"position": position, "days": waits.min(axis=0), "outcome": waits.argmin(axis=0)})
    stays["gap_days"] = 30.0
    happened, weights = counts.statuses(
        dataclasses.replace(cohort, stays=stays), np.arange(size), np.array([180.0])
    )
    for own in (position == 0, position == 4):
        risk = np.average(happened.toarray()[own, 0], weights=weights[own, 0])
        assert risk == pytest.approx(np.mean(back[own] < np.minimum(death[own], 180)), abs=0.012)


def test_forecasts_are_coherent_and_nearer_the_truth_than_a_constant(method, params, cohort, simulation):
    rows = split_rows(cohort)[2]
    forecast = method[1](params, cohort, rows, TIMES, NAMES)
    assert all(values.size and values.dtype.kind in "fiu" for values in params.values())
    assert not forecast.readmitted[:, 0].any()
    assert (np.diff([forecast.readmitted, forecast.died]) >= 0).all()
    assert (forecast.readmitted + forecast.died <= 1 + 1e-9).all()
    assert (np.expm1(forecast.mean_log_days) < forecast.expected_days).all()
    train = split_rows(cohort)[0]
    fitted = method[1](params, cohort, train, TIMES, NAMES).readmitted.mean(axis=0)
    np.testing.assert_allclose(fitted, Waits.of(cohort, train).aalen_johansen(TIMES), atol=0.015)
    flat = forecast._replace(
        readmitted=np.tile(forecast.readmitted.mean(0), (len(rows), 1)),
        group_probs=np.tile(forecast.group_probs.mean(0), (len(rows), 1)),
    )
    own, constant = (accuracy.excess_log_loss(simulation.truth, cohort, each) for each in (forecast, flat))
    assert own["180d"] < 0.7 * constant["180d"]
    assert own["groups"] < constant["groups"] - 0.2


def test_a_forecast_ignores_later_visits_other_patients_and_the_order_of_groups(
    method, params, cohort, simulation
):
    row = np.flatnonzero((cohort.stays["position"] == 2) & (cohort.stays["next_stay"] >= 0))[:1]
    stay, records = cohort.stays.iloc[row[0]], simulation.records
    known = (records["patient_id"] == stay["patient_id"]) & (records["admit_time"] < stay["discharge_time"])
    whole = method[1](params, cohort, row, TIMES, NAMES)
    alone = method[1](params, load_cohort(records[known]), np.array([2]), TIMES, NAMES[::-1])
    np.testing.assert_allclose(alone.group_probs[:, ::-1], whole.group_probs, rtol=1e-5)
    np.testing.assert_allclose(alone.readmitted, whole.readmitted, rtol=1e-5)


def test_covariates_are_used_though_some_are_missing(method, cohort):
    soon = (cohort.stays["outcome"] == Outcome.READMITTED) & (cohort.stays["days"] <= 30)
    lab = soon.astype(float).mask(cohort.stays.index % 5 == 0)
    cohort = dataclasses.replace(cohort, covariates=pd.DataFrame({"lab": lab, "ward": lab.map({0: "A"})}))
    train, validation, test = split_rows(cohort)
    risk = method[1](
        method[0](cohort, train, validation, vocabulary_of(cohort, NAMES[:0])), cohort, test, TIMES, NAMES[:0]
    ).readmitted
    assert risk[lab.iloc[test] == 1, 2].mean() > 0.5 > 0.1 > risk[lab.iloc[test] == 0, 2].mean()


@pytest.mark.parametrize(("protocol", "coded"), [("default", True), ("default", False), ("paper", True)])
def test_tiny_cohorts_get_finite_forecasts(method, protocol, coded):
    records = simulate_hospital(25)
    known = load_cohort(records)
    if not coded:
        records["code"] = None
    cohort = load_cohort(records, rules=CohortRules(protocol=protocol))
    rows, names = np.flatnonzero(cohort.stays["is_row"]), known.group_names[:6]
    vocabulary = vocabulary_of(known, names)
    for validation in (rows[:0], rows[-4:]):
        forecast = method[1](method[0](cohort, rows[:-4], validation, vocabulary), cohort, rows, TIMES, names)
        assert ((forecast.group_probs > 0) & (forecast.group_probs < 1)).all()
        assert forecast.readmitted is None if protocol == "paper" else np.isfinite(forecast.readmitted).all()


def test_a_next_stay_without_codes_does_not_count_as_lacking_every_group():
    visits = simulate_hospital(300).drop_duplicates(["patient_id", "visit_id"])
    cohort = load_cohort(visits.assign(code=np.where(np.arange(len(visits)) % 2, "4280", None)))
    train, validation, test = split_rows(cohort)
    params = counts.fit_logistic(cohort, train, validation, vocabulary_of(cohort, ["dx:108"]))
    assert counts.forecast_logistic(params, cohort, test, TIMES, ["dx:108"]).group_probs.min() > 0.9
