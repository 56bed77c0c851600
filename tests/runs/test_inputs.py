"""What events and notes add, stays not yet coded, notes as reasons, and the drift of both."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import medcas_jax
from medcas_jax.inputs.drift import find_drift
from medcas_jax.methods.contract import Problem
from medcas_jax.records.splits import split_patients
from medcas_jax.report.page import PageTable
from medcas_jax.report.run.inputs import coding_section, steps_section
from medcas_jax.runs import assessment, samples, steps
from medcas_jax.runs.uncoded import uncoded_risks

DAY, DAYS = pd.Timedelta(days=1), np.array([30.0])


def hospital(size=400, seed=0, drinking=0.5, urea=6.0):
    """Heart failure, a high urea and drinking each bring patients back. Only the note knows of drinking."""
    rng = np.random.default_rng(seed)
    failing, uraemic, drinks = rng.random((3, size)) < [[0.5], [0.5], [drinking]]
    first = pd.DataFrame(
        {
            "patient_id": [f"{seed}-{number:03}" for number in range(size)],
            "admit_time": pd.Timestamp("2020-01-01 09:00") + DAY * rng.integers(300, size=size),
            "code": np.where(failing, "I50.9", "J18.9"),
            "text": np.where(drinks, "Drinking.", "Denies drinking."),
        }
    )
    first["text"] += rng.choice([" Lives alone.", " Retired."], size)
    is_back = rng.logistic(2 * (1.0 * failing + uraemic + drinks) - 4) > 0
    second = first.assign(admit_time=first["admit_time"] + DAY * rng.integers(5, 30, size), text="Retired.")
    visits = pd.concat([first.assign(visit_id="a"), second[is_back].assign(visit_id="b")], ignore_index=True)
    visits = visits.assign(discharge_time=visits["admit_time"] + 2 * DAY, followup_end="2022-01-01")
    values = np.append(urea + 4 * uraemic, np.full(is_back.sum(), urea)) + rng.random(len(visits))
    return visits, visits[["patient_id"]].assign(time=visits["admit_time"], code="urea", value=values)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    (visits, events), out = hospital(), tmp_path_factory.mktemp("run") / "run"
    return medcas_jax.fit(visits, events=events, model="counts-logistic", horizon_days=30, folds=2, out=out)


def load(visits, events, **options):
    return medcas_jax.load_cohort(visits, events=events, horizon_days=30, **options)


def test_the_terminal_the_file_the_page_and_python_give_the_same_gains(model):
    saved = json.loads((model.folder / "metrics.json").read_text())
    visits, events = hospital()
    again, page = medcas_jax.load(model.folder).evaluate(visits, events=events), model.folder / "report.html"
    assert list(saved["inputs"]) == ["codes", "events", "notes"]
    for before, name in (("codes", "events"), ("events", "notes")):
        step = saved["inputs"][name]
        gain = step["difference"]["auc_30d"]
        assert gain == pytest.approx(step["test"]["auc_30d"] - saved["inputs"][before]["test"]["auc_30d"])
        assert 0 < step["difference_intervals"]["auc_30d"][0] < gain
        assert step["test"]["observed_expected_30d"] == pytest.approx(1, abs=0.1)
        assert again.attrs["inputs"][name]["difference"]["auc_30d"] == pytest.approx(gain)
        assert f"{name} {gain:+.3f} (" in model.summary and f"{gain:+.3f}" in page.read_text()
    coded, uncoded = (saved["coding"][state]["test"]["auc_30d"] for state in ("coded", "uncoded"))
    assert saved["test"]["auc_30d"] == coded > uncoded > 0.6
    assert f"AUC is {uncoded:.3f} for {coded:.3f}" in model.summary
    assert all(text in page.read_text() for text in (f"{uncoded:.3f}", "urea", "As denied: drinking."))


def test_a_step_is_what_would_be_fitted_without_the_later_inputs():
    def risks(**options):
        cohort = load(*hospital(), **options)
        problem = Problem.of(cohort, split_patients(cohort, 0), 0)
        found = steps.forecast_steps(
            steps.fit_steps(problem), problem.vocabulary, cohort, np.arange(50), DAYS
        )
        return {name: forecast.readmitted for name, forecast in found.items()}

    whole, events, notes = risks(), risks(inputs="codes,events"), risks(inputs="codes,notes")
    assert list(events) == ["codes", "events"] and list(notes) == ["codes", "notes"]
    np.testing.assert_allclose(
        [events["events"], notes["codes"]], [whole["events"], whole["codes"]], atol=1e-6
    )


def test_an_uncoded_stay_is_one_whose_codes_and_note_are_not_in_the_file(model):
    visits, events = hospital(40)
    cohort = load(visits, events)
    coded = model.run.forecast(cohort, np.arange(len(visits)), DAYS)
    found = uncoded_risks(model.run, cohort, coded).readmitted
    for visit in "ab":
        blanked = visits.assign(**visits[["code", "text"]].mask(visits["visit_id"] == visit, axis=0))
        rows = np.flatnonzero(cohort.stays["visit_id"] == visit)
        right = model.run.forecast(load(blanked, events), rows, DAYS).readmitted
        np.testing.assert_allclose(found[rows], right, atol=1e-6)
    assert np.abs(found - coded.readmitted).mean() > 0.02


def test_few_readmissions_are_not_given_away(model):
    cohort = load(*hospital(12, seed=1))
    findings = assessment.assess(model.run, samples.sample_of(model.run, cohort)).findings()
    assert not findings.open_times
    sections = (steps_section(findings, findings.steps), coding_section(findings, findings.coding))
    gains, states = (next(b for b in one.blocks if isinstance(b, PageTable)).rows[1:] for one in sections)
    assert {cell for row in gains for cell in row[3:]} == {"hidden", ""}
    assert [row[0] for row in states if row[1:] != ["hidden"] * 3] == ["AUC", "Mean risk"]


def test_words_of_the_note_are_reasons_that_editing_it_bears_out(model):
    visits, events = hospital(30)
    visits = visits[visits["visit_id"] == "a"]
    found = model.predict(visits, events=events, reasons="all")
    said = pd.wide_to_long(found, ["reason", "effect"], "patient_id", "place", "_").droplevel("place")
    edited = visits.assign(text=visits["text"].str.replace("rinking", "", regex=False))
    without = model.predict(edited, events=events).set_index("patient_id")["p_30d"]
    for reason, sign in (("In the note: drinking", 1), ("Denied in the note: drinking", -1)):
        own = said[said["reason"] == reason]
        assert len(own) and (sign * own["effect"] > 0).all()
        np.testing.assert_allclose(own["effect"], own["p_30d"] - without[own.index], atol=1e-5)


def drift(run, cohort):
    rows, profile = np.flatnonzero(cohort.stays["is_row"]), run.profile
    found = find_drift(run.vocabulary, run.inputs, profile.shares, cohort, rows, profile.patients)
    return {one.name: one for one in found}


def test_results_events_and_words_drift(model):
    assert not drift(model.run, load(*hospital(seed=1)))
    visits, events = hospital(seed=1, drinking=0.05, urea=8.0)
    found = drift(model.run, load(visits, events[::2]))
    assert found["urea"].now == pytest.approx(events["value"][::2].mean(), abs=0.2)
    assert found["urea in the stay, or lately"].now == pytest.approx(0.5, abs=0.01)
    assert found['"no drinking" in a note'].now == pytest.approx(visits["text"].str.contains("Denies").mean())


def test_longer_records_are_no_drift_and_quicker_returns_are(model):
    cohort = load(*hospital(seed=1))
    stays = cohort.stays
    gaps = stays["gap_days"].where(stays["position"] > 0, 400)
    longer = dataclasses.replace(cohort, stays=stays.assign(position=stays["position"] + 5, gap_days=gaps))
    assert not drift(model.run, longer)
    quicker = dataclasses.replace(cohort, stays=longer.stays.assign(gap_days=20.0))
    assert list(drift(model.run, quicker)) == ["A stay in the 90 days before"]
