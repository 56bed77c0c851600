"""MIMIC, OMOP and MEDS, on invented patients in each layout."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medcas_jax.errors import UserError
from medcas_jax.forecast import Forecast
from medcas_jax.prediction.meds import write_meds_predictions
from medcas_jax.records.loading import load_cohort
from tests.records.invented import codes_of, flow, frame, rows, write_tables

MIMIC3 = {
    "ADMISSIONS": """SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME,ETHNICITY,HOSPITAL_EXPIRE_FLAG,EDOUTTIME
        1,20,2150-01-01 10:00:00,2150-01-03 10:00:00,WHITE,0,2150-01-01 11:00:00
        1,10,2150-02-02 10:00:00,2150-02-03 10:00:00,WHITE,0,2150-02-02 09:00:00""",
    "PATIENTS": "SUBJECT_ID,GENDER,DOB,DOD\n1,F,1850-01-01 00:00:00,",
    "DIAGNOSES_ICD": "SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE\n1,20,10,0389\n1,20,9,311\n1,10,,",
    "PROCEDURES_ICD": "SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE\n1,20,1,311",
    "SERVICES": "SUBJECT_ID,HADM_ID,CURR_SERVICE\n1,20,PSYCH\n1,20,MED",
    "NOTEEVENTS": """ROW_ID,SUBJECT_ID,HADM_ID,CHARTDATE,CATEGORY,DESCRIPTION,ISERROR,TEXT
        10,1,20,2150-01-03,Discharge summary,Addendum,,Third.
        9,1,20,2150-01-03,Discharge summary,Addendum,,Second.
        11,1,20,2150-01-03,Discharge summary,Report,,"First,
        on two lines."
        12,1,20,2150-01-03,Discharge summary,Report,1,Wrong patient.
        13,1,20,2150-01-02,Nursing,Report,,Slept.""",
}
MIMIC4 = {
    "admissions": "subject_id,hadm_id,admittime,dischtime\n1,20,2153-01-01 10:00:00,2153-01-03 10:00:00",
    "patients": "subject_id,gender,anchor_age,anchor_year,dod\n1,M,60,2150,2153-01-14",
    "diagnoses_icd": "subject_id,hadm_id,icd_code,icd_version\n1,20,E8889,9\n1,20,E8889  ,10",
}
BIG = "-9007199254740993"
OMOP = {
    "visit_occurrence": f"""visit_occurrence_id,person_id,visit_concept_id,\
visit_start_date,visit_start_datetime,visit_end_date,visit_end_datetime,discharged_to_concept_id
        1,{BIG},9201,2020-01-01,,2020-01-03,,0
        2,{BIG},9203,2020-01-10,2020-01-10 08:00:00,2020-01-10,2020-01-10 12:00:00,0
        3,{BIG},9202,2020-01-15,,2020-01-15,,0
        4,{BIG},9203,2020-02-02,,2020-02-04,,0
        5,2,9201,2020-01-01,,2020-01-03,,4216643""",
    "person": f"person_id,gender_concept_id,year_of_birth,month_of_birth\n{BIG},8532,1950,2\n2,8507,1940,",
    "condition_occurrence": f"""person_id,visit_occurrence_id,condition_concept_id,condition_type_concept_id,\
condition_source_value,condition_status_concept_id
        {BIG},1,11,32821,428.0,
        {BIG},1,12,32821,E888.9,32902
        {BIG},1,13,32817,Sinus rhythm,
        {BIG},4,14,32821,I50.9,
        {BIG},4,15,32821,E88.89,
        {BIG},4,16,32821,,
        {BIG},3,17,32821,486,""",
    "observation_period": f"person_id,observation_period_end_date\n{BIG},2020-03-05\n2,2020-01-03",
    "death": "person_id,death_date",
    "note": f"""note_id,person_id,visit_occurrence_id,note_date,note_title,note_text
        1,{BIG},1,2020-01-03,Discharge Summary,Home.
        2,{BIG},1,2020-01-02,Progress note,Better.""",
}
MEDS = """1,,GENDER//F
    1,1950-06-01,MEDS_BIRTH
    1,2020-01-01 10:00,HOSPITAL_ADMISSION//ELECTIVE//HOME
    1,2020-01-01 00:00,PROCEDURE//ICD//10//02HV33Z
    1,2020-01-02 10:00,LAB//1//mg
    1,2020-01-02 10:00,PROCEDURE//START//5
    1,2020-01-03 10:00,HOSPITAL_DISCHARGE//HOME
    1,2020-01-03 10:00,DIAGNOSIS//ICD//9//0389
    1,2020-01-09 10:00,DIAGNOSIS//ICD//9//486
    1,2020-01-13 10:00,HOSPITAL_ADMISSION//URGENT
    1,2020-01-14 00:00,ICD10CM/I50.9
    1,2020-01-15 00:00,HOSPITAL_DISCHARGE//HOME
    1,2020-01-20,MEDS_DEATH//HOME
    2,2020-03-01,HOSPITAL_ADMISSION"""


def write_meds(folder, text=MEDS):
    events = frame(text, "subject_id,time,code").astype({"subject_id": int})
    (folder / "data/train").mkdir(parents=True)
    events.assign(time=pd.to_datetime(events["time"], format="ISO8601")).to_parquet(
        folder / "data/train/0.parquet"
    )
    return folder


def test_mimic3(tmp_path):
    cohort = load_cohort(write_tables(tmp_path, **MIMIC3), dataset="mimic", notes=True)
    assert rows(cohort) == [("1", "20", "readmitted", 30), ("1", "10", "censored", 365)]
    assert codes_of(cohort, 0) == ["icd9cm:0389", "icd9cm:311", "icd9pcs:311"]
    first = cohort.stays.iloc[0]
    assert (first["age"], first["race"], first["service"]) == (90, "WHITE", "MED|PSYCH")
    assert cohort.code_names[first["primary_code"]] == "icd9cm:311"
    assert first["text"] == "First,\non two lines.\n\nSecond.\n\nThird."
    assert cohort.stays["lace"].tolist() == [2 + 3, 1 + 3 + 1]


def test_notes_are_read_where_there_are_any_unless_the_inputs_leave_them_out(tmp_path):
    assert "text" not in load_cohort(write_tables(tmp_path / "none", **MIMIC4), dataset="mimic").stays
    folder = write_tables(tmp_path / "broken", **OMOP | {"note": "person_id\n1"})
    with pytest.raises(UserError, match="--inputs=codes,events"):
        load_cohort(folder, dataset="omop")
    assert "text" not in load_cohort(folder, dataset="omop", inputs="codes,events").stays


def test_mimic4_and_its_notes_beside_it(tmp_path, monkeypatch):
    write_tables(tmp_path / "hosp", **MIMIC4)
    with pytest.raises(UserError, match="MIMIC-IV-Note"):
        load_cohort(tmp_path, dataset="mimic", notes=True)
    write_tables(tmp_path / "note", discharge="subject_id,hadm_id,text\n1,20,Home.")
    monkeypatch.setenv("MIMIC_DIR", str(tmp_path / "hosp"))
    cohort = load_cohort(dataset="mimic", notes=True)
    assert cohort.stays[["age", "sex", "outcome", "text"]].values.tolist() == [[63, "M", 2, "Home."]]
    assert codes_of(cohort, 0) == ["icd10cm:E8889", "icd9cm:E8889"]


def test_missing_mimic_is_never_simulated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MIMIC_DIR", raising=False)
    with pytest.raises(UserError, match=r"physionet\.org"):
        load_cohort(dataset="mimic")
    with pytest.raises(UserError, match="has no table admissions"):
        load_cohort(tmp_path, dataset="mimic")


def test_omop(tmp_path):
    cohort = load_cohort(write_tables(tmp_path, **OMOP), dataset="omop", notes=True)
    assert rows(cohort) == [(BIG, "1", "readmitted", 30), (BIG, "4", "censored", 30)]
    assert codes_of(cohort, 0) == ["icd9cm:4280", "icd9cm:E8889"]
    assert codes_of(cohort, 1) == ["icd10cm:E8889", "icd10cm:I509", "omop_condition:16"]
    assert cohort.stays["age"].tolist() == [69, 70, 80]
    assert cohort.stays["lace"][1] == 2 + 3 + 2 + 1
    assert (cohort.stays["text"][0], cohort.code_names[cohort.stays["primary_code"][0]]) == (
        "Home.",
        "icd9cm:E8889",
    )
    assert [(step.reason, step.number) for step in cohort.flow[:3]] == [
        ("Visits read", 5),
        ("Visit concept 9202: not an admission", 1),
        ("Visit concept 9203: under 24 hours", 1),
    ]
    assert [row[1] for row in rows(load_cohort(tmp_path, dataset="omop", visit_concepts=["9203"]))] == [
        "2",
        "4",
    ]


def test_omop_in_parquet_keeps_64_bit_ids(tmp_path):
    expected = load_cohort(write_tables(tmp_path, **OMOP), dataset="omop").fingerprint
    for path in tmp_path.glob("*.csv"):
        table = pd.read_csv(path, dtype_backend="pyarrow", dtype={"condition_source_value": str})
        table.to_parquet(tmp_path / f"{path.stem.upper()}.parquet")
        path.unlink()
    assert load_cohort(tmp_path, dataset="omop").fingerprint == expected


def test_omop_without_icd_codes_uses_concepts(tmp_path):
    conditions = "person_id,visit_occurrence_id,condition_concept_id,condition_source_value\n"
    conditions += "2,5,11,4280\n2,5,12,88231\n2,5,13,70123456\n2,5,0,x"
    cohort = load_cohort(
        write_tables(tmp_path, **OMOP | {"condition_occurrence": conditions}), dataset="omop"
    )
    assert cohort.code_names.tolist() == ["omop_condition:11", "omop_condition:12", "omop_condition:13"]


def test_meds_without_visit_ids_links_events_by_time(tmp_path):
    cohort = load_cohort(write_meds(tmp_path), dataset="meds")
    assert [row[2:] for row in rows(cohort)] == [("readmitted", 10), ("died", 5)]
    assert codes_of(cohort, 0) == ["icd10pcs:02HV33Z", "icd9cm:0389"]
    assert codes_of(cohort, 1) == ["icd10cm:I509"]
    assert flow(cohort)["Code of no visit that was read"] == 1
    assert cohort.stays[["age", "sex", "admission_type"]].values[0].tolist() == [69, "F", "ELECTIVE"]


def test_meds_pairs_discharges_that_fall_in_the_instant_of_an_admission(tmp_path):
    events = """1,2020-01-01,ADMISSION
                1,2020-01-03,DISCHARGE
                1,2020-01-03,ADMISSION
                1,2020-01-05,DISCHARGE
                1,2020-01-15,ADMISSION
                1,2020-01-15,ICD9CM//486
                1,2020-01-15,DISCHARGE"""
    cohort = load_cohort(write_meds(tmp_path, events), dataset="meds")
    assert [row[2:] for row in rows(cohort)] == [("readmitted", 10), ("censored", 0)]


def test_meds_with_other_codes_for_admissions(tmp_path):
    write_meds(tmp_path, MEDS.replace("HOSPITAL_ADMISSION", "IP.IN").replace("HOSPITAL_DISCHARGE", "IP.OUT"))
    with pytest.raises(UserError, match="--admission_code"):
        load_cohort(tmp_path, dataset="meds")
    assert (
        len(rows(load_cohort(tmp_path, dataset="meds", admission_code="IP.IN", discharge_code="IP.OUT"))) == 2
    )


def test_forecasts_in_the_prediction_schema_of_meds(tmp_path):
    cohort = load_cohort(write_meds(tmp_path), dataset="meds")
    forecast = Forecast(np.arange(2), np.array([30.0]), np.array([]), readmitted=np.array([[0.75], [0.25]]))
    write_meds_predictions(tmp_path / "p.parquet", cohort, forecast, 30)
    table = pq.read_table(tmp_path / "p.parquet")
    assert table.schema.types == [pa.int64(), pa.timestamp("us"), pa.bool_(), pa.bool_(), pa.float32()]
    assert table.to_pylist()[0] == {
        "subject_id": 1,
        "prediction_time": pd.Timestamp("2020-01-03 10:00"),
        "boolean_value": True,
        "predicted_boolean_value": True,
        "predicted_boolean_probability": 0.75,
    }
    cohort.stays["patient_id"] = "007"
    with pytest.raises(UserError, match="whole numbers"):
        write_meds_predictions(tmp_path / "p.parquet", cohort, forecast, 30)


CELLS = st.sampled_from(
    [None, "x", "-1", "0", "1e400", "99999999999999999999", "2020-13-01", "0001-01-01", "/"]
)


@pytest.mark.parametrize(
    ("dataset", "tables"),
    [("mimic", MIMIC3), ("mimic", MIMIC4), ("omop", OMOP), ("meds", {"0": "subject_id,time,code\n" + MEDS})],
    ids=["mimic3", "mimic4", "omop", "meds"],
)
@given(data=st.data())
def test_a_damaged_export_gives_a_cohort_or_a_message(dataset, tables, data):
    with tempfile.TemporaryDirectory() as name:
        folder = write_tables(Path(name), **tables)
        path = folder / f"{data.draw(st.sampled_from(sorted(tables)))}.csv"
        table = pd.read_csv(path, dtype=str)
        column = data.draw(st.sampled_from(list(table)))
        chosen = np.array([data.draw(st.booleans()) for _ in table.index], bool)
        harm = data.draw(st.sampled_from(["cells", "cells", "rows", "column", "table"]))
        if harm == "cells":
            table[column] = table[column].mask(chosen, data.draw(CELLS))
        table = {"rows": table[chosen], "column": table.drop(columns=column)}.get(harm, table)
        table.to_parquet(path.with_suffix(".parquet"))
        if harm == "table":
            shutil.move(path, path.with_suffix(".parquet"))
        try:
            cohort = load_cohort(folder, dataset=dataset, notes=tables is not MIMIC4)
        except UserError as error:
            assert str(error).count("\n") <= 1
        else:
            assert (cohort.stays["days"].dropna() >= 0).all()


@pytest.mark.parametrize("billed", [32821, 32019, 32855, 32861, 38000200])
def test_omop_knows_billed_conditions_in_old_and_new_vocabularies(tmp_path, billed):
    conditions = "person_id,visit_occurrence_id,condition_concept_id,condition_source_value,"
    conditions += f"condition_type_concept_id\n2,5,11,4280,{billed}\n2,5,12,42731,32817"
    write_tables(tmp_path, **OMOP | {"condition_occurrence": conditions})
    assert load_cohort(tmp_path, dataset="omop").code_names.tolist() == ["icd9cm:4280"]


CONDITIONS = (
    "person_id,visit_occurrence_id,condition_concept_id,condition_type_concept_id,condition_source_value"
)


def omop(folder, **tables):
    return load_cohort(write_tables(folder, **OMOP | tables), dataset="omop", notes=True)


def test_omop_decides_between_billed_and_charted_for_each_visit(tmp_path):
    conditions = f"{CONDITIONS}\n{BIG},1,1,32821,I50.9\n{BIG},1,2,32817,I10\n{BIG},4,3,32817,J18.9"
    cohort = omop(tmp_path, condition_occurrence=conditions)
    assert (codes_of(cohort, 0), codes_of(cohort, 1)) == (["icd10cm:I509"], ["icd10cm:J189"])
    assert flow(cohort)["Charted diagnosis of a visit that has billed ones"] == 1


def test_omop_finds_diagnoses_in_other_tables_and_no_tests_among_them(tmp_path):
    def table(domain, *values):
        header = CONDITIONS.replace("condition", domain)
        return "\n".join([header, *(f"2,5,7,32821,{value}" for value in values)])

    cohort = omop(
        tmp_path,
        condition_occurrence=table("condition", "C18.9"),
        measurement=table("measurement", "C78.7", "80053", "B12", "2951-2"),
        observation=table("observation", "Z992", "Smoker"),
        procedure_occurrence=table("procedure", "Z51.11", "0DTN0ZZ"),
    )
    assert [name.partition(":")[2] for name in codes_of(cohort, 2)] == [
        "C189",
        "C787",
        "Z5111",
        "Z992",
        "0DTN0ZZ",
    ]
    assert cohort.stays["charlson"][2] == 6 + 2


def test_omop_links_a_condition_without_a_visit_by_its_date(tmp_path):
    conditions = f"""{CONDITIONS},condition_start_date
        {BIG},,1,32821,I50.9,2020-02-03
        {BIG},,1,32821,I10,2020-01-20"""
    cohort = omop(tmp_path, condition_occurrence=conditions)
    assert (codes_of(cohort, 0), codes_of(cohort, 1)) == ([], ["icd10cm:I509"])


@pytest.mark.parametrize("column", ["discharged_to_concept_id", "discharge_to_concept_id"])
def test_omop_reads_where_a_patient_went_and_takes_midnight_for_a_date(tmp_path, column):
    visits = f"""visit_occurrence_id,person_id,visit_concept_id,\
visit_start_date,visit_end_date,visit_end_datetime,{column}
        1,{BIG},9201,2020-01-01,2020-01-03,1900-01-01 00:00:00,8717
        2,{BIG},9201,2020-01-04,2020-01-09,,4021968
        3,{BIG},9203,2020-01-20,2020-01-21,2020-01-21 00:00:00,0"""
    stays = omop(tmp_path, visit_occurrence=visits).stays
    assert stays[["length_days", "discharge_status", "outcome"]].values.tolist() == [[8, "against advice", 0]]


def test_omop_knows_a_summary_by_its_class_and_a_plan_by_its_title(tmp_path):
    notes = f"""person_id,visit_occurrence_id,note_class_concept_id,note_title,note_text
        {BIG},1,3020091,,Summary.
        {BIG},4,0,Discharge Planning Note,Plan."""
    assert omop(tmp_path, note=notes).stays["text"].fillna("").tolist() == ["Summary.", "", ""]


def test_an_addendum_written_after_the_readmission_is_left_out(tmp_path):
    notes = MIMIC3["NOTEEVENTS"] + "\n14,1,20,2150-02-02,Discharge summary,Addendum,,Readmitted since."
    cohort = load_cohort(
        write_tables(tmp_path, **MIMIC3 | {"NOTEEVENTS": notes}), dataset="mimic", notes=True
    )
    assert cohort.stays["text"][0].endswith("Third.")
    assert flow(cohort)["Note written once the next stay had begun"] == 1


def test_meds_may_give_a_visits_end_in_a_column(tmp_path):
    events = "1,2020-01-01,Visit/IP,2020-01-06\n1,2020-01-02,ICD10CM/I50.9,\n1,2020-01-16,Visit/IP,2020-01-17"
    table = frame(events, "subject_id,time,code,end")
    table.astype({"time": "datetime64[us]", "end": "datetime64[us]"}).to_parquet(tmp_path / "0.parquet")
    assert rows(load_cohort(tmp_path, dataset="meds"))[0][2:] == ("readmitted", 10)
