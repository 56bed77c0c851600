"""Telling whether two names are one rater, or might be."""

import difflib
import re
import unicodedata

_TITLES = frozenset(["dr", "doctor", "prof", "professor", "mr", "mrs", "ms", "miss", "nurse", "md", "rn"])
_ONE_SLIP = 0.8  # The likeness of two words of five letters that differ in one.


def name_key(name: str) -> str:
    """Names that differ only in letter case or spacing are one rater."""
    return " ".join(name.casefold().split())


def are_alike(first: str, second: str) -> bool:
    """Returns whether one person might have typed both: they share a word, but for accents or a slip."""
    return name_key(first) == name_key(second) or any(
        difflib.get_close_matches(spelling, _spellings(second), 1, _ONE_SLIP)
        for spelling in _spellings(first)
    )


def _spellings(name: str) -> set[str]:
    """The words that are no title or initial, and the name run together, with and without its titles."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    words = re.findall(r"\w+", "".join(letter for letter in letters if not unicodedata.combining(letter)))
    own = [word for word in words if word not in _TITLES]
    return {*(word for word in own if len(word) > 1), "".join(own), "".join(words)} - {""}
