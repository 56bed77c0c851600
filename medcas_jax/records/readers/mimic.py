"""MIMIC-III and MIMIC-IV as PhysioNet ships them."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from medcas_jax.errors import UserError
from medcas_jax.records import details
from medcas_jax.records.options import ReadOptions
from medcas_jax.records.readers import events
from medcas_jax.records.readers.export import Export, if_after_discharge, in_order_written, reading_notes
from medcas_jax.records.schema import FlowStep
from medcas_jax.records.source import Source, covariate_columns
from medcas_jax.tables import dates, reading
from medcas_jax.tables.database import Database, Rows
from medcas_jax.tables.table import Table, matches, per_value

_KEYS = {"patient_id": "subject_id", "visit_id": "hadm_id"}
_OF_ADMISSION = {
    "admission_type": "admission_type",
    "insurance": "insurance",
    "race": ("race", "ethnicity"),
    "died": "hospital_expire_flag",
    "discharge_status": "discharge_location",
    "time": "edouttime",
}
_SUMMARIES = Rows({"category": ["discharge summary"]})
_EMERGENCIES = "MIMIC records only the emergency visits that led to an admission, so LACE counts those."


def read(data: Path | Database, options: ReadOptions, covariates: Sequence[str]) -> Source:
    export, extra = Export("MIMIC", data, ["hosp"]), covariate_columns(covariates)
    times = {"admit_time": "admittime", "discharge_time": "dischtime"}
    admissions = export.read("admissions", _KEYS | times, _OF_ADMISSION | extra)
    people = export.read(
        "patients",
        {"patient_id": "subject_id", "sex": "gender", "death_time": "dod"},
        {"birth_time": "dob", "anchor_age": "anchor_age", "anchor_year": "anchor_year", **extra},
    )
    is_fourth = "anchor_year" in people
    if not (is_fourth and "anchor_age" in people) and "birth_time" not in people:
        raise UserError(
            f"{people.name} has neither dob nor anchor_age and anchor_year. Use PhysioNet's file."
        )
    if is_fourth:
        people = people.assign(birth_time=people.numbers("anchor_year") - people.numbers("anchor_age"))
    codes = [_codes(export, "diagnoses_icd", "cm", is_fourth)]
    if export.find("procedures_icd"):
        codes.append(
            _dated(_codes(export, "procedures_icd", "pcs", is_fourth), admissions, options.date_order)
        )
    with reading_notes(options):
        path = _find_notes(data, is_fourth, options) if options.reads_notes else None
        notes, flow = (None, []) if path is None else _notes(path, is_fourth, options)
    has_emergencies = "time" in admissions
    return Source(
        "MIMIC-IV" if is_fourth else "MIMIC-III",
        admissions.assign(visit_class=pl.lit(details.INPATIENT)),
        codes,
        [people],
        services=export.read("services", _KEYS | {"service": "curr_service"})
        if export.find("services")
        else None,
        notes=notes,
        emergencies=admissions.select("patient_id", "time") if has_emergencies else None,
        events=events.of_mimic(export, admissions, options.date_order),
        shifted_dates=True,
        knows_deaths_for_a_year=is_fourth,
        flow=flow,
        assumptions=[_EMERGENCIES] if has_emergencies else [],
    )


def _codes(export: Export, name: str, kind: str, is_fourth: bool) -> Table:
    if not is_fourth:
        table = export.read(name, _KEYS | {"code": "icd9_code"}, {"code_rank": "seq_num"})
        return table.assign(code_system=pl.lit(f"icd9{kind}", pl.Categorical))
    required = _KEYS | {"code": "icd_code", "code_system": "icd_version"}
    table = export.read(name, required, {"code_rank": "seq_num", "time": "chartdate"})
    wrong = table["code"].is_not_null() & ~table.matches("code_system", "^(9|10)$")
    table.refuse("code_system", wrong, "{} is not 9 or 10.")
    systems = per_value(table["code_system"], lambda version: ("icd" + version + kind).cast(pl.Categorical))
    return table.assign(code_system=systems)


def _dated(procedures: Table, admissions: Table, date_order: str | None) -> Table:
    """MIMIC-IV files some procedures under the stay before the one in which they were done."""
    ends = dates.read_times(admissions, ["admit_time", "discharge_time"], date_order)
    done = dates.read_times(procedures, ["time"], date_order)["time"]
    return procedures.assign(
        code_time=if_after_discharge(procedures, done, ends.with_columns(admissions["visit_id"]))
    )


def _find_notes(data: Path | Database, is_fourth: bool, options: ReadOptions) -> reading.Tabular | None:
    name = "discharge" if is_fourth else "noteevents"
    if options.notes_path:
        given = Path(options.notes_path).expanduser()
        folders = [given, given / "note"]
    elif isinstance(data, Database):
        return (data.open if options.notes else data.find)(name, None if is_fourth else _SUMMARIES)
    else:
        folders = [data, data / "note", data.resolve().parent / "note"]
    path = folders[0] if folders[0].is_file() else reading.find_table(folders, name)
    if path is None and (options.notes or options.notes_path):
        product = "MIMIC-IV-Note, a separate download" if is_fourth else "MIMIC-III"
        raise UserError(
            f"{folders[0]} has no table {name}. It is part of {product}; give it as --notes_path."
        )
    return path


def _notes(path: reading.Tabular, is_fourth: bool, options: ReadOptions) -> tuple[Table, list[FlowStep]]:
    required = _KEYS | {"text": "text"}
    if is_fourth:
        wanted = options.note_patients
        keep = None if wanted is None else {"patient_id": lambda ids: ids.cast(pl.String).is_in(list(wanted))}
        # `charttime` is the day of discharge. `storetime` is when the note was finished.
        notes = reading.read_table(
            path, required, {"text_time": ("storetime", "charttime"), "number": "note_seq"}, keep
        )
        return in_order_written(notes, options.date_order), []
    notes = reading.read_table(
        path,
        required | {"category": "category"},
        {"text_time": "chartdate", "number": "row_id", "description": "description", "is_error": "iserror"},
        {"category": lambda cells: matches(cells, "^discharge summary")},
    )
    is_error = notes.matches("is_error", "^1")
    notes = in_order_written(notes.filter(~is_error), options.date_order)
    notes = notes.holding(
        notes.frame.sort(pl.lit(notes.matches("description", "addendum")), maintain_order=True)
    )
    return notes, [FlowStep("dropped", "Note marked as an error", int(is_error.sum()), "notes")]
