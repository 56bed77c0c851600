"""The Medical Event Data Standard (MEDS)."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from medcas_jax.errors import UserError
from medcas_jax.records import details
from medcas_jax.records.options import ReadOptions
from medcas_jax.records.readers.events import of_meds
from medcas_jax.records.readers.export import in_order_written, link_by_time
from medcas_jax.records.schema import FlowStep
from medcas_jax.records.source import KEYS, Source, covariate_columns
from medcas_jax.tables import dates, reading
from medcas_jax.tables.reading import Columns
from medcas_jax.tables.table import Table, as_text, matches, per_value

# The standard fixes only birth and death. The other codes are those of its MIMIC-IV and OMOP conversions.
_BIRTH, _DEATH = "^MEDS_BIRTH", "^MEDS_DEATH"
_ADMISSION, _DISCHARGE = "^((HOSPITAL_)?ADMISSION|Visit/+(ER)?IP)(/|$)", "^(HOSPITAL_)?DISCHARGE(/|$)"
_SEX, _RACE, _EMERGENCY = "^(GENDER|SEX)/", "^RACE/", "^(ED_OUT|Visit/+ER$)"
_CODE = r"^(DIAGNOSIS/|PROCEDURE/+ICD|ICD-?(9|10))"
_NOTE = "DISCHARGE.?(SUMMARY|NOTE)|^NOTE/+DISCHARGE"
_CODE_PARTS = re.compile(r"(?:(DIAGNOSIS|PROCEDURE)/+)?(?:(ICD[-\w]*(?:/+(?:9|10)(?=/))?|\w+)/+)?(.+)", re.I)
# Before version 0.3.3 the standard said patient for subject.
_REQUIRED = {"patient_id": ("subject_id", "patient_id"), "time": "time", "code": "code"}
_VISIT_ID = {"visit_id": ("hadm_id", "visit_id", "visit_occurrence_id", "encounter_id")}
_SPLITS = {"train": "train", "tuning": "validation", "held_out": "test"}


def read(data: Path, options: ReadOptions, covariates: Sequence[str]) -> Source:
    folder = data / "data" if (data / "data").is_dir() else data
    shards = [path for path in reading.find_files(folder) if path.suffix == ".parquet"]
    if not shards:
        raise UserError(
            f"{folder} has no Parquet files. Give --data the folder that holds data/ and metadata/."
        )
    admission, discharge = (
        _starting(options.admission_code, _ADMISSION),
        _starting(options.discharge_code, _DISCHARGE),
    )
    of_visit = {
        "discharge_time": "end",
        "insurance": "insurance",
        "race": "race",
        **covariate_columns(covariates),
    }
    of_stays = [admission, discharge, _BIRTH, _DEATH, _SEX, _RACE, _CODE]
    events = _events(shards, [*of_stays, _EMERGENCY, _NOTE], of_visit)

    is_code = events.matches("code", _CODE)
    codes, events = events.select(*KEYS, "code", code_time="time").filter(is_code), events.filter(~is_code)

    def of_kind(pattern: str) -> Table:
        return events.filter(events.matches("code", pattern))

    def of_patients(pattern: str, name: str, column: str) -> Table:
        some = of_kind(pattern).select("patient_id", **{name: column})
        return some.assign(**{name: per_value(some[name], _detail)}) if column == "code" else some

    admissions = of_kind(admission)
    if not len(admissions):
        raise UserError(f"{folder} has no HOSPITAL_ADMISSION events. Name their code with --admission_code.")
    admissions.refuse("time", admissions["time"].is_null(), "an admission has no time. Correct the data.")
    visits = admissions.select("patient_id", *of_visit, admit_time="time").assign(
        visit_id=admissions["visit_id"].fill_null(as_text(admissions["time"]).cast(pl.Categorical)),
        admission_type=per_value(admissions["code"], _detail),
        visit_class=pl.lit(details.INPATIENT),
    )
    visits, num_strays = _with_discharges(visits, of_kind(discharge))
    spans = dates.read_times(visits, ["admit_time", "discharge_time"]).with_columns(visits.frame.select(KEYS))

    if not len(codes) and not options.notes:
        raise UserError(f"{folder} has no diagnoses. Their codes must be like DIAGNOSIS//ICD//10//I509.")
    codes = link_by_time(codes, codes["code_time"], spans)
    codes = codes.assign(code_system=_code_part(codes["code"], 0), code=_code_part(codes["code"], 1))
    notes = None
    if options.notes or (options.reads_notes and len(of_kind(_NOTE))):
        notes = _events(shards, [_NOTE], {"text": "text_value"}).select(*KEYS, "text", text_time="time")
        notes = in_order_written(link_by_time(notes, notes["text_time"], spans), None)
    emergencies = of_patients(_EMERGENCY, "time", "time")
    about = data / "metadata" / "dataset.json"
    return Source(
        "a MEDS dataset",
        visits,
        [codes],
        [
            of_patients(_BIRTH, "birth_time", "time"),
            of_patients(_DEATH, "death_time", "time"),
            of_patients(_SEX, "sex", "code"),
            of_patients(_RACE, "race", "code"),
        ],
        notes=notes,
        emergencies=emergencies if len(emergencies) else None,
        events=of_meds(data, shards, _REQUIRED, [*of_stays, _NOTE]),
        splits=_splits(data),
        knows_deaths_for_a_year=about.is_file() and b"MIMIC-IV" in about.read_bytes(),
        flow=[FlowStep("dropped", "A discharge without an admission", num_strays, "events")],
    )


def _starting(code: str | None, usual: str) -> str:
    return "^" + pl.escape_regex(code) if code else usual


def _events(shards: list[Path], kinds: list[str], optional: Columns) -> Table:
    keep = {"code": lambda cells: matches(cells, "|".join(kinds))}
    events = reading.read_table(shards, _REQUIRED, {**_VISIT_ID, **optional}, keep)
    return events.assign(time=dates.read_times(events, ["time"])["time"], visit_id=events["visit_id"])


def _detail(codes: pl.Series) -> pl.Series:
    """`EW EMER.` of `HOSPITAL_ADMISSION//EW EMER.//EMERGENCY ROOM`, or `F` of `Gender/F`."""
    parts = [(*code.split("//" if "//" in code else "/"), "")[1] for code in codes]
    return pl.Series(parts, dtype=pl.String).replace(["", "UNK"], None)


def _code_part(codes: pl.Series, part: int) -> pl.Series:
    def system_and_code(text: str) -> tuple[str, str]:
        kind, vocabulary, code = _CODE_PARTS.fullmatch(text).groups("")  # type: ignore[union-attr]
        if kind and re.fullmatch(r"(ICD[-/]*(9|10)?)?", vocabulary, re.I):
            vocabulary += "pcs" if kind.upper() == "PROCEDURE" else "cm"
        return vocabulary, code

    return per_value(
        codes, lambda texts: pl.Series([system_and_code(one)[part] for one in texts], dtype=pl.Categorical)
    )


def _with_discharges(visits: Table, discharges: Table) -> tuple[Table, int]:
    """Gives each admission its latest discharge, and counts the discharges that have no admission.

    One without an id belongs to the latest admission up to its time. One in the same instant as an admission
    ends the stay before, if nothing else does.
    """
    if not len(discharges):
        return (
            visits
            if visits["discharge_time"].count()
            else visits.holding(visits.frame.drop("discharge_time", strict=False))
        ), 0
    starts = visits.frame.select("patient_id", "admit_time", latest="visit_id").sort(
        "admit_time", pl.col("latest").cast(pl.String)
    )
    starts = starts.with_columns(earlier=pl.col("latest").shift().over("patient_id"))
    rows = discharges.frame.select(*KEYS, "time", status=per_value(discharges["code"], _detail)).drop_nulls(
        "time"
    )
    rows = rows.sort("time").join_asof(
        starts, left_on="time", right_on="admit_time", by="patient_id", check_sortedness=False
    )
    ended = rows.select("patient_id", earlier=pl.coalesce("visit_id", "latest"), is_ended=True).unique()
    rows = rows.join(ended, on=["patient_id", "earlier"], how="left")
    tied = pl.when(pl.col("time") == pl.col("admit_time"), pl.col("is_ended").is_null()).then("earlier")
    rows = rows.select("patient_id", pl.coalesce("visit_id", tied, "latest"), "time", "status")
    last = rows.sort("time", "status").unique(KEYS, keep="last")
    frame = visits.assign(discharge_time=dates.read_times(visits, ["discharge_time"])["discharge_time"]).frame
    frame = frame.join(last, on=KEYS, how="left", maintain_order="left")
    frame = frame.with_columns(
        discharge_time=pl.coalesce("time", "discharge_time"), discharge_status="status"
    )
    return visits.holding(frame.drop("time", "status")), len(rows.join(frame, on=KEYS, how="anti"))


def _splits(data: Path) -> dict[str, str]:
    for subject in ("subject", "patient"):
        path = data / "metadata" / f"{subject}_splits.parquet"
        if path.is_file():
            table = reading.read_table(path, {"patient_id": f"{subject}_id", "split": "split"})
            pairs = zip(table["patient_id"], table.text("split"), strict=True)
            return {patient: _SPLITS[split] for patient, split in pairs if split in _SPLITS}
    return {}
