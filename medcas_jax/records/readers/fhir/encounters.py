"""Encounters as visits: their class, urgency and end, and the admission that each is a part of."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from medcas_jax.records import details
from medcas_jax.records.flow import Ledger
from medcas_jax.records.readers.fhir.bulk import Bulk
from medcas_jax.records.readers.fhir.clock import LocalClock
from medcas_jax.records.readers.fhir.references import Directory
from medcas_jax.records.readers.fhir.resources import Coding, Concept, Encounter
from medcas_jax.tables import dates
from medcas_jax.tables.table import Table

# MIMIC-IV on FHIR classes an admission by its urgency, as ambulatory or as an emergency, and marks it so.
_MIMIC_ADMISSION = "mimic.mit.edu/fhir/mimic/identifier/encounter-hosp"
_UNDER_WAY = ("arrived", "triaged", "in-progress", "onleave")
_PRIORITIES = {"EL": "elective", "EM": "emergency", "UR": "urgent", "A": "urgent", "S": "emergency"}
_TYPES = {"EMER": "emergency", "OBSENC": "observation", "SS": "scheduled short stay"}
_DISPOSITIONS = {
    "home": "home",
    "alt-home": "home",
    "other-hcf": details.TRANSFERRED,
    "hosp": "hospice",
    "long": "nursing facility",
    "aadvice": details.AGAINST_ADVICE,
    "exp": details.DIED,
    "psy": "psychiatric facility",
    "rehab": "rehabilitation",
    "snf": "nursing facility",
    "oth": "other",
}
_SAME = ("patient_id", "visit_id", "visit_class", "admission_type", "discharge_status", "service")
_COLUMNS = {
    **dict.fromkeys(_SAME, pl.Categorical),
    **dict.fromkeys(("class", "period.start", "period.end"), pl.String),
}
_CLASS = pl.col("visit_class")


class Encounters(NamedTuple):
    """What the encounters came to.

    Attributes:
        visits: Those that are no part of an admission, under the plain format's names.
        emergencies: `patient_id`, the `time` of each emergency visit's end, and whether it `is_part` of one.
        owners: Finds the visit whose codes and notes an encounter's are.
        admitted: The encounters that may be admissions, and their parts, with their rows and visits' ids.
        clock: The hospital's.
        is_mimic: Whether they are MIMIC-IV's.
    """

    visits: Table
    emergencies: Table
    owners: Directory
    admitted: list[tuple[int, str, Encounter]]
    clock: LocalClock
    is_mimic: bool


def read(bulk: Bulk, people: Directory) -> Encounters:
    found = list(bulk.each(Encounter))
    rows = ((row, people.find(one.subject), *_cells(one)) for row, one in found)
    table = bulk.table(rows, _COLUMNS)
    clock = LocalClock.of(table, "period.start")
    table = _checked(table, clock, bulk.ledger)

    directory = Directory("Encounter", (one for _, one in found))
    classes = dict(table.frame.select("visit_id", "visit_class").iter_rows())
    parents = {one.id: parent for _, one in found if (parent := directory.find(one.part_of))}
    wholes = {part: whole for part in parents if (whole := _admission_over(part, parents, classes))}
    bulk.ledger.count("dropped", "Encounter that is part of an admission", len(wholes), "resources")
    is_part = table.text("visit_id").is_in(list(wholes))
    visits, ends = table.filter(~is_part), pl.max_horizontal("admit_time", "discharge_time")
    emergencies = table.assign(time=ends, is_part=is_part).filter(_CLASS == details.EMERGENCY)
    # An emergency department's diagnoses are not those of the admission that followed.
    wholes = {part: whole for part, whole in wholes.items() if classes.get(part) != details.EMERGENCY}
    may_be_stays = set(visits.filter(_CLASS != details.OUTPATIENT)["visit_id"])
    return Encounters(
        visits,
        emergencies.select("patient_id", "time", "is_part"),
        directory.redirected(wholes),
        [(row, visit, one) for row, one in found if (visit := wholes.get(one.id, one.id)) in may_be_stays],
        clock,
        any(_is_mimic_admission(one) for _, one in found),
    )


def _checked(table: Table, clock: LocalClock, ledger: Ledger) -> Table:
    """Reads the times, and refuses what may hide an admission. A brief visit of an unknown class is none."""
    start, end = (clock.read(table, f"period.{side}") for side in ("start", "end"))
    is_admission, is_unknown = table["visit_class"] == details.INPATIENT, table["visit_class"].is_null()
    table.refuse("id", table["visit_id"].is_null(), "this Encounter has none. Export it again.")
    complaint = "{} is no class that we know, and this one lasts a day or more. Map it to HL7's: IMP, AMB..."
    table.refuse("class", is_unknown & (end - start >= dates.DAY), complaint)
    complaint = "this admission's patient is not in the export. Export every Patient that has an Encounter."
    table.refuse("subject", is_admission & table["patient_id"].is_null(), complaint)
    for name, times in (("period.start", start), ("period.end", end)):
        is_vague = is_admission & times.is_null() & table[name].is_not_null()
        table.refuse(name, is_vague, "{} does not give the day. An admission needs one.")
    is_whole = table["patient_id"].is_not_null() & start.is_not_null()
    ledger.count("dropped", "Encounter without a patient or a start", int((~is_whole).sum()), "resources")
    table = table.select(*_SAME, admit_time="period.start", discharge_time="period.end").assign(
        admit_time=start,
        discharge_time=end,
        visit_class=_CLASS.fill_null(details.OUTPATIENT),
        label=pl.when(is_unknown).then(pl.lit("An encounter of an unknown class", pl.Categorical)),
    )
    return table.filter(is_whole)


def _admission_over(part: str, parents: Mapping[str, str], classes: Mapping[str, str]) -> str | None:
    """The outermost inpatient encounter that another is part of."""
    above: dict[str, None] = {}
    while part in parents:
        if (part := parents[part]) in above:
            return None  # Encounters that are parts of each other stand for themselves.
        above[part] = None
    return next((one for one in reversed(above) if classes.get(one) == details.INPATIENT), None)


def _is_mimic_admission(encounter: Encounter) -> bool:
    return any(one.system.endswith(_MIMIC_ADMISSION) for one in encounter.identifier)


@functools.lru_cache(maxsize=1024)
def _named_class(coding: Coding) -> str | None:
    """By HL7's code. A site's own code may mean anything, so its words go first."""
    is_hl7 = "hl7.org" in coding.system or not coding.system
    names = [coding.code, coding.display] if is_hl7 else [coding.display, coding.code]
    return next(iter(details.known_classes(pl.Series(names)).drop_nulls()), None)


def _cells(encounter: Encounter) -> tuple[str | None, ...]:
    """`_COLUMNS` from the second on. The end of one that is under way is only expected."""
    kind, priority = encounter.kind, encounter.priority
    urgency = next((_PRIORITIES[code] for code in sorted(priority.codes) if code in _PRIORITIES), None)
    return (
        encounter.id or None,
        details.INPATIENT if _is_mimic_admission(encounter) else _named_class(kind),
        urgency or _TYPES.get(kind.code) or _words(priority) or "inpatient",
        _disposition(encounter.hospitalization.discharge_disposition),
        _words(encounter.service_type),
        kind.code or kind.display,
        encounter.period.start,
        None if encounter.status in _UNDER_WAY else encounter.period.end,
    )


def _disposition(concept: Concept) -> str | None:
    """By HL7's code, or a US claim's. Of a site's own numbers only the words are read."""
    for one in concept.coding:
        if one.code in _DISPOSITIONS:
            return _DISPOSITIONS[one.code]
        if any(mark in one.system.lower() for mark in ("nubc", "v2-0112", "2.16.840.1.113883.6.301.5")):
            return one.code or None
    return _words(concept)


def _words(concept: Concept) -> str | None:
    said = (concept.text, *(one.display for one in concept.coding), *(one.code for one in concept.coding))
    return next((text.strip() for text in said if text.strip() and not text.strip().isdigit()), None)
