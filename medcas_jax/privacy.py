"""Hiding counts from 1 to 10, and the counts from which they could be worked out.

A zero is shown, since it describes nobody. Users' own text is shown only if 11 patients share it.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

FEWEST_PATIENTS = 11
"""Nothing meant for sharing holds a count under this, or users' own text that fewer patients have."""
HIDDEN = "hidden"
OTHERS = "All others"
HIDDEN_NOTE = f"Counts under {FEWEST_PATIENTS} are hidden, and so are figures that would give them away."


def is_small(*counts: float) -> bool:
    """Returns whether any of the counts must be hidden."""
    return any(0 < count < FEWEST_PATIENTS for count in counts)


def format_count(count: int) -> str:
    """Formats a count that is no part of a total that the page shows: `1,234` or `<11`."""
    return f"<{FEWEST_PATIENTS}" if is_small(count) else f"{count:,}"


def format_size(count: int, unit: str) -> str:
    """Formats a count for a sentence: `1,234 patients` or `fewer than 11 patients`."""
    return f"fewer than {FEWEST_PATIENTS} {unit}" if is_small(count) else f"{count:,} {unit}"


def count_patients(level: np.ndarray, patient: np.ndarray, size: int) -> np.ndarray:
    """Returns how many different patients have each of `size` levels, given a level and patient a row."""
    return np.bincount(pd.unique(level + size * patient.astype(np.int64)) % size, minlength=size)


def common_values(values: pd.Series, patient: np.ndarray, most: int) -> list[str]:
    """Returns the values that may be named: up to `most` that 11 patients share, commonest first."""
    level, names = pd.factorize(values, sort=True)
    patients = count_patients(level[level >= 0], patient[level >= 0], len(names))
    order = np.argsort(-patients, kind="stable")[:most]
    return list(names[order[patients[order] >= FEWEST_PATIENTS]])


def format_share(count: int, total: int) -> str:
    """Formats `count` of `total` like `25 (12.5%)`, unless it or the rest is small."""
    return format_parts([count, total - count])[0]


def format_parts(counts: ArrayLike, *, percent: bool = True, hidden: ArrayLike | None = None) -> list[str]:
    """Formats the parts of a total, each like `25 (12.5%)` or `hidden`.

    Args:
        counts: (K,) all of the parts.
        percent: Whether to add each part's share.
        hidden: (K,) which to hide, if these are one line of a table given to `hidden_cells`.
    """
    parts = np.asarray(counts, np.int64)
    mask = hidden_cells(parts) if hidden is None else np.asarray(hidden)
    total = parts.sum()
    shown = [f"{part:,} ({part / total:.1%})" if percent and total else f"{part:,}" for part in parts]
    return [HIDDEN if hide else text for text, hide in zip(shown, mask, strict=True)]


def hidden_cells(counts: ArrayLike) -> np.ndarray:
    """Returns which cells to hide in a list, or a table, of counts whose totals are known.

    Small cells are hidden, and then the next smallest, until at least two are that add up to 11 or more. A
    table hides the whole row of any cell that a column hides, so it stays safe if the page also gives one
    column elsewhere. A total is the caller's to hide if it is small itself.
    """
    cells = np.asarray(counts)
    hidden = np.zeros(cells.shape, bool)
    for column in np.atleast_2d(cells.T):
        present = np.flatnonzero(column)
        hidden[present[hidden_rows(column[present, None], np.zeros(len(present), bool))]] = True
    return hidden


def hidden_rows(counts: np.ndarray, unfit: np.ndarray) -> np.ndarray:
    """Returns which whole rows of (R, C) counts to hide, given that the columns' totals are known.

    They are the (R,) `unfit` rows, those with a small count, and then the next smallest, until what is hidden
    is neither a single row nor small in any column.
    """
    hidden = unfit | np.array([is_small(*row) for row in counts], bool)
    for row in np.argsort(counts.sum(axis=1), kind="stable"):
        if hidden.sum() == 1 or is_small(*counts[hidden].sum(axis=0)):
            hidden[row] = True
    return hidden


def pooled_cuts(counts: np.ndarray) -> np.ndarray:
    """Joins neighbouring bins until each holds 11 or more of every kind. A remainder joins the last.

    Args:
        counts: (B,) or (B, kinds).

    Returns:
        The edges to keep, from 0 to B; only 0 if all of the bins together hold too few.
    """
    totals = np.insert(np.cumsum(counts, axis=0), 0, 0, axis=0)
    cuts = [0]
    for edge, total in enumerate(totals):
        if np.all(total - totals[cuts[-1]] >= FEWEST_PATIENTS):
            cuts.append(edge)
    if len(cuts) > 1 and np.any(totals[-1] > totals[cuts[-1]]):
        cuts[-1] = len(counts)
    return np.array(cuts)
