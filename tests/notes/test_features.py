import numpy as np
import pandas as pd
import pytest
from gensim.models import LdaModel
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from medcas_jax.errors import UserError
from medcas_jax.inputs import words as text
from medcas_jax.inputs.words import count_words, tokenize
from notes_baseline.demographics import Demographics, PriorAdmissions, category
from notes_baseline.text import NoteTfidf
from notes_baseline.topics import NoteTopics
from tests.notes.corpus import FILLER, labelled_notes


def test_tokens_are_lower_case_without_punctuation_and_with_num():
    note = "Pt. DOESN'T sleep; Li 0.8, 20mg b.i.d.\non 3/4/2016 (self-harm) na\u0308ive"
    expected = "pt doesnt sleep li NUM NUM mg b i d on NUM self harm n\u00e4ive"
    assert " ".join(tokenize(note)) == expected


@given(st.text())
def test_any_text_is_counted_token_for_token(note):
    assert count_words([note, None]).matrix.sum(axis=1).tolist() == [len(tokenize(note)), 0]


@given(st.text(st.characters(codec="ascii")))
def test_plain_text_splits_as_it_does_beside_other_letters(note):
    assert (
        [*tokenize(note), "\u00e9"]
        == tokenize(note + " \u00e9")
        == tokenize(note + " \u00e9", by_script=False)
    )


def test_tfidf_of_sliced_counts_equals_scikit_learns():
    notes = labelled_notes()["text"] + " no the everywhere" + np.resize([" not", " the", " rare"], 200)
    counts = count_words(notes)
    reference = TfidfVectorizer(min_df=10, max_df=0.9, stop_words="english").fit(notes[:150])
    ours = NoteTfidf(paper_stop_list=True).fit(counts[:150])
    assert list(ours.get_feature_names_out()) == list(reference.get_feature_names_out())
    np.testing.assert_allclose(
        ours.transform(counts[150:]).toarray(), reference.transform(notes[150:]).toarray()
    )


def test_negations_are_kept_and_numbers_stopped_outside_the_papers_preset():
    notes = ["never alone the 1", "never alone the 2", "other words"]
    assert list(NoteTfidf(min_df=2).fit(notes).vocabulary_) == ["alone", "never"]
    assert list(NoteTfidf(min_df=2, paper_stop_list=True).fit(notes).vocabulary_) == ["NUM"]


@pytest.mark.parametrize("transformer", [NoteTfidf(), NoteTopics()])
def test_a_corpus_too_small_for_min_df_is_named(transformer):
    with pytest.raises(UserError, match="min_df"):
        transformer.fit(["one note", "another note", ""])


def test_a_vocabulary_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(text, "MAX_VOCABULARY", 5)
    with pytest.raises(UserError, match="the limit is 5"):
        NoteTfidf().fit(labelled_notes()["text"])


@pytest.fixture(scope="module")
def themed():
    """Notes that each draw on one of two vocabularies, and topics fitted to them."""
    rng = np.random.default_rng(0)
    notes = [" ".join(rng.choice(FILLER[30 * (n % 2) :][:30], 40)) for n in range(120)]
    return notes, NoteTopics(num_topics=2).fit(notes)


def test_topics_find_planted_themes(themed):
    notes, topics = themed
    first = topics.transform(notes)[:, 0]
    assert abs(first[::2].mean() - first[1::2].mean()) > 0.9


def test_a_notes_topics_are_the_same_alone_or_in_any_batch(themed):
    notes, topics = themed
    mixed = [notes[0] + " " + notes[1][:60], "", "wholly unknown words", *notes[:5]]
    together = topics.transform(mixed)
    np.testing.assert_array_equal(together, topics.transform(mixed[::-1])[::-1])
    np.testing.assert_array_equal(together, np.vstack([topics.transform([note]) for note in mixed]))
    np.testing.assert_allclose(together[1:3], 0.5)


def test_inference_agrees_with_gensims(themed):
    notes, topics = themed
    note = notes[0] + " " + notes[1][:90]
    model = LdaModel(num_topics=2, id2word=dict(enumerate(topics.vocabulary_)), random_state=0)
    model.expElogbeta = topics.word_weights_.T
    counts = count_words([note]).over(topics.vocabulary_)
    (gamma,), _ = model.inference([list(zip(counts.indices, counts.data, strict=True))])
    np.testing.assert_allclose(topics.transform([note])[0], gamma / gamma.sum(), atol=1e-3)


def test_demographics_are_13_columns_imputed_and_scaled_from_training_notes():
    train = pd.DataFrame({"age": [20, 80, None], "charlson": [0, 2, None], "sex": ["F", "M", "M"]})
    fitted = Demographics().fit(train)
    rows = fitted.transform(
        pd.DataFrame({"age": [65, None, 120], "charlson": [1, None, 9], "sex": ["f", None, "M"]})
    )
    assert rows.shape == (3, 13) == (3, len(fitted.get_feature_names_out()))
    # The index runs from 0 to 2 + 4 points for age; 65 years are worth 2.
    np.testing.assert_allclose(rows[:, :4], [[0.75, 3 / 6, 1, 0], [0.5, 0.5, 1 / 3, 2 / 3], [1, 1, 0, 1]])
    assert not rows[:, 4:].any()


@pytest.mark.parametrize(
    ("column", "spelled", "level"),
    [
        ("race", "BLACK/AFRICAN AMERICAN", "African-American"),
        ("race", "Caucasian", "White"),
        ("race", "ASIAN - CHINESE", "Asian"),
        ("race", "HISPANIC OR LATINO", "other"),
        ("race", "PATIENT DECLINED TO ANSWER", "unknown"),
        ("insurance", "Government", "public"),
        ("insurance", "public Medicare", "Medicare"),
        ("insurance", "Self Pay", "other"),
        ("insurance", None, "not recorded"),
    ],
)
def test_sources_spellings_reach_the_papers_levels(column, spelled, level):
    assert category(pd.DataFrame({column: [spelled]}), column).tolist() == [level]


def test_the_transformers_work_in_a_users_pipeline():
    table = labelled_notes(150, strength=1)
    features = make_column_transformer(
        (NoteTfidf(min_df=3), "text"),
        (NoteTopics(num_topics=3, min_df=3, passes=1), "text"),
        (Demographics(), ["age", "sex", "charlson"]),
        (PriorAdmissions(), ["prior_admissions"]),
    )
    pipeline = make_pipeline(features, LogisticRegression())
    assert cross_val_score(clone(pipeline), table, table["readmitted"], cv=2, scoring="roc_auc").min() > 0.9
    assert "notetfidf__relapse" in features.fit(table).get_feature_names_out()


@pytest.mark.parametrize(
    ("note", "words"),
    [
        ("患者失眠。CT正常", "患 患者 者 者失 失 失眠 眠 ct 正 正常 常"),
        ("うつ、ケアー", "う うつ つ ケ ケア ア アー ー"),
        ("ซึมเศร้า", "ซึ ซึม ม มเ เ เศ ศ ศร้ ร้ ร้า า"),
        ("우울증이", "우 우울 울 울증 증 증이 이"),
        ("रोगी को बुखार", "रोगी को बुखार"),
    ],
)
def test_every_script_is_split_into_parts_that_recur(note, words):
    assert tokenize(note) == words.split()


def test_a_word_inside_unspaced_chinese_is_learned():
    rng = np.random.default_rng(0)
    labels = np.arange(120) % 2
    filler = ["".join(map(chr, rng.integers(0x4E00, 0x4E80, 30))) for _ in labels]
    notes = [
        text[:9] + ("稳定", "复发")[label] + text[9:] for text, label in zip(filler, labels, strict=True)
    ]
    pipeline = make_pipeline(NoteTfidf(), LogisticRegression())
    assert cross_val_score(pipeline, notes, labels, cv=2, scoring="roc_auc").min() > 0.95
