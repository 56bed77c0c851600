"""A pretrained encoder, as MEDCAS's input and in the notes study."""

import os
import shutil
import sys

import numpy as np
import pytest
from sklearn.base import clone

import medcas_jax
import notes_baseline
from medcas_jax.errors import UserError
from medcas_jax.inputs.text_encoder import open_encoder
from notes_baseline.commands import predict_notes
from notes_baseline.settings import feature_sets
from tests.encoders import needs_libraries, table, write_encoder
from tests.notes.corpus import data_flag, few_settings, labelled_notes
from tests.records.invented import hospital

pytestmark = needs_libraries


@pytest.fixture
def folder(tmp_path):
    return write_encoder(tmp_path / "tiny")


def test_a_long_note_is_read_whole_in_windows_and_alike_in_any_batch(folder):
    long = "stable " * 19 + "relapse"
    vectors = open_encoder(folder).embed([long, None, "", "smoking"])
    total = np.array([0, 3, 3, 1, 19, 0, 0]) @ table()  # Three windows of up to 8 words.
    np.testing.assert_allclose(vectors[0], total / np.linalg.norm(total), rtol=1e-5)
    assert not vectors[1:3].any()
    np.testing.assert_array_equal(open_encoder(write_encoder(folder)).embed([long]), vectors[:1])
    assert os.environ["ORT_DISABLE_TELEMETRY"] == os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1"


def test_what_is_no_encoder_is_refused_with_the_remedy(folder, monkeypatch):
    with pytest.raises(UserError, match="is no folder"):
        open_encoder(folder / "mistyped")
    with pytest.raises(UserError, match="a vector for each token"):
        open_encoder(write_encoder(folder, vectors=table()[:, 0]))
    (folder / "model.onnx").write_bytes(b"half")
    with pytest.raises(UserError, match="damaged"):
        open_encoder(folder)
    (folder / "model.onnx").rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="Export it to ONNX"):
        open_encoder(folder)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UserError, match=r"medcas\[text\]"):
        open_encoder(folder)


def test_only_a_name_that_the_user_gives_is_downloaded_and_only_once(tmp_path, monkeypatch):
    open_encoder(write_encoder(tmp_path / "first"))
    snapshot, downloads = tmp_path / "commit", []

    def snapshot_download(name, revision, allow_patterns, local_files_only):
        if not local_files_only:
            downloads.append((name, revision))
            write_encoder(snapshot)
        return snapshot.resolve(strict=True)

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    record = open_encoder("lab/tiny").record
    assert open_encoder("lab/tiny").record == open_encoder(None, record).record == record
    shutil.rmtree(snapshot)
    with pytest.raises(UserError, match="its name to download it"):
        open_encoder(None, record)
    open_encoder("lab/tiny", record)
    assert downloads == [("lab/tiny", None), ("lab/tiny", "commit")]


def test_a_run_learns_from_the_encoder_and_takes_no_other(folder, tmp_path):
    visits = hospital()
    # Every note has both words, so only the encoder, which counts them, can tell the notes apart.
    repeated = np.where(visits["patient_id"].duplicated(keep="last"), "drinking ", "smoking ")
    visits["text"] = np.strings.add("drinking smoking ", np.strings.multiply(repeated, 9))
    medcas_jax.fit(visits, model="counts-logistic", horizon_days=30, text_encoder=folder).save(
        tmp_path / "run"
    )
    model, first = medcas_jax.load(tmp_path / "run"), visits[visits["visit_id"] == "v0"]
    risks = model.predict(first, reasons=0)["p_30d"].to_numpy()
    assert not model.run.vocabulary.notes.words
    assert risks[::3].min() > 3 * risks[1::3].max()
    moved = folder.rename(tmp_path / "moved")
    np.testing.assert_array_equal(model.predict(first, reasons=0, text_encoder=moved)["p_30d"], risks)
    with pytest.raises(UserError, match="not on this machine"):
        model.predict(first)
    with pytest.raises(UserError, match="other files"):
        model.predict(first, text_encoder=write_encoder(tmp_path / "other", seed=1))
    with pytest.raises(UserError, match="no discharge notes"):
        medcas_jax.load_cohort(hospital(), text_encoder=moved)
    with pytest.raises(UserError, match="not among"):
        medcas_jax.load_cohort(visits, text_encoder=moved, inputs="codes")


@few_settings()
def test_a_notes_model_learns_from_the_encoder_and_takes_no_other(folder, tmp_path, capsys):
    notes, run = labelled_notes(strength=1), tmp_path / "run"
    trained = notes_baseline.fit(notes, features="prpa", text_encoder=folder, folds=2, jobs=1, out=run)
    assert trained.table[["features", "auc"]].to_numpy().tolist() == [["encoder+prpa", 1]]
    risks, pipeline = (
        notes_baseline.predict(run, notes)["p_readmit"],
        notes_baseline.load_run(run).model.pipeline,
    )
    np.testing.assert_allclose(pipeline.predict_proba(notes)[:, 1], risks)
    assert (clone(pipeline).fit(notes, notes["readmitted"]).predict(notes) == notes["readmitted"]).all()
    moved = folder.rename(tmp_path / "moved")
    np.testing.assert_array_equal(notes_baseline.predict(run, notes, text_encoder=moved)["p_readmit"], risks)
    write_encoder(folder, seed=1)
    assert predict_notes.main([f"--run={run}", data_flag(tmp_path, notes), f"--out={tmp_path}/risks.csv"])
    assert "other files" in capsys.readouterr().err


def test_a_study_adds_the_encoder_unless_its_features_name_it():
    assert feature_sets(["lda", "tfidf+prpa"], True) == ["lda", "tfidf+prpa", "encoder", "tfidf+encoder+prpa"]
    assert feature_sets(["lda", "encoder"], True) == ["lda", "encoder"]
    with pytest.raises(UserError, match="--text_encoder"):
        feature_sets(["encoder"], False)


def test_a_real_encoder_gives_the_similarities_that_sentence_transformers_documents():
    try:
        encoder = open_encoder("Xenova/all-MiniLM-L6-v2")
    except UserError as error:
        if "could be fetched" not in str(error):
            raise
        pytest.skip("all-MiniLM-L6-v2 is neither cached nor within reach")
    vectors = encoder.embed(
        ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    )
    np.testing.assert_allclose(vectors @ vectors[0], [1, 0.6660, 0.1046], atol=1e-3)
