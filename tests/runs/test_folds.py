"""Runs with folds, and the references that stand beside every run."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import medcas_jax
from medcas_jax import UserError
from medcas_jax.evaluation import advice, principal, score
from medcas_jax.forecast import Forecast
from medcas_jax.records.weights import stay_weights
from medcas_jax.runs import assessment, pooling, samples, saving

DAYS = np.array([30.0])


@pytest.fixture(scope="module")
def cohort(hospital):
    return medcas_jax.load_cohort(hospital)


@pytest.fixture(scope="module")
def model(cohort):
    return medcas_jax.fit(cohort, model="hawkes", folds=3)


def own_forecasts(run, cohort):
    return assessment.assess(run, samples.sample_of(run, cohort)).forecasts


def test_every_patient_is_forecast_by_a_model_that_never_saw_them(model, hospital, cohort):
    found = own_forecasts(model.run, cohort)
    assert found["hawkes"].rows.tolist() == np.flatnonzero(cohort.stays["is_row"]).tolist()
    findings = assessment.assess(model.run, samples.sample_of(model.run, cohort)).findings()
    assert list(findings.risks(30.0)) == ["hawkes", "lace", "logistic"] and not findings.info.external
    assert model.run.split["split"].value_counts().tolist() == [100] * 3
    second = model.run.split.query("split == 'fold_2'")["patient_id"]
    is_second = cohort.stays["patient_id"].isin(second).to_numpy()
    faster = cohort.stays.assign(days=cohort.stays["days"].mask(is_second, cohort.stays["days"] / 2))
    changed = dataclasses.replace(cohort, stays=faster)
    again = own_forecasts(medcas_jax.fit(changed, model="hawkes", folds=3).run, changed)
    for name in ("hawkes", "logistic", "lace"):
        is_same = (found[name].readmitted == again[name].readmitted).all(axis=1)
        assert is_same.tolist() == is_second[found[name].rows].tolist()
    others = cohort.code_names[np.unique(cohort.codes[~is_second].indices)]
    assert set(model.run.members[1].vocabulary.code_names) <= set(others) < set(cohort.code_names)


def test_a_saved_run_forecasts_the_mean_of_its_folds_and_rescores_out_of_fold(model, cohort, tmp_path):
    saving.write_run(model.run, tmp_path)
    run, rows = saving.load_run(tmp_path), np.arange(20)
    each = [member.forecast(cohort, rows, DAYS).readmitted for member in model.run.members]
    assert not np.allclose(*each[:2])
    np.testing.assert_allclose(run.forecast(cohort, rows, DAYS).readmitted, np.mean(each, axis=0))
    expected = own_forecasts(model.run, cohort)
    for opened in (run, dataclasses.replace(run, split=None)):
        np.testing.assert_equal(own_forecasts(opened, cohort), expected)


def test_recalibration_on_its_own_patients_stays_out_of_fold(model, cohort):
    first = assessment.assess(model.run, samples.sample_of(model.run, cohort), recalibrate=True)
    np.testing.assert_allclose(
        own_forecasts(first.run, cohort)["hawkes"].readmitted, first.forecasts["hawkes"].readmitted
    )


def test_folds_that_know_other_groups_are_matched_by_name():
    first = Forecast(np.array([1]), DAYS, np.array(["a", "b"], object), np.array([[0.2, 0.4]]))
    second = Forecast(np.array([0]), DAYS, np.array(["c", "a"], object), np.array([[0.9, 0.6]]))
    np.testing.assert_allclose(pooling.mean([first, second]).group_probs, [[0.4, 0.2]])
    np.testing.assert_allclose(pooling.joined([first, second]).group_probs, [[0.6, 0, 0.9], [0.2, 0.4, 0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"folds": 1}, "from 2 to 20"), ({"folds": 3, "split_date": "2021-01-01"}, "Give one")],
)
def test_folds_that_cannot_be_are_refused(cohort, options, message):
    with pytest.raises(UserError, match=message):
        medcas_jax.fit(cohort, model="lace", **options)


def test_the_logistic_reference_is_the_baseline_and_a_weaker_model_is_told_so(model, cohort):
    rows, run = np.arange(20), medcas_jax.fit(cohort, model="poisson").run
    found = assessment.assess(run, samples.Sample(cohort, rows[cohort.stays["is_row"][:20]], None, []))
    reference = found.forecasts["logistic"]
    baseline = medcas_jax.fit(cohort, model="counts-logistic").run
    np.testing.assert_allclose(
        reference.readmitted, baseline.forecast(cohort, reference.rows, reference.times_days).readmitted
    )
    findings = assessment.assess(run, samples.sample_of(run, cohort)).findings()
    assert "adds nothing" in advice.contrasts(findings)[0] and "--folds=5" in advice.caution(findings)


def test_the_principal_diagnosis_is_scored_as_scikit_learn_would(cohort):
    stays, names = cohort.stays, cohort.group_names
    rows = np.flatnonzero(stays["next_stay"] >= 0)
    rows = rows[stays["primary_code"].to_numpy()[stays["next_stay"][rows]] >= 0]
    truth = cohort.code_groups[stays["primary_code"].to_numpy()[stays["next_stay"][rows]]]
    probs = np.random.default_rng(0).uniform(0.1, 1, (len(rows), len(names)))
    probs[np.arange(len(rows)), truth] *= 1.5
    probs /= probs.sum(axis=1, keepdims=True)
    found = score(cohort, Forecast(rows, DAYS, names, principal_probs=probs), intervals=False).estimates
    about = {"labels": np.arange(len(names)), "sample_weight": stay_weights(cohort)[rows]}
    for k in (1, 3):
        assert found[f"principal_top{k}"] == pytest.approx(
            metrics.top_k_accuracy_score(truth, probs, k=k, **about)
        )
    assert found["log_loss_principal"] == pytest.approx(metrics.log_loss(truth, probs, **about))
    rates, repeated = principal.forecast_references(
        principal.fit_references(cohort, rows, names), cohort, rows, names
    )
    np.testing.assert_allclose([rates.sum(axis=1), repeated.sum(axis=1)], 1, rtol=1e-4)
    assert rates[0].argmax() == pd.Series(about["sample_weight"]).groupby(truth).sum().idxmax()
