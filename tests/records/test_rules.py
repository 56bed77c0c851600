import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medcas_jax.errors import UserError
from medcas_jax.records import indices, limits
from medcas_jax.records.columns import Column
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.rules import is_planned
from medcas_jax.records.schema import CohortRules
from tests.records.invented import HEADER, codes_of, flow, hospital, load, rows

START, END = pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-20")
HOUR = pd.Timedelta(hours=1)

visit = st.tuples(
    st.integers(0, 200).map(lambda n: 3 * n),
    st.none() | st.integers(-4, 30).map(lambda n: 3 * n),
    st.sets(st.sampled_from(["4280", "486", "0389", "25000"]), max_size=2),
)
patient = st.tuples(st.lists(visit, min_size=1, max_size=7), st.none() | st.integers(0, 25))
# The first patient is sure to have a visit that no rule drops.
histories = st.lists(patient, max_size=4).map(lambda drawn: [([(0, 3, {"486"})], None), *drawn])


def as_frame(patients, name=str):
    records = []
    for p, (visits, death) in enumerate(patients):
        died = None if death is None else START + 24 * death * HOUR
        for v, (admit, hours, codes) in enumerate(visits):
            times = (START + admit * HOUR, None if hours is None else START + (admit + hours) * HOUR)
            records += [(name(p), name(v), *times, code, "icd9cm", died) for code in sorted(codes) or [None]]
    return pd.DataFrame(records, columns=[*HEADER.split(","), "code_system", "death_time"])


def slow_rows(patients):
    """The rules, one visit at a time, in hours since the start."""
    last_day, found = (END - START).days, []
    for number, (visits, death) in enumerate(patients):
        stays = []
        for admit, hours, codes in sorted(visits, key=lambda visit: visit[0]):
            if admit // 24 > min(last_day, 99 if death is None else death):
                continue
            if not stays or admit > stays[-1]["left"] + 6:
                stays.append({"admit": admit, "left": admit, "open": False, "codes": set()})
            stay = stays[-1]
            stay["left"] = max(stay["left"], admit + max(hours or 0, 0))
            stay["open"] |= hours is None
            stay["codes"] |= codes
        for stay, following in zip(stays, [*stays[1:], None], strict=False):
            if stay["open"] or (death is not None and death <= stay["left"] // 24):
                continue
            if following:
                outcome, stop = 1, following["admit"]
            else:
                outcome, stop = (
                    (2, 24 * death) if death is not None and death <= last_day else (0, 24 * last_day)
                )
            found.append((number, stay["admit"], outcome, max(stop - stay["left"], 0), sorted(stay["codes"])))
    return found


def fast_rows(cohort, number=int):
    return sorted(
        (
            number(stay.patient_id),
            (stay.admit_time - START) / HOUR,
            stay.outcome,
            round(24 * stay.days),
            [name[7:] for name in codes_of(cohort, stay.Index)],
        )
        for stay in cohort.stays[cohort.stays["is_row"]].itertuples()
    )


@given(histories)
def test_tangled_histories_match_a_slow_loop_and_every_visit_is_accounted_for(patients):
    cohort = load_cohort(as_frame(patients), followup_end=END)
    assert fast_rows(cohort) == slow_rows(patients)
    left = 0
    for step in (step for step in cohort.flow if step.unit == "visits"):
        left += {"read": step.number, "dropped": -step.number}.get(step.effect, 0)
        assert step.effect != "kept" or step.number == left
    assert cohort.flow[0].number == sum(len(visits) for visits, _ in patients)
    assert left == cohort.stays["is_row"].sum()


@given(histories, st.integers(0, 99), st.sampled_from(["csv", "tsv.gz", "parquet", "xlsx"]))
def test_rows_do_not_depend_on_order_ids_or_format(patients, seed, suffix):
    table = as_frame(patients)
    expected = load_cohort(table, followup_end=END)
    shuffled = pd.concat([table, table.head(2)]).sample(frac=1, random_state=seed)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"visits.{suffix}")
        if suffix in ("parquet", "xlsx"):
            (shuffled.to_parquet if suffix == "parquet" else shuffled.to_excel)(path)
        else:
            shuffled.to_csv(path, sep="," if suffix == "csv" else "\t")
        assert load_cohort(path, followup_end=END).fingerprint == expected.fingerprint
    renamed = load_cohort(as_frame(patients, lambda number: f"x{50 - number}"), followup_end=END)
    assert fast_rows(renamed, lambda name: 50 - int(name[1:])) == fast_rows(expected)


@given(histories, st.integers(0, 18))
def test_as_of_sees_nothing_later(patients, day):
    """Rewriting everything after the date changes nothing."""
    hours = 24 * (day + 1)

    def rewritten(admit, length, codes):
        if admit >= hours:
            return hours + 1, 1, {"311"}
        return (
            (admit, 999, {"311"})
            if length is not None and admit + length >= hours
            else (admit, length, codes)
        )

    other = [
        ([rewritten(*visit) for visit in visits], death if death is not None and death <= day else None)
        for visits, death in patients
    ]
    cohorts = [
        load_cohort(as_frame(one), followup_end=END, as_of=f"2020-01-{day + 1:02}")
        for one in (patients, other)
    ]
    assert cohorts[0].fingerprint == cohorts[1].fingerprint


def test_a_stay_in_progress_at_as_of_is_a_readmission_without_codes():
    cohort = load("p,a,2020-01-01,2020-01-02,4280\np,b,2020-01-12,2020-01-20,486", as_of="2020-01-15")
    assert rows(cohort) == [("p", "a", "readmitted", 10)]
    assert list(cohort.code_names) == ["icd9cm:4280"]


def test_follow_up_ends_at_the_patients_date_then_the_flag_then_the_files_latest():
    text = "p,a,2020-01-01,2020-01-02,4280,2020-01-12\nq,a,2020-01-01,2020-01-02,4280,\nr,a,2020-02-01,,,"
    for end, expected in [(None, [10, 30]), ("2020-03-02", [10, 60]), ("last_visit", [365, 365])]:
        cohort = load(text, HEADER + ",followup_end", followup_end=end)
        assert [days for *_, days in rows(cohort)] == expected


def test_shifted_dates_are_followed_for_a_year_or_a_horizon():
    text = "p,a,2150-01-01,2150-01-02,4280\nq,a,2190-01-01,2190-01-02,4280"
    assert [days for *_, days in rows(load(text))] == [365, 365]
    assert [days for *_, days in rows(load(text, rules=CohortRules(horizon_days=730)))] == [730, 730]


def test_periods_that_end_with_the_last_visit_are_not_believed():
    table = hospital(12)
    cohort = load_cohort(
        table.assign(followup_end=table.groupby("patient_id")["discharge_time"].transform("max"))
    )
    assert {days for _, _, outcome, days in rows(cohort) if outcome == "censored"} == {365}
    assert "merely ends" in cohort.assumptions[0]


def test_a_stray_future_date_is_named():
    text = "p,a,2020-01-01,2020-01-02,4280\np,b,2020-03-01,2020-03-02,486\nq,a,2202-01-01,2202-01-02,486"
    with pytest.raises(UserError, match="row 2, column admit_time: '2202-01-01' lies in the future"):
        load(text)
    assert flow(load(text, followup_end="2020-12-31"))["Begins after the end of follow-up"] == 1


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
        (CohortRules(unplanned_only=True), {}, "has no admission_type to tell"),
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


def test_a_merged_stay_joins_notes_and_services_and_notes_are_read_only_when_asked():
    text = "p,b,2020-01-03,2020-01-04,,PSYCH,Second.\np,a,2020-01-01,2020-01-03,,MED,First."
    header = HEADER + ",service,text"
    assert load(text, header, notes=True).stays[["service", "text"]].values.tolist() == [
        ["MED|PSYCH", "First.\n\nSecond."]
    ]
    assert "text" not in load(text, header).stays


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
    assert load(TYPED, TYPED_HEADER).stays["lace"].tolist() == [1 + 3 + 1, 1 + 1, 1 + 3 + 1 + 1]


@pytest.mark.parametrize(
    ("column", "limit", "message"),
    [
        ("visit_id", limits.VISITS_PER_PATIENT, "more than 4,000 visits"),
        ("code", limits.CODES_PER_STAY, "more than 5,000 codes"),
        ("code", limits.DISTINCT_CODES, "more than 500,000 distinct codes"),
    ],
)
def test_input_past_a_limit_is_refused(column, limit, message):
    one = {"patient_id": 1, "visit_id": 1, "admit_time": START, "code": 1}
    with pytest.raises(UserError, match=message):
        load_cohort(pd.DataFrame(one | {column: np.arange(limit + 1)}), code_system="local")


def test_a_note_past_the_limit_is_refused_without_being_quoted():
    with pytest.raises(UserError, match="row 0, column text: over 1,000,000 characters") as caught:
        load_cohort(hospital(1).assign(text="secret " * 150_000), notes=True)
    assert "secret" not in str(caught.value)


def test_planned_types_are_told_by_whole_words_and_their_negations():
    planned = ["Elective", "INPATIENT_ELECTIVE", "SURGICAL SAME DAY ADMISSION", "Same-day", "3"]
    others = ["Non-elective", "NONELECTIVE", "un-planned", "not_planned", "unscheduled", "Electrophysiology"]
    found = is_planned(Column.of(planned + others), CohortRules())
    assert found.tolist() == [True] * len(planned) + [False] * len(others)
