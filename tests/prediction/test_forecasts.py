import dataclasses
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import medcas_jax
from benchmarks.prediction import backtest
from medcas_jax import UserError
from medcas_jax.methods.neural import waits
from medcas_jax.prediction import demand, reasons, table
from medcas_jax.prediction.causes import Causes
from medcas_jax.records import histories, limits
from medcas_jax.simulation.hospital import simulate_hospital

DATE = "2022-06-30"
END = pd.Timestamp(DATE) + pd.Timedelta(seconds=86_399)
RISKS = ["p_30d", "p_90d", "p_180d", "p_365d"]
KEYS = ["patient_id", "visit_id"]


def assert_same(part, whole):
    """Every forecast in `part` is in `whole`, with the same figures."""
    figures = [name for name in part if name.startswith(("p_", "attention", "expected", "reason_effect_1"))]
    part, whole = part.set_index(KEYS)[figures], whole.set_index(KEYS)[figures]
    assert len(part)
    pd.testing.assert_frame_equal(part, whole.loc[part.index], atol=2e-5, rtol=1e-3)


def cut(visits):
    """The records as an extract made at the end of `DATE` would hold them."""
    known = visits[visits["admit_time"] <= END].copy()
    known.loc[known["discharge_time"] > END, ["discharge_time", "code"]] = None
    return known.assign(death_time=known["death_time"].where(known["death_time"] <= END), followup_end=END)


def test_forecasts_are_for_the_living_at_home_and_are_coherent(model, visits):
    found = model.predict(visits, top=2)
    people = visits.groupby("patient_id")
    is_dead = people["death_time"].count() > 0
    is_in = ~is_dead & (people["discharge_time"].count() < people.size())
    assert list(found["patient_id"]) == list(is_dead.index[~is_dead & ~is_in])
    assert (
        found.attrs["notes"][0]
        == f"Patients left out: {is_dead.sum()} dead, {is_in.sum()} still in hospital."
    )
    first = [*KEYS, *RISKS, "p_death_365d", "expected_days", "group_1", "p_group_1", "group_2", "p_group_2"]
    assert list(found)[: len(first)] == first
    assert (np.diff(found[RISKS]) >= 0).all() and (found["p_365d"] + found["p_death_365d"] <= 1).all()
    assert (found["p_group_1"] >= found["p_group_2"]).all()


def test_the_table_holds_the_models_own_figures(model, visits):
    cohort = medcas_jax.load_cohort(visits)
    rows = np.flatnonzero(cohort.stays["is_row"])
    found, forecast = (
        model.predict(visits, all_visits=True),
        model.forecast(cohort, rows, np.array([90.0, 365.0])),
    )
    np.testing.assert_allclose(found[["p_90d", "p_365d"]], forecast.readmitted, atol=1e-5)
    np.testing.assert_allclose(found["p_death_365d"], forecast.died[:, 1], atol=1e-5)
    assert list(found["group_1"]) == list(forecast.group_names[forecast.group_probs.argmax(axis=1)])
    run = model.run
    attention = run.method.outputs(run.params, run.vocabulary, cohort, rows, ["ancestors"]).internals[
        "ancestors"
    ]
    later = attention[:, 1:].max(axis=1) > 0
    assert later.any()
    parents = cohort.stays["visit_id"].to_numpy()[rows - 1 - attention[:, 1:].argmax(axis=1)]
    assert list(found["earlier_visit_1"][later]) == list(parents[later])
    assert found["earlier_visit_1"][~later].isna().all()


def test_a_forecast_ignores_other_patients_and_later_visits(predict, visits):
    whole = predict("--all_visits", "--reasons=0")
    assert_same(predict("--reasons=0", data=visits[visits["patient_id"] < "P000030"]), whole)
    earlier = visits[visits["admit_time"] <= END]
    assert_same(predict("--all_visits", "--reasons=0", data=earlier), whole)
    assert_same(predict("--all_visits", "--reasons=0", f"--as_of={DATE}"), whole)


def test_as_of_equals_an_extract_made_on_that_date(predict, visits, tmp_path):
    flags = (f"--as_of={DATE}", "--reasons=3")
    calls, weeks = predict(*flags), pd.read_csv(tmp_path / "out_weeks.csv")
    pd.testing.assert_frame_equal(predict(*flags, data=cut(visits)), calls)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out_weeks.csv"), weeks)
    assert weeks["first_day"][0] == "2022-07-01"
    assert (calls["rank"].notna() == (calls["days_at_home"] < 365)).all()
    assert (calls["p_90d"].notna() == (calls["days_at_home"] <= 275)).all()
    assert calls["p_30d"].fillna(calls["p_by_horizon"]).dropna().is_monotonic_decreasing


def test_risks_from_a_date_are_those_of_the_conditioned_hazard(model, visits):
    calls = model.predict(visits, as_of=DATE).dropna(subset="p_30d")
    cohort, run = medcas_jax.load_cohort(visits, as_of=DATE), model.run
    rows = pd.MultiIndex.from_frame(cohort.stays[KEYS]).get_indexer(pd.MultiIndex.from_frame(calls[KEYS]))
    hazard = run.method.outputs(run.params, run.vocabulary, cohort, rows).hazard
    elapsed = calls["days_at_home"].to_numpy()
    days = np.expm1(np.linspace(np.log1p(elapsed), np.log1p(365.0), 100, axis=1))
    exact = waits.summarise(hazard, np.column_stack([elapsed + 30, days]), 365.0)
    by_then, back = exact.readmitted[:, 0], exact.readmitted[:, 1:]
    at_home = 1 - back[:, 0] - exact.died[:, 1]
    np.testing.assert_allclose(calls["p_30d"], (by_then - back[:, 0]) / at_home, atol=0.003)
    mean_days = np.average((days[:, 1:] + days[:, :-1]) / 2, axis=1, weights=np.diff(back))
    np.testing.assert_allclose(calls["expected_days"], mean_days - elapsed, rtol=0.02)


def test_a_patient_who_is_no_longer_followed_is_not_called(baseline, visits):
    lost = baseline.predict(visits, as_of=DATE).query("20 < days_at_home < 300")["patient_id"].iloc[0]
    ends = visits["followup_end"].mask(visits["patient_id"] == lost, END - pd.Timedelta(days=10))
    calls = baseline.predict(visits.assign(followup_end=ends), as_of=DATE)
    assert lost not in set(calls["patient_id"]) and "1 no longer followed" in calls.attrs["notes"][0]


def test_weekly_counts_come_true(model):
    weeks = backtest(model, simulate_hospital(2000, seed=3), ["2021-03-31", DATE, "2023-09-30"])
    assert weeks["observed"].sum() == pytest.approx(weeks["expected"].sum(), rel=0.2)
    assert weeks["observed"].between(weeks["low"], weeks["high"]).mean() >= 0.85


@pytest.mark.parametrize("size", [1, 5, 60, 800])
def test_count_intervals_match_the_exact_distribution(size):
    chances = np.random.default_rng(size).beta(1, 9, size)
    at_most = stats.poisson_binom(chances).cdf(np.arange(size + 1))
    assert demand.count_interval(chances) == tuple(np.searchsorted(at_most, [0.025, 0.975]))


@pytest.mark.parametrize("as_of", [None, DATE])
def test_reasons_are_what_removing_each_code_from_the_file_does(model, visits, as_of, monkeypatch):
    monkeypatch.setattr(histories, "_STAYS_AT_ONCE", 100)
    for row in model.predict(visits, as_of=as_of, reasons=2).dropna(subset="reason_code_1").itertuples():
        own = visits[visits["patient_id"] == row.patient_id]
        names = own["code"].dropna().unique()
        edited = pd.concat(
            own.assign(patient_id=name, code=own["code"].mask(own["code"] == name)) for name in names
        )
        without = model.predict(edited, as_of=as_of).set_index("patient_id")["p_30d"]
        effects = (row.p_30d - without).sort_values(key=abs, ascending=False)
        assert [row.reason_code_1, row.reason_code_2] == [f"icd9cm:{code}" for code in effects.index[:2]]
        found = [row.reason_effect_1, row.reason_effect_2, row.reason_effect_3]
        np.testing.assert_allclose(found, effects[:3], atol=1e-5)


def test_the_riskiest_get_reasons_when_not_all_can(baseline, visits, monkeypatch):
    monkeypatch.setattr(reasons, "BUDGET_STAYS", 3000)
    found = baseline.predict(visits, reasons="auto")
    has = found["reason_code_1"].notna()
    cohort = medcas_jax.load_cohort(visits)
    costs = Causes(baseline.run, cohort).cost(np.arange(len(cohort.stays)))
    costs = found.merge(cohort.stays.assign(cost=costs), on=KEYS)["cost"]
    assert 2700 < costs[has].sum() <= 3000
    assert found["p_30d"][has].min() >= found["p_30d"][~has & (costs <= 300)].max()
    assert f"{has.sum()} of the riskiest" in found.attrs["notes"][-1]


def test_new_codes_and_missing_inputs_are_reported(baseline, visits):
    other = visits.drop(columns="age").assign(code=visits["code"].mask(visits.index % 9 == 0, "E8000"))
    found = baseline.predict(other, allow_changes="age")
    notes = " ".join(found.attrs["notes"])
    assert "never saw" in notes and "has no age" in notes and found["p_30d"].notna().all()


@pytest.mark.parametrize(
    ("rows", "days", "message"),
    [
        ([0], [366], "horizon of 365"),
        ([0], [-1], "horizon of 365"),
        ([0], [np.nan], "horizon of 365"),
        ([-1], [30], "rows"),
        ([10**6], [30], "rows"),
        ([True, False], [30], "rows"),
        ([0.5], [30], "rows"),
    ],
)
def test_arrays_are_not_forecast_for_rows_or_days_that_do_not_exist(model, visits, rows, days, message):
    with pytest.raises(UserError, match=message):
        model.forecast(medcas_jax.load_cohort(visits.head(50)), rows, days)


@pytest.mark.parametrize("as_of", [None, DATE])
def test_nobody_to_forecast_gives_an_empty_table(model, visits, as_of):
    found = model.predict(visits[visits["death_time"] < END], as_of=as_of, reasons="auto")
    assert found.empty and "p_30d" in found


def test_a_saved_model_gives_the_same_forecasts(model, run_folder, visits, predict):
    pd.testing.assert_frame_equal(medcas_jax.load(run_folder).predict(visits), model.predict(visits))
    assert_same(predict("--reasons=0"), model.predict(visits))
    with pytest.raises(UserError, match="finished"):
        medcas_jax.load(run_folder).save(run_folder)


def test_a_cohort_under_other_rules_is_refused(baseline, visits):
    cohort = medcas_jax.load_cohort(visits)
    with pytest.raises(UserError, match="as_of cannot change"):
        baseline.predict(cohort, as_of=DATE)
    with pytest.raises(UserError, match="other rules"):
        baseline.predict(dataclasses.replace(cohort, rules=medcas_jax.CohortRules(horizon_days=30)))


def test_two_devices_give_the_same_forecasts(predict, run_folder, visits_file, tmp_path):
    program = "import sys; from medcas_jax.commands.predict_medcas import main; sys.exit(main())"
    flags = [f"--run={run_folder}", f"--data={visits_file}", f"--out={tmp_path}/two.csv", "--reasons=0"]
    subprocess.run(
        [sys.executable, "-c", program, *flags, "--cpu_devices=2"], check=True, capture_output=True
    )
    assert_same(pd.read_csv(tmp_path / "two.csv"), predict("--reasons=0"))


def test_data_is_read_with_the_runs_own_system_and_groups(visits):
    own = visits.drop(columns="code_system").assign(code="X" + visits["code"])
    model = medcas_jax.fit(own.assign(code_group=own["code"].str[:2]), model="repeat", code_system="ward")
    expected = model.predict(own.assign(code_group=own["code"].str[:2]), code_system="ward")
    pd.testing.assert_frame_equal(model.predict(own), expected)
    assert expected["group_1"].str.fullmatch("X.").all()


def test_long_histories_are_forecast_in_parts_of_bounded_size():
    position = np.tile(np.arange(limits.VISITS_PER_PATIENT), 5)
    parts = list(table._parts(position, np.ones(len(position), bool)))
    assert sorted(np.concatenate(parts)) == list(range(len(position)))
    padded = [4 ** np.ceil(np.log2(position[part].max() + 1) / 2) for part in parts]
    assert max(len(part) * steps for part, steps in zip(parts, padded, strict=True)) < 20_000_000
