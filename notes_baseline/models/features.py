"""The blocks of features, fitted on some notes and joined into a feature set."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from medcas_jax.inputs.words import WordCounts, count_words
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
    def of(
        cls, dataset: NotesDataset, by_script: bool = True, vectors: NoteVectors | None = None
    ) -> "Inputs":
        counts = dataset.counts if by_script else count_words(dataset.notes, by_script)
        return cls(dataset.notes[list(CODED_INPUTS)], counts, vectors)

    def with_words(self, words: np.ndarray) -> "Inputs":
        """Returns the inputs as if the notes had no other words."""
        return dataclasses.replace(self, counts=WordCounts(self.counts.over(words), words))

    def __getitem__(self, rows: np.ndarray | slice) -> "Inputs":
        vectors = self.vectors and self.vectors._replace(matrix=self.vectors.matrix[rows])
        return Inputs(self.coded.iloc[rows], self.counts[rows], vectors)

    def for_block(self, block: str) -> pd.DataFrame | WordCounts | NoteVectors | None:
        return self.counts if block in COUNTED_BLOCKS else self.vectors if block == ENCODER else self.coded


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
