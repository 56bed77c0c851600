"""The blocks of features, fitted on some notes and joined into a feature set."""

import array
import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from medcas_jax import runtime
from medcas_jax.inputs.words import NOTES_AT_ONCE, WordCounts, count_words
from medcas_jax.storage.arrays import Arrays
from notes_baseline.data.dataset import CODED_INPUTS, NotesDataset
from notes_baseline.demographics import Demographics, PriorAdmissions
from notes_baseline.settings import COUNTED_BLOCKS, ENCODER, SearchSettings
from notes_baseline.text import NoteEncoder, NoteTfidf, NoteVectors
from notes_baseline.topics import NoteTopics


@dataclasses.dataclass(frozen=True, eq=False)
class Inputs:
    """All that the transformers read of some notes, and so all that a worker is sent: no id and no text."""

    coded: pd.DataFrame
    counts: WordCounts
    vectors: NoteVectors | None = None

    @classmethod
    def of(cls, dataset: NotesDataset, by_script: bool = True, vectors: NoteVectors | None = None) -> Inputs:
        counts = dataset.counts if by_script else count_words(dataset.notes, by_script)
        return cls(dataset.notes[list(CODED_INPUTS)], counts, vectors)

    def with_words(self, words: np.ndarray) -> Inputs:
        """Returns the inputs as if the notes had no other words."""
        return dataclasses.replace(self, counts=self.counts.only(words))

    def __getitem__(self, rows: np.ndarray | slice) -> Inputs:
        vectors = self.vectors and self.vectors._replace(matrix=self.vectors.matrix[rows])
        return Inputs(self.coded.iloc[rows], self.counts[rows], vectors)

    def for_block(self, block: str) -> pd.DataFrame | WordCounts | NoteVectors | None:
        return self.counts if block in COUNTED_BLOCKS else self.vectors if block == ENCODER else self.coded


class Blocks:
    """Blocks that are learned from the rows `fit`, and give the features of any rows.

    Attributes:
        transformers: By block. The topics are learned elsewhere, and come as every note's `topic_shares`.
        dense: Every note's features, for each block but `tfidf`, which is too large to hold twice.
    """

    def __init__(
        self,
        names: Collection[str],
        inputs: Inputs,
        fit: np.ndarray,
        settings: SearchSettings,
        topic_shares: np.ndarray | None,
    ) -> None:
        self._counts, training = inputs.counts, inputs[fit]
        self.transformers = {
            name: new_transformer(name, settings).fit(training.for_block(name))
            for name in names
            if name != "lda"
        }
        self.dense: dict[str, Any] = {
            name: topic_shares if name == "lda" else self.transformers[name].transform(inputs.for_block(name))
            for name in names
            if name != "tfidf"
        }

    def matrix(self, names: Sequence[str], rows: np.ndarray) -> sparse.csr_array:
        def block(name: str, part: np.ndarray) -> Any:
            return (
                self.transformers[name].transform(self._counts[part])
                if name == "tfidf"
                else self.dense[name][part]
            )

        return in_parts(lambda part: join(block(name, part) for name in names), rows)


def new_transformer(block: str, settings: SearchSettings) -> Any:
    words = {name: getattr(settings, name) for name in ("min_df", "paper_stop_list", "by_script")}
    return {
        "demographics": Demographics(),
        "tfidf": NoteTfidf(**words),
        "lda": NoteTopics(settings.topics, **words, random_state=settings.seed),
        ENCODER: NoteEncoder(settings.text_encoder),
        "prpa": PriorAdmissions(),
    }[block]


def learned_arrays(transformer: Any) -> Arrays:
    return {name: getattr(transformer, name) for name in transformer.learned}


def restored_transformer(block: str, settings: SearchSettings, arrays: Mapping[str, np.ndarray]) -> Any:
    """Rebuilds a fitted transformer from its `learned_arrays`."""
    transformer = new_transformer(block, settings)
    for name in transformer.learned:
        setattr(transformer, name, arrays[name])
    return transformer


def join(blocks: Iterable[Any]) -> sparse.csr_array:
    """Puts blocks of features side by side."""
    return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")


def in_parts(features_of: Callable[[np.ndarray], sparse.csr_array], rows: np.ndarray) -> sparse.csr_array:
    """Stacks the features of some rows at a time, in arrays that grow in place. `vstack` holds them twice."""
    values, columns = array.array("d"), array.array("i")
    lengths: list[np.ndarray] = []
    for some in np.split(rows, range(NOTES_AT_ONCE, len(rows), NOTES_AT_ONCE)):
        if lengths:  # The arrays may have moved as they grew.
            runtime.return_freed_memory()
        part = features_of(some)
        values.frombytes(part.data.astype(np.float64).tobytes())
        columns.frombytes(part.indices.astype(np.int32).tobytes())
        lengths.append(np.diff(part.indptr))
    starts = np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int32)
    return sparse.csr_array((np.asarray(values), np.asarray(columns), starts), (len(rows), part.shape[1]))
