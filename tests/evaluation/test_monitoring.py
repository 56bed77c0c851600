import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from medcas_jax.evaluation.capacity import capacity
from medcas_jax.evaluation.findings import RunFindings, RunInfo
from medcas_jax.evaluation.monitoring import monitor
from medcas_jax.evaluation.months import Months
from medcas_jax.evaluation.profile import Profile
from medcas_jax.forecast import Forecast
from medcas_jax.records.options import CohortRules
from medcas_jax.report.page import PageTable
from medcas_jax.report.run.capacity import capacity_blocks
from medcas_jax.report.run.monitoring import months_section
from tests.evaluation.cohorts import cohort_of

START, PROFILE = pd.Timestamp("2024-01-01"), Profile(level_error=0.02, auc=0.72, auc_error=0.01)


def hospital(size, factor=lambda day: 1, seed=0, last_day=366):
    """Discharges of 2024 with their usual risks, as an extract made on `last_day` shows them."""
    rng = np.random.default_rng(seed)
    day, risk = rng.uniform(0, last_day, size), rng.beta(2, 11, size)
    back = np.where(rng.random(size) < risk * factor(day), rng.uniform(1, 30, size), np.inf)
    columns = {"days": np.minimum(back, last_day - day), "outcome": (back < last_day - day).astype(int)}
    columns["discharge_time"] = START + pd.to_timedelta(day, "D")
    cohort = cohort_of(np.arange(size), np.ones((size, 1)), ["dx:1"], CohortRules(horizon_days=30), **columns)
    return cohort, Forecast(np.arange(size), np.array([30.0]), cohort.group_names, readmitted=risk[:, None])


def check(cohort, forecast, profile=PROFILE):
    return monitor(cohort, forecast, forecast, profile)


def findings_of(cohort, forecast):
    return RunFindings.of(cohort, {"medcas": forecast}, RunInfo("medcas"))


def test_a_month_counts_only_the_discharges_whose_30_days_are_over():
    cohort, forecast = hospital(6000, last_day=75)
    found = check(cohort, forecast).as_json()
    stays = cohort.stays.assign(risk=forecast.readmitted[:, 0])
    due = stays[stays["discharge_time"] <= START + pd.Timedelta(days=45)]
    right = due.groupby(due["discharge_time"].dt.month)[["risk", "outcome"]].mean()
    months = pd.DataFrame(found["months"])
    assert months["first"].tolist() == ["2024-01", "2024-02"]
    np.testing.assert_allclose(months[["expected", "observed"]], right)
    assert found["verdict"] == "keep"
    assert check(*hospital(600, last_day=63)).months.names == ["2024-01"]


def test_a_late_rise_names_the_month_to_recalibrate_from():
    found = check(*hospital(15_000, lambda day: np.where(day >= 274, 1.5, 1)))
    assert found.verdict.action == "recalibrate"
    assert "more readmissions" in found.verdict.reason and "--since=2024-10-01" in found.verdict.reason
    assert f"2024-10 to 2024-11: {found.alarm.ratio:.2f}" in found.summary()
    assert "fewer readmissions" in check(*hospital(3000, lambda day: 0.55)).verdict.reason


def test_size_alone_raises_no_alarm():
    whole = Months.of(*hospital(40_000, lambda day: 1.07), 0.0).span(0, 11)
    assert whole.ratio > 1.05 and whole.excess < 1 and whole.high / whole.expected < 1.11


def test_the_limits_are_those_of_a_binomial_count_and_widen_for_a_patients_repeats():
    cohort, forecast = hospital(400, last_day=60)
    forecast = forecast._replace(readmitted=np.full((400, 1), 0.15))
    span = Months.of(cohort, forecast, 0.0).span(0, 1)
    exact = binom.ppf([0.00135, 0.99865], span.discharges, 0.15)
    np.testing.assert_allclose(np.array([span.low, span.high]) * span.discharges, exact, atol=2)

    def width(patient):
        rows = np.repeat(np.arange(400), 3)
        stays = cohort.stays.iloc[rows].assign(patient=patient).reset_index(drop=True)
        tripled = forecast._replace(rows=np.arange(1200), readmitted=forecast.readmitted[rows])
        found = Months.of(dataclasses.replace(cohort, stays=stays), tripled, 0.0).span(0, 1)
        return found.high - found.low

    assert width(np.arange(1200) // 3) == pytest.approx(span.high - span.low)
    assert width(np.arange(1200)) < 0.7 * (span.high - span.low)


def test_a_lost_ranking_calls_for_retraining_and_a_wrong_spread_for_recalibration():
    cohort, forecast = hospital(6000)
    shuffled = forecast._replace(readmitted=forecast.readmitted[::-1])
    assert check(cohort, shuffled).verdict.action == "retrain"
    assert "worse than LACE" in monitor(cohort, shuffled, forecast, Profile()).verdict.reason
    flat = forecast._replace(readmitted=0.154 + (forecast.readmitted - 0.154) / 3)
    assert "spread too narrowly" in check(cohort, flat).verdict.reason


@pytest.mark.parametrize(("size", "last_day"), [(500, 20), (30, 366)])
def test_too_little_follow_up_gives_no_verdict(size, last_day):
    found = check(*hospital(size, last_day=last_day))
    assert found.verdict.action is None and "nan" not in found.summary()
    assert json.loads(json.dumps(found.as_json()))["verdict"] is None


def test_shifted_dates_have_a_verdict_and_no_months():
    cohort, forecast = hospital(2000, lambda day: 1.6)
    cohort = dataclasses.replace(cohort, shifted_dates=True)
    found = check(cohort, forecast)
    assert found.verdict.action == "recalibrate" and not found.as_json()["months"]
    assert "2024" not in found.summary()
    assert capacity(findings_of(cohort, forecast)).as_json()["per"] == "100 discharges"


def test_small_months_are_joined_and_leave_no_small_remainder():
    cohort, forecast = hospital(600)
    findings = findings_of(cohort, forecast)
    (table,) = (
        b for b in months_section(findings, check(cohort, forecast)).blocks if isinstance(b, PageTable)
    )
    rows = table.rows[: next((at for at, row in enumerate(table.rows) if len(row) == 1), None)]
    counts = [round(row[1] * float(row[4][:-1]) / 100) for row in rows]
    assert 2 < len(rows) < 11 and min(counts) >= 11
    assert findings.statuses[30.0].readmitted.sum() - sum(counts) >= 11


def test_capacity_is_in_the_whole_hospitals_counts_though_a_sample_is_scored():
    cohort, forecast = hospital(10_400, last_day=364)
    cohort = dataclasses.replace(cohort, stays=cohort.stays.assign(days=cohort.stays["days"].clip(30, 30)))
    sample = forecast._replace(rows=forecast.rows[:1500], readmitted=forecast.readmitted[:1500])
    findings = findings_of(cohort, sample)
    found = capacity(findings)
    assert found.discharges == pytest.approx(200, abs=1)
    subgroup = dataclasses.replace(findings, info=RunInfo("medcas", is_chosen=np.arange(10_400) < 5200))
    assert capacity(subgroup).discharges == pytest.approx(100, abs=1)
    riskiest = np.argsort(-sample.readmitted[:, 0])[:150]  # 20 calls of 200 discharges.
    right = cohort.stays["outcome"].to_numpy()[riskiest].sum() * (10_400 / 1500) / 52
    assert found.reached["medcas"][found.calls.index(20)].estimate == pytest.approx(right, rel=0.03)
    row = next(row for row in capacity_blocks(findings)[1].rows if row[0] == 20)
    assert row[1].startswith(f"{found.reached['medcas'][found.calls.index(20)].estimate:.1f} (")
