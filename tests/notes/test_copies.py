"""Nobody is scored on what the model learned from, and a saved model holds nobody's own words."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from notes_baseline.commands import train_notes
from notes_baseline.models.runs import load_run
from notes_baseline.settings import Cell
from notes_baseline.splits import split_notes
from tests.notes.corpus import SMALL_FLAGS, data_flag, dataset_of, labelled_notes, search_of

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "notes_format_1"


def train(folder, table, *flags):
    flags = [data_flag(folder, table), f"--out={folder / 'run'}", *SMALL_FLAGS, "--jobs=1", *flags]
    assert train_notes.main(flags) == 0
    return load_run(folder / "run")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    table, folder = labelled_notes(200), tmp_path_factory.mktemp("trained")
    table["text"] = "Na\u00efve patient's note:\n" + table["text"]
    table.loc[:14, "patient_id"] = "p0000"
    table.loc[:19, "text"] += " zebedee"
    table.loc[20:39, "text"] = table["text"][20] + " quincey"
    table.loc[40:59, "text"] = "See the letter."
    splits = (np.isin(table.index, split_notes(dataset_of(table), seed).train) for seed in range(20))
    seed, is_train = next((seed, rows) for seed, rows in enumerate(splits) if rows[0] and rows[20])
    run = train(folder, table, f"--seed={seed}")
    return table, is_train, run, folder / "run"


@pytest.mark.parametrize(
    "export",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: f"\ufeff {text.upper().replace(' ', '  ')}\t",
        lambda text: unicodedata.normalize("NFD", text).replace("'", "\u2019"),
        lambda text: f"2031-01-05 {text}",
    ],
)
def test_another_export_of_the_training_notes_is_known(trained, export):
    table, is_train, run, _ = trained
    dataset = dataset_of(table.assign(text=table["text"].map(export)))
    np.testing.assert_array_equal(run.predict(dataset)["in_training"], is_train)
    np.testing.assert_array_equal(run.unseen(dataset), np.flatnonzero(~is_train))


def test_a_training_note_is_known_under_new_ids_and_a_form_is_not(trained):
    table, is_train, run, _ = trained
    known = run.learned_from(dataset_of(table.assign(patient_id="new" + table["patient_id"])))
    np.testing.assert_array_equal(known, is_train & (table["text"] != "See the letter."))


def test_a_saved_model_holds_no_word_of_a_few_patients_or_of_one_copied_note(trained):
    table, is_train, run, folder = trained
    assert all(table["text"][is_train].str.contains(name).sum() > 11 for name in ("zebedee", "quincey"))
    saved = b"".join(path.read_bytes() for path in folder.iterdir())
    assert b"zebedee" not in saved and b"quincey" not in saved
    assert "relapse" in run.model.transformers["tfidf"].vocabulary_


def test_the_saved_model_is_a_pipeline_that_predicts_and_can_be_fitted_again(trained):
    table, _, run, _ = trained
    pipeline = run.model.pipeline
    risks = run.predict(dataset_of(table))["p_readmit"]
    np.testing.assert_allclose(pipeline.predict_proba(table)[:, 1], risks, rtol=1e-12)
    assert "tfidf__relapse" in pipeline[:-1].get_feature_names_out()
    fresh = labelled_notes(120, seed=1, strength=1)
    assert clone(pipeline).fit(fresh, 1 - fresh["readmitted"]).score(fresh, 1 - fresh["readmitted"]) > 0.9


def test_a_cohort_too_small_to_share_a_word_still_trains(tmp_path, capsys):
    run = train(tmp_path, labelled_notes(60, notes_per_patient=5), "--folds=2")
    assert run.model.cell.features == "demographics+prpa"
    assert "11 training patients" in capsys.readouterr().out
    assert (
        train_notes.main(
            [data_flag(tmp_path, labelled_notes()), f"--out={tmp_path}", "--min_df=500", "--jobs=1"]
        )
        == 2
    )
    assert "lower --min_df" in capsys.readouterr().err
    assert run.predict(dataset_of(labelled_notes(3)))["p_readmit"].between(0, 1).all()


def test_copies_cross_no_split_or_fold_and_give_chance_on_noise():
    originals = labelled_notes(150, strength=0.5)
    table = labelled_notes(600).assign(
        text=[text.title() if n % 2 else text for n, text in enumerate(originals["text"].repeat(4))],
        readmitted=originals["readmitted"].repeat(4).to_numpy(),
    )
    search = search_of(table)
    place = pd.Series(search.folds, search.split.train).reindex(table.index, fill_value=-1)
    assert place.groupby(table.index // 4).nunique().max() == 1
    assert len(search.split.test) == 180
    cell = Cell("tfidf", "lr")
    assert search.trials([cell])[cell].cv_auc.max() < 0.65


@pytest.mark.parametrize("form", ["", "See the letter.", "This page is left blank on purpose. " * 20])
def test_a_form_that_everyone_has_joins_nobody(form):
    table = labelled_notes(200, notes_per_patient=2)
    table.loc[::2, "text"] = form
    assert len(set(dataset_of(table).copies.groups)) == 100


def test_one_copy_moves_nobody_out_of_the_test_notes():
    table = labelled_notes(200)
    before = split_notes(dataset_of(table))
    table.loc[before.train[0], "text"] = table["text"][before.test[0]]
    assert set(split_notes(dataset_of(table)).test) == {before.train[0], *before.test}


def test_a_model_of_format_1_splits_words_as_it_did():
    run = load_run(FORMAT_1 / "lr")
    table = pd.DataFrame({"patient_id": "a", "visit_id": ["1", "2"], "text": ["relapse\u4f60\u597d", ""]})
    risks = run.predict(dataset_of(table))["p_readmit"]
    assert risks[0] == risks[1] == pytest.approx(run.model.pipeline.predict_proba(table)[0, 1])
