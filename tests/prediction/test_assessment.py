import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import medcas_jax
from medcas_jax import UserError
from medcas_jax.commands import eval_medcas
from medcas_jax.evaluation import curves, recalibration
from medcas_jax.evaluation.censoring import Waits
from medcas_jax.forecast import Forecast
from medcas_jax.records.schema import Outcome
from medcas_jax.runs import assessment, samples
from medcas_jax.simulation.hospital import simulate_hospital


def scored(run, records, **options):
    sample = samples.sample_of(run, medcas_jax.load_cohort(records), **options)
    return set(sample.cohort.stays["patient_id"].iloc[sample.rows]), " ".join(sample.notes)


def learned_from(run):
    return set(run.split.query("split != 'test'")["patient_id"])


@pytest.fixture(scope="module")
def other_site():
    """A hospital whose patients come back twice as fast, with the same ids as the model's own."""
    records = simulate_hospital(900, seed=2)
    times = ["admit_time", "discharge_time", "death_time"]
    end = records["followup_end"].iloc[0]
    return records.assign(**{name: (end - (end - records[name]) / 2).dt.floor("s") for name in times})


def test_a_run_rescores_its_own_held_out_patients(run_folder, visits):
    saved = pd.Series(json.loads((run_folder / "metrics.json").read_text())["test"], dtype=float)
    for data in (None, visits.sample(frac=1, random_state=0)):
        found = medcas_jax.load(run_folder).evaluate(data)["estimate"]
        np.testing.assert_allclose(found[saved.index], saved)


def test_data_that_moved_or_changed_is_named(visits, tmp_path):
    path = tmp_path / "visits.csv"
    visits.to_csv(path, index=False)
    folder = medcas_jax.fit(path, model="constant", split_date="2022-01-01").save(tmp_path / "run")
    model = medcas_jax.load(folder)
    assert samples.own_sample(model.run).split is not None
    visits[:-50].to_csv(path, index=False)
    with pytest.raises(UserError, match=r"visits\.csv has changed"):
        model.evaluate()
    path.unlink()
    with pytest.raises(UserError, match="If it has moved, give --data"):
        model.evaluate()


@pytest.mark.parametrize("has_split", [True, False])
def test_training_patients_are_never_scored(model, visits, has_split):
    run = model.run if has_split else dataclasses.replace(model.run, split=None)
    newcomers = simulate_hospital(40, seed=9).assign(patient_id=lambda rows: "N" + rows["patient_id"])
    later = pd.concat([visits[visits["admit_time"] > "2019"], newcomers])
    for records in (visits, later):
        patients, notes = scored(run, records)
        assert patients and not patients & learned_from(model.run)
    assert "overlaps" in notes and "NP000001" in patients


def test_ids_shared_by_chance_are_scored_and_mentioned(model, other_site):
    patients, notes = scored(model.run, other_site)
    assert len(patients & learned_from(model.run)) > 350 and "--same_ids" in notes
    assert not scored(model.run, other_site, same_ids=True)[0] & learned_from(model.run)


def test_scores_do_not_replace_the_run(run_folder, capsys):
    assert eval_medcas.main([f"--run={run_folder}", f"--out={run_folder}/", "--overwrite"]) == 2
    assert "would replace the run" in capsys.readouterr().err


def test_recalibration_finds_the_truth_under_censoring_and_death():
    rng, size, days = np.random.default_rng(0), 30_000, curves.grid_days(365.0)
    rate = np.exp(rng.normal(-5.5, 0.6, size))

    def incidence(back, dying):
        ended = -np.expm1(-np.outer(back + dying, days))
        share = (back / (back + dying))[:, None]
        return Forecast(np.arange(size), days, np.zeros(0), None, ended * share, ended * (1 - share))

    waits = np.stack([rng.uniform(0, 500, size), rng.exponential(1 / rate), rng.exponential(400, size)])
    wrong, truth = incidence(50 * rate**1.6, 1 / 2000), incidence(rate, 1 / 400)
    outcome = np.array([Outcome.CENSORED, Outcome.READMITTED, Outcome.DIED])[waits.argmin(axis=0)]
    found = recalibration.apply(recalibration.fit(wrong, Waits(waits.min(axis=0), outcome)), wrong)
    assert np.abs(wrong.readmitted - truth.readmitted).mean(axis=0).max() > 0.1
    for cause in ("readmitted", "died"):
        assert np.abs(getattr(found, cause) - getattr(truth, cause)).mean(axis=0).max() < 0.012
        assert (np.diff(getattr(found, cause)) >= 0).all()
    assert (found.readmitted + found.died <= 1).all()


def test_a_recalibrated_run_is_scored_out_of_sample_and_used(visits, other_site, predict, tmp_path):
    model = medcas_jax.fit(visits, model="hawkes")
    run_folder = medcas_jax.Model(model.run).save(tmp_path / "run")
    other_site.to_csv(tmp_path / "site.csv", index=False)
    folder = tmp_path / "site"
    flags = [f"--run={run_folder}", f"--data={tmp_path}/site.csv", f"--out={folder}", "--recalibrate"]
    assert not eval_medcas.main(flags)
    reported = json.loads((folder / "metrics.json").read_text())["test"]
    assert model.evaluate(other_site)["estimate"]["observed_expected_90d"] > 1.2
    assert reported["observed_expected_90d"] == pytest.approx(1, abs=0.04)

    local = medcas_jax.load(folder)
    assert local.evaluate()["estimate"]["brier_90d"] == pytest.approx(reported["brier_90d"], rel=1e-6)
    cohort = medcas_jax.load_cohort(other_site)
    rows = np.flatnonzero(cohort.stays["is_row"])
    fitted = local.forecast(cohort, rows, np.array([90.0])).readmitted[:, 0]
    status = Waits.of(cohort, rows).status_at(90.0)
    assert np.average((fitted - status.readmitted) ** 2, weights=status.weights) < reported["brier_90d"]

    found = predict("--all_visits", "--reasons=0", data=other_site, folder=folder)
    np.testing.assert_allclose(found["p_90d"], fitted, atol=1e-5)
    before, after = (
        one.predict(other_site, as_of="2023-06-30").query("days_at_home < 30") for one in (model, local)
    )
    assert after["p_30d"].mean() > 1.2 * before["p_30d"].mean()
    assert after["expected_days"].mean() < before["expected_days"].mean()


def test_what_cannot_be_recalibrated_is_refused(baseline, visits, other_site):
    with pytest.raises(UserError, match="20 are needed"):
        baseline.recalibrate(other_site[other_site["patient_id"] < "P000004"])
    with pytest.raises(UserError, match="no risks"):
        medcas_jax.fit(visits, model="frequent").recalibrate(other_site)


def test_a_model_without_deaths_is_recalibrated_with_death_competing(visits, other_site):
    scores = medcas_jax.fit(visits, model="lace").recalibrate(other_site).evaluate()["estimate"]
    np.testing.assert_allclose(scores[["observed_expected_30d", "observed_expected_365d"]], 1, atol=0.06)


def test_scores_of_a_model_of_simulated_patients_on_other_records_say_so(baseline, other_site):
    sample = samples.sample_of(baseline.run, medcas_jax.load_cohort(other_site.drop(columns="simulated")))
    assert "learned from simulated patients" in assessment.assess(baseline.run, sample).notes[0]
    run = dataclasses.replace(baseline.run, origin={**baseline.run.origin, "simulated": False})
    assert "simulated" not in " ".join(assessment.assess(run, sample).notes)
