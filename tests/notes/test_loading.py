import io

import pandas as pd
import pytest

from medcas_jax.errors import UserError
from medcas_jax.simulation.psychiatric import simulate_psychiatric_unit
from medcas_jax.tables import limits
from notes_baseline.data.dataset import NoteRules
from notes_baseline.loading import load_notes
from notes_baseline.splits import split_notes
from tests.notes.corpus import labelled_notes

STAYS = """patient_id,visit_id,admit_time,discharge_time,code,service,death_time,text
back,1,2010-01-01,2010-01-10,F20.0,psych,,first
back,2,2010-03-01,2010-03-05,I50.9,medicine,,second
back,3,2010-09-01,2010-09-05,F20.0,Psych,,third
back,4,2011-03-05,2011-03-09,F20.0,psych,,fourth
died,1,2010-01-01,2010-01-10,F32.9,psych,2010-02-01,dies at home
in_hospital,1,2010-01-01,2010-01-10,F32.9,psych,2010-01-10,dies here
late,1,2011-10-01,2011-10-05,F32.9,psych,,back but too late
late,2,2011-12-20,2011-12-31,F32.9,psych,,last
silent,1,2010-01-01,2010-01-10,F32.9,psych,,
"""


def load(text=STAYS, **arguments):
    return load_notes(pd.read_csv(io.StringIO(text), dtype=str), **arguments)


def by_text(dataset, column):
    return dict(zip(dataset.notes["text"], dataset.notes[column], strict=True))


def dropped(dataset):
    return {step.reason: step.number for step in dataset.flow if step.effect == "dropped"}


def test_labels_count_day_180_not_day_181_and_death_as_not_readmitted():
    dataset = load()
    assert by_text(dataset, "readmitted") == {
        "first": 1,
        "second": 1,
        "third": 0,
        "fourth": 0,
        "dies at home": 0,
    }
    assert dropped(dataset)["Too close to the end of the data to be followed for 180 days"] == 2
    assert dropped(dataset)["Has no discharge note"] == 1


def test_the_horizon_moves_labels_and_the_cut_at_the_end():
    labels = by_text(load(rules=NoteRules(horizon_days=76)), "readmitted")
    assert (labels["second"], labels["back but too late"]) == (0, 1)


def test_follow_up_that_ends_with_a_death_keeps_the_stay():
    table = pd.read_csv(io.StringIO(STAYS), dtype=str)
    table["followup_end"] = table["death_time"].fillna("2011-12-31")
    assert by_text(load_notes(table), "readmitted")["dies at home"] == 0


@pytest.mark.parametrize("rules", [NoteRules(services=("PSYCH",)), NoteRules(diagnoses=("F",))])
def test_a_filter_selects_stays_while_readmission_stays_all_cause(rules):
    dataset = load(rules=rules)
    assert by_text(dataset, "readmitted") == {"first": 1, "third": 0, "fourth": 0, "dies at home": 0}
    assert by_text(dataset, "prior_admissions") == {"first": 0, "third": 1, "fourth": 1, "dies at home": 0}


def test_prior_admissions_are_the_psychiatric_ones_or_all_if_none_is_marked():
    assert by_text(load(), "prior_admissions")["third"] == 1
    unmarked = load_notes(pd.read_csv(io.StringIO(STAYS), dtype=str).drop(columns=["code", "service"]))
    assert (unmarked.rules.prior, by_text(unmarked, "prior_admissions")["third"]) == ("all", 2)


def test_prediction_needs_no_follow_up():
    assert {"back but too late", "last"} < set(load(predicting=True).notes["text"])


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (NoteRules(services=("surgery",)), "no service surgery.*medicine"),
        (NoteRules(diagnoses=("C50",)), "none of the index diagnoses"),
        (NoteRules(horizon_days=3000), "too close to the end"),
    ],
)
def test_rules_that_leave_no_note_are_named(rules, message):
    with pytest.raises(UserError, match=message):
        load(rules=rules)


def write_tables(folder, **tables):
    for name, text in tables.items():
        path = folder / f"{name.replace('__', '/')}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


ADMISSIONS = """subject_id,hadm_id,admittime,dischtime,insurance,{race}
1,11,2150-01-01 08:00:00,2150-01-09 12:00:00,Medicaid,WHITE
1,12,2150-02-01 08:00:00,2150-02-03 12:00:00,Medicaid,WHITE
2,21,2170-05-01 08:00:00,2170-05-09 12:00:00,Medicare,ASIAN
"""
SERVICES = "subject_id,hadm_id,curr_service\n1,11,PSYCH\n1,12,MED\n2,21,MED\n2,21,PSYCH\n"


def test_mimic_iii_joins_addenda_and_drops_errors_and_other_notes(tmp_path):
    write_tables(
        tmp_path,
        ADMISSIONS=ADMISSIONS.format(race="ethnicity"),
        SERVICES=SERVICES,
        PATIENTS="SUBJECT_ID,GENDER,DOB,DOD\n1,F,2110-01-01 00:00:00,\n2,M,1870-01-01 00:00:00,\n",
        DIAGNOSES_ICD="SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE\n1,11,1,29530\n1,12,1,486\n2,21,2,4280\n2,21,1,311\n",
        NOTEEVENTS="""ROW_ID,SUBJECT_ID,HADM_ID,CHARTDATE,CHARTTIME,STORETIME,CATEGORY,DESCRIPTION,CGID,ISERROR,TEXT
1,1,11,2150-01-09,,,Discharge summary,Addendum,,,"Added later."
2,1,11,2150-01-09,,,Discharge summary,Report,,,"Calm,
and ""well""."
3,1,11,2150-01-09,,,Discharge summary,Report,,1,"Wrong patient."
4,1,11,2150-01-05,,,Nursing,Report,,,"Slept."
5,1,12,2150-02-03,,,Discharge summary,Report,,,"Pneumonia."
6,2,21,2170-05-09,,,Discharge summary,Report,,,"Low mood."
""",
    )
    notes = load_notes(tmp_path, dataset="mimic", rules=NoteRules(services=("psych",))).notes
    assert notes["text"].tolist() == ['Calm,\nand "well".\n\nAdded later.', "Low mood."]
    assert notes[["readmitted", "charlson"]].to_numpy().tolist() == [[1, 0], [0, 1]]
    assert (notes["age"][1], notes["diagnosis"][1]) == (90, "Mood disorders")


def test_mimic_iv_note_is_found_beside_the_hospital_tables(tmp_path):
    write_tables(
        tmp_path,
        hosp__admissions=ADMISSIONS.format(race="race"),
        hosp__patients="subject_id,gender,anchor_age,anchor_year,dod\n1,F,40,2150,\n2,M,70,2168,\n",
        hosp__diagnoses_icd="subject_id,hadm_id,seq_num,icd_code,icd_version\n1,11,1,F200,10\n1,12,1,486,9\n",
        note__discharge="""note_id,subject_id,hadm_id,note_type,note_seq,charttime,storetime,text
1-AD-3,1,11,AD,3,2150-01-10 00:00:00,,"Added later."
1-DS-2,1,11,DS,2,2150-01-09 00:00:00,,"Name: ___ Calm."
1-DS-4,1,12,DS,4,2150-02-03 00:00:00,,"Pneumonia."
""",
    )
    notes = load_notes(tmp_path, dataset="mimic").notes
    assert notes["text"].tolist() == ["Name: ___ Calm.\n\nAdded later.", "Pneumonia."]
    assert notes[["readmitted", "prior_admissions"]].to_numpy().tolist() == [[1, 0], [0, 1]]


def test_labelled_notes_read_the_same_however_they_were_saved(tmp_path):
    table = labelled_notes(20)
    messy = pd.concat([table, table.head(2)]).sample(frac=1, random_state=0)
    messy = messy.assign(
        readmitted=messy["readmitted"].map({0: "No", 1: "YES"}), sex=messy["sex"].str.lower()
    )
    messy = messy.rename(columns={"readmitted": "label"}).rename(columns=str.upper)
    (tmp_path / "notes.csv").write_text("Our export\n\n" + messy.to_csv(sep=";", index=False) + ";;;;;;;;;\n")
    assert (
        load_notes(tmp_path / "notes.csv", columns="readmitted=Label").fingerprint
        == load_notes(table).fingerprint
    )


def test_a_labelled_visits_notes_are_joined_and_an_empty_note_is_kept():
    dataset = load("patient_id,visit_id,text,readmitted\n007,1,b,1\n007,1,a,1\n7,1,,0\n")
    assert by_text(dataset, "patient_id") == {"a\n\nb": "007", "": "7"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1,secret,2,30", "row 2, column readmitted: '2' is not 0 or 1"),
        ("a,1,secret,,30", "row 2, column readmitted"),
        ("a,1,secret,0,30\na,1,secret,1,30", "row 3.*the other label"),
        (",1,secret,0,30", "column patient_id: is empty"),
        ("a,1,secret,0,-4", "column age"),
        (
            "a,1," + "secret " * (limits.NOTE_CHARACTERS // 6) + ",0,30",
            "column text: over 1,000,000 characters",
        ),
    ],
    ids=range(6),
)
def test_a_wrong_cell_is_named_and_no_note_is_quoted(tmp_path, rows, message):
    (tmp_path / "notes.csv").write_text(f"patient_id,visit_id,text,readmitted,age\n{rows}\n")
    with pytest.raises(UserError, match=message) as error:
        load_notes(tmp_path / "notes.csv")
    assert "secret" not in str(error.value)


def test_notes_without_labels_or_dates_and_flags_that_would_be_ignored_are_refused():
    with pytest.raises(UserError, match="neither a column readmitted"):
        load_notes(labelled_notes(5).drop(columns="readmitted"))
    with pytest.raises(UserError, match="--followup_end does not apply"):
        load_notes(labelled_notes(5), followup_end="2020-01-01")


def test_the_simulated_unit_is_seeded_and_near_the_papers_rate():
    records = simulate_psychiatric_unit(800, words_per_note=50)
    pd.testing.assert_frame_equal(records.head(20), simulate_psychiatric_unit(30, words_per_note=50).head(20))
    notes = load_notes(records).notes
    assert 0.17 < notes["readmitted"].mean() < 0.29
    assert notes["diagnosis"].mode().item() == "Mood disorders"
    assert not notes["text"].str.contains("[<>{}|]").any()


def test_omop_discharge_notes_are_labelled(tmp_path):
    write_tables(
        tmp_path,
        person="person_id,year_of_birth,gender_concept_id\n1,1970,8532\n",
        visit_occurrence="person_id,visit_occurrence_id,visit_concept_id,visit_start_date,visit_end_date\n"
        "1,11,9201,2010-01-01,2010-01-09\n1,12,9201,2010-03-01,2010-03-09\n",
        observation_period="person_id,observation_period_end_date\n1,2012-01-01\n",
        note="note_id,person_id,visit_occurrence_id,note_title,note_text\n"
        "1,1,11,Discharge summary,Calm.\n2,1,11,Radiology,Clear.\n3,1,12,Discharge summary,Well.\n",
    )
    assert by_text(load_notes(tmp_path, dataset="omop"), "readmitted") == {"Calm.": 1, "Well.": 0}


def test_labelled_notes_under_other_names_may_be_long_and_run_over_lines(tmp_path):
    table = labelled_notes(6).assign(
        patient_id=range(6), text="Calm.\nSlept well. " * 99 + "Home.", age=50, sex="F"
    )
    theirs = table.assign(patient_id=table["patient_id"].astype(float))
    theirs.rename(columns={"patient_id": "MRN", "text": "NOTE"}).to_csv(tmp_path / "notes.csv", index=False)
    found = load_notes(tmp_path / "notes.csv", columns="patient_id=MRN,text=NOTE")
    assert found.fingerprint == load_notes(table).fingerprint


def test_labelled_notes_spell_sex_and_age_as_stays_do():
    notes = load("patient_id,visit_id,text,readmitted,sex,age\na,1,x,0,1,>89\nb,1,y,1,2,40\n").notes
    assert notes[["sex", "age"]].to_numpy().tolist() == [["M", 90], ["F", 40]]
    with pytest.raises(UserError, match="either sex"):
        load("patient_id,visit_id,text,readmitted,sex\na,1,x,0,0\nb,1,y,1,1\n")


def test_only_the_selected_patients_notes_are_taken_from_mimic_iv(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "NOTE_CHARACTERS", 20)  # Holding the other patient's note would be refused.
    write_tables(
        tmp_path,
        hosp__admissions=ADMISSIONS.format(race="race"),
        hosp__patients="subject_id,gender,anchor_age,anchor_year,dod\n1,F,40,2150,\n2,M,70,2168,\n",
        hosp__diagnoses_icd="subject_id,hadm_id,seq_num,icd_code,icd_version\n1,11,1,F200,10\n2,21,1,486,9\n",
        note__discharge=f"subject_id,hadm_id,text\n1,11,Calm.\n1,12,Pneumonia.\n2,21,{'Long. ' * 9}\n",
    )
    dataset = load_notes(tmp_path, dataset="mimic", rules=NoteRules(diagnoses=("F20",)))
    assert by_text(dataset, "readmitted") == {"Calm.": 1}
    assert dropped(dataset) == {"Has none of the index diagnoses": 2}


def test_too_large_a_simulated_unit_is_refused():
    with pytest.raises(UserError, match="from 1 to 200,000"):
        simulate_psychiatric_unit(10**9)


def test_a_split_by_date_trains_only_on_outcomes_known_by_then():
    records, cut = simulate_psychiatric_unit(), pd.Timestamp("2014-01-01")
    dataset = load_notes(records, split_date="2014-01-01")
    notes = dataset.notes.merge(records[["patient_id", "visit_id", "discharge_time"]].drop_duplicates())
    train, test = (notes.iloc[rows] for rows in split_notes(dataset))
    assert train["discharge_time"].max() <= cut - pd.Timedelta(days=180)
    assert test["discharge_time"].min() >= cut
    assert not set(train["patient_id"]) & set(test["patient_id"])
    with pytest.raises(UserError, match="one side of --split_date"):
        load(split_date="2001-01-01")
    with pytest.raises(UserError, match="--split_date does not apply"):
        load_notes(labelled_notes(), split_date="2014-01-01")
