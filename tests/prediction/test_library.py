"""What a trained model gives to researchers: embeddings, risks at any days, and samples."""

import numpy as np
import pytest

import medcas_jax
import notes_baseline
from medcas_jax import UserError


@pytest.mark.parametrize("package", [medcas_jax, notes_baseline])
def test_every_public_name_is_listed_and_there(package):
    assert "fit" in package.__all__
    assert all(name in dir(package) and getattr(package, name) for name in package.__all__)


def test_risks_at_other_days_lie_on_the_same_curve(baseline, visits):
    usual, chosen = baseline.predict(visits), baseline.predict(visits, days=[7, 30])
    np.testing.assert_allclose(chosen["p_30d"], usual["p_30d"], atol=1e-6)
    assert (chosen["p_7d"] < chosen["p_30d"]).all()
    assert "p_90d" not in chosen
    with pytest.raises(UserError, match="horizon"):
        baseline.predict(visits, days=[400])


def test_samples_follow_the_forecast(model, visits):
    few = visits[visits["patient_id"].isin(visits["patient_id"].unique()[:6])]
    forecast, drawn = model.predict(few, top=1).set_index("patient_id"), model.sample(few, 4000)
    back = drawn[drawn["outcome"] == "readmitted"]
    for days in (30, 365):
        shares = (back["days"] <= days).groupby(back["patient_id"]).sum() / 4000
        np.testing.assert_allclose(shares[forecast.index], forecast[f"p_{days}d"], atol=0.025)
    for patient, row in forecast.iterrows():
        sets = back["groups"][back["patient_id"] == patient].str.split()
        assert np.mean([row["group_1"] in groups for groups in sets]) == pytest.approx(
            row["p_group_1"], abs=0.06
        )
    assert drawn["groups"][drawn["outcome"] != "readmitted"].isna().all()
    assert drawn.equals(model.sample(few, 4000))
    assert not drawn.equals(model.sample(few, 4000, seed=1))


def test_embeddings_are_named_and_owe_nothing_to_other_patients(model, visits):
    codes, stays, patients = (
        model.code_embeddings(),
        model.visit_embeddings(visits),
        model.patient_embeddings(visits),
    )
    assert codes.index.is_unique and codes.shape[1] == stays.shape[1]
    assert set(patients.index) == set(visits["patient_id"])
    assert len(stays) == len(medcas_jax.load_cohort(visits).stays)
    name = patients.index[3]
    alone = visits[visits["patient_id"] == name]
    np.testing.assert_allclose(model.patient_embeddings(alone), patients.loc[[name]], atol=1e-5)
    np.testing.assert_allclose(model.visit_embeddings(alone), stays.loc[[name]], atol=1e-5)
    assert len(patients.round(5).drop_duplicates()) > 0.95 * len(patients)


def test_a_baseline_says_that_it_has_no_embeddings(visits):
    with pytest.raises(UserError, match="no embeddings"):
        medcas_jax.fit(visits, model="constant").code_embeddings()
