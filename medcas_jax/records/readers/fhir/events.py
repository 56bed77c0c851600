"""Observations and drugs as events, each at the time when it became known."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import polars as pl

from medcas_jax.records.readers.fhir import references, resources
from medcas_jax.records.readers.fhir.bulk import Bulk
from medcas_jax.records.readers.fhir.clock import LocalClock
from medcas_jax.records.readers.fhir.codings import Code, codes_of
from medcas_jax.records.readers.fhir.references import Directory
from medcas_jax.records.readers.fhir.resources import Concept, DrugUse, Medication, Observation, Reference
from medcas_jax.records.source import EventTable
from medcas_jax.tables.table import Table

KINDS: tuple[type[Observation | DrugUse], ...] = (
    Observation,
    resources.MedicationRequest,
    resources.MedicationDispense,
    resources.MedicationAdministration,
    resources.MedicationStatement,
)

_MIMIC_NAME = "mimic-medication-name"
_COLUMNS = {
    "patient_id": pl.Categorical,
    "time": pl.String,
    "code": pl.Categorical,
    "value": pl.Float64,
    "unit": pl.Categorical,
}


class _Event(NamedTuple):
    code: Code
    value: float | None = None
    unit: str | None = None


def read(bulk: Bulk, people: Directory, clock: LocalClock) -> list[EventTable]:
    """A table for each type. Its labels fill up as its batches are read."""

    def rows(kind: type[Observation | DrugUse], labels: dict[str, str]) -> Iterator[tuple[Any, ...]]:
        formulary = _Formulary(() if kind is Observation else (one for _, one in bulk.each(Medication)))
        for row, one in bulk.each(kind):
            patient = people.find(one.subject)
            found = list(_results(one) if isinstance(one, Observation) else map(_Event, formulary.drugs(one)))
            for (system, code, label), value, unit in found:
                name = f"{system}:{code}"
                if label:
                    labels[name] = min(label, labels.get(name, label))
                yield row, patient, one.known, name, value, unit
            if not found:  # It is counted among the events without a code.
                yield row, patient, one.known, None, None, None

    def batches(kind: type[Observation | DrugUse], labels: dict[str, str]) -> Iterator[Table]:
        for batch in bulk.batches(rows(kind, labels), _COLUMNS):
            yield batch.assign(time=clock.read(batch, "time"))

    labels: dict[str, str] = {}
    return [
        EventTable(one.__name__, batches(one, labels), labels) for one in KINDS if one.__name__ in bulk.counts
    ]


def _results(observation: Observation) -> Iterator[_Event]:
    """Its own result and its components'. A coded answer is an event of its own; free text is no value."""
    results: list[Observation | resources.Result] = [observation, *observation.component]
    for result in results:
        for code in sorted(codes_of(result.code))[:1]:
            if answers := codes_of(result.value_codeable_concept):
                answer = min(answers)
                label = code.label and answer.label and f"{code.label}: {answer.label}"
                yield _Event(Code(code.system, f"{code.code}={answer.code}", label))
                continue
            quantity = result.value_quantity
            numbers = (quantity.value, result.value_integer, result.value_boolean)
            value = next((float(one) for one in numbers if one is not None), None)
            yield _Event(code, value, quantity.code or quantity.unit)


class _Formulary:
    """Names the drug of an order or a dose, which may be spelled out, contained or referred to."""

    def __init__(self, medications: Iterable[Medication]) -> None:
        self._medications = {one.id: one for one in medications}
        self._directory = Directory("Medication", self._medications.values())

    def drugs(self, use: DrugUse) -> list[Code]:
        if inside := references.contained(use.contained, use.medication_reference):
            return _drugs(inside.concept)
        medication = self._find(use.medication_reference)
        if found := _drugs(use.medication_codeable_concept) or _own_drugs(medication):
            return found
        return [
            drug
            for one in medication.ingredient
            for drug in _drugs(one.item_codeable_concept) or _own_drugs(self._find(one.item_reference))
        ]

    def _find(self, reference: Reference) -> Medication:
        return self._medications.get(self._directory.find(reference) or "") or Medication()


def _own_drugs(medication: Medication) -> list[Code]:
    """MIMIC codes the package, and keeps the drug's name among the identifiers."""
    names = [one.value for one in medication.identifier if one.system.endswith(_MIMIC_NAME)]
    return _drugs(Concept(text=names[0]) if names else medication.code)


def _drugs(concept: Concept) -> list[Code]:
    """Its code, or else its name."""
    code = min(codes_of(concept), default=None)
    if code and code.system != _MIMIC_NAME:
        return [code]
    name = code.code if code else concept.text.strip()
    return [Code("drug", name.lower(), name)] if name else []
