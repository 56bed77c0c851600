"""The tables of results, drugs and other events in MIMIC, OMOP and MEDS. None is read before it is needed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from medcas_jax.records import details
from medcas_jax.records.events import VISIT
from medcas_jax.records.readers.export import Export, timed
from medcas_jax.records.readers.omop_codes import is_diagnosis
from medcas_jax.records.source import EventTable
from medcas_jax.tables import dates, reading
from medcas_jax.tables.reading import Columns
from medcas_jax.tables.table import Table, matches, per_value

_SUBJECT = {"patient_id": "subject_id"}
# Each OMOP table's prefix for its concepts, and for its date.
OMOP_TABLES = {
    "measurement": ("measurement", "measurement"),
    "drug_exposure": ("drug", "drug_exposure_start"),
    "observation": ("observation", "observation"),
}
# These are dated at the discharge, but come from the bill.
_BILLED = "^(DRG|HCPCS)/"


def of_mimic(export: Export, admissions: Table, date_order: str | None) -> list[EventTable]:
    """Results by when they were reported, drugs by when they were to start, and emergency visits."""

    def results() -> Iterator[Table]:
        required = _SUBJECT | {"code": "itemid", "time": "charttime"}
        for batch in export.batches(
            "labevents", required, {"time reported": "storetime", "value": "valuenum"}
        ):
            times = dates.read_times(batch, ["time", "time reported"], date_order)
            yield batch.assign(time=times.max_horizontal(), code=_prefixed("lab:", batch["code"]))

    def drugs() -> Iterator[Table]:
        required = _SUBJECT | {"code": "drug", "time": ("starttime", "startdate")}
        for batch in export.batches("prescriptions", required):
            yield batch.assign(code=_prefixed("drug:", batch["code"]))

    def emergencies() -> Iterator[Table]:
        found = [admissions.select("patient_id", "time").filter(admissions["time"].is_not_null())]
        if export.find("transfers"):  # MIMIC-IV has here those that led to no admission, too.
            keep = {"kind": lambda cells: matches(cells, "^ED$")}
            found.append(export.read("transfers", _SUBJECT, {"time": "outtime", "kind": "eventtype"}, keep))
        yield (found[-1] if len(found[-1]) else found[0]).assign(code=pl.lit(VISIT + details.EMERGENCY))

    tables = [EventTable("labevents", results(), _lab_labels(export)), EventTable("prescriptions", drugs())]
    tables = [table for table in tables if export.find(table.name)]
    return tables + [EventTable("emergency visits", emergencies())] * ("time" in admissions)


def of_omop(export: Export, date_order: str | None) -> list[EventTable]:
    """Each event goes by its concept, or by its source value if it has none. Diagnoses are read as codes."""

    def batches(name: str, kind: str, date: str) -> Iterator[Table]:
        required = {"patient_id": "person_id", "concept_id": f"{kind}_concept_id"}
        optional = {
            "time": f"{date}_date",
            "time clock": f"{date}_datetime",
            "words": f"{kind}_source_value",
            "value": "value_as_number",
            "unit_id": "unit_concept_id",
        }
        for batch in export.batches(name, required, optional):
            batch = batch if kind == "drug" else batch.filter(~is_diagnosis(batch["words"]))
            code = _prefixed(f"{kind}:", _concepts(batch["concept_id"]))
            yield timed(batch, ["time"], date_order).assign(
                code=code.fill_null(_prefixed(f"{kind}:", batch["words"])),
                unit=_prefixed("unit ", _concepts(batch["unit_id"])),
            )

    return [EventTable(name, batches(name, *OMOP_TABLES[name])) for name in OMOP_TABLES if export.find(name)]


def of_meds(data: Path, shards: Sequence[Path], required: Columns, taken: Sequence[str]) -> list[EventTable]:
    """Every event but those whose codes fit the `taken` patterns, which make the stays."""

    def batches() -> Iterator[Table]:
        keep = {"code": lambda cells: ~matches(cells, "|".join([*taken, _BILLED]))}
        yield from reading.read_batches(shards, required, {"value": "numeric_value"}, keep)

    path, labels = data / "metadata" / "codes.parquet", {}
    if path.is_file():
        table = reading.read_table(path, {"code": "code"}, {"text": "description"})
        labels = _labels(table.text("code"), table.text("text"))
    return [EventTable("the MEDS data", batches(), labels)]


def _lab_labels(export: Export) -> dict[str, str]:
    if not export.find("d_labitems"):
        return {}
    items = export.read("d_labitems", {"code": "itemid"}, {"label": "label", "fluid": "fluid"})
    fluid = (", " + items.text("fluid").str.to_lowercase()).fill_null("")
    return _labels(_prefixed("lab:", items["code"]), items.text("label") + fluid)


def _labels(codes: pl.Series, labels: pl.Series) -> dict[str, str]:
    return {code: label for code, label in zip(codes, labels, strict=True) if code and label}


def _concepts(ids: pl.Series) -> pl.Series:
    return ids.set(matches(ids, "^0$"), None)


def _prefixed(prefix: str, cells: pl.Series) -> pl.Series:
    return per_value(cells, lambda text: (prefix + text.str.to_lowercase()).cast(pl.Categorical))
