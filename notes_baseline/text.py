"""A note's text as features: TF-IDF with the paper's preprocessing and pruning, or a pretrained encoder's."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_is_fitted

from medcas_jax.inputs.text_encoder import EncoderRecord, TextEncoder, open_encoder
from medcas_jax.inputs.words import Notes, Texts, WordCounts, count_words, prune, stop_list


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
        # As `TfidfTransformer` smooths it. That would copy all the counts twice.
        frequency = WordCounts(sparse.csr_array(counts.frequencies()[None]), counts.words).over(
            self.vocabulary_
        )
        self.idf_ = np.log((1 + counts.matrix.shape[0]) / (1 + frequency.toarray()[0])) + 1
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


class NoteVectors(NamedTuple):
    """Notes by dimensions, encoded once so that each fold is a slice, and the encoder that they are from."""

    matrix: np.ndarray
    encoder: EncoderRecord

    @classmethod
    def of(cls, notes: Texts, encoder: TextEncoder) -> Self:
        return cls(encoder.embed(notes["text"] if isinstance(notes, pd.DataFrame) else notes), encoder.record)


class NoteEncoder(TransformerMixin, BaseEstimator):
    """A pretrained encoder's vector of each whole note, centred, and on average as long as one of TF-IDF.

    Args:
        name: The encoder's folder, or its name on the Hugging Face Hub.

    Attributes:
        encoder_: Which encoder that was, as an array of one record. No other is taken afterwards.
    """

    learned = ("encoder_", "mean_", "scale_")

    def __init__(self, name: str | None) -> None:
        self.name = name

    def fit(self, notes: Texts | NoteVectors, y: object = None) -> Self:
        vectors = notes if isinstance(notes, NoteVectors) else NoteVectors.of(notes, open_encoder(self.name))
        written = vectors.matrix[vectors.matrix.any(axis=1)]
        written = written if len(written) else vectors.matrix
        self.encoder_, self.mean_ = np.array([vectors.encoder]), written.mean(axis=0, dtype=np.float64)
        self.scale_ = np.array(np.sqrt(written.var(axis=0, dtype=np.float64).sum()) or 1.0)
        return self

    def transform(self, notes: Texts | NoteVectors) -> np.ndarray:
        """Returns notes by dimensions. An empty note is a row of zeros, as the average one is."""
        check_is_fitted(self)
        if not isinstance(notes, NoteVectors):
            notes = NoteVectors.of(notes, open_encoder(self.name, self.encoder_[0]))
        return (notes.matrix - self.mean_) / self.scale_ * notes.matrix.any(axis=1, keepdims=True)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        return np.array([f"encoder {number + 1}" for number in range(len(self.mean_))], dtype=object)
