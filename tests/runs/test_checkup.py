import json

import numpy as np
import pytest

import medcas_jax
from medcas_jax.commands import eval_medcas
from medcas_jax.simulation.hospital import simulate_hospital


def hospital(seed):
    visits = simulate_hospital(900, seed=seed)
    patient = visits["patient_id"].str[1:].astype(int)
    return visits.assign(
        patient_id=f"{seed}-" + visits["patient_id"], ward=np.where(patient % 2, "east", "west")
    )


@pytest.fixture(scope="module")
def model():
    return medcas_jax.fit(hospital(0), model="lace", covariates=["ward"], horizon_days=30)


def test_a_run_keeps_its_own_auc_and_is_not_checked_on_its_own_patients(model):
    scores = model.evaluate()
    assert "verdict" not in scores.attrs
    assert model.run.profile.auc == pytest.approx(scores.loc["auc_30d", "estimate"])


def test_a_like_hospital_shows_no_drift(model):
    about = model.evaluate(hospital(1)).attrs
    assert about["verdict"] == "keep" and not about["monitoring"]["drift"]
    assert "verdict" not in model.evaluate(hospital(1), index_diagnoses="dx:108").attrs


def test_groups_that_were_rare_in_a_small_training_set_have_not_drifted():
    visits = hospital(0)
    small = medcas_jax.fit(visits[visits["patient_id"] < "0-P000050"], model="lace", horizon_days=30)
    shares = np.array(list(small.run.profile.shares.values()))
    assert np.mean(shares == 0) > 0.5
    assert not small.evaluate(hospital(1)).attrs["monitoring"]["drift"]


def test_a_run_that_was_split_by_date_keeps_the_auc_of_its_later_discharges():
    dated = medcas_jax.fit(hospital(0), model="lace", split_date="2022-01-01", horizon_days=30)
    scores = dated.evaluate()
    assert dated.run.profile.auc == pytest.approx(scores.loc["auc_30d", "estimate"])
    assert scores.attrs["monitoring"]["months"][0]["first"] == "2022-01"


def test_the_terminal_the_file_and_the_page_name_what_drifted(model, tmp_path, capsys):
    visits = hospital(1)
    visits["age"] += 8
    visits["ward"] = visits["ward"].mask(visits["patient_id"].str[-1] < "6", "east")
    visits = visits[~visits["code"].str.startswith("401", na=False)]
    visits.to_csv(tmp_path / "later.csv", index=False)
    medcas_jax.Model(model.run).save(tmp_path / "run")
    assert medcas_jax.load(tmp_path / "run").run.profile == model.run.profile
    flags = [f"--run={tmp_path}/run", f"--data={tmp_path}/later.csv", f"--out={tmp_path}/out"]
    assert eval_medcas.main(flags) == 0
    found = json.loads((tmp_path / "out/metrics.json").read_text())["monitoring"]
    drift = {one["input"]: one for one in found["drift"]}
    assert drift.keys() == {"age", "ward is east", "ward is west", "Essential hypertension (dx:98)"}
    ages = medcas_jax.load_cohort(visits).stays.query("is_row")["age"]
    assert drift["age"]["now"] == pytest.approx(ages.mean(), abs=0.5)
    assert drift["ward is east"]["now"] == pytest.approx(0.8, abs=0.02)
    printed, page = capsys.readouterr().out, (tmp_path / "out/report.html").read_text()
    assert f": {found['observed_expected']:.2f} (" in printed
    for text in (f"Verdict: {found['verdict']}. ", *drift):
        assert text in printed and text in page
