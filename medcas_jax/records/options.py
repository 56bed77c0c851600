"""How records are read, and the cohort rules: each option declared once, for Python and as a flag.

A field with `help` is also a flag of the same name. Nothing heavy is imported, for the sake of `--help`.
"""

import dataclasses
import datetime
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from medcas_jax.records.protocols import PROTOCOLS, Protocol

Date = str | datetime.date
LAST_VISIT = "last_visit"
INPUTS = ("codes", "events", "notes")


def _option(help: str, default: Any = None, **about: Any) -> Any:
    """`about` may give the `layout` that it belongs to, that it `is_path`, or another name for its `flag`."""
    return dataclasses.field(default=default, metadata={"help": help, **about})


@dataclasses.dataclass(frozen=True, eq=False)
class ReadOptions:
    """Where records are, and how to read them. In Python a DataFrame may stand in for the path of a table.

    Attributes:
        as_of: Keeps only what was known at this time, or by the end of this day.
        custom_groups: What a saved run kept of `Cohort.custom_groups`.
        predicting: Whether the cohort is only to be forecast from. It then keeps patients with one visit
            under the paper's protocol, and need not have what the rules on outcomes ask for.
        in_hospital: Whether the stays that are not over at `as_of` are taken to end then.
        skipped: Which of `INPUTS` to leave unread. By default the rules say.
        notes: Whether the records must have discharge notes, and need have no codes.
        note_patients: The only patients whose notes are needed. A reader may leave the others' unread.
        why: A patient's id. `Cohort.explanation` then says what each rule did to that patient.
    """

    data: Any = _option(
        "The records: a file or glob in the plain format, the folder of a --dataset, or a database: "
        "postgresql://USER@HOST/NAME, sqlite:///FILE or duckdb:///FILE.",
        is_path=True,
    )
    schema: str | Sequence[str] | None = _option(
        "The schemas of the database to look in, with commas between."
    )
    visits: str | None = _option("The table or view of visits, where --data is a database.", layout="csv")
    dataset: Literal["demo", "csv", "mimic", "omop", "meds", "fhir"] | None = _option(
        "Layout. Default: csv with --data, else demo."
    )
    columns: str | Mapping[str, str | Sequence[str]] | None = _option(
        "Our names to the file's, and its code columns: 'patient_id=MRN,icd10cm=DX_*'.", layout="csv"
    )
    codes: Any = _option("A file or glob of codes, joined by visit_id.", layout="csv", is_path=True)
    patients: Any = _option(
        "A file or glob of deaths and demographics, joined by patient_id.", layout="csv", is_path=True
    )
    events: Any = _option(
        "A file or glob of results, drugs and the like: patient_id, time, code and perhaps value.",
        layout="csv",
        is_path=True,
    )
    coding_days: float | None = _option(
        "With --as_of: codes without a code_time are known so many days after the discharge."
    )
    followup_end: Date | None = _option(
        "The last date that the records cover, or last_visit. Default: their latest admission."
    )
    code_system: str | None = _option(
        "The system of codes that do not name theirs: icd9cm, icd10cm or any other name.", layout="csv"
    )
    ccs: str | Path | None = _option(
        "A folder of HCUP's CCS tables. ICD-9 procedures need it for their groups.", is_path=True
    )
    cms_tables: str | Path | None = _option(
        "A folder of CMS's tables. --unplanned then follows its planned readmission algorithm.", is_path=True
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = _option(
        "The order in dates like 01/02/2020, if they do not show it."
    )
    leading_zeros: Literal["restore", "keep"] | None = _option(
        "What to do with ICD-9 codes that seem to have lost theirs.", layout="csv"
    )
    visit_concepts: Sequence[int | str] = _option(
        "OMOP: the visit concepts that are admissions.", (), layout="omop"
    )
    notes_path: str | Path | None = _option(
        "MIMIC's table of notes, if it is not beside the others.", layout="mimic", is_path=True
    )
    text_encoder: str | Path | None = _option(
        "A pretrained model to read notes with: its folder, or its name on the Hugging Face Hub."
    )
    admission_code: str | None = _option(
        "MEDS: how an admission's code starts. Default: HOSPITAL_ADMISSION or Visit/IP.", layout="meds"
    )
    discharge_code: str | None = _option(
        "MEDS: how a discharge's code starts. Default: HOSPITAL_DISCHARGE.", layout="meds"
    )
    as_of: Date | None = None
    custom_groups: Mapping[str, Sequence[str]] | None = None
    predicting: bool = False
    in_hospital: bool = False
    skipped: Collection[str] | None = None
    notes: bool = False
    note_patients: frozenset[str] | None = None
    why: str | None = None

    @property
    def reads_notes(self) -> bool:
        return self.notes or "notes" not in (self.skipped or ())


@dataclasses.dataclass(frozen=True)
class CohortRules:
    """How records become outcomes. A saved run keeps these, so all values are JSON values.

    Attributes:
        protocol: `paper` keeps patients with two or more coded visits, merges nothing, and times admission
            to admission with no censoring.
        cms_lists: What was read from `cms_tables`, as pairs of a list's name and its members.
    """

    protocol: Literal["default", "paper"] = "default"
    horizon_days: float = _option("How far a forecast reaches.", 365.0)
    targets: Literal["diagnoses", "all"] = _option("Forecast procedure groups too?", "diagnoses")
    unplanned_only: bool = _option("Count only unplanned readmissions.", False, flag="unplanned")
    min_age: float | None = _option("Forecast only from stays at this age or over.")
    max_age: float | None = _option("Forecast only from stays at this age or under.")
    index_diagnoses: tuple[str, ...] = _option(
        "Forecast only from stays with one of these groups or code prefixes: dx:108,I50.", ()
    )
    covariates: tuple[str, ...] = _option(
        "Your own columns to use as inputs. Each must be known at discharge.", ()
    )
    planned_types: tuple[str, ...] = _option(
        "The values of admission_type that are planned. Default: elective and the like.", ()
    )
    principal_diagnoses: tuple[str, ...] = _option(
        "As --index_diagnoses, on the first-listed diagnosis alone.", ()
    )
    measure: Literal["cms"] | None = _option(
        "With --cms_tables: 30 days, unplanned, and the exclusions of CMS's hospital-wide measure."
    )
    inputs: tuple[str, ...] = _option(
        "What the model learns from: codes, and any of events and notes. Default: all that the records have.",
        (),
    )
    cms_lists: tuple[tuple[str, ...], ...] = ()

    @property
    def traits(self) -> Protocol:
        return PROTOCOLS[self.protocol]

    @property
    def unread(self) -> set[str]:
        """Which of `INPUTS` are not learned from."""
        return set(INPUTS) - set((self.inputs or INPUTS) if self.traits.reads_inputs else ["codes"])

    @property
    def longest_wait_days(self) -> float:
        """The longest wait that counts as a readmission. The paper's protocol has no limit."""
        return self.horizon_days if self.traits.follows_discharges else math.inf


def flag_fields(options: type) -> dict[str, dataclasses.Field]:
    """The fields of `ReadOptions` or `CohortRules` that are flags, by the flags' names."""
    fields = (field for field in dataclasses.fields(options) if "help" in field.metadata)
    return {field.metadata.get("flag", field.name): field for field in fields}
