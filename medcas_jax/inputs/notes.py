"""The discharge note as features: its commonest words, and the main directions of others or an encoder."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from medcas_jax.errors import UserError
from medcas_jax.inputs.columns import is_latest
from medcas_jax.inputs.text_encoder import EncoderRecord, open_encoder
from medcas_jax.inputs.words import NEGATED, count_words, stop_list
from medcas_jax.privacy import FEWEST_PATIENTS
from medcas_jax.records.schema import Cohort

MOST_WORDS, MOST_NAMED, MOST_DIRECTIONS = 2_200, 200, 32

_MOST_SHARE = 0.9
_MOST_NOTES = 20_000  # To learn from, and to count at once.
_DIRECTION_SD = 0.5  # As much as a common word varies.
_DECIMALS = 4


@dataclasses.dataclass(frozen=True)
class NoteInput:
    """How a note is read. Features are centred, so a stay without one counts as having the average note.

    Attributes:
        words: Those that enough patients share, commonest first. A denied word is another word. Each of the
            first `MOST_NAMED` is a feature: whether the note has it.
        directions: For each further feature, a weight for each of the other words (latent semantic analysis).
        means: Of those features, in training.
        filled: The share of patients whose latest stay had a note with one of the words.
        encoder: The pretrained model that also reads each note, if one was named.
        encoder_directions: For each of the last features, a weight for each dimension of its vectors.
        encoder_means: Of those features, in training.
    """

    words: list[str]
    directions: list[list[float]]
    means: list[float]
    filled: float
    encoder: EncoderRecord | None = None
    encoder_directions: Sequence[list[float]] = ()
    encoder_means: Sequence[float] = ()

    @classmethod
    def learn(cls, cohort: Cohort, stays: np.ndarray) -> Self:
        """Learns from the notes of these stays, or from an even sample of them."""
        patient, texts = cohort.stays["patient"].to_numpy()[stays], cohort.stays["text"].iloc[stays]
        written = np.flatnonzero(texts.notna())
        written = written[:: len(written) // _MOST_NOTES + 1]
        num_patients = len(np.unique(patient[written]))
        if num_patients < FEWEST_PATIENTS and cohort.text_encoder:
            raise UserError(f"Under {FEWEST_PATIENTS} training patients have a note. Drop --text_encoder.")
        if num_patients < FEWEST_PATIENTS:
            return cls([], [], [], 0.0)
        counts, stop = count_words(texts.iloc[written], negating=True), stop_list(as_in_paper=False)
        share = pd.Series(counts.matrix.sign().mean(axis=0), counts.words)
        shared = counts.shared_words(patient[written], FEWEST_PATIENTS)
        share = share[[word for word in shared if word.removeprefix(NEGATED) not in stop]]
        share = share[share <= _MOST_SHARE].nlargest(MOST_WORDS)
        has = counts.over(share.index.to_numpy()).sign().astype(np.float32)
        directions = _word_directions(has[:, MOST_NAMED:], share.to_numpy()[MOST_NAMED:])
        is_read = np.diff(has.indptr) > 0
        filled = float(texts[is_latest(patient)].notna().mean() * is_read.mean())
        notes = cls(share.index.tolist(), directions.tolist(), [], filled)
        means = notes._uncentred(has).sum(axis=0, dtype=float) / max(1, is_read.sum())
        notes = dataclasses.replace(notes, means=means.tolist())
        if not cohort.text_encoder:
            return notes
        encoder = open_encoder(cohort.text_encoder)
        vectors = encoder.embed(texts.iloc[written])
        # With nearly as many directions as patients, a shared run would give single notes' vectors away.
        directions = _directions(vectors, num_patients // FEWEST_PATIENTS).round(_DECIMALS)
        return dataclasses.replace(
            notes,
            encoder=encoder.record,
            encoder_directions=directions.tolist(),
            encoder_means=(directions @ vectors.mean(axis=0)).tolist(),
        )

    @property
    def width(self) -> int:
        return len(self.means) + len(self.encoder_means)

    def marks(self, texts: pd.Series) -> sparse.csr_array:
        """Notes by `words`: 1 where a note has the word."""
        return count_words(texts, negating=True).over(np.array(self.words, object)).sign().astype(np.float32)

    def features(self, texts: pd.Series, text_encoder: str | None = None) -> np.ndarray:
        """Notes by features. `text_encoder` says where the encoder is now, if it has moved."""
        found = np.zeros((len(texts), len(self.means)), np.float32)
        for start in range(0, len(texts), _MOST_NOTES):
            has = self.marks(texts.iloc[start : start + _MOST_NOTES])
            centred = self._uncentred(has) - np.array(self.means, np.float32)
            found[start : start + _MOST_NOTES] = centred * (np.diff(has.indptr) > 0)[:, None]
        if not self.encoder_means:
            return found
        vectors = open_encoder(text_encoder, self.encoder).embed(texts)
        encoded = vectors @ np.transpose(self.encoder_directions) - self.encoder_means
        return np.hstack([found, encoded * vectors.any(axis=1, keepdims=True)], dtype=np.float32)

    def _uncentred(self, has: sparse.csr_array) -> np.ndarray:
        named, others = has[:, :MOST_NAMED], has[:, MOST_NAMED:]
        directions = np.array(self.directions, np.float32).reshape(len(self.directions), others.shape[1])
        return np.hstack([named.toarray(), _of_unit_length(others) @ directions.T])


def note_features(
    notes: NoteInput | None, cohort: Cohort, stays: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Stays by the features of their own notes."""
    table = cohort.stays.iloc[stays]
    if notes is None or not notes.width or "text" not in table:
        return np.zeros((len(table), notes.width if notes else 0), np.float32)
    place, distinct = pd.factorize(table["text"], use_na_sentinel=False)
    return notes.features(pd.Series(distinct), cohort.text_encoder)[place]


def _of_unit_length(has: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(np.maximum(np.diff(has.indptr), 1) ** -0.5, dtype=np.float32) @ has


def _word_directions(has: sparse.csr_array, shares: np.ndarray) -> np.ndarray:
    """The principal directions of notes by words, with rarer words weighing more, as in TF-IDF."""
    rarity = 1 - np.log(shares)
    weighted = _of_unit_length(has) @ sparse.diags_array(rarity)
    return (_directions(weighted) * rarity).round(_DECIMALS)


def _directions(rows: sparse.csr_array | np.ndarray, most: int = MOST_DIRECTIONS) -> np.ndarray:
    """The principal directions, scaled so that the rows vary alike along each."""
    from sklearn.decomposition import PCA  # Slow to import.

    count = min(most, MOST_DIRECTIONS, *(size - 1 for size in rows.shape))
    if count < 1:
        return np.zeros((0, rows.shape[1]))
    with np.errstate(invalid="ignore"):  # Where all rows are the same.
        found = PCA(count, random_state=0).fit(rows)
    spread = np.sqrt(found.explained_variance_, dtype=float)
    varies = spread > 1e-4
    return _DIRECTION_SD * found.components_[varies] / spread[varies, None]
