import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from medcas_jax.errors import UserError
from notes_baseline.models import logistic
from notes_baseline.models.classifiers import FAMILIES
from notes_baseline.models.estimator import NoteClassifier

LR = FAMILIES["lr"]


def notes_and_labels(count=2000, words=4000):
    """Words as uneven as Zipf's law makes them, beside topic shares and a column that never varies."""
    rng = np.random.default_rng(0)
    places = np.repeat(np.arange(count), 60), rng.zipf(1.2, 60 * count) % words
    text = normalize(sparse.csr_array((np.ones(60 * count), places), (count, words)).sqrt())
    notes = sparse.hstack([text, rng.dirichlet(np.ones(8), count), np.ones((count, 1))], format="csr")
    scores = notes @ rng.normal(0, 2, notes.shape[1])
    return sparse.csr_array(notes), (rng.logistic(size=count) < scores - scores.mean() - 1).astype(int)


def distance(scorer, setting, notes, labels):
    exact = LogisticRegression(alpha=1 / setting["C"], solver="newton-cg", tol=1e-9).fit(notes, labels)
    wanted = exact.decision_function(notes)
    return np.sqrt(np.mean((scorer.scores(notes) - wanted) ** 2)) / np.std(wanted)


@pytest.mark.parametrize("columns", [slice(None), slice(-9, None)], ids=["words", "topics"])
def test_every_penalty_on_the_path_gets_scikit_learns_optimum(columns):
    notes, labels = notes_and_labels()
    notes = notes[:, columns]
    path = list(zip(LR.settings, LR.fit(notes, labels, LR.settings, 0), strict=True))
    for setting, scorer in path[1::4]:
        assert distance(scorer, setting, notes, labels) < 0.02, setting


@pytest.mark.parametrize("strength", [0.01, 100])
def test_a_model_that_is_saved_is_nearer_still(strength):
    notes, labels = notes_and_labels()
    scorer = NoteClassifier("lr", {"C": strength}).fit_scorer(notes, labels)
    assert distance(scorer, {"C": strength}, notes, labels) < 0.002


def test_notes_in_parts_give_the_same_fit(monkeypatch):
    notes, labels = notes_and_labels()
    (whole,) = logistic.fit_path(notes, labels, [1.0])
    monkeypatch.setattr(logistic, "NOTES_AT_ONCE", 300)
    (in_parts,) = logistic.fit_path(notes, labels, [1.0])
    np.testing.assert_allclose(in_parts.scores(notes), whole.scores(notes), atol=1e-6)


def test_a_light_penalty_takes_few_passes_over_the_notes(monkeypatch):
    passes, one_pass = [], logistic._Loss._penalised
    monkeypatch.setattr(logistic._Loss, "_penalised", lambda *given: passes.append(1) or one_pass(*given))
    list(LR.fit(*notes_and_labels(), LR.settings, 0))
    assert len(passes) < 12 * len(LR.settings)


def test_features_that_say_nothing_give_the_base_rate():
    notes, labels = sparse.csr_array(np.tile([0.0, 1.0], (40, 1))), np.arange(40) // 30
    for scorer in LR.fit(notes, labels, LR.settings, 0):
        np.testing.assert_allclose(scorer.scores(notes), np.log(1 / 3))


def test_labels_that_one_feature_gives_away_get_finite_scores():
    labels = np.arange(40) % 2
    notes = sparse.csr_array(1000.0 * labels[:, None])
    for scorer in LR.fit(notes, labels, LR.settings, 0):
        assert np.isfinite(scorer.scores(notes)).all()
        np.testing.assert_array_equal(scorer.scores(notes) > 0, labels)


@pytest.mark.parametrize("labels", [[1, 2], [0, 0], [0, 0.5], [0, np.nan]])
def test_the_estimator_refuses_other_labels_than_0_and_1(labels):
    with pytest.raises(UserError, match="must be 0 or 1"):
        NoteClassifier("lr", {"C": 1}).fit(np.eye(20), labels * 10)
