"""Where follow-up ends, and that risks do not depend on how a source words it."""

import numpy as np
import pandas as pd
import pytest

from medcas_jax.errors import UserError
from medcas_jax.evaluation.censoring import Waits
from medcas_jax.records.loading import load_cohort
from medcas_jax.simulation.hospital import simulate_hospital
from tests.records.invented import HEADER, flow, load, rows, write_tables

DAY = pd.Timedelta(days=1)


def days_of(cohort):
    return [days for *_, days in rows(cohort)]


def risks(table, **options):
    cohort = load_cohort(table, **options)
    return Waits.of(cohort, np.flatnonzero(cohort.stays["is_row"])).aalen_johansen(np.array([30.0, 180.0]))


@pytest.fixture(scope="module")
def records():
    table = simulate_hospital(1500).drop(columns="followup_end", errors="ignore")
    return table, table["admit_time"].max()


@pytest.mark.parametrize("has_clinics", [False, True])
@pytest.mark.parametrize("tracked_days", [None, 0, 60])
def test_a_hospital_has_the_same_risks_however_its_follow_up_is_given(records, tracked_days, has_clinics):
    table, end = records
    expected = risks(table, followup_end=end)
    if has_clinics:
        clinics = table.dropna(subset="discharge_time").drop_duplicates("visit_id")
        seen = clinics["discharge_time"] + 9 * DAY
        clinics = clinics.assign(visit_id="c" + clinics["visit_id"], admit_time=seen, discharge_time=seen)
        table = pd.concat([table, clinics[seen < end].assign(admission_type="Outpatient")])
    if tracked_days is not None:
        last = (
            table[["admit_time", "discharge_time"]]
            .max(axis=1)
            .groupby(table["patient_id"].to_numpy())
            .transform("max")
        )
        table = table.assign(followup_end=(last + tracked_days * DAY).clip(upper=end))
    np.testing.assert_allclose(risks(table), expected, atol=0.01)


def test_one_long_stay_does_not_stretch_everyones_follow_up(records):
    table, end = records
    is_last = table["admit_time"] == end
    stretched = table.assign(discharge_time=table["discharge_time"].mask(is_last, end + 180 * DAY))
    np.testing.assert_allclose(risks(stretched), risks(table), atol=1e-4)
    assert load_cohort(stretched).stays.query("admit_time == @end")["is_row"].all()


def test_follow_up_ends_at_the_patients_date_then_the_flag_then_the_latest_admission():
    text = "p,a,2020-01-01,2020-01-02,4280,2020-01-12\nq,a,2020-01-01,2020-01-02,4280,\nr,a,2021-01-11,,,"
    for end, expected in [(None, [10, 375]), ("2020-03-02", [10, 60]), ("last_visit", [365, 365])]:
        assert days_of(load(text, HEADER + ",followup_end", followup_end=end)) == expected


def test_a_year_after_the_last_visit_is_never_after_the_data_ends():
    assert days_of(load("p,a,2020-01-01,2020-01-02,4280\nq,a,2020-02-01,,", followup_end="last_visit")) == [
        30
    ]


def test_shifted_dates_are_followed_for_a_year_or_a_horizon():
    text = "p,a,2150-01-01,2150-01-02,4280\nq,a,2190-01-01,2190-01-02,4280"
    assert (days_of(load(text)), days_of(load(text, horizon_days=730))) == ([365, 365], [730, 730])


def test_mimic4_is_not_followed_past_the_year_for_which_it_knows_deaths(tmp_path):
    write_tables(
        tmp_path,
        admissions="subject_id,hadm_id,admittime,dischtime\n1,2,2150-01-01,2150-01-03",
        patients="subject_id,gender,anchor_age,anchor_year,dod\n1,M,60,2150,",
        diagnoses_icd="subject_id,hadm_id,icd_code,icd_version\n1,2,4280,9",
    )
    cohort = load_cohort(tmp_path, dataset="mimic", horizon_days=730)
    assert days_of(cohort) == [365]
    assert "later deaths are not known" in cohort.assumptions[0]


def test_true_enrolment_is_believed_though_it_varies():
    ends = pd.Timestamp("2020-01-02") + np.arange(0, 200, 5) * DAY
    text = "\n".join(
        f"p{n:02},a,2020-01-01,2020-01-02,4280,{pd.Timestamp(end).date()}" for n, end in enumerate(ends)
    )
    assert days_of(load(text, HEADER + ",followup_end")) == list(range(0, 200, 5))


def test_a_discharge_is_followed_to_the_end_of_its_own_period(tmp_path):
    write_tables(
        tmp_path,
        person="person_id,year_of_birth\n1,1960\n2,1960\n3,1960",
        condition_occurrence="person_id,visit_occurrence_id,condition_concept_id",
        visit_occurrence="""visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date
            1,1,9201,2017-03-01,2017-03-11
            2,1,9201,2018-02-01,2018-02-18
            3,2,9201,2017-03-01,2017-03-11
            4,2,9201,2017-04-20,2017-04-21
            5,3,9201,2011-03-01,2011-03-11""",
        observation_period="""person_id,observation_period_start_date,observation_period_end_date
            1,2017-01-01,2017-03-31
            1,2018-01-01,2018-02-28
            2,2017-01-01,2017-03-31
            2,2017-04-01,2017-04-30
            3,2017-01-01,2019-12-31""",
    )
    cohort = load_cohort(tmp_path, dataset="omop")
    expected = [("1", "censored", 20), ("2", "censored", 10), ("3", "readmitted", 40), ("4", "censored", 9)]
    assert [row[1:] for row in rows(cohort)] == expected
    assert flow(cohort)["Ends outside every observation period (kept as history)"] == 1


def test_a_stray_future_date_is_named():
    text = "p,a,2020-01-01,2020-01-02,4280\np,b,2020-03-01,2020-03-02,486\nq,a,2202-01-01,2202-01-02,486"
    with pytest.raises(UserError, match="row 2, column admit_time: '2202-01-01' lies in the future"):
        load(text)
    assert flow(load(text, followup_end="2020-12-31"))["Begins after the end of follow-up"] == 1


def test_a_clinic_appointment_may_lie_in_the_future():
    text = "p,a,2020-01-01,2020-01-02,4280,inpatient\np,b,2202-01-01,,,outpatient"
    assert rows(load(text, HEADER + ",visit_class")) == [("p", "a", "censored", 0)]


@pytest.mark.parametrize(("gap_days", "is_tracking"), [(400, True), (20, False)])
def test_ends_soon_after_a_visit_are_believed_only_where_visits_are_frequent(gap_days, is_tracking):
    rng = np.random.default_rng(0)
    seen = (
        pd.Timestamp("2015-01-01") + (rng.integers(0, 300, (50, 1)) + gap_days * np.arange(4)).ravel() * DAY
    )
    ends = np.repeat(seen[3::4] + rng.integers(2, 20, 50) * DAY, 4)
    table = pd.DataFrame(
        {"patient_id": np.arange(200) // 4, "admit_time": seen, "followup_end": ends, "code": "I10"}
    )
    assert ("merely tracks" in load_cohort(table).assumptions[0]) == is_tracking
