"""Planned stays, and CMS's measure."""

import polars as pl
import pytest

from medcas_jax.errors import UserError
from medcas_jax.records import details
from medcas_jax.records.loading import load_cohort
from tests.records.invented import HEADER, flow, frame, rows, write_tables

WIDE = HEADER.replace("code", "DX1,DX2,PR1,admission_type,discharge_status")
COLUMNS = "icd10cm=DX*,icd10pcs=PR*"
KNEE, KIDNEY, COLECTOMY = "0SRC0J9", "0TY00Z0", "0DTN0ZZ"


@pytest.fixture
def cms_tables(tmp_path):
    """A few rows of each table, in the layout that the manual gives."""
    return write_tables(
        tmp_path,
        always_planned_ccs_diagnosis_category="ccs_diagnosis_category\n45\n254",
        always_planned_ccs_procedure_category="ccs_procedure_category\n105",
        potentially_planned_ccs_procedure_category="ccs_procedure_category\n152",
        potentially_planned_icd_10_pcs="icd_10_pcs\n0270046",
        acute_diagnosis_ccs="ccs_diagnosis_category\n2",
        acute_diagnosis_icd_10_cm="icd_10_cm\nI5021",
        exclusion_ccs_diagnosis_category="ccs_diagnosis_category,exclusion_category\n14,Cancer\n657,Psychiatric\n254,Rehabilitation",
        specialty_cohort="ccs,procedure_or_diagnosis\n78,Procedure\n152,Diagnosis",
        surgery_gynecology_cohort="icd_10_pcs\n0270046",
    )


def is_counted(second_stay, **options):
    text = f"p,a,2020-01-01,2020-01-02,J189,,,,\np,b,2020-01-12,2020-01-13,{second_stay},"
    return (
        rows(load_cohort(frame(text, WIDE), columns=COLUMNS, unplanned=True, **options))[0][2] == "readmitted"
    )


@pytest.mark.parametrize(
    ("stay", "counted", "counted_by_cms"),
    [
        ("Z5111,C189,,Urgent", False, False),
        ("Z50.1,,,", False, False),
        ("D709,Z5111,,Urgent", True, True),
        (f"N186,,{KIDNEY},Emergency", False, False),
        ("J189,,,Elective", False, True),
        (f"M1711,,{KNEE},Emergency", True, False),
        (f"A419,,{KNEE},", True, True),
        ("I2510,,0270046,", True, False),
        ("I5021,,0270046,", True, True),
    ],
)
def test_a_stay_is_planned_by_its_type_or_its_codes_or_by_cms_alone(
    stay, counted, counted_by_cms, cms_tables
):
    assert (is_counted(stay), is_counted(stay, cms_tables=cms_tables)) == (counted, counted_by_cms)


def test_an_icd9_transplant_is_planned_without_hcups_tables():
    table = frame("p,a,2012-01-01,2012-01-02,486,,,,\np,b,2012-01-12,2012-01-13,5856,,5569,,", WIDE)
    assert rows(load_cohort(table, columns="icd9cm=DX*,icd9pcs=PR*", unplanned=True))[0][2] == "censored"


def test_the_measure_counts_each_exclusion_and_says_what_it_could_not_apply(cms_tables):
    stays = [
        "J189,,,,01",
        "J189,,,,07",
        "J189,,,,02",
        "C189,,,,01",
        f"C189,,{COLECTOMY},,01",
        "F329,,,,01",
        "Z4689,,,,01",
    ]
    table = frame("\n".join(f"p{n},a,2020-01-01,2020-01-02,{stay}" for n, stay in enumerate(stays)), WIDE)
    cohort = load_cohort(table, columns=COLUMNS, cms_tables=cms_tables, measure="cms")
    assert [row[0] for row in rows(cohort)] == ["p0", "p4"]
    assert [number for reason, number in flow(cohort).items() if "kept as history" in reason] == [1] * 5
    assert (cohort.rules.horizon_days, cohort.rules.unplanned_only) == (30, True)
    again = load_cohort(table.drop(columns="discharge_status"), columns=COLUMNS, rules=cohort.rules)
    assert len(rows(again)) == 4
    assert any("Not applied: leaving against advice and transfers out" in line for line in again.assumptions)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "cms", "cms_tables": None}, "needs CMS's tables"),
        ({"measure": "cms", "horizon_days": 90}, "is 30 days"),
        ({}, "Add --unplanned"),
        ({"unplanned": True, "cms_tables": "."}, "has no table always_planned"),
        ({"unplanned": True, "columns": "icd9cm=DX*,icd9pcs=PR*"}, "Add --ccs"),
    ],
)
def test_what_the_measure_needs_is_asked_for(cms_tables, options, message):
    table = frame("p,a,2012-01-01,2012-01-02,4280,,8154,,", WIDE)
    with pytest.raises(UserError, match=message):
        load_cohort(table, **{"columns": COLUMNS, "cms_tables": cms_tables, **options})


def test_principal_diagnoses_go_by_the_first_listed_alone():
    table = frame("p,a,2020-01-01,2020-01-02,I509,J189,,,\nq,a,2020-01-01,2020-01-02,J189,I509,,,", WIDE)
    assert [row[0] for row in rows(load_cohort(table, columns=COLUMNS, principal_diagnoses="I50"))] == ["p"]
    with pytest.raises(UserError, match="Add a code_rank column"):
        load_cohort(frame("p,a,2020-01-01,,I509\np,a,2020-01-01,,J189"), principal_diagnoses=["I50"])


def test_planned_types_are_told_by_whole_words_and_their_negations():
    planned = ["Elective", "INPATIENT_ELECTIVE", "SURGICAL SAME DAY ADMISSION", "Same-day", "3"]
    others = ["Non-elective", "Non - Elective", "NONELECTIVE", "un-planned", "not_planned", "unscheduled"]
    others += ["Electrophysiology", "Same Day Emergency Care"]
    found = details.is_planned_type(pl.Series(planned + others), ())
    assert found.to_list() == [True] * len(planned) + [False] * len(others)
