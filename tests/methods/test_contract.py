"""What every method in the table must do."""

import functools
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from medcas_jax.evaluation.censoring import Waits
from medcas_jax.evaluation.scores import evaluation_times
from medcas_jax.forecast import Forecast
from medcas_jax.methods.contract import split_rows
from medcas_jax.methods.registry import METHODS
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import Split, split_patients
from medcas_jax.runs import saving
from medcas_jax.runs.run import Run, fit_run
from tests.methods.planted import planted_records, small_method

FIELDS = ("group_probs", "readmitted", "died", "expected_days", "mean_log_days")
BLIND = ("frequent", "constant", "poisson")  # They give everyone the same forecast.
WITH_RISKS = ("medcas", "counts", "poisson", "hawkes", "constant", "lace")
# Compiling is most of this file's time, so the paper's protocol gets one method of each kind.
PAPER = ("doctor-ai", "poisson", "hawkes", "linear:codes", "xgboost:codes", "counts-logistic", "repeat")
CASES = [*((name, "default") for name in METHODS), *((name, "paper") for name in PAPER)]


class Trained(NamedTuple):
    run: Run
    cohort: Cohort
    forecast: Forecast


@functools.cache
def records_and_cohort(protocol):
    records = planted_records()
    return records, load_cohort(records, rules=CohortRules(protocol))


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def trained(request):
    name, protocol = request.param
    _, cohort = records_and_cohort(protocol)
    split = split_patients(cohort)
    if "xgboost" in name:
        import xgboost  # noqa: F401  Its threads can be limited only once it is loaded.
    with threadpool_limits(1):
        run = fit_run(name, small_method(name, protocol), cohort, split, 0)
        rows = split_rows(cohort, split, Split.TEST)[:200]
        yield Trained(run, cohort, run.forecast(cohort, rows, evaluation_times(cohort.rules)))


def assert_alike(actual, expected, places=slice(None), tolerance=1e-4):
    for field in FIELDS:
        if getattr(expected, field) is None:
            assert getattr(actual, field) is None
        else:
            wanted = getattr(expected, field)[places]
            np.testing.assert_allclose(
                getattr(actual, field), wanted, tolerance, tolerance / 100, err_msg=field
            )


def test_forecasts_are_whole_and_coherent(trained):
    run, cohort, forecast = trained
    given = {field: getattr(forecast, field) for field in FIELDS if getattr(forecast, field) is not None}
    assert given
    for values in given.values():
        assert len(values) == len(forecast.rows) and np.isfinite(values).all() and values.min() >= 0
    is_default = cohort.rules.protocol == "default"
    assert ("readmitted" in given) == (is_default and run.name.startswith(WITH_RISKS))
    if "readmitted" in given:
        assert np.diff(forecast.readmitted).min() >= -1e-6
        assert (forecast.readmitted + given.get("died", 0)).max() <= 1 + 1e-5
    if "expected_days" in given:
        assert (np.log1p(forecast.expected_days) >= forecast.mean_log_days - 1e-4).all()


def test_later_visits_change_nothing(trained):
    run, cohort, forecast = trained
    records, _ = records_and_cohort(cohort.rules.protocol)
    is_later = records["visit_id"] > "v1"
    altered = records.assign(code=records["code"].mask(is_later, "chronic0"))
    altered.loc[is_later, ["admit_time", "discharge_time"]] += pd.Timedelta(days=45)
    other = load_cohort(altered[altered["visit_id"] < "v4"], rules=cohort.rules)
    places = np.flatnonzero(cohort.stays["position"].to_numpy()[forecast.rows] <= 1)
    keys = ["patient_id", "visit_id"]
    wanted = pd.MultiIndex.from_frame(cohort.stays.iloc[forecast.rows[places]][keys])
    rows = pd.MultiIndex.from_frame(other.stays[keys]).get_indexer(wanted)
    assert_alike(run.forecast(other, rows, forecast.times_days), forecast, places)


def test_padding_and_neighbours_change_nothing(trained):
    run, cohort, forecast = trained
    places = np.flatnonzero(cohort.stays["patient"].to_numpy()[forecast.rows] % 3 > 0)[::-1]
    assert_alike(run.forecast(cohort, forecast.rows[places], forecast.times_days), forecast, places)


@pytest.mark.parametrize("places", [np.r_[3, 199:0:-1, 3, 0, 0], np.arange(0)], ids=["repeated", "none"])
def test_rows_may_repeat_or_be_none(trained, places):
    run, cohort, forecast = trained
    places = places[places < len(forecast.rows)]
    assert_alike(run.forecast(cohort, forecast.rows[places], forecast.times_days), forecast, places)


def test_a_reloaded_run_forecasts_alike(trained, tmp_path):
    run, cohort, forecast = trained
    saving.write_run(run, tmp_path)
    reloaded = saving.load_run(tmp_path)
    assert reloaded.method == run.method
    assert_alike(reloaded.forecast(cohort, forecast.rows, forecast.times_days), forecast, tolerance=0)


def test_the_planted_signal_is_learned(trained):
    run, cohort, forecast = trained
    condition = cohort.stays["patient"].to_numpy()[forecast.rows] % 4
    if run.name == "frequent":
        assert (forecast.group_names[forecast.group_probs.argmax(axis=1)] == "invented:common").all()
    elif run.name in BLIND:
        waits = Waits.of(cohort, forecast.rows)
        mean_days = waits.days[waits.readmitted_by(np.inf)].mean()
        assert mean_days / 2 < forecast.expected_days[0] < 2.5 * mean_days
    else:
        if forecast.group_probs is not None:
            columns = [list(forecast.group_names).index(f"invented:chronic{number}") for number in range(4)]
            assert np.mean(forecast.group_probs[:, columns].argmax(axis=1) == condition) > 0.95
        # A Hawkes process sees no codes, and so cannot tell patients apart at their first visit.
        least = 0.4 if run.name == "hawkes" else 0.7
        if forecast.mean_log_days is not None:
            assert np.corrcoef(forecast.mean_log_days, condition >= 2)[0, 1] > least
        if forecast.readmitted is not None:
            assert np.corrcoef(forecast.readmitted[:, 0], condition < 2)[0, 1] > least


def test_the_table_loads_no_learner_and_starts_no_device():
    code = """
import sys, medcas_jax.methods, medcas_jax.comparison.fitting
from jax._src import xla_bridge
assert not {"xgboost", "sklearn"} & set(sys.modules) and not xla_bridge.backends_are_initialized()
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
