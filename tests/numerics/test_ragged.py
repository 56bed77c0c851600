import numpy as np
import pytest
from scipy import sparse

from medcas_jax.numerics.ragged import row_range


@pytest.mark.parametrize("rows", [slice(0), slice(4), slice(3, 7), slice(8, 50), slice(None), slice(10, 12)])
def test_a_range_of_rows_is_scipys_slice(rows):
    matrix = sparse.random_array((10, 6), density=0.3, format="csr", rng=0)
    np.testing.assert_array_equal(row_range(matrix, rows).toarray(), matrix[rows].toarray())
