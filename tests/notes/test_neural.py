import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from notes_baseline.models import neural
from notes_baseline.settings import WORDS, Cell
from notes_baseline.study.comparison import run_study
from tests.notes.corpus import FILLER, labelled_notes, search_of


@pytest.mark.parametrize("model", ["lstm", "han"])
def test_a_sequence_model_learns_word_order_that_counts_cannot_show(model, monkeypatch):
    monkeypatch.setattr(neural, "_MAX_EPOCHS", 8)
    table, rng = labelled_notes(600), np.random.default_rng(0)
    phrases = np.where(table["readmitted"], "worse after treatment", "treatment after worse")
    table["text"] = [
        "{} {}. {} {phrase} {}. {} {}.".format(*rng.choice(FILLER[:8], 6), phrase=p) for p in phrases
    ]
    table.loc[0, "text"] = ""
    search = search_of(table)
    cell, labels = Cell(WORDS, model), search.dataset.labels[search.split.test]
    assert run_study(search, [cell], repeats=2).results[cell].auc.estimate > 0.95
    (of_words,) = search.tuned_scores([Cell("tfidf", "lr")]).values()
    assert roc_auc_score(labels, of_words) < 0.65
