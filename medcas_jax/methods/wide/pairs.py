"""Pairs of yes-or-no columns that matter together, far beyond what chance would show among so many pairs."""

import numpy as np
from scipy import sparse

_MOST_COLUMNS, _MOST_PAIRS, _MOST_ROWS = 300, 8, 100_000
_FEWEST_EVENTS = 8  # Expected in each of a pair's four cells, for its score to be about normal.
_MARGIN = 7.0  # Over the largest squared score that chance gives, which is twice the log of the pairs tried.


def with_pairs(columns: sparse.csr_array, pairs: np.ndarray) -> sparse.csr_array:
    """The columns, and after them the product of each of the (P, 2) pairs."""
    if not len(pairs):
        return columns
    return sparse.hstack([columns, columns[:, pairs[:, 0]].multiply(columns[:, pairs[:, 1]])], "csr")


def find_pairs(columns: sparse.csr_array, slope: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """The (P, 2) pairs whose interaction passes a score test, strongest first.

    `slope` and `curvature` are the (N,) derivatives of the log likelihood in each row's score. What one pair
    explains is taken out before the next is sought, so that near copies of it are not found too.
    """
    rows = slice(None, None, len(slope) // _MOST_ROWS + 1)
    columns, slope, curvature = columns[rows], *(part[rows].astype(np.float32) for part in (slope, curvature))
    is_flag = np.bincount(columns.indices, columns.data != 1, columns.shape[1]) == 0
    expected = columns.T @ curvature
    rarer = np.minimum(expected, curvature.sum() - expected) * is_flag
    tried = np.argsort(-rarer, kind="stable")[: min(_MOST_COLUMNS, np.sum(rarer >= 2 * _FEWEST_EVENTS))]
    flags = columns[:, tried].toarray()
    found: list[tuple[int, int]] = []
    information = _cells(flags, curvature)
    is_tried = information.min(axis=0) >= _FEWEST_EVENTS
    information = information.clip(_FEWEST_EVENTS)
    while is_tried.any() and len(found) < _MOST_PAIRS:
        means = _cells(flags, slope) / information
        scores = is_tried * (means[0] - means[1] - means[2] + means[3]) ** 2 / np.sum(1 / information, axis=0)
        first, second = np.unravel_index(scores.argmax(), scores.shape)
        if scores[first, second] < 2 * np.log(is_tried.sum() / 2) + _MARGIN:
            break
        found.append((int(tried[first]), int(tried[second])))
        slope = slope - curvature * means[np.int8(3 - 2 * flags[:, first] - flags[:, second]), first, second]
    return np.array(found, int).reshape(-1, 2)


def _cells(flags: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(4, F, F) sums of the values over rows with both of two flags, the first, the second, and neither."""
    both = flags.T * values @ flags
    each = np.diag(both)
    return np.array([both, each[:, None] - both, each - both, values.sum() - each[:, None] - each + both])
