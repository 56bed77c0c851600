"""Words of the last stay's note as reasons: who has which, the note without one, and how to say it."""

import dataclasses
import re

import numpy as np
import pandas as pd

from medcas_jax.inputs.notes import MOST_NAMED, NoteInput
from medcas_jax.inputs.words import NEGATED, mark_negated
from medcas_jax.records.schema import Cohort

_BLANK = "0"  # No number is a feature, and one keeps a denial from reaching any further.
_LETTERS_A_WORD, _LETTERS_A_STAY = 8, 100  # So many letters take about as long to read as a stay does.


class NoteWords:
    """The `words` that are features of their own, whether stated or denied, in a cohort's notes."""

    def __init__(self, notes: NoteInput | None, cohort: Cohort) -> None:
        self._notes, self._stays = notes, cohort.stays
        # A text encoder would have to read the whole note again for each word.
        named = notes.words[:MOST_NAMED] if notes and not notes.encoder and "text" in cohort.stays else []
        self._places, self.words = pd.factorize(
            np.array([word.removeprefix(NEGATED) for word in named], object)
        )

    def cost(self, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """(N,) about how many stays' worth is read to try each word, given the `lengths` of the histories."""
        if not len(self.words):
            return np.zeros(len(rows), int)
        letters = self._stays["text"].iloc[rows].str.len().fillna(0).to_numpy(int)
        return np.minimum(letters // _LETTERS_A_WORD, len(self.words)) * (
            lengths + letters // _LETTERS_A_STAY
        )

    def recorded(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a place in `rows`, and one in `words` that this stay's note has."""
        if self._notes is None or not len(self.words):
            return np.zeros(0, int), np.zeros(0, int)
        owners, named = self._notes.marks(self._stays["text"].iloc[rows])[:, :MOST_NAMED].nonzero()
        return owners, self._places[named]

    def without(self, cohort: Cohort, rows: np.ndarray, places: np.ndarray) -> Cohort:
        """A cohort with one of the `words` blanked in the note of each of its `rows`."""
        if not len(rows):
            return cohort
        texts = cohort.stays["text"].to_numpy(object, copy=True)
        patterns = [
            re.compile(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", re.IGNORECASE) for word in self.words
        ]
        texts[rows] = [
            patterns[place].sub(_BLANK, text) for place, text in zip(places, texts[rows], strict=True)
        ]
        return dataclasses.replace(cohort, stays=cohort.stays.assign(text=texts))

    def in_words(self, place: int, rows: np.ndarray) -> list[str]:
        """Such as `Denied in the note: smoking`, for each of these stays."""
        word = self.words[place]
        are_stated = (word in mark_negated(text) for text in self._stays["text"].iloc[rows])
        return [f"{'In' if is_stated else 'Denied in'} the note: {word}" for is_stated in are_stated]
