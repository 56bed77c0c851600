"""A table of one row a note, which brings its own label and has no stays to apply rules to."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from medcas_jax.errors import UserError
from medcas_jax.records import details
from medcas_jax.records.flow import Ledger
from medcas_jax.records.locations import with_tables
from medcas_jax.records.options import ReadOptions
from medcas_jax.records.readers.mapping import NAMES, parse_columns
from medcas_jax.records.readers.plain import is_simulated
from medcas_jax.records.schema import NOTE
from medcas_jax.tables import headers, reading
from medcas_jax.tables.formats import Frame
from medcas_jax.tables.table import Table
from medcas_jax.tables.urls import is_url
from notes_baseline.data.dataset import CODED_INPUTS, NoteRules, NotesDataset, standard_notes
from notes_baseline.data.stays import on_services

_KEYS = ["patient_id", "visit_id"]
_REQUIRED = (*_KEYS, "text")
_OPTIONAL = ("readmitted", *CODED_INPUTS, "service")
_LARGEST = {"charlson": 40, "prior_admissions": 10_000}
_ADVICE = "Notes need patient_id, visit_id and text. Name yours, as in --columns='patient_id=MRN,text=NOTE'."
_OWN_LABELS = "The labels and prior admissions are the file's own. No cohort rule was applied to them."


def read(
    data: str | Path | Frame, rules: NoteRules, predicting: bool, options: Mapping[str, Any]
) -> NotesDataset | None:
    """Reads labelled notes, or returns `None` if the table holds stays in the plain format.

    Raises:
        UserError: If it is neither, or a cell cannot be read.
    """
    mapping = parse_columns(options.get("columns"), (*NAMES, *_OPTIONAL))
    ours = (*_REQUIRED, *_OPTIONAL, "admit_time", "admit_day", "simulated")
    source: reading.Tabular = data
    if is_url(data):
        source = with_tables(
            ReadOptions(data, schema=options.get("schema"), visits=options.get("visits"))
        ).data
    sheet = reading.open_sheets(source, itertools.chain(ours, *mapping.names.values()))[0]
    found = mapping.find(ours, sheet.header)
    # A model that learned from a file's own counts goes on reading them.
    brings_counts = (
        predicting and rules.prior is None and ("prior_admissions" in found or "charlson" in found)
    )
    if found.keys() & {"admit_time", "admit_day"} and "readmitted" not in found and not brings_counts:
        return None
    if missing := [(mapping.names.get(name) or [name])[0] for name in _REQUIRED if name not in found]:
        raise UserError(headers.missing_message(sheet.name, sheet.header, missing, _ADVICE))
    if "readmitted" not in found and not predicting:
        raise UserError(
            f"{sheet.name} has neither a column readmitted (0 or 1), nor admit_time to work it out from.\n"
            "Add one, or name yours, as in --columns='readmitted=LABEL' or --columns='admit_time=ADMITTED'."
        )
    lost = [theirs[0] for name, theirs in mapping.names.items() if theirs and name not in found]
    if lost := lost + [pattern for _, pattern in mapping.codes]:
        raise UserError(
            f"--columns names {lost[0]}, which {sheet.name} lacks or a file of labelled notes cannot use."
        )
    table = reading.read_table(source, {name: found[name] for name in _REQUIRED}, found)
    used = ("dataset", "columns", *(("schema", "visits") if is_url(data) else ()))
    unused = [name for name, value in options.items() if name not in used and value is not None]
    if unused := unused + ["index_diagnoses"] * bool(rules.diagnoses and not predicting):
        raise UserError(f"--{unused[0]} does not apply to {table.name}, which has one row a note. Drop it.")

    ledger, description = Ledger(), reading.short_name(source)
    notes = _one_row_a_visit(table, _parse(table, predicting), ledger)
    on_service = on_services(notes["service"], rules, description, predicting)
    ledger.count("dropped", "Not on a chosen service", np.sum(~on_service), "visits")
    ledger.count("kept", "Notes", on_service.sum(), "visits", notes["patient_id"][on_service].nunique())
    return NotesDataset(
        standard_notes(notes[on_service]),
        rules,
        tuple(ledger.steps),
        (_OWN_LABELS,),
        description,
        is_simulated(table),
    )


def _parse(table: Table, predicting: bool) -> pd.DataFrame:
    for name in _KEYS:
        table.refuse(name, table[name].is_null(), "is empty. Every note needs both ids.")
    age = details.given_age(table)
    notes = pl.DataFrame([table.text(name) for name in (*_KEYS, "race", "insurance", "service")])
    notes = notes.with_columns(
        *map(table.numbers, _LARGEST), sex=details.sex(table), age=details.sound_age(pl.lit(age))
    )
    table.refuse("age", age.is_not_null() & notes["age"].is_null(), "{} is no age. Correct or empty it.")
    for name, largest in _LARGEST.items():
        wrong = ~notes[name].is_between(0, largest)
        table.refuse(name, wrong, f"{{}} is not from 0 to {largest:,}. Correct or empty it.")
    if not predicting:
        table.refuse(
            "readmitted", table["readmitted"].is_null(), "{} is not 0 or 1. Correct it, or remove the row."
        )
        notes = notes.with_columns(table.flags("readmitted").cast(pl.Float64))
    parsed = notes.to_pandas()
    parsed.insert(len(_KEYS), "text", pd.array(table["text"].to_list(), NOTE))
    return parsed


def _one_row_a_visit(table: Table, notes: pd.DataFrame, ledger: Ledger) -> pd.DataFrame:
    """Joins a visit's notes, in an order that does not depend on that of the rows."""
    ledger.count("read", "Rows of the file", len(notes), "visits")
    if "readmitted" in notes:
        differs = notes["readmitted"] != notes.groupby(_KEYS)["readmitted"].transform("first")
        table.refuse(
            "readmitted", pl.Series(differs.to_numpy()), "an earlier row gives this visit the other label."
        )
    visits = notes.sort_values(list(notes)).groupby(_KEYS).first()
    several = notes[notes.duplicated(_KEYS, keep=False)].dropna(subset="text")
    if len(several):
        visits.update(several.groupby(_KEYS)["text"].agg(lambda texts: "\n\n".join(sorted(set(texts)))))
    ledger.count("dropped", "Joined to another row of the same visit", len(notes) - len(visits), "visits")
    ledger.count("changed", "Has no text: judged on its other columns", visits["text"].isna().sum(), "visits")
    return visits.reset_index()
