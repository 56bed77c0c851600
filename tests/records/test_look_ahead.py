"""In every reader, no event, code or note after the moment of a forecast can change it."""

import json
from typing import NamedTuple

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medcas_jax.records.loading import load_cohort
from tests.records import test_fhir as fhir
from tests.records.invented import codes_of
from tests.records.test_events import DAY, summaries

NOW, MINUTE = pd.Timestamp("2020-03-05 12:00:30"), pd.Timedelta(minutes=1)
ADMITTED, BACK = NOW - 4 * DAY, NOW + 20 * DAY
STAYS = [(0, ADMITTED, NOW), (1, BACK, BACK + 3 * DAY)]


class Chart(NamedTuple):
    """Pairs of a time and what became known then: one test's results, the first stay's codes and notes."""

    results: list
    codes: list
    notes: list


def table(rows, columns, **constants):
    return pd.DataFrame(rows, columns=columns.split()).assign(**constants)


def write(folder, **tables):
    for name, rows in tables.items():
        rows.to_parquet(folder / f"{name}.parquet")


def as_csv(folder, chart):
    stays = table(STAYS, "visit_id admit_time discharge_time", patient_id=1)
    return "7", {
        "data": stays.merge(table(chart.notes, "text_time text", visit_id=0), how="left"),
        "codes": table(chart.codes, "code_time code", visit_id=0, code_system="icd10cm"),
        "events": table(chart.results, "time value", patient_id=1, code="7"),
    }


def as_mimic(folder, chart):
    """Only procedures have a date there. All is charted at the admission, and stored at its own time."""
    own = {"subject_id": 1, "hadm_id": 0, "charttime": ADMITTED - 30 * DAY}
    write(
        folder,
        admissions=table(STAYS, "hadm_id admittime dischtime", subject_id=1),
        patients=table([(1, "F", None, 70, 2020)], "subject_id gender dod anchor_age anchor_year"),
        diagnoses_icd=table(["I50.9"], "icd_code", icd_version=10, **own),
        procedures_icd=table(chart.codes[1:], "chartdate _", icd_code="5A1D70Z", icd_version=10, **own),
        labevents=table(chart.results, "storetime valuenum", itemid=7, **own),
        discharge=table(chart.notes, "storetime text", **own),
    )
    return "lab:7", {"data": folder}


def as_omop(folder, chart):
    own = {"person_id": 1, "visit_occurrence_id": 0}
    columns = "visit_occurrence_id visit_start_date visit_end_date"
    write(
        folder,
        visit_occurrence=table(STAYS, columns, person_id=1, visit_concept_id=9201),
        person=table([(1, 1950)], "person_id year_of_birth"),
        condition_occurrence=table(
            chart.codes, "condition_start_date condition_source_value", condition_concept_id=0, **own
        ),
        measurement=table(
            chart.results, "measurement_datetime value_as_number", measurement_concept_id=7, **own
        ),
        note=table(chart.notes, "note_datetime note_text", note_title="Discharge summary", **own),
    )
    return "measurement:7", {"data": folder}


def as_meds(folder, chart):
    parts = [
        table([(start, end, visit) for visit, start, end in STAYS], "time end hadm_id", code="Visit/IP"),
        table(chart.results, "time numeric_value", code="7"),
        table([(time, f"ICD10CM/{code}") for time, code in chart.codes], "time code", hadm_id=0),
        table(chart.notes, "time text_value", code="DISCHARGE_SUMMARY", hadm_id=0),
    ]
    write(folder, shard=pd.concat(parts).assign(subject_id=1))
    return "7", {"data": folder}


def as_fhir(folder, chart):
    def stamp(time):
        return time.isoformat() + "-05:00"

    test, pcs = fhir.concept("7", fhir.LOINC), "http://www.cms.gov/Medicare/Coding/ICD10"
    resources = [
        fhir.patient(),
        *(fhir.encounter(f"v{n}", stamp(start), stamp(end)) for n, start, end in STAYS),
    ]
    for time, value in chart.results:
        resources += [fhir.resource("Observation", code=test, issued=stamp(time), valueInteger=value)]
    for time, code in chart.codes:
        resources += [fhir.resource("Condition", "v0", code=fhir.concept(code), recordedDate=stamp(time))]
    for time, _ in chart.codes[1:]:
        done = fhir.concept("5A1D70Z", pcs)
        resources += [fhir.resource("Procedure", "v0", code=done, performedDateTime=stamp(time))]
    resources += [fhir.note(text, "v0", date=stamp(time)) for time, text in chart.notes]
    (folder / "export.ndjson").write_text("\n".join(map(json.dumps, resources)))
    return "loinc:7", {"data": folder}


LAYOUTS = {"csv": as_csv, "mimic": as_mimic, "omop": as_omop, "meds": as_meds, "fhir": as_fhir}


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=3)
@given(
    before=st.lists(st.tuples(st.integers(0, 10**4), st.integers(1, 99)), min_size=1, max_size=4),
    after=st.lists(st.tuples(st.integers(1, 10**5), st.integers(1, 99)), min_size=1, max_size=4),
)
def test_nothing_after_the_moment_of_a_forecast_changes_its_inputs(layout, tmp_path_factory, before, after):
    past = Chart([(NOW - n * MINUTE, value) for n, value in before], [(NOW, "I50.9")], [(NOW, "Calm.")])
    waits = [n * MINUTE for n, _ in after]

    def inputs(written_from, **options):
        """With results from the discharge on, and the stay's own codes and notes from `written_from` on."""
        chart = Chart(
            [(NOW + n * MINUTE, value) for n, value in after] + past.results[::-1],
            past.codes + [(written_from + wait, "J18.9") for wait in waits],
            past.notes + [(written_from + wait, "Back.") for wait in waits],
        )
        return read(chart, **options)

    def read(chart, **options):
        name, given = LAYOUTS[layout](tmp_path_factory.mktemp(layout), chart)
        cohort = load_cohort(**given, **options, dataset=layout)
        return summaries(cohort, name).iloc[0].tolist(), codes_of(cohort, 0), cohort.stays["text"][0]

    expected = read(past)
    assert (expected[0][0], *expected[1:]) == (min(before)[1], ["icd10cm:I509"], "Calm.")
    assert inputs(BACK) == expected
    assert inputs(NOW + DAY, as_of=NOW + DAY) == expected
