import numpy as np
import pandas as pd
import pytest

from medcas_jax.codes import indices
from medcas_jax.errors import UserError
from medcas_jax.records import limits
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules
from tests.records.invented import HEADER, hospital, load, rows


def test_a_stay_in_progress_at_as_of_is_a_readmission_without_codes():
    cohort = load("p,a,2020-01-01,2020-01-02,4280\np,b,2020-01-12,2020-01-20,486", as_of="2020-01-15")
    assert rows(cohort) == [("p", "a", "readmitted", 10)]
    assert list(cohort.code_names) == ["icd9cm:4280"]


def test_the_parts_of_a_split_claim_are_one_visit_but_a_reused_id_is_refused():
    cohort = load("p,a,2020-01-01,2020-01-10,4280\np,a,2020-01-11,2020-01-20,486")
    assert cohort.stays["length_days"].tolist() == [19]
    with pytest.raises(UserError, match="Give each visit its own id"):
        load("p,a,2020-01-01,2020-01-10,4280\np,a,2020-06-11,2020-06-20,486")


def test_the_sources_flag_of_death_ends_a_stay_without_a_date_of_death():
    cohort = load("p,a,2020-01-01,2020-01-02,4280,0\np,b,2020-01-12,2020-01-13,486,1", HEADER + ",died")
    assert rows(cohort) == [("p", "a", "readmitted", 10)]


def test_the_papers_protocol():
    text = """p,a,2020-01-01,2020-01-05,4280
              p,b,2020-01-05,2020-01-06,486
              p,c,2020-02-01,2020-02-02,
              q,a,2020-01-01,2020-01-02,486"""
    cohort = load(text, rules=CohortRules("paper"))
    assert rows(cohort) == [("p", "a", "readmitted", 4), ("p", "b", "censored", 0)]
    assert cohort.stays["gap_days"].tolist() == [0, 4]
    assert len(load(text, rules=CohortRules("paper"), predicting=True).stays) == 3


TYPED = """p,a,2020-01-01,2020-01-02,4280,Non-elective,64
           p,b,2020-01-12,2020-01-13,486,ELECTIVE,65
           p,c,2020-02-01,2020-02-02,42821,unplanned,66"""
TYPED_HEADER = HEADER + ",admission_type,age"


def test_no_preset_is_the_default():
    assert load_cohort(hospital(), preset=None).rules == CohortRules()


def test_a_planned_stay_is_passed_over_but_stays_in_the_history():
    cohort = load(TYPED, TYPED_HEADER, rules=CohortRules(unplanned_only=True))
    assert [days for *_, days in rows(cohort)] == [30, 19, 0]
    assert cohort.stays["next_stay"].tolist() == [2, 2, -1]
    assert cohort.stays["gap_days"].tolist() == [0, 10, 19]
    named = load(TYPED, TYPED_HEADER, rules=CohortRules(unplanned_only=True, planned_types=("Unplanned",)))
    assert named.stays["next_stay"].tolist() == [1, -1, -1]


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        (CohortRules(min_age=65), "bc"),
        (CohortRules(max_age=65), "ab"),
        (CohortRules(index_diagnoses=("dx:108",)), "ac"),
        (CohortRules(index_diagnoses=("428.2", "48")), "bc"),
        (CohortRules(index_diagnoses=("ICD-9-CM:486",)), "b"),
    ],
)
def test_index_rules_choose_rows_and_leave_outcomes_alone(rules, kept):
    everything = rows(load(TYPED, TYPED_HEADER))
    assert rows(load(TYPED, TYPED_HEADER, rules=rules)) == [row for row in everything if row[1] in kept]


@pytest.mark.parametrize(
    ("rules", "extra", "message"),
    [
        (CohortRules(min_age=18), {}, "has no ages"),
        (CohortRules(unplanned_only=True), {"code_system": "local"}, "has no admission_type or ICD"),
        (CohortRules(unplanned_only=True), {"admission_type": "21"}, "--planned_types"),
        (CohortRules(index_diagnoses=("dx:108", "heart")), {}, "No stay has heart"),
        (CohortRules(covariates=("ward",)), {}, "has no column ward"),
        (CohortRules(covariates=("death_time",)), {}, "not known at discharge"),
    ],
)
def test_a_rule_that_cannot_apply_is_refused(rules, extra, message):
    with pytest.raises(UserError, match=message):
        load_cohort(hospital().assign(**extra), rules=rules)


def test_age_is_in_completed_years_and_300_means_90():
    text = """p,a,2020-03-01,2020-03-02,486,1950-03-01
              q,a,2020-02-29,2020-03-02,486,1950-03-01
              r,a,2020-03-01,2020-03-02,486,1720-01-01
              s,a,2020-03-01,2020-03-02,486,2021-01-01"""
    np.testing.assert_array_equal(load(text, HEADER + ",birth_time").stays["age"], [70, 69, 90, np.nan])


def test_sex_is_spelled_one_way():
    table = hospital(7).drop_duplicates("patient_id")
    cohort = load_cohort(table.assign(sex=["1", "2", "Male", "f", "FEMALE", "U", "2.0"]))
    assert cohort.stays["sex"].fillna("").tolist() == ["M", "F", "M", "F", "F", "", "F"]
    with pytest.raises(UserError, match="either sex"):
        load_cohort(table.assign(sex=[0, 1, 0, 1, 0, 1, 0]))


def test_covariates_are_kept_as_written():
    table = hospital(2).assign(Sodium=["140,5", None, "131"], ward=["A", "B", "4"])
    found = load_cohort(table, rules=CohortRules(covariates=("sodium", "ward"))).covariates
    assert found["sodium"].fillna("").tolist() == ["140,5", "", "131"]
    assert found["ward"].tolist() == ["A", "B", "4"]


def test_a_merged_stay_joins_notes_and_services_and_notes_are_read_only_when_wanted():
    text = "p,b,2020-01-03,2020-01-04,,PSYCH,Second.\np,a,2020-01-01,2020-01-03,,MED,First."
    header = HEADER + ",service,text"
    assert load(text, header, notes=True).stays[["service", "text"]].values.tolist() == [
        ["MED|PSYCH", "First.\n\nSecond."]
    ]
    assert "text" not in load(text, header, inputs=["codes"]).stays


@pytest.mark.parametrize(
    ("codes", "system", "index"),
    [
        ("25000 25040 4280", "icd9cm", 3),
        ("5715 5722 1623 1970", "icd9cm", 9),
        ("B20 I21.4 N18.30 G81.90 F03.90", "icd10cm", 12),
        ("I10", "icd10cm", 0),
        ("4280", "local", np.nan),
    ],
)
def test_charlson(codes, system, index):
    cohort = load(
        "\n".join(f"p,a,2020-01-01,2020-01-02,{code}" for code in codes.split()), code_system=system
    )
    np.testing.assert_array_equal(cohort.stays["charlson"], [index])


def test_age_adds_a_point_a_decade_from_50_to_80():
    adjusted = indices.age_adjusted_charlson(np.ones(6), np.array([49, 50, 69, 70, 95, np.nan]))
    np.testing.assert_array_equal(adjusted, [1, 2, 3, 4, 5, np.nan])


def test_lace():
    assert indices.lace(np.array([5.0]), np.array([True]), np.array([5]), np.array([2])) == [14]
    days = np.array([0.9, 1, 3.9, 4, 6.9, 7, 13, 14, np.nan])
    assert indices.lace(days, days < 0, days * 0, np.zeros(9)).tolist() == [0, 1, 3, 4, 4, 5, 5, 7, 0]
    # One day each; acute or not; heart failure or not; the acute stays before.
    assert load(TYPED, TYPED_HEADER).stays["lace"].tolist() == [1 + 3 + 2, 1 + 1, 1 + 3 + 2 + 1]


@pytest.mark.parametrize(
    ("column", "limit", "message"),
    [
        ("visit_id", limits.VISITS_PER_PATIENT, "more than 4,000 visits"),
        ("code", limits.CODES_PER_STAY, "more than 5,000 codes"),
        ("code", limits.DISTINCT_CODES, "more than 500,000 distinct codes"),
    ],
)
def test_input_past_a_limit_is_refused(column, limit, message):
    one = {"patient_id": 1, "visit_id": 1, "admit_time": "2020-01-01", "code": 1}
    with pytest.raises(UserError, match=message):
        load_cohort(pd.DataFrame(one | {column: np.arange(limit + 1)}), code_system="local")


def test_a_note_past_the_limit_is_refused_without_being_quoted():
    with pytest.raises(UserError, match="row 0, column text: over 1,000,000 characters") as caught:
        load_cohort(hospital(1).assign(text="secret " * 150_000), notes=True)
    assert "secret" not in str(caught.value)
