import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from medcas_jax.evaluation import bootstrap
from medcas_jax.evaluation.bootstrap import Interval, interval, resample


@given(seed=st.integers(0, 1000), levels=st.sampled_from([1, 3, 1000]))
def test_each_draw_is_the_auc_of_the_repeated_rows(seed, levels):
    generator = np.random.default_rng(seed)
    scores, weights = generator.integers(levels, size=80), generator.random(80)
    is_case = np.arange(80) % 3 == 0
    resamples = resample(generator.integers(30, size=80), 2, seed)
    for draw, counts in zip(resamples.auc(scores, is_case, weights), resamples.counts.T, strict=True):
        rows = np.repeat(np.arange(80), counts[resamples.patient])
        assert draw == pytest.approx(roc_auc_score(is_case[rows], scores[rows], sample_weight=weights[rows]))


def test_copies_of_a_patients_rows_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=200)
    once = interval(resample(np.arange(200)).mean(values))
    assert interval(resample(np.repeat(np.arange(200), 9)).mean(np.repeat(values, 9))) == pytest.approx(once)
    assert once.high - once.low == pytest.approx(2 * 1.96 * values.std() / 200**0.5, rel=0.1)


def test_draws_depend_on_neither_row_order_nor_block_size(monkeypatch):
    ids, values = np.array(list("abcdefgabc")), np.arange(10.0)
    expected = resample(ids).mean(values)
    monkeypatch.setattr(bootstrap, "_BLOCK_CELLS", 1)
    np.testing.assert_allclose(resample(ids[::-1]).mean(values[::-1]), expected)


@pytest.mark.parametrize(
    ("scores", "is_case"), [([], []), ([1, 2], [0, 0]), ([1, 2], [1, 1]), ([1, np.nan], [0, 1])]
)
def test_an_undefined_auc_is_not_available(scores, is_case):
    assert str(interval(resample(np.arange(len(scores))).auc(scores, is_case))) == "n/a"


def test_no_interval_is_given_when_many_resamples_lack_a_case():
    assert str(interval(resample(np.arange(20)).auc(np.arange(20), np.arange(20) == 19))) == "1.000"


def test_an_interval_reads_as_text():
    assert Interval(0.25, 0.2, 0.31).format(".0%") == "25% (20% to 31%)"
