import functools
import stat
from pathlib import Path

import pandas as pd
import pytest

import medcas_jax
from medcas_jax import CohortRules
from medcas_jax.commands import predict_medcas
from tests.browser import browser  # noqa: F401

PAPER_RUN = Path(__file__).resolve().parents[1] / "fixtures" / "medcas_format_1" / "paper"
MARKUP = '=cmd|"<img src=x onerror=alert(1)>"'


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out={data}", "--overwrite"], "is an input"),
        (["--out={data}", "--overwrite", "--data={data.parent}/*.csv"], "is an input"),
        (["--out={run}/split.csv", "--overwrite"], "is an input"),
        (["--out={tmp}/old_weeks.csv"], "in the way"),
        (["--out={tmp}/old.csv", "--as_of=2022-01-01"], "old_weeks.csv is in the way"),
        (["--out={tmp}/new.txt"], "FILE.csv"),
        (["--out={tmp}/new.html"], "--patient=ID"),
        (["--out={tmp}/new.html", "--patient=1"], "no patient '1'"),
        (["--out={tmp}/new.csv", "--limit=5"], "--limit is for a call list"),
        (["--out={tmp}/new.csv", "--in_hospital"], "Give --as_of"),
        (["--out={tmp}/new.parquet", "--as_of=2022-01-01", "--within_days=0"], "--within_days is for"),
        (["--out={tmp}/new.html", "--as_of=2022-01-01", "--limit=501"], "up to 500"),
        (["--out={tmp}/old_weeks.csv", "--as_of=2022-01-01", "--skip={tmp}/old_weeks.csv"], "is an input"),
        (["--out={tmp}/new.csv", "--reasons=some"], "--reasons"),
        (["--out={tmp}/new.csv", "--as_of=soon"], "Give a date"),
        (["--out={tmp}/new.csv", "--run={tmp}"], "no run.json"),
    ],
)
def test_mistakes_get_a_message_and_change_nothing(flags, message, run_folder, visits_file, tmp_path, capsys):
    (tmp_path / "old_weeks.csv").write_text("kept")
    before = visits_file.read_bytes()
    flags = [flag.format(data=visits_file, run=run_folder, tmp=tmp_path) for flag in flags]
    assert predict_medcas.main([f"--run={run_folder}", f"--data={visits_file}", *flags]) == 2
    assert message in capsys.readouterr().err
    assert visits_file.read_bytes() == before and [path.read_text() for path in tmp_path.iterdir()] == [
        "kept"
    ]


def test_ids_and_labels_stay_text_in_private_files(predict, visits, model, tmp_path, browser):  # noqa: F811
    patient = model.predict(visits).dropna(subset="earlier_visit_2")["patient_id"].iloc[0]
    own = visits[visits["patient_id"] == patient]
    own = own.assign(patient_id=MARKUP, visit_id="@" + own["visit_id"], code_group=MARKUP + own["code"])
    assert predict(data=own.drop(columns="code_group"))["earlier_visit_1"][0].startswith("'@")
    row = predict(data=own).iloc[0]
    assert row["patient_id"] == f"'{MARKUP}"
    assert row["reason_label_1"].startswith(f"'{MARKUP}")
    predict(f"--patient={MARKUP}", data=own, out="out.html")
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "out.html").as_uri())
    assert page.inner_text("h1") == f"Patient {MARKUP}" and not page.locator("img, script").count()
    assert page.locator("figure").count() == 2 and len(requests) == 1
    assert page.inner_text(".figures strong") == f"{row['p_30d']:.0%}"
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("out*")} == {0o600}


def test_a_page_says_when_its_forecast_is_not_current(predict_baseline, visits, baseline):
    calls = baseline.predict(visits, as_of="2022-06-30")
    for patient, text in (
        (calls["patient_id"].iloc[0], "still at home on"),
        (calls["patient_id"].iloc[-1], "longer than"),
    ):
        assert text in predict_baseline(f"--patient={patient}", "--as_of=2022-06-30", out="out.html")
    dead = visits.query("death_time > discharge_time")["patient_id"].iloc[0]
    assert "The patient is dead" in predict_baseline(f"--patient={dead}", out="out.html")


def test_meds_predictions_label_every_discharge_that_was_followed_long_enough(predict_baseline, visits):
    numbered = visits.assign(patient_id=visits["patient_id"].str[1:].astype(int))
    stays = medcas_jax.load_cohort(numbered).stays.query("is_row")
    risks = predict_baseline("--reasons=0", "--all_visits", data=numbered)["p_90d"].to_numpy()
    kept = stays["death_time"].notna() | (
        stays["followup_end"] - stays["discharge_time"] >= pd.Timedelta(days=90)
    )
    labels = (stays["next_stay"] >= 0) & (stays["days"] <= 90)
    found = predict_baseline("--meds_days=90", data=numbered, out="out.parquet")
    assert not kept.all() and 0.1 < found["boolean_value"].mean() < 0.5
    assert list(found["subject_id"]) == list(stays["patient_id"][kept].astype(int))
    assert list(found["boolean_value"]) == list(labels[kept])
    assert list(found["predicted_boolean_probability"]) == pytest.approx(list(risks[kept]), abs=1e-5)


@pytest.mark.parametrize(
    ("options", "filled", "empty"),
    [
        ({"model": "frequent"}, ["group_1"], ["p_30d", "expected_days", "earlier_visit_1"]),
        ({"model": "lace"}, ["p_30d"], ["group_1", "p_death_365d", "expected_days"]),
        (
            {"model": "constant", "rules": CohortRules(horizon_days=60)},
            ["p_30d", "p_by_horizon"],
            ["p_90d", "p_death_365d"],
        ),
        (PAPER_RUN, ["group_1", "expected_days"], ["p_30d", "reason_code_1"]),
    ],
)
def test_what_a_method_cannot_give_is_empty(options, filled, empty, predict, visits, baseline, tmp_path):
    folder = options
    if options != PAPER_RUN:
        folder = medcas_jax.Model(medcas_jax.fit(visits, **options).run).save(tmp_path / "run")
    predict = functools.partial(predict, "--allow_changes=codes", folder=folder)  # The paper's run knows few.
    found = predict()
    assert found[filled].notna().all(axis=None) and found[empty].isna().all(axis=None)
    at_home = set(baseline.predict(visits, as_of="2022-06-30")["patient_id"])
    assert set(predict("--as_of=2022-06-30")["patient_id"]) == at_home
    assert "Stays" in predict(f"--patient={found['patient_id'][0]}", out="out.html")
    scores = medcas_jax.load(folder).evaluate(visits, allow_changes="codes")["estimate"]
    assert scores.notna()["auc_30d"] == ("p_30d" in filled)


def test_a_page_does_not_try_every_code_of_a_very_long_record(predict_baseline, monkeypatch):
    flag = f"--patient={predict_baseline()['patient_id'][0]}"
    monkeypatch.setattr("medcas_jax.prediction.reasons.BUDGET_STAYS", 0)
    page = predict_baseline(flag, out="page.html")
    assert "too long to try every code" in page
