"""Knowing a note again: in another export, or under another patient."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from medcas_jax.privacy import FEWEST_PATIENTS

_NOT_A_LETTER = re.compile(r"[\W\d_]+")
_ASCII_OTHERS = bytes(byte for byte in range(128) if not chr(byte).isalpha())
# A text that many patients have is a form, and no copy, if it has fewer letters or a larger share of them.
_FORM_LETTERS = 80
_FORM_SHARE = 0.25


class Copies(NamedTuple):
    """What N notes have in common.

    Attributes:
        texts: (N,) a digest of each note's letters. Case, spacing, punctuation and numbers do not count.
        is_own: (N,) whether that text tells of one person: it is neither empty nor a form.
        groups: (N,) numbers the patients in order of id. Those who share a text of their own get one number.
    """

    texts: np.ndarray
    is_own: np.ndarray
    groups: np.ndarray


def find_copies(notes: pd.DataFrame) -> Copies:
    texts, lengths = np.empty(len(notes), "<u8"), np.empty(len(notes), int)
    for row, note in enumerate(notes["text"]):
        letters = _letters(note)
        texts[row], lengths[row] = digest([letters]), len(letters)
    patient, ids = pd.factorize(notes["patient_id"], sort=True)
    by_text = pd.Series(patient).groupby(texts)
    holders = by_text.transform("nunique").to_numpy()
    is_form = (holders >= FEWEST_PATIENTS) & ((lengths < _FORM_LETTERS) | (holders > _FORM_SHARE * len(ids)))
    is_own = (lengths > 0) & ~is_form
    pairs = patient[is_own], by_text.transform("first").to_numpy()[is_own]
    links = sparse.coo_array((np.ones(is_own.sum()), pairs), (len(ids), len(ids)))
    return Copies(texts, is_own, connected_components(links, directed=False)[1][patient])


def _letters(note: str) -> str:
    folded = unicodedata.normalize("NFKC", note).casefold()
    mostly = folded.encode().translate(None, _ASCII_OTHERS).decode()  # Far quicker than the pattern.
    return mostly if mostly.isascii() else _NOT_A_LETTER.sub("", mostly)


def digest(parts: Iterable[str]) -> int:
    return int.from_bytes(hashlib.blake2b("\0".join(parts).encode(), digest_size=8).digest(), "little")


def digests_with_ids(notes: pd.DataFrame, texts: Iterable[str]) -> np.ndarray:
    """Returns a 64-bit digest of each note's ids together with its entry of `texts`."""
    rows = zip(notes["patient_id"], notes["visit_id"], texts, strict=True)
    return np.fromiter(map(digest, rows), "<u8", len(notes))
