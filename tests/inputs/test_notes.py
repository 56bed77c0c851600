"""The discharge note as an input of every method."""

import numpy as np
import pandas as pd
import pytest

import medcas_jax
from medcas_jax.errors import UserError
from medcas_jax.inputs import notes
from medcas_jax.inputs.encoding import encode
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.inputs.words import mark_negated
from medcas_jax.records.loading import load_cohort
from tests.records.invented import hospital


@pytest.fixture(scope="module")
def visits():
    """The notes of those who come back have the same words as the others', in another order."""
    table = hospital()
    is_back = table["patient_id"].duplicated(keep="last")
    text = np.where(is_back, "Denies smoking, reports drinking.", "Denies drinking, reports smoking.")
    return table.assign(text=pd.Series(text).mask(table.index == 0, text[0] + " Jane Doe"))


def test_a_denial_reaches_to_the_end_of_its_clause():
    found = mark_negated("No fever or\nchills but cough. Doesn't smoke\nDrinks")
    assert found == ["no fever", "no or", "no chills", "but", "cough", "no smoke", "drinks"]


def test_a_run_tells_denies_from_reports_and_needs_its_notes(visits, tmp_path):
    medcas_jax.fit(visits, model="counts-logistic", horizon_days=30).save(tmp_path / "run")
    model, first = medcas_jax.load(tmp_path / "run"), visits[visits["visit_id"] == "v0"]
    risks = model.predict(first)["p_30d"].to_numpy()
    assert risks[::3].min() > 3 * risks[1::3].max()
    assert "jane" not in (tmp_path / "run" / "run.json").read_text().lower()
    for changed in (first.drop(columns="text"), first.assign(text="Trinkt nicht.")):
        with pytest.raises(UserError, match="allow_changes=notes"):
            model.predict(changed)
    assert "text" not in load_cohort(visits, inputs="codes").stays
    with pytest.raises(UserError, match="no discharge notes"):
        load_cohort(visits.drop(columns="text"), inputs="codes,notes")


def test_many_words_make_few_features_from_training_notes_alone(visits):
    rng, words = (
        np.random.default_rng(0),
        np.array([a + b + "x" for a in "bcdfghjklmnpqrs" for b in "abcdefghijklmnopqrstuvwxyz"]),
    )
    texts = [" ".join(rng.choice(words, 60)) + " later" * (row >= 200) for row in range(len(visits))]
    cohort = load_cohort(visits.assign(text=[None, *texts[1:]]))
    vocabulary = Vocabulary.learn(cohort, np.arange(200))
    features = encode(cohort, vocabulary).features[:, vocabulary.feature_blocks() == 3]
    assert "later" not in vocabulary.notes.words
    assert features.shape[1] == notes.MOST_NAMED + notes.MOST_DIRECTIONS
    assert not features[0].any()
    np.testing.assert_allclose(features[1:200].mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(features[1:200, notes.MOST_NAMED :].std(axis=0), 0.5, atol=0.01)
    np.testing.assert_array_equal(
        notes.note_features(vocabulary.notes, cohort, np.array([7]))[0], features[7]
    )
