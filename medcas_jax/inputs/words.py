"""From notes to words: the notes paper's preprocessing, its vocabulary pruning, and negation."""

import dataclasses
import functools
import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import regex
from scipy import sparse

from medcas_jax.errors import UserError

MAX_VOCABULARY = 500_000

_NUMBER = re.compile(r"\d+(?:[.,:/-]\d+)*")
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
    if not by_script or text.isascii():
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
    from nltk.tokenize import RegexpTokenizer  # Slow to import, and workers are sent counts.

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

    def __getitem__(self, rows: np.ndarray | slice) -> "WordCounts":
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

    def shared_words(self, groups: np.ndarray, least: int) -> np.ndarray:
        """Returns the words that are in the notes of at least `least` groups, given each note's group."""
        members = sparse.csr_array((np.ones(len(groups), np.int32), (groups, np.arange(len(groups)))))
        return self.words[np.bincount((members @ self.matrix).indices, minlength=len(self.words)) >= least]


Texts: TypeAlias = Iterable[str | None] | pd.DataFrame
Notes: TypeAlias = Texts | WordCounts


def count_words(notes: Notes, by_script: bool = True, *, negating: bool = False) -> WordCounts:
    """Counts the words of texts, or of a table's `text` column. A missing note counts as an empty one."""
    if isinstance(notes, WordCounts):
        return notes
    if isinstance(notes, str):
        raise UserError("Pass a list of notes, not one string.")
    ids: dict[str, int] = defaultdict(itertools.count().__next__)
    columns, counts = [np.empty(0, np.int32)], [np.empty(0, np.int32)]
    for text in notes["text"] if isinstance(notes, pd.DataFrame) else notes:
        text = "" if pd.isna(text) else str(text)
        tally = Counter(mark_negated(text) if negating else tokenize(text, by_script))
        columns.append(np.fromiter(map(ids.__getitem__, tally), np.int32, len(tally)))
        counts.append(np.fromiter(tally.values(), np.int32, len(tally)))
    starts = np.cumsum([len(row) for row in columns], dtype=np.int32)
    words = np.array(list(ids), dtype=object)
    matrix = sparse.csr_array(
        (np.concatenate(counts), np.concatenate(columns), starts), (len(starts) - 1, len(words))
    )
    in_order = np.sort(words)  # Sorted once here, no slice of the counts needs sorting again.
    return WordCounts(WordCounts(matrix, words).over(in_order), in_order)


def prune(counts: WordCounts, min_df: int, max_df: float, stop_words: frozenset[str]) -> np.ndarray:
    """Returns, sorted, the words that are in at least `min_df` notes and at most a share `max_df` of them.

    Raises:
        UserError: If none is left, or too many.
    """
    num_notes = counts.matrix.shape[0]
    frequency = np.bincount(counts.matrix.indices, minlength=len(counts.words))
    words = set(counts.words[(frequency >= min_df) & (frequency <= max_df * num_notes)]) - stop_words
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
