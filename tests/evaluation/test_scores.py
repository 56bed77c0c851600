import subprocess
import sys

import numpy as np
import pytest

from medcas_jax.evaluation.scores import evaluation_times, score
from medcas_jax.forecast import Forecast
from medcas_jax.records.options import CohortRules
from tests.evaluation.cohorts import cohort_of, random_cohort


@pytest.mark.parametrize(
    ("horizon", "times"),
    [(365, [30, 90, 180, 365]), (14, [14]), (30, [30]), (100, [30, 90, 100]), (730, [30, 90, 180, 365, 730])],
)
def test_risks_are_scored_within_the_horizon_and_at_it(horizon, times):
    assert evaluation_times(CohortRules(horizon_days=horizon)).tolist() == times


@pytest.mark.parametrize(("protocol", "waits"), [("default", [9, 365]), ("paper", [9, 365, 366])])
def test_the_rmse_is_over_waits_that_ended_within_the_horizon(protocol, waits):
    rules = CohortRules(protocol=protocol)
    cohort = cohort_of([0] * 4, np.zeros((4, 0)), [], rules, days=[9.0, 365, 366, 5])
    forecast = Forecast(np.arange(4), np.zeros(0), cohort.group_names, mean_log_days=np.full(4, 3.0))
    found = score(cohort, forecast).estimates
    assert found.pop("rmse_log_days") == pytest.approx(np.sqrt(np.mean((np.log1p(waits) - 3) ** 2)))
    assert {"auc_30d", "brier_180d", "recall_at_10"} < found.keys()
    assert np.isnan(list(found.values())).all()


def test_a_paired_difference_is_narrower_than_either_interval():
    cohort, forecast = random_cohort(300)
    noise = np.random.default_rng(0).uniform(0.8, 1, (len(forecast.rows), 1))
    best, other = (
        score(cohort, forecast),
        score(cohort, forecast._replace(readmitted=forecast.readmitted * noise)),
    )
    gain = (best - other)["auc_180d"]
    assert gain.estimate == pytest.approx(best["auc_180d"].estimate - other["auc_180d"].estimate)
    assert 0 < gain.high - gain.low < (best["auc_180d"].high - best["auc_180d"].low) / 3


def test_estimates_depend_on_neither_intervals_nor_the_order_of_rows():
    cohort, forecast = random_cohort(100)
    fields = ("rows", "group_probs", "readmitted", "mean_log_days")
    backwards = forecast._replace(**{name: getattr(forecast, name)[::-1] for name in fields})
    assert score(cohort, backwards, intervals=False).estimates == pytest.approx(
        score(cohort, forecast).estimates, nan_ok=True
    )


@pytest.mark.parametrize("size", [0, 1, 2])
def test_next_to_no_rows_can_be_scored(size):
    cohort, forecast = random_cohort(5)
    fields = ("rows", "group_probs", "readmitted", "mean_log_days")
    few = forecast._replace(**{name: getattr(forecast, name)[:size] for name in fields})
    assert np.isnan(score(cohort, few)["calibration_slope_30d"].estimate)


def test_a_forecast_at_other_times_is_refused():
    cohort, forecast = random_cohort(5)
    with pytest.raises(ValueError, match="no risk at 30 days"):
        score(cohort, forecast._replace(times_days=forecast.times_days + 1))


def test_scoring_imports_neither_jax_nor_matplotlib():
    code = (
        "import sys, medcas_jax.evaluation, medcas_jax.methods.baselines.reference;"
        "print([name for name in ('jax', 'matplotlib') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
