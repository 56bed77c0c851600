"""From the folder of a bulk export to a `Source`."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from medcas_jax.errors import UserError
from medcas_jax.records import details
from medcas_jax.records.events import VISIT
from medcas_jax.records.options import ReadOptions
from medcas_jax.records.readers.fhir import codes, encounters, events, notes, patients
from medcas_jax.records.readers.fhir.bulk import Bulk
from medcas_jax.records.readers.fhir.resources import Patient
from medcas_jax.records.source import EventTable, Source

_SYNTHEA = "synthetichealth/synthea"
_NEEDED = ("Patient", "Encounter")
_READ = {*_NEEDED, "Condition", "Procedure", "DocumentReference", "Medication"}
_READ |= {kind.__name__ for kind in events.KINDS}


def read(data: Path, options: ReadOptions, covariates: Sequence[str]) -> Source:
    if covariates:
        raise UserError("A FHIR export has no columns of your own. Drop --covariates.")
    bulk = Bulk(data)
    if missing := [name for name in _NEEDED if name not in bulk.counts]:
        present = ", ".join(name for name in bulk.counts if name.isalpha())[:300] or "no resource"
        raise UserError(
            f"{data} has no {missing[0]}, only: {present}. Export that type too, one resource a line."
        )
    listed = list(bulk.each(Patient))
    people = patients.directory(bulk, [one for _, one in listed])
    found = encounters.read(bulk, people)
    if found.clock.is_utc:
        bulk.ledger.assumptions.append("The export's times are in UTC, so a day ends at midnight in UTC.")
    if unread := [name for name in bulk.counts if name not in _READ and name.isalpha()]:
        bulk.ledger.assumptions.append(f"These types of resource are not read: {', '.join(unread)}.")
    happenings = events.read(bulk, people, found.clock)
    # The other emergency visits are among the visits, which become events by themselves.
    if len(admitted := found.emergencies.filter(pl.col("is_part"))):
        happenings.append(EventTable("Encounter", [admitted.assign(code=pl.lit(VISIT + details.EMERGENCY))]))
    return Source(
        "MIMIC-IV on FHIR" if found.is_mimic else "a FHIR export",
        found.visits,
        codes.read(bulk, found),
        [patients.read(bulk, listed, people, found.visits, found.clock)],
        notes=notes.read(bulk, people, found, options.notes) if options.reads_notes else None,
        emergencies=found.emergencies if len(found.emergencies) else None,
        events=happenings,
        shifted_dates=found.is_mimic,
        knows_deaths_for_a_year=found.is_mimic,
        simulated=any(_SYNTHEA in name.system for _, one in listed for name in one.identifier),
        flow=list(bulk.ledger.steps),
        assumptions=bulk.ledger.assumptions,
    )
