"""One patient's pull on the scores is bounded, and the others' risks stay true."""

import dataclasses

import numpy as np
import pytest

from medcas_jax.evaluation import curves, recalibration
from medcas_jax.evaluation.bootstrap import resample
from medcas_jax.evaluation.censoring import Waits
from medcas_jax.evaluation.scores import score, score_resamples
from medcas_jax.records.options import CohortRules
from medcas_jax.records.weights import stay_weights
from medcas_jax.report.run.curves import Outcomes, _calibration_series
from tests.evaluation.cohorts import cohort_of, random_cohort, true_risk

COHORT, TRUTH = random_cohort(150)


def forecast_at(places):
    fields = ("rows", "group_probs", "readmitted", "mean_log_days")
    return TRUTH._replace(**{name: getattr(TRUTH, name)[places] for name in fields})


@pytest.mark.parametrize(
    ("protocol", "gap_days", "full", "total"),
    [("default", 8, 10, 19.5), ("default", 7, 3, 5.55), ("paper", 2, 5000, 5000)],
)
def test_the_first_stays_count_in_full_and_the_total_is_bounded(protocol, gap_days, full, total):
    patient = np.repeat([0, 1], 5000)
    cohort = cohort_of(patient, np.zeros((len(patient), 0)), [], CohortRules(protocol), gap_days=gap_days)
    for weights in stay_weights(cohort).reshape(2, -1):
        assert (weights[:full] == 1).all() and (weights[full:] < 1).all()
        assert weights.sum() == pytest.approx(total, abs=0.01)


def test_the_weights_leave_the_observed_risk_true():
    """Nine stays in ten lead to another, so weights that looked ahead would give far less than 0.9."""
    patient = np.repeat(np.arange(3000), np.random.default_rng(0).geometric(0.1, 3000))
    waits = Waits.of(cohort_of(patient, np.zeros((len(patient), 0)), []), np.arange(len(patient)))
    assert waits.aalen_johansen(np.array([30]))[0] == pytest.approx(0.9, abs=0.005)


def test_every_score_and_interval_takes_a_weight_as_so_many_copies(monkeypatch):
    patient, copies = COHORT.stays["patient"].to_numpy(), 1 + TRUTH.rows % 3
    places = np.repeat(TRUTH.rows, copies)
    monkeypatch.setattr("medcas_jax.evaluation.censoring.stay_weights", lambda _: np.ones(len(patient)))
    expected = score_resamples(COHORT, forecast_at(places), resample(patient[places], 20))
    monkeypatch.setattr("medcas_jax.evaluation.censoring.stay_weights", lambda _: copies)
    actual = score_resamples(COHORT, TRUTH, resample(patient, 20, weights=copies))
    for name, draws in expected.draws.items():
        assert np.isfinite(draws).all() or "principal" in name  # These forecasts have none.
        np.testing.assert_allclose(actual.draws[name], draws, atol=1e-6, err_msg=name)


def test_scores_charts_and_recalibration_agree_beside_a_patient_with_a_thousand_stays():
    cohort, truth = random_cohort(600)
    size, frequent = len(cohort.stays), slice(0, 1000)
    stays = cohort.stays.iloc[np.r_[[0] * 1000, :size]].reset_index(drop=True)
    stays.loc[:999, ["patient", "days", "outcome", "next_stay"]] = [-1, 2.0, 1, -1]
    stays.loc[:999, "position"] = np.arange(1000)
    cohort, rows = dataclasses.replace(cohort, stays=stays), np.arange(len(stays))
    rate = np.exp((4 - truth.mean_log_days) * 2 - 5.5)[np.r_[[0] * 1000, :size]]
    rate[frequent] = 0.01

    def forecast(rows, times=truth.times_days):
        return type(truth)(rows, times, [], None, true_risk(rate[rows], times))

    found, alone = (score(cohort, forecast(own), intervals=False).estimates for own in (rows, rows[1000:]))
    for name in ("observed_30d", "predicted_30d", "auc_30d", "brier_30d"):
        assert found[name] == pytest.approx(alone[name], abs=0.012)

    waits, risk = Waits.of(cohort, rows), forecast(rows).readmitted[:, 0]
    assert waits.aalen_johansen(np.array([30]))[0] == pytest.approx(found["observed_30d"])
    resamples = resample(stays["patient"], 0, weights=waits.weights)
    chart = _calibration_series("", Outcomes(risk, waits, waits.status_at(30), resamples), 30)
    assert [chart.x.mean(), chart.y.mean()] == pytest.approx(
        [found["predicted_30d"], found["observed_30d"]], abs=0.02
    )

    grid = curves.grid_days(365)
    corrected = recalibration.apply(recalibration.fit(forecast(rows, grid), waits), forecast(rows, grid))
    risks = curves.Curves(corrected).read(np.array([30.0])).readmitted[1000:]
    assert risks.mean() == pytest.approx(alone["observed_30d"], abs=0.02)
