import numpy as np
import pandas as pd
import pytest

from medcas_jax.errors import UserError
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules
from medcas_jax.records.splits import Split, divide, split_patients, split_table
from tests.records.invented import codes_of, hospital

DATE = "2019-10-21"  # One patient is in hospital then, and others are yet to come back.


def test_the_split_is_stratified_and_does_not_depend_on_row_order():
    cohort = load_cohort(hospital(300))
    split = split_patients(cohort)
    assert np.bincount(split).tolist() == [225, 30, 45]
    assert np.bincount(split[::3]).tolist() == [75, 10, 15]
    assert (split != split_patients(cohort, seed=1)).any()
    shuffled = load_cohort(hospital(300).sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(split_table(shuffled, split_patients(shuffled)), split_table(cohort, split))
    assert set(split_table(cohort, split)["split"]) == {"train", "validation", "test"}


def test_the_papers_split():
    cohort = load_cohort(hospital(300), rules=CohortRules("paper"))
    assert np.bincount(split_patients(cohort)).tolist() == [80, 5, 15]


def test_too_few_patients_are_refused_only_when_splitting():
    assert len(load_cohort(hospital(1)).stays) == 2
    assert np.bincount(split_patients(load_cohort(hospital(10)))).tolist() == [7, 1, 2]
    with pytest.raises(UserError, match="Too few patients: 9"):
        split_patients(load_cohort(hospital(9)))


def test_a_split_by_date_trains_on_an_extract_made_that_day():
    table = hospital()
    _, _, cohort, split, _ = divide(load_cohort(table), split_date=DATE)
    is_test = split[cohort.stays["patient"]] == Split.TEST
    assert cohort.stays["admit_time"][is_test].min() >= pd.Timestamp(DATE)
    assert set(split[:20]) <= {Split.TRAIN, Split.VALIDATION}
    then = load_cohort(table, as_of="2019-10-20")
    learned = cohort.stays[~is_test & cohort.stays["is_row"]]
    expected = then.stays[then.stays["is_row"]]
    for name in ("patient_id", "visit_id", "outcome", "next_stay"):
        assert learned[name].tolist() == expected[name].tolist()
    np.testing.assert_allclose(learned["days"], expected["days"], atol=1e-4)
    early = range(len(then.stays))
    assert [codes_of(cohort, stay) for stay in early] == [codes_of(then, stay) for stay in early]


def test_a_split_by_date_tests_every_later_discharge_with_its_history():
    whole = load_cohort(hospital())
    division = divide(whole, split_date=DATE)
    tested = division.cohort.stays.iloc[division.test_rows]
    pd.testing.assert_frame_equal(tested, whole.stays.query(f"is_row and discharge_time >= '{DATE}'"))
    assert (division.split[tested["patient"]] != Split.TEST).any()


def test_a_date_cannot_split_shifted_records_or_leave_a_side_empty():
    table = hospital()
    with pytest.raises(UserError, match="Choose another date"):
        divide(load_cohort(table), split_date="2024-01-01")
    table[["admit_time", "discharge_time"]] += pd.Timedelta(days=50_000)
    with pytest.raises(UserError, match="shifts each patient's dates"):
        divide(load_cohort(table), split_date="2156-06-01")
