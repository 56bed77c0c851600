"""The discharge note as features: its commonest words, and the main directions of the others."""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from medcas_jax.inputs.columns import is_latest
from medcas_jax.inputs.words import NEGATED, count_words, stop_list
from medcas_jax.privacy import FEWEST_PATIENTS
from medcas_jax.records.schema import Cohort

MOST_WORDS, MOST_NAMED, MOST_DIRECTIONS = 2_200, 200, 32

_MOST_SHARE = 0.9
_MOST_NOTES = 20_000  # To learn from.
_DIRECTION_SD = 0.5  # As much as a common word varies.
_DECIMALS = 4


@dataclasses.dataclass(frozen=True)
class NoteInput:
    """How a note is read. Features are centred, so a stay without one counts as having the average note.

    Attributes:
        words: Those that enough patients share, commonest first. A denied word is another word. Each of the
            first `MOST_NAMED` is a feature: whether the note has it.
        directions: For each further feature, a weight for each of the other words (latent semantic analysis).
        means: Of the features, in training.
        filled: The share of patients whose latest stay had a note with one of the words.
    """

    words: list[str]
    directions: list[list[float]]
    means: list[float]
    filled: float

    @classmethod
    def learn(cls, cohort: Cohort, stays: np.ndarray) -> Self:
        """Learns from the notes of these stays, or from an even sample of them."""
        patient, texts = cohort.stays["patient"].to_numpy()[stays], cohort.stays["text"].iloc[stays]
        written = np.flatnonzero(texts.notna())
        written = written[:: len(written) // _MOST_NOTES + 1]
        if len(np.unique(patient[written])) < FEWEST_PATIENTS:
            return cls([], [], [], 0.0)
        counts, stop = count_words(texts.iloc[written], negating=True), stop_list(as_in_paper=False)
        share = pd.Series(counts.matrix.sign().mean(axis=0), counts.words)
        shared = counts.shared_words(patient[written], FEWEST_PATIENTS)
        share = share[[word for word in shared if word.removeprefix(NEGATED) not in stop]]
        share = share[share <= _MOST_SHARE].nlargest(MOST_WORDS)
        has = counts.over(share.index.to_numpy()).sign().astype(np.float32)
        directions = _directions(has[:, MOST_NAMED:], share.to_numpy()[MOST_NAMED:])
        is_read = np.diff(has.indptr) > 0
        filled = float(texts[is_latest(patient)].notna().mean() * is_read.mean())
        notes = cls(share.index.tolist(), directions.tolist(), [], filled)
        means = notes._uncentred(has).sum(axis=0, dtype=float) / max(1, is_read.sum())
        return dataclasses.replace(notes, means=means.tolist())

    @property
    def width(self) -> int:
        return len(self.means)

    def marks(self, texts: pd.Series) -> sparse.csr_array:
        """Notes by `words`: 1 where a note has the word."""
        return count_words(texts, negating=True).over(np.array(self.words, object)).sign().astype(np.float32)

    def features(self, texts: pd.Series) -> np.ndarray:
        place, distinct = pd.factorize(texts, use_na_sentinel=False)
        has = self.marks(pd.Series(distinct))
        return (
            (self._uncentred(has) - np.array(self.means, np.float32)) * (np.diff(has.indptr) > 0)[:, None]
        )[place]

    def _uncentred(self, has: sparse.csr_array) -> np.ndarray:
        named, others = has[:, :MOST_NAMED], has[:, MOST_NAMED:]
        directions = np.array(self.directions, np.float32).reshape(len(self.directions), others.shape[1])
        return np.hstack([named.toarray(), _of_unit_length(others) @ directions.T])


def note_features(
    notes: NoteInput | None, cohort: Cohort, stays: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Stays by the features of their own notes."""
    table = cohort.stays.iloc[stays]
    if notes is None or not notes.words or "text" not in table:
        return np.zeros((len(table), notes.width if notes else 0), np.float32)
    return notes.features(table["text"])


def _of_unit_length(has: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(np.maximum(np.diff(has.indptr), 1) ** -0.5, dtype=np.float32) @ has


def _directions(has: sparse.csr_array, shares: np.ndarray) -> np.ndarray:
    """The principal directions of notes by words, with rarer words weighing more, as in TF-IDF."""
    from sklearn.decomposition import PCA  # Slow to import.

    count = min(MOST_DIRECTIONS, *(size - 1 for size in has.shape))
    if count < 1:
        return np.zeros((0, len(shares)))
    rarity = 1 - np.log(shares)
    found = PCA(count, random_state=0).fit(_of_unit_length(has) @ sparse.diags_array(rarity))
    spread = np.sqrt(found.explained_variance_)
    varies = spread > 1e-4
    return (_DIRECTION_SD * found.components_[varies] * rarity / spread[varies, None]).round(_DECIMALS)
