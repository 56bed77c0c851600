"""Which discharges a run is scored on: by date, by diagnosis, and beside another run."""

import dataclasses
import json

import numpy as np
import pytest

import medcas_jax
from medcas_jax import UserError
from medcas_jax.commands import eval_medcas, train_medcas
from medcas_jax.runs import samples
from medcas_jax.runs.window import Window

LIVE, EVE = "2021-07-01", "2021-06-30"


@pytest.fixture(scope="module")
def cohort(hospital):
    return medcas_jax.load_cohort(hospital)


@pytest.fixture(scope="module")
def old(hospital):
    return medcas_jax.fit(hospital, model="lace", as_of=EVE)


def rows_where(cohort, condition):
    return cohort.stays.query(f"is_row and {condition}").index.tolist()


def as_format_1(run):
    origin = {name: value for name, value in run.origin.items() if not name.endswith("_end")}
    return dataclasses.replace(run, origin=origin | {"earlier_rules": True})


def test_a_later_extract_is_scored_on_every_discharge_since_the_run(old, hospital, cohort):
    expected = rows_where(cohort, f"discharge_time >= '{LIVE}'")
    dated = medcas_jax.fit(cohort, model="lace", split_date=LIVE)
    validated = medcas_jax.fit(hospital, model="lace", as_of=EVE, split_date="2020-07-01")
    for run in (old.run, dataclasses.replace(old.run, split=None), dated.run, validated.run):
        assert samples.sample_of(run, cohort).rows.tolist() == expected
    guessed = samples.sample_of(as_format_1(old.run), cohort)
    assert set(expected) <= set(guessed.rows) and guessed.window.since > np.datetime64("2021-06-25")


def test_a_split_by_date_learns_nothing_from_later(hospital, cohort):
    changed = hospital.assign(code=hospital["code"].where(hospital["discharge_time"] < LIVE, "I10"))
    first, second = (
        medcas_jax.fit(data, model="repeat", split_date=LIVE).run
        for data in (cohort, changed[changed["admit_time"] < "2022-06-01"])
    )
    assert first.vocabulary.code_names == second.vocabulary.code_names
    np.testing.assert_equal(first.references, second.references)


def test_a_window_holds_whole_days_and_never_what_was_learned(old, cohort):
    found = samples.sample_of(old.run, cohort, window=Window.read("2021-01-01", "2021-12-31"))
    tested = old.run.split.query("split == 'test'")["patient_id"].tolist()
    is_fair = f"(discharge_time >= '{LIVE}' or patient_id in {tested})"
    assert found.rows.tolist() == rows_where(cohort, f"'2021' <= discharge_time < '2022' and {is_fair}")
    for window, message in (
        ({"since": "2040-01-01"}, "no discharge since 2040-01-01"),
        ({"until": "2020-01-01"}, "data ended on 2021-06"),
        ({"since": "2022-01-01", "until": "2021-01-01"}, "Swap"),
        ({"until": "soon"}, "--until is 'soon'"),
        ({"index_diagnoses": "heart failure"}, "Give groups or codes"),
    ):
        with pytest.raises(UserError, match=message):
            old.evaluate(cohort, **window)


@pytest.mark.parametrize("flag", ["index_diagnoses", "principal_diagnoses"])
def test_a_subgroup_is_the_cohort_that_the_rule_would_give(old, hospital, cohort, flag):
    found = samples.sample_of(old.run, cohort, window=Window.read(**{flag: "dx:108,25"}))
    narrow = medcas_jax.load_cohort(hospital, **{flag: "dx:108,25"})
    assert found.rows.tolist() == rows_where(narrow, f"discharge_time >= '{LIVE}'")


@pytest.mark.parametrize("start", [LIVE, "2020-07-01"])
def test_an_extract_without_the_histories_is_refused(old, hospital, start):
    recent = medcas_jax.load_cohort(hospital[hospital["discharge_time"] >= start])
    with pytest.raises(UserError, match="Export each patient's whole history"):
        old.evaluate(recent)
    assert "whole history" in old.predict(recent, top=0).attrs["input_notes"][0]
    assert len(samples.sample_of(old.run, recent, same_ids=False).rows) == recent.stays["is_row"].sum()


def test_recalibration_follows_the_window_and_remembers_it(old, cohort):
    local = old.recalibrate(cohort, until="2022-06-30")
    own = samples.sample_of(local.run, cohort)
    assert own.is_fitted
    assert own.rows.tolist() == rows_where(cohort, f"'{LIVE}' <= discharge_time < '2022-07-01'")
    after = samples.sample_of(local.run, cohort, window=Window.read("2022-07-01"))
    assert not after.is_fitted and after.rows.tolist() == rows_where(cohort, "discharge_time >= '2022-07-01'")


def test_two_runs_are_paired_on_what_neither_learned_from(hospital, tmp_path, capsys):
    data = tmp_path / "visits.csv"
    hospital.to_csv(data, index=False)
    old = medcas_jax.fit(data, model="lace", as_of=EVE).save(tmp_path / "old")
    assert not train_medcas.main(
        [f"--data={data}", f"--out={tmp_path}/new", "--model=hawkes", "--as_of=2021-12-31"]
    )
    flags = [f"--run={old}", f"--data={data}", f"--against={tmp_path}/new", f"--out={tmp_path}/both"]
    assert not eval_medcas.main(flags)
    assert "those of the other run. Paired differences" in capsys.readouterr().out
    both, new = json.loads((tmp_path / "both/metrics.json").read_text()), medcas_jax.load(tmp_path / "new")
    paired = new.evaluate(data, against=old).loc["brier_30d"]
    assert paired["estimate"] == new.evaluate(data)["estimate"]["brier_30d"]
    assert (paired["estimate"], paired["against"]) == pytest.approx(
        (both["baselines"]["against"]["brier_30d"], both["test"]["brier_30d"])
    )
    assert both["difference_intervals"]["against"]["brier_30d"][0] == pytest.approx(
        -paired["difference_high"]
    )
    with pytest.raises(UserError, match="differ in --horizon_days"):
        new.evaluate(data, against=medcas_jax.fit(data, model="lace", horizon_days=90))
