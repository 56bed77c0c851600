"""Bulk FHIR: invented resources as the specification allows them, and two published exports."""

import base64
import datetime
import gzip
import json

import pandas as pd
import polars as pl
import pytest

from medcas_jax.errors import UserError
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import ReadOptions
from medcas_jax.records.readers.fhir import reader
from tests.records.invented import codes_of, flow, rows

ICD10, SNOMED, LOINC = "http://hl7.org/fhir/sid/icd-10-cm", "http://snomed.info/sct", "http://loinc.org"
ANN = {"reference": "Patient/ann"}


def concept(code, system=ICD10, **more):
    return {"coding": [{"system": system, "code": code, **more}]}


def patient(name="ann", **more):
    identifier = [{"system": "http://site/mrn", "value": f"mrn-{name}"}]
    return {"resourceType": "Patient", "id": name, "identifier": identifier, **more}


def encounter(name, start, end, kind="IMP", **more):
    start, end = (f"2020-{day}T10:00:00-05:00" if len(day) == 5 else day for day in (start, end))
    about = {"class": {"code": kind}, "status": "finished", "period": {"start": start, "end": end}}
    return {"resourceType": "Encounter", "id": name, "subject": ANN, **about, **more}


def resource(kind, visit=None, **more):
    of_visit = {"encounter": {"reference": f"Encounter/{visit}"}} if visit else {}
    return {"resourceType": kind, "subject": ANN, **of_visit, **more}


def note(text, visit="a", kind="18842-5", form="text/plain", encoding="utf-8", **more):
    attachment = {"contentType": form, "data": base64.b64encode(text.encode(encoding)).decode()}
    context = {"encounter": [{"reference": f"Encounter/{visit}"}] if visit else []}
    about = {"type": concept(kind, LOINC), "content": [{"attachment": attachment}], "context": context}
    return resource("DocumentReference", **about, **more)


FIRST, SECOND = encounter("a", "01-01", "01-03"), encounter("b", "02-02", "02-04")


@pytest.fixture
def write(tmp_path):
    def write(*resources):
        (tmp_path / "export.ndjson").write_text("".join(json.dumps(one) + "\n" for one in resources))
        return tmp_path

    return write


@pytest.fixture
def load(write):
    return lambda *resources, **options: load_cohort(write(*resources), dataset="fhir", **options)


def test_only_admissions_that_happened_count(load):
    cohort = load(
        patient(gender="female", birthDate="1950-06"),
        FIRST | {"priority": concept("EL"), "hospitalization": {"dischargeDisposition": concept("hosp")}},
        encounter("icu", "01-02", "01-20", "ACUTE", partOf={"reference": "Encounter/a"}),
        *(encounter(status, "01-10", "01-11", status=status) for status in ("cancelled", "entered-in-error")),
        encounter("booked", "01-12", "01-13", status="planned"),
        encounter("therapy", "01-14", "01-28", "AMB"),
        encounter("ed", "01-15", "01-15", "EMER"),
        encounter("odd", "01-16", "01-16", "UNK"),
        SECOND | {"class": {"system": "http://site/classes", "code": "E", "display": "Inpatient"}},
        encounter("now", "03-05", "03-09", status="in-progress"),
    )
    assert rows(cohort) == [("ann", "a", "readmitted", 30), ("ann", "b", "readmitted", 30)]
    columns = ["age", "sex", "admission_type", "discharge_status"]
    assert cohort.stays.loc[0, columns].tolist() == [69, "F", "elective", "hospice"]
    assert cohort.stays["lace"].tolist()[:2] == [2, 2 + 3 + 1]
    assert pd.isna(cohort.stays["discharge_time"][2])
    assert flow(cohort)["Encounter in error, or that did not happen"] == 3
    assert flow(cohort)["An encounter of an unknown class: not an admission"] == 1


def test_every_form_of_reference_and_a_replaced_record(load):
    subjects = [
        {"reference": "https://site/fhir/Patient/ann/_history/2"},
        {"reference": "urn:uuid:ann"},
        {"reference": "Patient?identifier=http://site/mrn%7Cmrn-ann"},
        {"identifier": {"system": "http://site/mrn", "value": "mrn-ann"}},
        {"reference": "Patient/old"},
    ]
    stays = [encounter(f"v{at}", f"0{at}-01", f"0{at}-02", subject=one) for at, one in enumerate(subjects, 1)]
    cohort = load(patient(), patient("old", link=[{"other": ANN, "type": "replaced-by"}]), *stays)
    assert cohort.stays["patient_id"].tolist() == ["ann"] * 5


def test_diagnoses_their_ranks_and_procedures(load):
    def listed(reference, use, rank):
        return {"condition": {"reference": reference}, "use": concept(use), "rank": rank}

    both = {"coding": [*concept("42343007", SNOMED)["coding"], *concept("I50.9")["coding"]]}
    nine = "http://hl7.org/fhir/sid/icd-9-cm"
    diagnosis = [listed("#dx", "AD", 1), listed("Condition/hf", "DD", 2), listed("Condition/lung", "DD", 1)]
    inside = [{"resourceType": "Condition", "id": "dx", "code": concept("R06.02")}]
    cohort = load(
        patient(),
        FIRST | {"diagnosis": diagnosis, "contained": inside, "reasonCode": [concept("R05")]},
        encounter("icu", "01-02", "01-03", partOf={"reference": "Encounter/a"}),
        encounter("ed", "01-01", "01-01", "EMER", partOf={"reference": "Encounter/a"}),
        SECOND | {"reasonCode": [concept("233604007", SNOMED)]},
        resource("Condition", id="hf", code=both),
        resource("Condition", "a", id="lung", code=concept("J18.9"), recordedDate="2020-01-09"),
        resource("Condition", "icu", code=concept("N17.9")),
        resource("Condition", "ed", code=concept("R07.9")),
        resource("Condition", "a", code=concept("I21.4"), verificationStatus=concept("refuted")),
        resource("Condition", "a", code=concept("E11.9"), recordedDate="2020-02-03"),
        resource("Procedure", "a", code=concept("38.93", nine)),
        resource("Procedure", "a", code=concept("80146002", SNOMED)),
        resource("Procedure", "a", code=concept("39.95", nine), status="not-done"),
    )
    diagnoses = [f"icd10cm:{code}" for code in ("I509", "J189", "N179", "R0602")]
    assert codes_of(cohort, 0) == ["fhir_procedure:snomed-80146002", *diagnoses, "icd9pcs:3893"]
    assert cohort.code_names[cohort.stays["primary_code"][0]] == "icd10cm:J189"
    assert codes_of(cohort, 1) == []
    assert codes_of(load(patient(), FIRST | {"reasonCode": [concept("R05")]}), 0) == ["icd10cm:R05"]


@pytest.mark.parametrize(
    ("person", "stay", "outcome"),
    [
        ({"deceasedDateTime": "2020-02-14T15:00:00Z"}, {}, [("died", 10)]),
        ({"deceasedDateTime": "2020-03"}, {}, [("died", 25.5833)]),
        ({"deceasedBoolean": True}, {}, [("died", 0.5833)]),
        ({}, {"hospitalization": {"dischargeDisposition": concept("exp")}}, []),
        ({}, {"hospitalization": {"dischargeDisposition": concept("20", "https://www.nubc.org/status")}}, []),
        (
            {},
            {"hospitalization": {"dischargeDisposition": concept("20", "site", display="Home")}},
            [("censored", 55.5833)],
        ),
    ],
)
def test_deaths(load, person, stay, outcome):
    cohort = load(patient(**person), FIRST, SECOND | stay, followup_end="2020-03-31")
    assert [row[2:] for row in rows(cohort)[1:]] == outcome


def test_times_of_any_zone_are_put_on_the_hospitals_clock(load):
    cohort = load(
        patient(),
        encounter("a", "2020-01-01T22:00:00-05:00", "2020-01-04T02:30:00.25Z"),
        encounter("b", "2020-02-02T09:00:00-05:00", "2020-02-04"),
        encounter("c", "2020-07-01T08:00:00-04:00", "2020-07-03T19:00:00+02:00"),
        encounter("d", "2020-07-20T03:00:00Z", "2020-07-21T12:00:00-04:00"),
    )
    times = cohort.stays[["admit_time", "discharge_time"]].map(lambda time: f"{time:%m-%d %H:%M}")
    assert times.values.tolist() == [
        ["01-01 22:00", "01-03 21:30"],
        ["02-02 09:00", "02-04 00:00"],
        ["07-01 08:00", "07-03 13:00"],
        ["07-19 23:00", "07-21 12:00"],
    ]


def test_notes(load):
    page = "<style>p {}</style><p>Fit &amp; well.</p><p>Home.</p>"
    cohort = load(
        patient(),
        FIRST,
        SECOND,
        note("Addendum, café.", form="text/plain; charset=latin-1", encoding="latin-1", date="2020-01-05"),
        note("Summary.", date="2020-01-03T12:00:00Z"),
        note("Draft.", status="superseded"),
        note("Another patient's.", docStatus="entered-in-error"),
        note("Progress.", kind="11506-3"),
        note("After the readmission.", date="2020-02-03T12:00:00Z"),
        note("%PDF", form="application/pdf"),
        note(page, visit=None, form="text/html", date="2020-02-04T12:00:00Z"),
        notes=True,
    )
    assert cohort.stays["text"].tolist() == ["Summary.\n\nAddendum, café.", "Fit & well. Home."]
    assert flow(cohort)["Note with no plain text or HTML inline"] == 1


def test_results_and_drugs_are_events_from_when_they_were_known(write):
    def result(code, value):
        return {"code": concept(code, LOINC, display="Test"), "valueQuantity": {"value": value, "code": "mm"}}

    day, drug = "2020-01-02", concept("1191", "http://www.nlm.nih.gov/research/umls/rxnorm")
    folder = write(
        patient(),
        FIRST,
        resource("Observation", **result("1", 140), effectiveDateTime=day, issued="2020-01-04T15:00:00Z"),
        resource("Observation", **result("1", 999), effectiveDateTime=day, status="entered-in-error"),
        resource("Observation", component=[result("2", 120), result("3", 80)], effectivePeriod={"end": day}),
        resource("Observation", code=concept("4", LOINC), valueCodeableConcept=concept("9"), issued=day),
        {"resourceType": "Medication", "id": "mix", "ingredient": [{"itemCodeableConcept": drug}]},
        resource("MedicationRequest", medicationReference={"reference": "Medication/mix"}, authoredOn=day),
        resource("MedicationRequest", medicationCodeableConcept=drug, authoredOn=day, doNotPerform=True),
        resource("MedicationStatement", medicationCodeableConcept={"text": "Senna"}, dateAsserted=day),
    )
    tables = reader.read(folder, ReadOptions(skipped=("notes",)), ()).events
    found = pl.concat(batch.frame for table in tables for batch in table.batches)
    start = datetime.datetime(2020, 1, 2)
    assert found.select("code", "time", "value", "unit").rows() == [
        ("loinc:1", datetime.datetime(2020, 1, 4, 10), 140, "mm"),
        ("loinc:2", start, 120, "mm"),
        ("loinc:3", start, 80, "mm"),
        *((code, start, None, None) for code in ("loinc:4=9", "rxnorm:1191", "drug:senna")),
    ]
    assert tables[0].labels["loinc:1"] == "Test"


def test_files_of_any_name_and_the_latest_version_of_a_resource(write, tmp_path):
    write(patient(), FIRST, SECOND | {"meta": {"lastUpdated": "2020-03-01T00:00:00Z"}}, {"log": "done"})
    (tmp_path / "later").mkdir()
    moved = encounter("b", "01-13", "01-15", meta={"lastUpdated": "2020-02-29T23:00:00-05:00"})
    old = FIRST | {"meta": {"lastUpdated": "1969-01-01T00:00:00Z"}, "status": "cancelled"}
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, [moved, old]))
    (tmp_path / "later/1.NDJSON.gz").write_bytes(gzip.compress(text.encode()))
    assert rows(load_cohort(tmp_path, dataset="fhir"))[0] == ("ann", "a", "readmitted", 10)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"resourceType": "Patient", "name": "Smith', "line 3: not one whole resource"),
        (SECOND | {"class": [concept("IMP", display="Smith")]}, r"line 3: not FHIR R4.*\$\.class"),
        (encounter("b", "02-02", "02-04", "X9"), "row 3, column class: 'X9' is no class"),
        (encounter("b", "02-30", "03-04"), "row 3, column period.start: .* is not a time"),
        (encounter("b", "02-02", "2020-03"), "row 3, column period.end: .* does not give the day"),
        (SECOND | {"subject": {"reference": "Group/ann"}}, "row 3, column subject"),
    ],
)
def test_a_refusal_names_the_line(write, line, words):
    with (write(patient(), FIRST) / "export.ndjson").open("a") as file:
        file.write(line if isinstance(line, str) else json.dumps(line))
    with pytest.raises(UserError, match=words) as caught:
        load_cohort(file.name.removesuffix("export.ndjson"), dataset="fhir")
    assert "Smith" not in str(caught.value)


def test_an_export_that_is_not_whole_is_refused(load, tmp_path):
    with pytest.raises(UserError, match="has no Patient, only: Encounter"):
        load(FIRST)
    (tmp_path / "cut.ndjson.gz").write_bytes(gzip.compress(json.dumps(patient()).encode())[:-9])
    with pytest.raises(UserError, match="cut off"):
        load(FIRST)


def published(folder, *names):
    for name in names:
        with gzip.open(folder / f"{name}.ndjson.gz") as file:
            yield from map(json.loads, file)


def test_the_mimic_demo_as_fhir_has_the_rows_of_its_files(shared):
    folder = shared("data/mimic4-demo-fhir/fhir")
    numbers = {
        one["id"]: one["identifier"][0]["value"]
        for one in published(folder, "MimicPatient", "MimicEncounter")
    }

    def listed(cohort):
        stays = cohort.stays.replace({"patient_id": numbers, "visit_id": numbers})
        stays["codes"] = [codes_of(cohort, stay) for stay in range(len(stays))]
        return stays.set_index(["patient_id", "visit_id"]).sort_index()

    cohorts = (
        load_cohort(folder.parent, dataset="fhir"),
        load_cohort(shared("data/mimic4-demo"), dataset="mimic"),
    )
    found, expected = map(listed, cohorts)
    drugs, prescribed = ({name for name in one.events.names if name.startswith("drug:")} for one in cohorts)
    assert drugs >= prescribed
    assert len(prescribed) > 500
    same = ["admit_time", "discharge_time", "is_row", "outcome", "days", "death_time", "followup_end"]
    same += ["sex", "discharge_status", "codes", "charlson"]
    pd.testing.assert_frame_equal(found[same], expected[same])
    assert (found["age"] - expected["age"]).isin([-1, 0]).all()
    assert (found["lace"] - expected["lace"]).between(-1, 2).all()


def test_synthea(shared):
    folder = shared("data/synthea-fhir")
    cohort, expected = load_cohort(folder, dataset="fhir", notes=True), set()
    for one in published(folder, "Encounter.000"):
        start, end = (datetime.datetime.fromisoformat(one["period"][side]) for side in ("start", "end"))
        if one["class"]["code"] == "IMP" or (one["class"]["code"] == "EMER" and (end - start).days):
            expected.add((one["id"], start.replace(tzinfo=None)))
    assert set(zip(cohort.stays["visit_id"], cohort.stays["admit_time"], strict=True)) == expected
    assert cohort.simulated
    assert cohort.stays["text"].str.contains("# Chief Complaint").all()
    assert cohort.stays["primary_code"].ge(0).sum() > len(expected) / 2
