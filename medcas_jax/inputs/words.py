"""From notes to words: the notes paper's preprocessing, its vocabulary pruning, and negation."""

import array
import dataclasses
import functools
import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import regex
from scipy import sparse

from medcas_jax.errors import UserError

MAX_VOCABULARY = 500_000
NOTES_AT_ONCE = 5_000
"""A copy of all notes' counts may not fit in memory, so work on them goes in parts of this size."""

_NUMBER = re.compile(r"\d\d*(?:[.,:/-]\d+)*")  # `re` finds a lone first `\d` several times as fast.
_SPACED = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in range(256))
# Korean has spaces, but joins its endings to each word.
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar")
_UNSPACED = "[" + "".join(rf"\p{{scx={script}}}" for script in _SCRIPTS) + "]"
_RUN = regex.compile(
    rf"((?:[\p{{L}}&&{_UNSPACED}]\p{{M}}*)+)|((?:[[\p{{L}}\p{{N}}]--{_UNSPACED}]\p{{M}}*)+)", regex.VERSION1
)
_CHARACTER = regex.compile(r".\p{M}*")
# On scikit-learn's stop list, but they carry meaning in a psychiatric note.
_NEGATIONS = frozenset({"no", "not", "never", "none", "nor", "cannot", "without", "alone", "cry"})

_CLAUSE_END = re.compile(r"[;!?]|\.(?!\d)|\n(?=\s*[\nA-Z*•-])")
_DENYING = frozenset(
    {"no", "not", "never", "without", "neither", "nor", "deny", "denies", "denied", "denying"}
)
_DENYING |= {"doesnt", "didnt", "isnt", "wasnt", "hasnt", "cant", "cannot", "wont"}
_AFFIRMING = frozenset({"but", "however", "except", "although", "reports", "endorses", "admits", "states"})
_WORDS_DENIED = 6
NEGATED = "no "
"""Starts a word that a note denies."""


class NoWordsError(UserError):
    """Pruning left no vocabulary."""


def tokenize(text: str, by_script: bool = True) -> list[str]:
    """Lower-cases a note, writes each number as `NUM`, and splits it at spaces and punctuation.

    With `by_script`, vowel signs stay in their words, and a script that runs its words together gives each
    character and each pair of neighbours, which needs no dictionary.
    """
    # Apostrophes join, so that "can't" does not become "can".
    text = unicodedata.normalize("NFKC", text).lower().replace("'", "").replace("\u2019", "")
    text = _NUMBER.sub(" NUM ", text)
    if text.isascii():
        return text.encode().translate(_SPACED).decode().split()
    if not by_script:
        return _tokenizer().tokenize(text)
    words: list[str] = []
    for unspaced, word in _RUN.findall(text):
        words += _characters_and_pairs(unspaced) if unspaced else [word]
    return words


def mark_negated(text: str) -> list[str]:
    """As `tokenize`, but `denies drinking` is `no drinking`.

    An English word of denial reaches the next few words, up to the end of its clause or a word like `but`.
    """
    words = []
    for clause in _CLAUSE_END.split(text):
        reach = 0
        for word in tokenize(clause):
            if word in _DENYING:
                reach = _WORDS_DENIED
            else:
                reach = 0 if word in _AFFIRMING else reach
                words.append(NEGATED + word if reach > 0 else word)
                reach -= 1
    return words


def _characters_and_pairs(run: str) -> list[str]:
    first, *rest = characters = _CHARACTER.findall(run)
    pairs = ((before + one, one) for before, one in zip(characters, rest, strict=False))
    return [first, *itertools.chain.from_iterable(pairs)]


@functools.cache
def _tokenizer() -> Any:
    from nltk.tokenize import RegexpTokenizer  # Slow to import.

    return RegexpTokenizer(r"[^\W_]+")


@dataclasses.dataclass(frozen=True, eq=False)
class WordCounts:
    """Notes counted once, so that each fold is a slice. Counting learns nothing.

    Attributes:
        matrix: Notes by words.
        words: The word of each column.
    """

    matrix: sparse.csr_array
    words: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> WordCounts:
        return WordCounts(self.matrix[rows], self.words)

    def over(self, vocabulary: np.ndarray) -> sparse.csr_array:
        """Returns the counts with one column for each word of `vocabulary`, and other words left out."""
        target = pd.Index(vocabulary, dtype=object).get_indexer(pd.Index(self.words, dtype=object))
        known = np.flatnonzero(target >= 0)
        kept = self.matrix[:, known]
        columns = target[known].astype(kept.indices.dtype)[kept.indices]
        counts = sparse.csr_array((kept.data, columns, kept.indptr), (kept.shape[0], len(vocabulary)))
        counts.sort_indices()  # Sums then run in the same order, whatever else was in the batch.
        return counts

    def only(self, words: np.ndarray) -> WordCounts:
        """The same counts with every other word's name blanked, so that no vocabulary can have it."""
        return WordCounts(
            self.matrix, np.where(pd.Index(self.words, dtype=object).isin(words), self.words, "")
        )

    def frequencies(self) -> np.ndarray:
        """Returns how many notes have each word."""
        found = np.zeros(len(self.words), int)
        for columns in np.split(self.matrix.indices, self.matrix.indptr[NOTES_AT_ONCE::NOTES_AT_ONCE]):
            found += np.bincount(columns, minlength=len(found))
        return found

    def shared_words(self, groups: np.ndarray, least: int, rows: np.ndarray | None = None) -> np.ndarray:
        """Returns the words in the notes of at least `least` groups, given that of each of the `rows`."""
        rows = np.arange(len(groups)) if rows is None else rows
        pairs, shape = np.array([groups, rows], np.int32), (groups.max() + 1, self.matrix.shape[0])
        members = sparse.csr_array((np.ones(len(rows), np.int32), tuple(pairs)), shape)
        parts = (members[start : start + NOTES_AT_ONCE] for start in range(0, shape[0], NOTES_AT_ONCE))
        holders = sum(WordCounts(part @ self.matrix, self.words).frequencies() for part in parts)
        return self.words[holders >= least]


type Texts = Iterable[str | None] | pd.DataFrame
type Notes = Texts | WordCounts


def count_words(notes: Notes, by_script: bool = True, *, negating: bool = False) -> WordCounts:
    """Counts the words of texts, or of a table's `text` column. A missing note counts as an empty one."""
    if isinstance(notes, WordCounts):
        return notes
    if isinstance(notes, str):
        raise UserError("Pass a list of notes, not one string.")
    ids: dict[str, int] = defaultdict(itertools.count().__next__)
    columns, counts, starts = array.array("i"), array.array("i"), array.array("i", [0])  # They grow in place.
    for text in notes["text"] if isinstance(notes, pd.DataFrame) else notes:
        text = "" if pd.isna(text) else str(text)
        tally = Counter(mark_negated(text) if negating else tokenize(text, by_script))
        columns.fromlist(list(map(ids.__getitem__, tally)))
        counts.fromlist(list(tally.values()))
        starts.append(len(counts))
    matrix = sparse.csr_array(tuple(map(np.asarray, (counts, columns, starts))), (len(starts) - 1, len(ids)))
    words = sorted(ids)  # Sorted once here, no slice of the counts needs sorting again.
    places = np.argsort([ids[word] for word in words])
    for part in np.split(matrix.indices, matrix.indptr[NOTES_AT_ONCE::NOTES_AT_ONCE]):
        part[:] = places[part]
    matrix.sort_indices()
    return WordCounts(matrix, np.array(words, dtype=object))


def prune(counts: WordCounts, min_df: int, max_df: float, stop_words: frozenset[str]) -> np.ndarray:
    """Returns, sorted, the words that are in at least `min_df` notes and at most a share `max_df` of them.

    Raises:
        UserError: If none is left, or too many.
    """
    num_notes, frequency = counts.matrix.shape[0], counts.frequencies()
    words = set(counts.words[(frequency >= min_df) & (frequency <= max_df * num_notes)]) - stop_words - {""}
    if not words:
        raise NoWordsError(
            f"No word, stop words aside, is in at least {min_df} and at most {max_df:.0%} of the {num_notes} "
            "training notes. Bring more or fuller notes, or lower --min_df."
        )
    if len(words) > MAX_VOCABULARY:
        raise UserError(
            f"The vocabulary has {len(words):,} words; the limit is {MAX_VOCABULARY:,}. Raise --min_df."
        )
    return np.array(sorted(words), dtype=object)


def stop_list(as_in_paper: bool) -> frozenset[str]:
    """Returns scikit-learn's list as in the paper, or else that list without negations and with `NUM`.

    Where `NUM` escapes `max_df`, its many repeats drown a note's other words.
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS  # Slow to import.

    return ENGLISH_STOP_WORDS if as_in_paper else ENGLISH_STOP_WORDS - _NEGATIONS | {"NUM"}
