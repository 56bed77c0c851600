"""LDA topics, learned by gensim and inferred so that a note's topics depend on that note alone."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Self

import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from medcas_jax.inputs.words import Notes, count_words, prune, stop_list
from notes_baseline.install_gensim import require_gensim

# gensim's own limits for inferring one note.
_MAX_STEPS = 50
_TOLERANCE = 1e-3


class NoteTopics(TransformerMixin, BaseEstimator):
    """Each note's share of each LDA topic.

    Args:
        num_topics: How many topics.
        min_df: The fewest notes that a word must be in.
        max_df: The largest share of notes that a word may be in.
        paper_stop_list: See `stop_list`.
        passes: Passes over the notes. gensim's default of one barely beats a unigram model.
        random_state: The seed.
        by_script: See `tokenize`.
        max_notes: Topics and their vocabulary are learned from a random sample of at most so many notes.

    Attributes:
        vocabulary_: (V,) the words.
        word_weights_: (V, K) exp(E[log p(word | topic)]).
        alpha_: (K,) the Dirichlet prior on a note's topics.
    """

    learned = ("vocabulary_", "word_weights_", "alpha_")

    def __init__(
        self,
        num_topics: int = 75,
        min_df: int = 10,
        max_df: float = 0.9,
        paper_stop_list: bool = False,
        passes: int = 5,
        random_state: int = 0,
        by_script: bool = True,
        max_notes: int = 10_000,
    ) -> None:
        self.num_topics = num_topics
        self.min_df = min_df
        self.max_df = max_df
        self.paper_stop_list = paper_stop_list
        self.passes = passes
        self.random_state = random_state
        self.by_script = by_script
        self.max_notes = max_notes

    def fit(self, notes: Notes, y: object = None) -> Self:
        require_gensim()
        from gensim.models import LdaModel  # Slow to import, and a saved model does not need it.

        counts = count_words(notes, self.by_script)
        # Online updates forget early chunks, so a patient's or a year's notes must not arrive together.
        order = np.random.default_rng(self.random_state).permutation(counts.matrix.shape[0])[: self.max_notes]
        counts, num_notes = counts[order], len(order)
        self.vocabulary_ = prune(counts, self.min_df, self.max_df, stop_list(self.paper_stop_list))
        model = LdaModel(
            _Corpus(counts.over(self.vocabulary_)),
            num_topics=self.num_topics,
            id2word=dict(enumerate(self.vocabulary_)),
            passes=self.passes,
            # Chunks are equal, since a short last one would weigh as much as any other.
            chunksize=-(-num_notes // max(4, -(-num_notes // 256))),
            eval_every=None,
            random_state=self.random_state,
        )
        self.word_weights_ = np.ascontiguousarray(model.expElogbeta.T)
        self.alpha_ = model.alpha
        return self

    def transform(self, notes: Notes) -> np.ndarray:
        """Returns notes by topics, each row summing to one. A note with no known word gets the prior."""
        check_is_fitted(self)
        counts = count_words(notes, self.by_script).over(self.vocabulary_)
        weights, alpha = self.word_weights_.astype(np.float64), self.alpha_.astype(np.float64)
        shares = np.empty((counts.shape[0], len(alpha)))
        for row, (start, stop) in enumerate(itertools.pairwise(counts.indptr)):
            shares[row] = _infer(counts.data[start:stop], weights[counts.indices[start:stop]], alpha)
        return shares

    def fit_transform(self, notes: Notes, y: object = None) -> np.ndarray:
        counts = count_words(notes, self.by_script)
        return self.fit(counts).transform(counts)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        return np.array([f"topic {number + 1}" for number in range(len(self.alpha_))], dtype=object)

    def top_words(self, count: int, allowed: np.ndarray | None = None) -> list[list[str]]:
        """Returns each topic's likeliest words, of those where the (V,) mask `allowed` holds."""
        rows = slice(None) if allowed is None else allowed
        order = np.argsort(-self.word_weights_[rows], axis=0, kind="stable")[:count]
        return self.vocabulary_[rows][order.T].tolist()


def _infer(counts: np.ndarray, weights: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """The variational E step for one note of W distinct words, with (W, K) `weights`.

    gensim starts it from random values, which makes a note's topics depend on the notes before it.
    """
    counts, gamma = counts.astype(np.float64), np.ones_like(alpha)
    for _ in range(_MAX_STEPS):
        theta = np.exp(special.digamma(gamma))  # Its normaliser cancels in the next line.
        previous, gamma = gamma, alpha + theta * ((counts / (weights @ theta + 1e-100)) @ weights)
        if np.abs(gamma - previous).sum() < _TOLERANCE * len(alpha):
            break
    return gamma / gamma.sum()


@dataclasses.dataclass(frozen=True)
class _Corpus:
    """Streams counts in gensim's layout, which as one list would take ten times the memory."""

    counts: sparse.csr_array

    def __len__(self) -> int:
        return self.counts.shape[0]

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        columns, values = self.counts.indices, self.counts.data
        for start, stop in itertools.pairwise(self.counts.indptr):
            yield list(zip(columns[start:stop].tolist(), values[start:stop].tolist(), strict=True))
