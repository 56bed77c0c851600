"""What the models learned: Figure 1, the topics, and the sweep over their number."""

import numpy as np
import pandas as pd

from medcas_jax import privacy
from medcas_jax.report import charts
from medcas_jax.report.page import Block, Cell, Chart, PageTable, Section
from notes_baseline.models.model import NotesModel
from notes_baseline.models.scorers import Linear
from notes_baseline.models.search import Search
from notes_baseline.report.terms import describe

_RARE = "(a rare word)"
_RARE_NOTE = (
    f"A word in the notes of fewer than {privacy.FEWEST_PATIENTS} training patients may be a name, "
    "and is not shown."
)


def weights_section(search: Search, model: NotesModel) -> Section:
    """Draws the 20 largest weights of a linear model."""
    columns = _weights(model)
    if "tfidf" in model.transformers:
        words = model.transformers["tfidf"].vocabulary_
        shown = np.where(_is_common(search, words), "\u201c" + words + "\u201d", _RARE)
        columns.loc[columns["block"] == "tfidf", "name"] = shown
    if "lda" in model.transformers:
        names = [f"topic {number}: {words}" for number, words in enumerate(_topic_words(search, 3), 1)]
        columns.loc[columns["block"] == "lda", "name"] = names
    top = columns.loc[columns["weight"].abs().nlargest(20).index]
    caption = (
        f"Figure 1. The {len(top)} largest weights of {describe(model.cell)}. A positive one "
        f"raises the risk. They are associations, not causes. {_RARE_NOTE}"
    )
    return Section(
        "What matters most",
        [Chart(charts.bars(list(top["name"]), top["weight"], "Weight", wide=True), caption)],
    )


def topics_section(search: Search, model: NotesModel, sweep: pd.DataFrame | None) -> Section:
    """Lists the topics, with their weights in a linear model that reads them."""
    weights = _weights(model).query("block == 'lda'")["weight"].to_numpy()
    shares, words = search.final_topics()[1][search.split.train].mean(axis=0), _topic_words(search, 8)
    rows: list[list[Cell]] = [
        [str(topic + 1), words[topic], f"{shares[topic]:.1%}", f"{weights[topic]:+.3f}"]
        for topic in np.argsort(-np.abs(weights), kind="stable")
    ]
    note = f"Weights are those of {describe(model.cell)}, largest first. {_RARE_NOTE}"
    blocks: list[Block] = [
        PageTable(["Topic", "Likeliest words", "Share of text", "Weight"], rows, "", note, 2)
    ]
    return Section(
        "Appendix: the topics",
        blocks if sweep is None else [_sweep_table(sweep, search.settings.topics), *blocks],
    )


def _sweep_table(sweep: pd.DataFrame, used: int) -> PageTable:
    return PageTable(
        ["Topics", "Mean", *(f"Seed {number + 1}" for number in sweep)],
        [[topics, aucs.mean(), *aucs] for topics, aucs in sweep.iterrows()],
        "How many topics",
        "Cross-validated AUC of logistic regression on topics alone, on training notes. "
        f"The study uses {used}.",
        strong_rows=np.flatnonzero(sweep.index == used).tolist(),
    )


def _weights(model: NotesModel) -> pd.DataFrame:
    assert isinstance(model.scorer, Linear)
    return model.columns().assign(weight=model.scorer.weights)


def _topic_words(search: Search, count: int) -> list[str]:
    topics, _ = search.final_topics()
    return [", ".join(words) for words in topics.top_words(count, _is_common(search, topics.vocabulary_))]


def _is_common(search: Search, words: np.ndarray) -> np.ndarray:
    """One patient with many stays can bring a name past `min_df`, so words are counted by patient."""
    train = search.split.train
    shared = search.inputs.counts.shared_words(
        search.dataset.copies.groups[train], privacy.FEWEST_PATIENTS, train
    )
    return pd.Index(words).isin(shared)
