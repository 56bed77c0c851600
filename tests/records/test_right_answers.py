"""The known answers on outside data."""

import csv

import numpy as np
import pandas as pd
import pytest

from medcas_jax.codes import maps
from medcas_jax.evaluation.censoring import Waits
from medcas_jax.records import listing
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules
from medcas_jax.records.splits import split_patients
from tests.records.invented import flow, rows


def test_each_rule_has_its_case(shared):
    actual = listing.cohort_table(load_cohort(shared("cases/cohort.csv")))
    expected = pd.read_csv(shared("cases/cohort.expected.csv"), dtype=str, keep_default_na=False)

    def as_set(table):
        return {
            (row.patient_id, row.visit_id, row.outcome, float(row.days), frozenset(row.groups.split()))
            for row in table.itertuples()
        }

    assert as_set(actual) == as_set(expected)


@pytest.mark.parametrize(
    ("path", "dataset", "counts", "early"),
    [
        ("mimic3-demo", "mimic", (29, 34, 26), 11),
        ("mimic4-demo", "mimic", (172, 16, 69), 50),
        ("mimic4-demo/hosp", "mimic", (172, 16, 69), 50),
        ("colorectal-readmission/visits.csv", None, (458, 109, 294), None),
    ],
)
def test_outcomes_are_the_known_ones(shared, path, dataset, counts, early):
    table = listing.cohort_table(load_cohort(shared(f"data/{path}"), dataset=dataset))
    assert tuple(table["outcome"].value_counts()[["readmitted", "died", "censored"]]) == counts
    assert early in (None, len(table.query("outcome == 'readmitted' and days <= 30")))


def test_the_papers_protocol_keeps_the_waits_that_ended(shared):
    cohort = load_cohort(shared("data/mimic3-demo"), dataset="mimic", rules=CohortRules("paper"))
    assert (cohort.stays["patient"].nunique(), (cohort.stays["next_stay"] >= 0).sum()) == (14, 29)


def test_three_formats_of_mimic_agree(shared):
    def table(name, dataset, **options):
        return listing.cohort_table(load_cohort(shared(f"data/{name}"), dataset=dataset, **options))

    def rate(rows):
        return ((rows["outcome"] == "readmitted") & (rows["days"] <= 180)).mean()

    mimic = table("mimic4-demo", "mimic")
    pd.testing.assert_frame_equal(table("mimic4-demo-meds", "meds"), mimic)
    omop = table("mimic4-demo-omop", "omop", visit_concepts=[9201, 262, 8870, 581385, 8883])
    assert rate(omop) == pytest.approx(rate(mimic), abs=0.03)
    assert (omop["outcome"] == "censored").sum() == (omop.query("outcome == 'censored'")["days"] >= 365).sum()
    assert all(name.startswith("dx:") for names in omop["groups"] for name in names.split())


def test_meds_keeps_its_own_splits(shared):
    cohort = load_cohort(shared("data/mimic4-demo-meds"), dataset="meds")
    assert np.bincount(split_patients(cohort)).tolist() == [80, 10, 10]


def test_claims_are_read_as_they_are(shared):
    folder = shared("data/desynpuf")
    cohort = load_cohort(
        f"{folder}/*Inpatient*",
        patients=f"{folder}/*Beneficiary*",
        followup_end="2010-12-31",
        columns="patient_id=DESYNPUF_ID,visit_id=CLM_ID,admit_time=CLM_ADMSN_DT,icd9cm=ICD9_DGNS_CD_*,"
        "discharge_time=NCH_BENE_DSCHRG_DT,birth_time=BENE_BIRTH_DT,death_time=BENE_DEATH_DT",
    )
    assert flow(cohort)["Visits read"] == 102_841
    assert (cohort.stays["patient"].nunique(), len(cohort.code_names)) == (58_460, 5_815)
    assert (len(cohort.group_names), cohort.unlisted_codes) == (274, ())


def test_three_digit_codes_bring_their_own_groups(shared):
    cohort = load_cohort(shared("data/diabetes130/visits.csv.gz"))
    assert cohort.custom_groups["diabetes130:38"] == ("038", "038")
    assert cohort.is_target.all()


def hcup_rows(path):
    text = pd.io.common.get_handle(path, "r", compression="infer")
    with text:
        rows = [[cell.strip("' ") for cell in row] for row in csv.reader(text.handle)]
    return [row for row in rows if len(row) > 1 and row[0] and not row[0].startswith("ICD-")]


@pytest.mark.parametrize(
    ("system", "name", "size"),
    [("icd9cm", "dxref_2015.csv", 15_072), ("icd10cm", "ccs_dx_icd10cm_2019_1.csv.gz", 72_446)],
)
def test_the_maps_agree_with_hcup_on_every_diagnosis(shared, system, name, size):
    expected = {row[0]: row[1] for row in hcup_rows(shared(f"data/hcup-ccs/{name}"))}
    assert len(expected) == size
    assert maps.built_in(system).categories == expected


def test_the_second_level_agrees_with_hcup(shared):
    rows = hcup_rows(shared("data/hcup-ccs/ccs_multi_dx_tool_2015.csv"))
    pairs = {(row[3] or row[1], maps.level_two_label(f"icd9cm:{row[0]}")) for row in rows}
    assert len(pairs) == len({level for level, _ in pairs})
    assert ("5.8", "Mood disorders") in pairs


def test_a_run_keeps_what_it_needs_of_hcups_tables(shared):
    path, rules = shared("data/mimic3-demo"), CohortRules(targets="all")
    first = load_cohort(path, dataset="mimic", rules=rules, ccs=shared("data/hcup-ccs"))
    assert first.group_names[first.code_groups[first.code_names == "icd9pcs:3893"]] == ["pr:54"]
    again = load_cohort(path, dataset="mimic", rules=rules, custom_groups=first.custom_groups)
    assert (again.fingerprint, list(again.group_labels)) == (first.fingerprint, list(first.group_labels))


def case(shared, name, **options):
    return load_cohort(shared(f"cases/faults/{name}"), **options)


OMOP, UNPLANNED = {"dataset": "omop"}, {"unplanned": True}
NRD = "patient_id=NRD_VisitLink,visit_id=KEY_NRD,admit_day=NRD_DaysToEvent,length_of_stay=LOS,icd10cm=I10_DX*"


@pytest.mark.parametrize(
    ("name", "options", "waits"),
    [
        ("omop_gap", OMOP, {"1": "censored 5", "2": "censored 5", "4": None}),
        ("overlap_open_discharge/visits.csv", {}, {"claim1": "censored 0", "adt1": None}),
        ("omop_no_end_time/omop", OMOP, {"1": "censored", "2": None}),
        ("omop_no_end_time/plain.csv", {}, {"a1": "censored", "a2": None}),
        ("transfer_next_day/claims.csv", {}, {"a1": "readmitted 40", "a2": None, "c2": None, "d1": None}),
        ("omop_ed_overnight", OMOP, {"1": "censored", "2": None}),
        ("planned_words/visits.csv", UNPLANNED, dict.fromkeys(("1a", "2a", "3a"), "readmitted 6")),
        (
            "planned_chemo_rehab/visits.csv",
            UNPLANNED,
            {"a1": "readmitted 60", "b1": "censored", "c1": "censored"},
        ),
        (
            "planned_chemo_rehab/no_type.csv",
            UNPLANNED,
            {"a1": "readmitted 60", "b1": "censored", "c1": "censored"},
        ),
        ("hcup_nrd/core.csv", {"columns": NRD, "followup_end": "last_visit"}, {"1": "readmitted 12"}),
        ("meds_end_column", {"dataset": "meds", "admission_code": "Visit/IP"}, {"1": "readmitted 20"}),
    ],
)
def test_each_hard_extract_has_its_outcomes(shared, name, options, waits):
    found = {visit: f"{outcome} {days:g}" for _, visit, outcome, days in rows(case(shared, name, **options))}
    for visit, wait in waits.items():
        assert found.get(visit) == wait or found[visit].startswith(f"{wait} ")


@pytest.mark.parametrize("name", ["true", "plus60", "last_event"])
def test_periods_that_track_contacts_give_the_true_risks(shared, name):
    cohort = case(shared, f"omop_period_{name}", **OMOP)
    risks = Waits.of(cohort, np.flatnonzero(cohort.stays["is_row"])).aalen_johansen(
        np.array([30.0, 180, 365])
    )
    np.testing.assert_allclose(risks, [0.037, 0.214, 0.350], atol=0.01)


@pytest.mark.parametrize(
    ("name", "options", "column", "values"),
    [
        *((f"codes_in_one_cell/{mark}.csv", {}, "charlson", [9]) for mark in ("pipe", "semicolon", "space")),
        ("plain_e8720/visits.csv", {}, "groups", ["dx:108 dx:157 dx:55"] * 2),
        ("icd10_national/visits.csv", {}, "charlson", [7] * 5),
        ("lace_weights/visits.csv", {}, "lace", [8, 11, 9, 9, 11, 6]),
        ("omop_one_billed", OMOP, "groups", ["dx:108"] + ["dx:108 dx:158"] * 99),
        ("omop_metastasis", OMOP, "charlson", [8]),
    ],
)
def test_each_hard_extract_has_its_codes(shared, name, options, column, values):
    assert listing.cohort_table(case(shared, name, **options))[column].tolist()[: len(values)] == values


def test_cms_finds_planned_stays_in_claims(shared):
    folder = shared("data/desynpuf")
    columns = (
        "patient_id=DESYNPUF_ID,visit_id=CLM_ID,admit_time=CLM_ADMSN_DT,discharge_time=NCH_BENE_DSCHRG_DT"
    )
    cohort = load_cohort(
        f"{folder}/*Inpatient*_1.csv.gz",
        columns=f"{columns},icd9cm=ICD9_DGNS_CD_*,icd9pcs=ICD9_PRCDR_CD_1",
        ccs=shared("data/hcup-ccs"),
        cms_tables=shared("data/cms-readmission"),
        measure="cms",
    )
    assert 0.1 < flow(cohort)["Planned: not counted as a readmission"] / len(cohort.stays) < 0.25
    assert flow(cohort)["For a psychiatric diagnosis (kept as history)"] > 100
