"""The diagnoses and procedures of each admission, from whichever side the export links them."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from medcas_jax.codes import systems
from medcas_jax.records.readers.export import if_after_discharge
from medcas_jax.records.readers.fhir import references
from medcas_jax.records.readers.fhir.bulk import Bulk
from medcas_jax.records.readers.fhir.codings import codes_of
from medcas_jax.records.readers.fhir.encounters import Encounters
from medcas_jax.records.readers.fhir.resources import (
    Coded,
    Concept,
    Condition,
    Diagnosis,
    Encounter,
    Procedure,
    Reference,
)
from medcas_jax.tables.table import Table

# Each role has ranks of its own. They are read in this order, and then those of any other role.
_ROLES = ("billing", "DD", "CC", "")
_COLUMNS = {
    **dict.fromkeys(("visit_id", "code_system", "code"), pl.Categorical),
    "code_rank": pl.Float32,
    **dict.fromkeys(("recordedDate", "onset or performed"), pl.String),
    "is_reason": pl.Boolean,
}


class _Use(NamedTuple):
    """A visit's use of a code. `is_reason` marks one that is only given as the reason for it."""

    visit: str
    rank: float | None = None
    is_reason: bool = False


def read(bulk: Bulk, encounters: Encounters) -> list[Table]:
    """The diagnoses, and the procedures. Reasons count only where few visits have any other diagnosis.

    That is settled for the whole export, so that a stay which awaits its codes does not pass for coded.
    """
    diagnoses, procedures = (
        bulk.table(_rows(bulk, encounters, kind), _COLUMNS) for kind in (Condition, Procedure)
    )
    stated = diagnoses.filter(~pl.col("is_reason"))
    if 2 * stated["visit_id"].n_unique() >= diagnoses["visit_id"].n_unique():
        diagnoses = stated
    else:
        bulk.ledger.assumptions.append(
            "Few encounters have a Condition, so their reasons count as diagnoses."
        )
    names = ("visit_id", "code_system", "code", "code_time")
    return [
        _timed(diagnoses, encounters).select(*names, "code_rank"),
        _timed(procedures, encounters).select(*names),
    ]


def _timed(codes: Table, encounters: Encounters) -> Table:
    recorded, began = (encounters.clock.read(codes, name) for name in ("recordedDate", "onset or performed"))
    return codes.assign(
        code_time=recorded.fill_null(if_after_discharge(codes, began, encounters.visits.frame))
    )


def _rows(bulk: Bulk, encounters: Encounters, kind: type[Coded]) -> Iterator[tuple[Any, ...]]:
    def rows(row: int, concept: Concept, use: _Use, own: Coded | None = None) -> Iterator[tuple[Any, ...]]:
        times = (own.recorded_date, own.began) if own else (None, None)
        for place, (system, code) in enumerate(_spelled(concept, kind)):
            yield row, use.visit, system, code, use.rank and use.rank + place / 100, *times, use.is_reason

    uses = collections.defaultdict(list)
    for row, visit, encounter in encounters.admitted:
        for reference, use in _cited(encounter, visit):
            inside = references.contained(encounter.contained, reference)
            if inside is None:
                uses[references.target(reference, kind.__name__)].append(use)
            elif inside.resource_type == kind.__name__ and not inside.is_void:
                yield from rows(row, inside.concept, use)
        for reason in encounter.reason_code if kind is Condition else ():
            yield from rows(row, reason, _Use(visit, is_reason=True))

    admitted, unlinked, uncoded = {visit for _, visit, _ in encounters.admitted}, 0, 0
    for row, resource in bulk.each(kind):
        found = [use for name in references.names_of(resource) for use in uses.get(name, ())]
        found = [use for use in found if kind is Condition or not use.is_reason]
        own = encounters.owners.find(resource.encounter)
        if own in admitted and all(use.visit != own or use.is_reason for use in found):
            found.append(_Use(own))
        unlinked += not found
        uncoded += bool(found) and not codes_of(resource.code)
        for use in found:
            yield from rows(row, resource.code, use, resource)
    bulk.ledger.count("dropped", f"{kind.__name__} of no admission", unlinked, "resources")
    bulk.ledger.count("dropped", f"{kind.__name__} without a code", uncoded, "resources")


def _cited(encounter: Encounter, visit: str) -> Iterator[tuple[Reference, _Use]]:
    """What an encounter refers to. The ranks of an admission's parts come after its own."""

    def role(diagnosis: Diagnosis) -> int:
        codes = diagnosis.use.codes or {""}
        return next((place for place, name in enumerate(_ROLES) if name in codes), len(_ROLES))

    for one in encounter.diagnosis:
        tier = 2 * role(one) + (encounter.id != visit)
        yield one.condition, _Use(visit, one.rank and tier * 1000 + one.rank)
    for reference in encounter.reason_reference:
        yield reference, _Use(visit, is_reason=True)


def _spelled(concept: Concept, kind: type[Coded]) -> Iterator[tuple[str, str]]:
    """A system's name tells a procedure from a diagnosis, and SNOMED's has both."""
    for system, code, _ in codes_of(concept):
        if system in ("icd9", "icd10"):
            yield system + ("cm" if kind is Condition else "pcs"), code
        elif kind is Procedure and systems.kind_of(system) != "procedure":
            yield "fhir_procedure", f"{system}-{code}"
        else:
            yield system, code
