import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from medcas_jax import privacy

TABLES = arrays(
    int, array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=5), elements=st.integers(0, 60)
)


def test_a_count_from_one_to_ten_is_hidden():
    assert [privacy.format_count(n) for n in (0, 1, 10, 11, 1200)] == ["0", "<11", "<11", "11", "1,200"]


@pytest.mark.parametrize(("count", "text"), [(3, "hidden"), (97, "hidden"), (11, "11 (11.0%)")])
def test_a_share_is_hidden_when_it_or_the_rest_is_small(count, text):
    assert privacy.format_share(count, 100) == text


def test_the_next_smallest_part_is_hidden_with_a_small_one():
    assert privacy.format_parts([70, 3, 27, 0], percent=False) == ["70", "hidden", "hidden", "0"]


@given(TABLES)
def test_no_total_less_the_shown_cells_gives_a_small_count(table):
    hidden = privacy.hidden_cells(table)
    assert not privacy.is_small(*table[~hidden])
    for cells, mask in [*zip(table, hidden, strict=True), *zip(table.T, hidden.T, strict=True)]:
        assert not privacy.is_small(cells[mask].sum()) or privacy.is_small(cells.sum())


def test_a_table_stays_safe_when_one_column_is_given_elsewhere():
    hidden = privacy.hidden_cells([[700, 90, 140], [60, 8, 12], [200, 30, 40]])
    assert hidden.tolist() == [[False] * 3, [True] * 3, [True] * 3]


@given(TABLES)
def test_no_total_less_the_shown_rows_gives_a_small_count(table):
    hidden = privacy.hidden_rows(table, np.zeros(len(table), bool))
    assert hidden.sum() != 1
    assert hidden.all() or not privacy.is_small(*table[~hidden].ravel(), *table[hidden].sum(axis=0))


@given(TABLES)
def test_pooled_bins_are_large_and_lose_nobody(table):
    cuts = privacy.pooled_cuts(table)
    if table.sum(axis=0).min() < 11:
        assert cuts.tolist() == [0]
    else:
        assert np.add.reduceat(table, cuts[:-1]).min() >= 11
        assert not table[cuts[-1] :].any()
