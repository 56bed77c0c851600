import dataclasses
import json
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import notes_baseline
from medcas_jax.errors import UserError
from notes_baseline.commands import eval_notes, predict_notes, train_notes
from notes_baseline.models.features import Inputs
from notes_baseline.models.model import fit_model
from notes_baseline.models.runs import load_run
from notes_baseline.models.scorers import Calibration
from notes_baseline.settings import CLASSIFIERS, PAPER_FEATURES, Cell
from notes_baseline.study.results import write_scores
from notes_baseline.topics import NoteTopics
from tests.notes.corpus import SMALL_FLAGS, data_flag, dataset_of, few_settings, labelled_notes, search_of

FIXTURE = Path(__file__).parent.parent / "fixtures" / "notes_format_1"
QUICK = [*SMALL_FLAGS, "--jobs=1"]


@pytest.fixture(autouse=True)
def small_search():
    with few_settings():
        yield


def predict(run, data, folder):
    assert predict_notes.main([f"--run={run}", data, f"--out={folder / 'risks.csv'}", "--overwrite"]) == 0
    return pd.read_csv(folder / "risks.csv", dtype={"patient_id": str}, keep_default_na=False)


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_the_study_writes_every_table_and_quotes_no_note(tmp_path, capsys):
    table = labelled_notes(240, notes_per_patient=6)
    # One patient's name passes min_df, and would top Figure 1.
    for patient in ("p0000", "p0001", "p0002"):
        table.loc[table["patient_id"] == patient, ["text", "readmitted"]] = [
            f"zebedee{'xyz'[int(patient[-1])]}",
            1,
        ]
    table.loc[30:35, "text"] = ""
    out = tmp_path / "out"
    assert eval_notes.main([data_flag(tmp_path, table), f"--out={out}", "--models=lr", *QUICK]) == 0
    results, page = pd.read_csv(out / "results.csv"), (out / "report.html").read_text()
    assert tuple(results["features"]) == PAPER_FEATURES
    assert ((results["auc_low"] < results["auc"]) & (results["auc"] < results["auc_high"])).all()
    assert pd.read_csv(out / "split.csv")["split"].value_counts().to_dict() == {"train": 28, "test": 12}
    assert stat.S_IMODE((out / "split.csv").stat().st_mode) == 0o600
    for part in (
        "Table 1",
        "Table 2",
        "Figure 1",
        "Likeliest words",
        "Note lengths",
        "ROC",
        "relapse",
        "a rare word",
    ):
        assert part in page
    assert "zebedee" not in page
    assert not any(note[:25] in page for note in table["text"][40:])
    assert "--repeats=100" in capsys.readouterr().out


def test_the_papers_preset_sweeps_topics_and_shows_its_own_intervals(tmp_path, monkeypatch):
    monkeypatch.setattr("notes_baseline.study.sweep.SWEEP_TOPICS", (2, 3))
    flags = ["--preset=paper", "--topic_sweep", "--models=svm", "--features=lda", "--folds=2", "--jobs=1"]
    assert (
        eval_notes.main(
            [data_flag(tmp_path, labelled_notes(120)), f"--out={tmp_path}/out", "--min_df=3", *flags]
        )
        == 0
    )
    saved = metrics(tmp_path / "out")
    sweep = pd.DataFrame(saved["topic_sweep"])
    assert (saved["repeats"], sweep.shape) == (100, (3, 2))
    assert saved["settings"]["topics"] == int(sweep.mean().idxmax())
    assert "repeats_low" in pd.read_csv(tmp_path / "out" / "results.csv")


def test_notes_without_demographics_give_chance_for_those_and_a_sound_study(tmp_path):
    table = labelled_notes(120, strength=1)[["patient_id", "visit_id", "text", "readmitted"]]
    flags = ["--features=demographics,demographics+tfidf+prpa", "--folds=2", "--min_df=3", "--jobs=1"]
    assert eval_notes.main([data_flag(tmp_path, table), f"--out={tmp_path / 'out'}", *flags]) == 0
    aucs = pd.read_csv(tmp_path / "out" / "results.csv")["auc"]
    assert (aucs[:4] == 0.5).all()
    assert (aucs[4:] > 0.9).all()


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_a_saved_model_reloads_to_the_same_probabilities_and_explains_them(tmp_path, model):
    table, run = labelled_notes(150, strength=0.95), tmp_path / "run"
    flags = [f"--model={model}", "--features=demographics+tfidf", "--folds=2", "--min_df=3", "--jobs=1"]
    assert train_notes.main([data_flag(tmp_path, table), f"--out={run}", *flags]) == 0
    is_test = pd.read_csv(run / "split.csv")["split"] == "test"
    risks = predict(run, data_flag(tmp_path, table[is_test].drop(columns="readmitted"), "new.csv"), tmp_path)
    np.testing.assert_allclose(risks["p_readmit"], load_run(run).held_out.probabilities, rtol=1e-12)
    relapsed = table["text"][is_test].str.contains("relapse").to_numpy()
    assert risks["p_readmit"][relapsed].mean() > 0.5 > 0.25 > risks["p_readmit"][~relapsed].mean()
    named = [
        risks["words_raising"][relapsed].str.startswith("relapse").mean(),
        risks["words_lowering"][~relapsed].str.startswith("stable").mean(),
    ]
    # Either word tells all, so trees may use only one.
    assert (max if model == "xgb" else min)(named) > 0.8


@pytest.mark.parametrize("model", ["lr", "svm"])
def test_probabilities_are_calibrated_on_new_patients(model):
    fitted = fit_model(search_of(labelled_notes(800)), Cell("tfidf", model))
    fresh = labelled_notes(2000, seed=1)
    fresh["p"] = fitted.probabilities(Inputs.of(dataset_of(fresh)))
    by_hint = fresh.groupby(fresh["text"].str.contains("relapse"))[["p", "readmitted"]].mean()
    np.testing.assert_allclose(by_hint["p"], by_hint["readmitted"], atol=0.06)


def test_scores_without_signal_give_the_base_rate():
    labels = np.array([1, 0, 0, 0] * 10)
    for scores in (np.zeros(40), -labels * 1.0):
        np.testing.assert_allclose(Calibration.fit(scores, labels).probabilities(scores), 0.25, atol=1e-3)


@pytest.mark.parametrize("model", ["lr", "xgb"])
def test_a_run_of_format_1_opens_to_the_same_probabilities(tmp_path, model):
    risks = predict(FIXTURE / model, f"--data={FIXTURE / 'notes.csv'}", tmp_path)
    expected = pd.read_csv(FIXTURE / model / "risks.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(risks[expected.columns], expected, rtol=1e-6)


def test_odd_notes_get_a_sound_risk_and_ids_stay_text(tmp_path, capsys):
    table = pd.DataFrame(
        {"patient_id": ["007", "=cmd()", "x"], "visit_id": 1, "text": ["", "qqq \u4f60\u597d", "relapse"]}
    )
    risks = predict(FIXTURE / "lr", data_flag(tmp_path, table), tmp_path)
    assert risks["patient_id"].tolist() == ["007", "'=cmd()", "x"]
    assert 0 < risks["p_readmit"][0] == risks["p_readmit"][1] < risks["p_readmit"][2] < 1
    assert (risks.iloc[:2, 3:7] == "").all(axis=None)
    assert risks["known_words"].tolist() == [0, 0, 1]
    printed = capsys.readouterr()
    assert "The data has no age" in printed.err and "2 notes have no known word" in printed.out
    assert stat.S_IMODE((tmp_path / "risks.csv").stat().st_mode) == 0o600


def test_a_saved_model_is_scored_on_patients_that_it_did_not_learn_from(tmp_path):
    table, run = labelled_notes(150), tmp_path / "run"
    data = data_flag(tmp_path, table)
    assert train_notes.main([data, f"--out={run}", "--features=tfidf", *QUICK]) == 0
    other = data_flag(tmp_path, labelled_notes(60, seed=1), "other.csv")
    for name, flags in {"own": [], "same": [data], "other": [other]}.items():
        assert eval_notes.main([f"--run={run}", f"--out={tmp_path / name}", *flags]) == 0
    assert metrics(run)["test"] == metrics(tmp_path / "own")["test"] == metrics(tmp_path / "same")["test"]
    assert metrics(tmp_path / "other")["cohort"]["visits"] == 60


def edit(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new, 1))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda run: edit(run / "model.json", b'"format": 1', b'"format": 3'), "Upgrade medcas"),
        (lambda run: edit(run / "model.json", b'"slope": ', b'"slope": -'), "damaged"),
        (lambda run: edit(run / "model.json", b"{", b""), "damaged"),
        (lambda run: edit(run / "model.npz", b"relapse", b"relapsx"), "damaged"),
        (lambda run: (run / "model.npz").unlink(), "damaged"),
        (shutil.rmtree, "holds no notes model"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(tmp_path, capsys, harm, message):
    harm(shutil.copytree(FIXTURE / "lr", tmp_path / "run"))
    flags = [
        f"--run={tmp_path / 'run'}",
        f"--data={FIXTURE / 'notes.csv'}",
        f"--out={tmp_path / 'risks.csv'}",
    ]
    assert predict_notes.main(flags) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "risks.csv").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--models=forest", "choose from lr"),
        ("--features=tfidf+bert", "Join any of"),
        ("--min_df=500", "lower --min_df"),
        ("--folds=90", "lower --folds"),
        ("--run=somewhere", "belongs to a study"),
    ],
)
def test_a_mistake_is_named_and_blocks_no_corrected_command(tmp_path, capsys, flag, message):
    assert (
        eval_notes.main([data_flag(tmp_path, labelled_notes()), f"--out={tmp_path / 'out'}", *QUICK, flag])
        == 2
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out" / ".unfinished").exists()


def test_predictions_replace_no_input_that_a_glob_names(tmp_path, capsys):
    notes = shutil.copy(FIXTURE / "notes.csv", tmp_path)
    flags = [f"--run={FIXTURE / 'lr'}", f"--data={tmp_path}/*.csv", f"--out={notes}", "--overwrite"]
    assert predict_notes.main(flags) == 2
    assert "which is an input" in capsys.readouterr().err


def test_real_notes_scored_by_a_model_of_simulated_ones_are_not_called_simulated(tmp_path):
    run = dataclasses.replace(load_run(FIXTURE / "lr"), simulated=True)
    assert "learned from simulated notes" in write_scores(tmp_path, run, dataset_of(labelled_notes(40)), 0)[1]
    assert "notes are simulated" not in (tmp_path / "report.html").read_text()


def test_without_gensim_topics_are_refused_with_the_way_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "gensim", None)
    with pytest.raises(UserError, match=r"python -m notes_baseline\.install_gensim"):
        notes_baseline.fit("absent.csv", out=tmp_path / "model")
    with pytest.raises(UserError, match="needs gensim"):
        NoteTopics().fit(["a note"])
