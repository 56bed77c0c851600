"""Patients: who they are, which records are of one person, and when they died."""

from collections.abc import Sequence

import polars as pl

from medcas_jax.records.readers.fhir.bulk import Bulk
from medcas_jax.records.readers.fhir.clock import LocalClock, first_day
from medcas_jax.records.readers.fhir.references import Directory
from medcas_jax.records.readers.fhir.resources import Patient
from medcas_jax.tables import dates
from medcas_jax.tables.table import Table

_COLUMNS = {
    **dict.fromkeys(("patient_id", "sex", "race"), pl.Categorical),
    **dict.fromkeys(("birthDate", "deceasedDateTime"), pl.String),
    "is_dead": pl.Boolean,
}


def directory(bulk: Bulk, patients: Sequence[Patient]) -> Directory:
    """A record that another has replaced stands for that one."""
    found = Directory("Patient", patients)
    successors = {}
    for patient in patients:
        for link in patient.link:
            if (other := found.find(link.other)) and link.type == "replaced-by":
                successors[patient.id] = other
            elif other and link.type == "replaces":
                successors[other] = patient.id
    bulk.ledger.count("changed", "Record replaced by another: one patient", len(successors), "patients")
    return found.redirected(successors)


def read(
    bulk: Bulk, patients: Sequence[tuple[int, Patient]], people: Directory, visits: Table, clock: LocalClock
) -> Table:
    """A death with no whole date is put as early as it can be, so that the patient is never called."""
    rows = (
        (
            row,
            people.id_of(one.id),
            one.gender,
            _race(one),
            one.birth_date,
            one.deceased_date_time,
            one.deceased_boolean,
        )
        for row, one in patients
    )
    table = bulk.table(rows, _COLUMNS)
    birth, death = first_day(table["birthDate"]), clock.read(table, "deceasedDateTime")
    table.refuse(
        "birthDate", table["birthDate"].is_not_null() & birth.is_null(), "{} is not a date. Correct it."
    )
    seen = visits.frame.group_by("patient_id").agg(
        pl.max_horizontal("admit_time", "discharge_time").max().alias("seen")
    )
    table = table.holding(table.frame.join(seen, on="patient_id", how="left", maintain_order="left"))
    table = table.assign(birth_time=birth, death_time=death, not_before=first_day(table["deceasedDateTime"]))
    is_dead = pl.col("is_dead") | pl.col("not_before").is_not_null()
    is_vague = is_dead & (pl.col("death_time").count().over("patient_id") == 0)
    if vague := table.frame.select(is_vague.sum()).item():
        bulk.ledger.count("changed", "Died on an unknown day: the earliest possible", vague, "patients")
        bulk.ledger.assumptions.append(
            "A death without a whole date is put on the day after the patient's last encounter, or else at "
            "the start of its month or year. Risks of death are then too early."
        )
    earliest = pl.max_horizontal("not_before", dates.day(pl.col("seen")) + dates.DAY)
    table = table.assign(death_time=pl.when(is_vague).then(earliest).otherwise("death_time"))
    return table.select("patient_id", "sex", "race", "birth_time", "death_time")


def _race(patient: Patient) -> str | None:
    """US Core's category, or else its words."""
    parts = [part for one in patient.extension if one.url.endswith("/us-core-race") for part in one.extension]
    categories = sorted(part.value_coding.display for part in parts if part.url == "ombCategory")
    return ", ".join(filter(None, categories)) or next(
        (part.value_string for part in parts if part.value_string), None
    )
