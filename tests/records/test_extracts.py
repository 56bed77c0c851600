"""Extracts as hospitals keep them: other tables, other keys, other columns."""

import re

import pandas as pd
import polars as pl
import pyreadstat
import pytest

from medcas_jax.errors import UserError
from medcas_jax.records import details
from medcas_jax.records.loading import load_cohort
from tests.records.invented import HEADER, codes_of, flow, frame, hospital, load, rows

ADMISSIONS = frame("p,a,2020-01-01,2020-01-04\np,b,2020-01-14,2020-01-15", HEADER.removesuffix(",code"))
BACK_IN_TEN = [("p", "a", "readmitted", 10), ("p", "b", "censored", 0)]


def pasted(data, **options):
    """The cohort under the mapping that the refusal suggests."""
    with pytest.raises(UserError) as caught:
        load_cohort(data, **options)
    return load_cohort(data, **{**options, "columns": re.search("--columns='(.*)'", str(caught.value))[1]})


@pytest.mark.parametrize(
    ("codes", "columns"),
    [
        (frame("p,a,I10,2\np,a,I509,1\nq,z,J189,1", "patient_id,visit_id,code,code_rank"), None),
        (frame("a,I509,I10", "ENC,DX1,DX2"), "visit_id=ENC,icd10cm=DX*"),
    ],
)
def test_codes_in_a_table_of_their_own(codes, columns):
    cohort = load_cohort(ADMISSIONS, codes=codes, columns=columns)
    assert (rows(cohort), codes_of(cohort, 0)) == (BACK_IN_TEN, ["icd10cm:I10", "icd10cm:I509"])
    assert cohort.code_names[cohort.stays["primary_code"][0]] == "icd10cm:I509"


def test_codes_that_cannot_be_joined_are_refused():
    with pytest.raises(UserError, match="give it as --codes"):
        load_cohort(ADMISSIONS)
    with pytest.raises(UserError, match="Do they match"):
        load_cohort(ADMISSIONS, codes=frame("A,I10\nB,I10", "visit_id,code"))
    with pytest.raises(UserError, match="more than one patient has a visit 'a'"):
        load_cohort(
            pd.concat([ADMISSIONS, ADMISSIONS.assign(patient_id="q")]), codes=frame("a,I10", "visit_id,code")
        )


@pytest.mark.parametrize("order", ["patient_id=Id,patient_id=Who", "patient_id=Who,patient_id=Id"])
def test_a_key_may_have_another_name_in_each_table(order):
    visits = ADMISSIONS.rename(columns={"patient_id": "Who", "visit_id": "Id"}).assign(code="I10")
    cohort = load_cohort(visits, patients=frame("p,F", "Id,sex"), columns=f"{order},visit_id=Id")
    assert (rows(cohort), cohort.stays["sex"].tolist()) == (BACK_IN_TEN, ["F", "F"])


def test_a_length_of_stay_serves_for_the_discharge_and_the_admission_for_the_id():
    cohort = load(
        "p,2020-01-01,3,486\np,2020-01-14,1,486\np,2020-02-04,,486",
        "patient_id,admit_time,length_of_stay,code",
    )
    assert rows(cohort) == [("p", "2020-01-01", "readmitted", 10), ("p", "2020-01-14", "readmitted", 20)]


def test_day_numbers_need_an_end_of_follow_up():
    table = frame(
        "p,17000,3,I10,1\np,17013,1,I10,1\nq,-5,1,I10,0", "patient_id,admit_day,length_of_stay,code,FEMALE"
    )
    with pytest.raises(UserError, match="followup_day"):
        load_cohort(table)
    with pytest.raises(UserError, match="a date has no place"):
        load_cohort(table, followup_end="2020-01-01")
    cohort = load_cohort(table, followup_end="last_visit", columns="sex=FEMALE")
    assert [row[2:] for row in rows(cohort)] == [("readmitted", 10), ("censored", 365), ("censored", 365)]
    assert cohort.stays["sex"].tolist() == ["F", "F", "M"]
    assert [row[3] for row in rows(load_cohort(table.assign(followup_day=[17020, 17020, 0])))] == [10, 6, 4]


def test_a_sas_file_and_a_polars_frame_give_the_same_cohort(tmp_path):
    table = hospital(9)
    pyreadstat.write_xport(table, tmp_path / "visits.xpt")
    expected = load_cohort(table).fingerprint
    for data in (tmp_path / "visits.xpt", pl.from_pandas(table), pl.from_pandas(table).lazy()):
        assert load_cohort(data).fingerprint == expected


@pytest.mark.parametrize("name", ["STOP", "DISDATE", "Entlassungsdatum", "Spalte 7"])
def test_a_discharge_under_any_name_stops_the_command(name):
    table = hospital(30)
    assert (
        pasted(table.rename(columns={"discharge_time": name})).fingerprint == load_cohort(table).fingerprint
    )
    assert (
        load_cohort(table.rename(columns={"discharge_time": name}), columns="discharge_time=")
        .stays["length_days"]
        .isna()
        .all()
    )


@pytest.mark.parametrize(
    ("ours", "cells"),
    [
        ("death_time", [None] * 39 + ["2021-01-01"]),
        ("discharge_status", ["01"] * 37 + ["06", "02", "20"]),
        ("discharge_status", ["Home"] * 38 + ["Skilled nursing facility", "Expired"]),
        ("visit_class", ["Inpatient", "Outpatient"] * 20),
    ],
)
def test_a_column_is_known_by_its_values(ours, cells):
    table = hospital(30)
    assert (
        pasted(table.assign(Col9=cells)).fingerprint == load_cohort(table.assign(**{ours: cells})).fingerprint
    )


def test_other_columns_are_left_alone():
    table = hospital(30)
    spare = {
        "surgery_date": table["admit_time"].where(table.index % 3 == 0),
        "extracted": "2024-01-01",
        "death_cause": "none",
        "ward": ["01", "02", "03", "07"] * 10,
        "num_drugs": range(1, 41),
        "came_from": ["Home", "Clinic"] * 20,
        "remark": "Went home, and her husband died.",
    }
    assert load_cohort(table.assign(**spare)).fingerprint == load_cohort(table).fingerprint


def test_the_suggestion_covers_every_table():
    visits = frame(
        """e1,2021-05-01T09:00:00Z,2021-05-03T09:00:00Z,x,inpatient,1505002
           e2,2021-05-06T09:00:00Z,2021-05-06T09:20:00Z,x,wellness,410620009
           e3,2021-05-23T09:00:00Z,2021-05-24T09:00:00Z,x,inpatient,1505002""",
        "Id,START,STOP,PATIENT,ENCOUNTERCLASS,CODE",
    )
    people = frame("x,1940-01-01,2021-05-24,M", "Id,BIRTHDATE,DEATHDATE,GENDER")
    cohort = pasted(visits, patients=people)
    assert (rows(cohort), cohort.stays["age"][0]) == ([("x", "e1", "readmitted", 20)], 81)


@pytest.mark.parametrize("has_header", [True, False])
def test_a_record_is_never_taken_for_the_header(tmp_path, has_header):
    lines = ["MRN,NAME,ADM_DATE,ICD10"] * has_header + ['M1,"Roe, Jo, Jr",2021-03-01,F20.9'] * 3
    (tmp_path / "v.csv").write_text("\n".join(lines))
    with pytest.raises(UserError, match="MRN, NAME" if has_header else "Add a header row") as caught:
        load_cohort(tmp_path / "v.csv")
    assert not re.search("Roe|F20", str(caught.value))


def test_statuses_are_read_as_codes_or_words():
    expected = {
        "died": ["20", "Expired", "DEAD/EXPIRED", "Expired in a medical facility"],
        "acute hospital": [
            "2",
            "02",
            "Short-term hospital",
            "Transferred to an acute hospital",
            "Transferred",
        ],
        "still a patient": ["30", "Still patient"],
        "against advice": ["07", "AMA", "LEFT AGAINST MEDICAL ADVI"],
        "nursing facility": ["03", "CHRONIC/LONG TERM ACUTE CARE", "Transferred to SNF", "Nursing home"],
        "home": ["1", "Home or self care", "Discharged home"],
    }
    for status, spellings in expected.items():
        assert set(details.known_statuses(pl.Series(spellings))) == {status}
    with pytest.raises(UserError, match="no status of a US claim"):
        load("p,a,2020-01-01,2020-01-02,486,11", HEADER + ",discharge_status")


def test_a_type_that_says_where_the_patient_came_from_is_still_an_admission():
    kinds = [
        "Transfer from clinic",
        "CLINIC REFERRAL",
        "Emergency",
        "AMBULATORY OBSERVATION",
        "Clinic",
        "Home visit",
    ]
    text = "\n".join(f"p{n},a,2020-01-01,2020-01-01,486,{kind}" for n, kind in enumerate(kinds))
    cohort = load(text, HEADER + ",admission_type")
    assert (len(cohort.stays), flow(cohort)["An outpatient visit: not an admission"]) == (4, 2)
    with pytest.raises(UserError, match="'Q7' is no class"):
        load("p,a,2020-01-01,2020-01-01,486,Q7", HEADER + ",visit_class")


def test_short_emergency_visits_count_for_lace_and_not_as_readmissions():
    text = (
        "p,a,2020-01-01,2020-01-02,486,ED\np,b,2020-01-10,2020-01-10,486,ED\np,c,2020-02-01,2020-02-02,486,IP"
    )
    assert load(text, HEADER + ",visit_class").stays["lace"].tolist() == [1 + 3 + 2]


def test_nothing_written_once_the_patient_is_back_is_used():
    text = """p,a,2020-01-01,2020-01-04,486,2020-01-08,Well.,2020-01-04
              p,a,2020-01-01,2020-01-04,311,2020-01-14,Back again.,2020-01-14
              p,b,2020-01-14 15:00,2020-01-15,4280,2020-01-15,,"""
    header = HEADER + ",code_time,text,text_time"
    cohort = load(text, header, notes=True)
    assert (codes_of(cohort, 0), cohort.stays["text"][0]) == (["icd9cm:486"], "Well.")
    assert flow(cohort)["Note written once the next stay had begun"] == 1
    early = load(text, header, notes=True, as_of="2020-01-06")
    assert (codes_of(early, 0), early.stays["text"][0]) == ([], "Well.")


def test_a_simulated_file_says_so():
    assert (load_cohort(hospital(3).assign(simulated=1)).simulated, load_cohort(hospital(3)).simulated) == (
        True,
        False,
    )
