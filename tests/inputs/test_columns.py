import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from medcas_jax.errors import UserError
from medcas_jax.inputs import columns
from medcas_jax.inputs.columns import Category, Number
from medcas_jax.inputs.scale import Scale

SIZE = 2000
PATIENT = np.arange(SIZE) // 2
NORMAL = np.random.default_rng(0).normal(size=SIZE)
SODIUM = np.round(138 + 4 * NORMAL)
CREATININE = [f"{value:.2f}" for value in np.exp(0.3 * NORMAL)]


def learn(cells):
    table = pd.DataFrame({"covariate:x": np.resize(np.array(cells, object), SIZE)}, dtype="str")
    (learned,) = columns.learn_inputs(table, PATIENT)
    return learned


def read(learned, cells):
    return learned.read(pd.Series(cells, dtype="str"))["number"].tolist()


@pytest.mark.parametrize("patients", [1, 200])
@pytest.mark.parametrize("placeholders", [[9999], [0], [-1, 999], [9998, 9999]])
def test_placeholders_are_unknown_and_leave_the_other_scores_as_they_were(placeholders, patients):
    is_wrong = patients > PATIENT
    numbers = np.where(is_wrong, np.resize(placeholders, SIZE), SODIUM)
    scores = Scale.learn(numbers, PATIENT).apply(numbers)
    assert np.isnan(scores[is_wrong]).all()
    np.testing.assert_allclose(scores[~is_wrong], stats.zscore(SODIUM[~is_wrong]), atol=0.08)


def test_a_few_mistyped_values_do_not_squash_the_rest():
    numbers = np.append([190, 260, 380, 700, 1380, 13800], SODIUM[6:])
    scores = Scale.learn(numbers, PATIENT).apply(numbers)
    assert scores[6:].std() == pytest.approx(1, abs=0.05) and np.nanmax(scores) < 5


def test_a_long_tail_keeps_its_order_and_its_spread():
    numbers = np.exp(2 * NORMAL)
    scores = Scale.learn(numbers, PATIENT).apply(numbers)
    is_known = ~np.isnan(scores)
    assert is_known.sum() >= SIZE - 1 and np.corrcoef(scores[is_known], NORMAL[is_known])[0, 1] > 0.99


@pytest.mark.parametrize("share", [0.5, 0.05, 0.003])
@pytest.mark.parametrize("sizes", [1.0, 500 * np.exp(NORMAL)])
def test_flags_and_mostly_zero_columns_survive(share, sizes):
    has = np.arange(SIZE) < share * SIZE
    scores = Scale.learn(has * sizes, PATIENT).apply(has * sizes)
    assert not np.isnan(scores).any() and np.abs(scores).max() <= 5
    assert scores[has].min() > scores[~has].max() and scores[has].mean() - scores[~has].mean() > 1.5


@pytest.mark.parametrize(
    ("odd", "numbers"),
    [
        (["<0.6", "> 12", "≤0.2", ">=15"], [0.6, 12, 0.2, 15]),
        (["1.1 mg/dL", "0.9mg/dl", "1 (mg/dL)"], [1.1, 0.9, 1]),
        (["1,25", "1,250.5", "1.250,5", "1e-1"], [1.25, 1250.5, 1250.5, 0.1]),
        (["haemolysed", "see note", "2020-01-05"], [np.nan] * 3),
        (["2.4 H", "0.3 L", "9*"], [2.4, 0.3, 9]),
    ],
)
def test_numbers_stay_numbers_whatever_is_written_beside_them(odd, numbers):
    learned = learn(CREATININE[:40] + odd * 3)
    assert isinstance(learned, Number)
    np.testing.assert_array_equal(read(learned, odd), numbers)


@pytest.mark.parametrize(
    "cells",
    [
        ["03", "07"],
        ["03", "07", "ICU"],
        ["1", "2", "ICU"],
        ["3A", "3B", "4 West"],
        ["0-10", "10-20", "90+"],
        ["yes", "no"],
        [f"{code:03}" for code in range(90, 130)],
    ],
)
def test_codes_and_words_are_categories(cells):
    assert learn(cells).levels == sorted(cell.lower() for cell in cells)


def test_a_comma_means_what_it_did_in_training():
    assert read(learn(["1,5", "2,25", "1,250"]), ["1,250"]) == [1.25]
    assert read(learn(["1.5", "980", "1,250"]), ["1,250"]) == [1250]
    with pytest.raises(UserError, match="comma in x"):
        learn(["980", "1,250"])


@pytest.mark.parametrize("unit", [" mg/dL", ""])
def test_units_that_disagree_are_refused(unit):
    usual = [cell + unit for cell in CREATININE[:50]]
    with pytest.raises(UserError, match="x mixes units"):
        learn([*usual, "97 µmol/L"])
    assert learn([*usual, "1.1 mg%", "1.0 mg%"]).units[0] == "mg%"


def test_a_cell_has_the_same_features_alone_and_after_saving():
    table = pd.DataFrame(
        {"covariate:ward": ["03", "07", "ICU", None], "covariate:lab": ["1,5", "<0,6", "lost", "2"]},
        dtype="str",
    )
    inputs = columns.learn_inputs(table.iloc[np.arange(SIZE) % 4], PATIENT)
    restored = [columns.restore(dataclasses.asdict(one)) for one in inputs]
    alone = np.vstack([columns.features(restored, table.iloc[[row]]) for row in range(4)])
    np.testing.assert_array_equal(alone, columns.features(inputs, table))
    np.testing.assert_array_equal(alone[:, 1:], [[0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 1], [0, 0, 0, 0]])


def test_an_unknown_value_has_no_feature_that_training_never_saw():
    assert not columns.features([learn(CREATININE)], pd.DataFrame({"covariate:x": [np.nan, 9999.0]})).any()


def test_a_level_needs_eleven_patients_however_many_rows_it_has():
    patient = np.repeat(np.arange(31), 20)
    cells = pd.Series(np.select([patient < 11, patient < 21], ["shared", "ten"], "ten more"))
    learned = Category.learn("x", cells, patient)
    assert learned.levels == ["shared"] and learned.pools
