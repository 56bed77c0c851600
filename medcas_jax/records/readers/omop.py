"""The OMOP Common Data Model, versions 5.3 and 5.4."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from medcas_jax.errors import UserError
from medcas_jax.records import details
from medcas_jax.records.flow import Ledger
from medcas_jax.records.options import ReadOptions
from medcas_jax.records.readers import events, omop_codes
from medcas_jax.records.readers.export import (
    NO_SUMMARY,
    SUMMARY,
    Export,
    in_order_written,
    link_by_time,
    reading_notes,
    timed,
)
from medcas_jax.records.source import KEYS, Source, covariate_columns
from medcas_jax.tables.database import Database, Rows
from medcas_jax.tables.table import Table, matches, per_value

_PERSON = {"patient_id": "person_id"}
_KEYS = _PERSON | {"visit_id": "visit_occurrence_id"}
_INPATIENT = "9201 8717 8971 32037 32760 581379 581383 38004279 38004284"
_CLASSES = {
    details.INPATIENT: f"{_INPATIENT} 262",
    details.EMERGENCY: "9203 8870 581381",
    details.OBSERVATION: "581385 8883",
}
_TYPES = {
    "inpatient": _INPATIENT,
    "emergency": "262 9203 8870 581381",
    "observation": "581385",
    "surgery": "8883",
}
_STATUSES = {
    details.DIED: "4216643 32218 32221",
    details.STILL_IN: "32220",
    details.AGAINST_ADVICE: "4021968 40482021 44814692",
    details.TRANSFERRED: "9201 8717 38004279",
    "home": "8536 32210 581476",
    "hospice": "8546",
    "psychiatric facility": "8971 38004284",
    "rehabilitation": "8920 38004285",
    "nursing facility": "8676 8863 8970 38004277 42898160",
}
_RACES = {
    "Asian": "8515",
    "Black or African American": "8516",
    "White": "8527",
    "Native Hawaiian or Other Pacific Islander": "8557",
    "American Indian or Alaska Native": "8657",
}
_SUMMARY_CONCEPTS = {
    "note_class_concept_id": ["3020091", "706531"],
    "note_type_concept_id": ["44814637", "32823", "32824"],
}
_SUMMARY_TITLES = ("note_title", "note_source_value")
_IS_SUMMARY = {name: f"^({'|'.join(concepts)})$" for name, concepts in _SUMMARY_CONCEPTS.items()}
_IS_SUMMARY |= dict.fromkeys(_SUMMARY_TITLES, SUMMARY)


def read(data: Path | Database, options: ReadOptions, covariates: Sequence[str]) -> Source:
    classes, ledger = _classes(options), Ledger()
    export = Export("OMOP", data, needed=_needed(" ".join(classes.values()).split()))
    visits = _visits(export, classes, options, covariates)
    admissions = visits.frame.filter(pl.col("visit_class") != details.OUTPATIENT)
    spans = admissions.select(*KEYS, "admit_time", "discharge_time")
    emergencies = visits.filter(pl.col("admission_type") == "emergency").select(
        "patient_id", time="discharge_time"
    )
    periods = None
    if export.find("observation_period"):
        end, start = {"end": "observation_period_end_date"}, {"start": "observation_period_start_date"}
        periods = export.read("observation_period", _PERSON | end, start)
    has_codes = export.find("condition_occurrence") or not options.notes
    about = export.read("cdm_source", {"name": "cdm_source_name"}) if export.find("cdm_source") else None
    with reading_notes(options):
        has_notes = options.notes or (options.reads_notes and export.find("note"))
        notes = _notes(export, spans, options.date_order) if has_notes else None
    return Source(
        "an OMOP database",
        visits,
        omop_codes.read(export, spans, options.date_order, ledger) if has_codes else [],
        _patients(export, options.date_order, covariates),
        periods=periods,
        notes=notes,
        emergencies=emergencies if len(emergencies) else None,
        events=events.of_omop(export, options.date_order),
        knows_deaths_for_a_year=about is not None and about.matches("name", r"mimic.?iv\b").any(),
        flow=ledger.steps,
        assumptions=ledger.assumptions,
    )


def _named(concepts: pl.Series, members: Mapping[str, str]) -> pl.Series:
    names = {concept: name for name, ids in members.items() for concept in ids.split()}
    return per_value(
        concepts, lambda ids: ids.replace_strict(names, default=None, return_dtype=pl.Categorical)
    )


def _classes(options: ReadOptions) -> Mapping[str, str]:
    """The concepts of each class of visit that may be an admission."""
    named = [str(one).strip() for one in options.visit_concepts]
    if not all(one.isdecimal() for one in named):
        raise UserError("--visit_concepts takes concept ids, like 9201,262.")
    return {details.INPATIENT: " ".join(named)} if named else _CLASSES


def _needed(concepts: Sequence[str]) -> dict[str, Rows]:
    """Most of a database's people were never admitted, and most of its notes are no summaries."""
    visits = Rows({} if "0" in concepts else {"visit_concept_id": concepts})  # An empty concept is 0 too.
    admitted = Rows(among=("person_id", "visit_occurrence", visits))
    summaries = _SUMMARY_CONCEPTS | {name: ["discharge"] for name in _SUMMARY_TITLES}
    return {**dict.fromkeys(events.OMOP_TABLES, admitted), "note": admitted._replace(holding=summaries)}


def _visits(
    export: Export, classes: Mapping[str, str], options: ReadOptions, covariates: Sequence[str]
) -> Table:
    table = export.read(
        "visit_occurrence",
        _KEYS
        | {
            "concept_id": "visit_concept_id",
            "admit_time": "visit_start_date",
            "discharge_time": "visit_end_date",
        },
        {
            "admit_time clock": "visit_start_datetime",
            "discharge_time clock": "visit_end_datetime",
            "type_id": "visit_type_concept_id",
            "status_id": ("discharged_to_concept_id", "discharge_to_concept_id"),
            "status_words": ("discharged_to_source_value", "discharge_to_source_value"),
            **covariate_columns(covariates),
        },
    )
    table = timed(table, ["admit_time", "discharge_time"], options.date_order)
    concept = table["concept_id"].fill_null("0")
    visit_class = _named(concept, classes)
    if len(table) and not visit_class.count():
        present = ", ".join(concept.cast(pl.String).unique().sort().head(12))
        raise UserError(
            f"{table.name} has no admissions. Name theirs with --visit_concepts; it has {present}."
        )
    # A site's own numbers for a status need not be a claim's, so only its words are read.
    words = details.known_statuses(table["status_words"]).set(
        ~table.matches("status_words", "[a-z]{3}"), None
    )
    return table.assign(
        discharge_time=pl.when(~table.matches("type_id", f"^{_STATUSES[details.STILL_IN]}$")).then(
            "discharge_time"
        ),
        visit_class=visit_class.fill_null(details.OUTPATIENT),
        label=per_value(concept, lambda ids: ("Visit concept " + ids).cast(pl.Categorical)),
        admission_type=_named(concept, _TYPES).fill_null("inpatient"),
        discharge_status=_named(table["status_id"], _STATUSES).fill_null(words),
    )


def _patients(export: Export, date_order: str | None, covariates: Sequence[str]) -> list[Table]:
    optional = {
        "month": "month_of_birth",
        "day": "day_of_birth",
        "sex": "gender_concept_id",
        "race_id": "race_concept_id",
        "race": "race_source_value",
    }
    person = export.read(
        "person", _PERSON | {"birth_time": "year_of_birth"}, optional | covariate_columns(covariates)
    )
    year, month, day = (person.numbers(name).fill_null(0) for name in ("birth_time", "month", "day"))
    birth = (year * 10_000 + month.clip(1) * 100 + day.clip(1)).set(year <= 0, None)
    race = _named(person["race_id"], _RACES).fill_null(person.categories("race"))
    found = [person.assign(birth_time=birth, race=race)]
    if export.find("death"):
        death = export.read(
            "death", _PERSON | {"death_time": "death_date"}, {"death_time clock": "death_datetime"}
        )
        found.append(timed(death, ["death_time"], date_order))
    return found


def _notes(export: Export, spans: pl.DataFrame, date_order: str | None) -> Table:
    optional = {"text_time": "note_date", "text_time clock": "note_datetime", "number": "note_id"}
    keep = {
        name: lambda cells, pattern=pattern: matches(cells, pattern) for name, pattern in _IS_SUMMARY.items()
    }
    notes = export.read("note", _KEYS | {"text": "note_text"}, optional | {name: name for name in keep}, keep)
    is_other = notes.matches("note_title", NO_SUMMARY) | notes.matches("note_source_value", NO_SUMMARY)
    is_classed = notes.matches("note_class_concept_id", _IS_SUMMARY["note_class_concept_id"])
    notes = timed(notes.filter(is_classed | ~is_other), ["text_time"], date_order)
    return in_order_written(link_by_time(notes, notes["text_time"], spans), date_order)
