"""TF-IDF of notes, with the paper's preprocessing and pruning."""

from typing import Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_is_fitted

from medcas_jax.inputs.words import Notes, count_words, prune, stop_list


class NoteTfidf(TransformerMixin, BaseEstimator):
    """TF-IDF of notes, with the paper's preprocessing and pruning.

    Args:
        min_df: The fewest notes that a word must be in.
        max_df: The largest share of notes that a word may be in.
        paper_stop_list: See `stop_list`.
        by_script: See `tokenize`.
    """

    learned = ("vocabulary_", "idf_")

    def __init__(
        self, min_df: int = 10, max_df: float = 0.9, paper_stop_list: bool = False, by_script: bool = True
    ) -> None:
        self.min_df = min_df
        self.max_df = max_df
        self.paper_stop_list = paper_stop_list
        self.by_script = by_script

    def fit(self, notes: Notes, y: object = None) -> Self:
        counts = count_words(notes, self.by_script)
        self.vocabulary_ = prune(counts, self.min_df, self.max_df, stop_list(self.paper_stop_list))
        self.idf_ = TfidfTransformer().fit(counts.over(self.vocabulary_)).idf_
        return self

    def transform(self, notes: Notes) -> sparse.csr_array:
        """Returns notes by words. A note with no known word is a row of zeros."""
        check_is_fitted(self)
        weights = count_words(notes, self.by_script).over(self.vocabulary_).astype(np.float64)
        weights.data *= self.idf_[weights.indices]
        return normalize(weights, copy=False)

    def fit_transform(self, notes: Notes, y: object = None) -> sparse.csr_array:
        counts = count_words(notes, self.by_script)
        return self.fit(counts).transform(counts)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        return self.vocabulary_
