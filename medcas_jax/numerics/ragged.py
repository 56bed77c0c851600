"""Lists of unequal length, laid end to end."""

import numpy as np
from scipy import sparse


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[i]` numbers from each `starts[i]` on, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def row_range(matrix: sparse.csr_array, rows: slice) -> sparse.csr_array:
    """`matrix[rows]` for consecutive rows, to read only. SciPy would test and copy each entry."""
    first, last, _ = rows.indices(matrix.shape[0])
    starts = matrix.indptr[first : last + 1]
    # The constructor would copy a small part of a large array.
    part = sparse.csr_array((last - first, matrix.shape[1]), dtype=matrix.dtype)
    part.data, part.indices = (array[starts[0] : starts[-1]] for array in (matrix.data, matrix.indices))
    part.indptr = starts - starts[0]
    return part
