"""The plain format, and other layouts through `--columns`, `--codes`, `--patients` and `--events`."""

import datetime
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from medcas_jax.errors import UserError
from medcas_jax.records.options import LAST_VISIT, ReadOptions
from medcas_jax.records.readers import suggestions
from medcas_jax.records.readers.export import in_order_of_text
from medcas_jax.records.readers.mapping import (
    DAY_NUMBERS,
    OF_CODE,
    OF_EVENT,
    OF_NOTE,
    OF_PATIENT,
    OF_VISIT,
    ColumnMap,
    parse_columns,
)
from medcas_jax.records.readers.suggestions import FirstRows
from medcas_jax.records.source import KEYS, EventTable, Source, covariate_columns
from medcas_jax.tables import dates, headers, reading
from medcas_jax.tables.table import Table, as_text

_log = logging.getLogger(__name__)

_DAY_ZERO = datetime.datetime(2100, 1, 1)
_MOST_DAYS = 60_000
_CODE_COLUMN = "code in "
# A name whose column must not be overlooked, and the names that make it needless.
_VITAL = {
    "discharge_time": ("discharge_day", "length_of_stay"),
    "length_of_stay": ("discharge_time", "discharge_day"),
    "death_time": ("death_day",),
    "discharge_status": (),
    "died": ("death_time", "death_day", "discharge_status"),
    "visit_class": (),
}


class _File(NamedTuple):
    """One of the user's tables before it is read: its columns, and those that we have names for."""

    source: reading.Tabular
    name: str
    header: list[str]
    found: dict[str, str]
    codes: list[tuple[str, str]]

    def read(self, required: Sequence[str]) -> Table:
        columns = self.found | {_CODE_COLUMN + column: column for _, column in self.codes}
        return reading.read_table(
            self.source, {name: columns[name] for name in required if name in columns}, columns
        )


def read(options: ReadOptions, covariates: Sequence[str]) -> Source:
    mapping, extra = parse_columns(options.columns), covariate_columns(covariates)
    of_note = OF_NOTE if options.reads_notes else ()
    files = {
        "data": _open(options.data, mapping, (*KEYS, *OF_VISIT, *OF_CODE, *of_note), extra, has_codes=True)
    }
    if options.codes is not None:
        files["codes"] = _open(options.codes, mapping, (*KEYS, *OF_CODE), {}, has_codes=True)
    if options.patients is not None:
        files["patients"] = _open(
            options.patients, mapping, ("patient_id", *OF_PATIENT), extra, has_codes=False
        )
    if options.events is not None:
        mapping = _with_event_code(mapping, [column for file in files.values() for column in file.header])
    _check_columns(files, mapping, options, extra)

    raw = _translated(files["data"].read([*KEYS, "admit_time", "admit_day"]))
    people = [_translated(files["patients"].read(["patient_id"]))] if "patients" in files else []
    has_day_numbers = "admit_day" in raw
    if has_day_numbers:
        _check_day_numbers([raw, *people], options)
    if "visit_id" not in raw:  # A visit then goes by the time of its admission.
        times = dates.read_times(raw, ["admit_time", "discharge_time", "death_time"], options.date_order)
        raw = raw.assign(
            visit_id=as_text(raw["admit_day"] if has_day_numbers else times["admit_time"]).cast(
                pl.Categorical
            )
        )
    codes = _code_tables(raw, files["data"].codes)
    if "codes" in files:
        codes += _code_tables(files["codes"].read(KEYS), files["codes"].codes)
    notes = None
    if "text" in raw:  # Nothing but the order of rows ranks undated notes here, so they go by their text.
        notes = raw.select(*KEYS, *OF_NOTE).filter(raw["text"].is_not_null())
        notes = notes.holding(notes.frame.unique(notes.names, keep="first", maintain_order=True))
        notes = in_order_of_text(notes, options.date_order)
    return Source(
        reading.short_name(options.data),
        raw.select(*KEYS, *OF_VISIT, *extra).distinct(),
        codes,
        people,
        notes=notes,
        events=[] if options.events is None else [_events(options.events, mapping, has_day_numbers)],
        shifted_dates=has_day_numbers,
        hand_saved=True,
        simulated=is_simulated(raw),
    )


def _with_event_code(mapping: ColumnMap, header: Sequence[str]) -> ColumnMap:
    """Where `code` is given twice, the column that the other tables lack is that of the events."""
    spare = [
        column for system, column in mapping.codes if system == "code" and not headers.fitting(header, column)
    ]
    if not spare or len(mapping.codes) < 2 or "event_code" in mapping.names:
        return mapping
    return ColumnMap(
        mapping.names | {"event_code": spare[:1]}, [one for one in mapping.codes if one[1] != spare[0]]
    )


def _events(source: reading.Tabular, mapping: ColumnMap, has_day_numbers: bool) -> EventTable:
    """With `admit_day`, an event's `time` is a day number on the same clock."""

    def batches() -> Iterator[Table]:
        file = _open(source, mapping, ("patient_id", *OF_EVENT), {}, has_codes=False)
        asked = {name: theirs[0] for name, theirs in mapping.names.items() if theirs and name in OF_EVENT}
        found = {"patient_id": "patient_id", "time": "time", "event_code": "code"} | asked | file.found
        if missing := [column for column in found.values() if not headers.fitting(file.header, column)]:
            advice = "Map our names to the file's, like --columns='time=TAKEN,event_code=TEST,value=RESULT'"
            raise UserError(headers.missing_message(file.name, file.header, missing, advice))
        found["code"] = found.pop("event_code")
        for batch in reading.read_batches(source, found):
            yield batch.assign(time=_on_own_clock(batch, "time")) if has_day_numbers else batch

    return EventTable("--events", batches(), is_users=True)


def is_simulated(table: Table) -> bool:
    """Whether a table has the mark that `simulate_ehr` gives its rows."""
    return table.matches("simulated", "^(1|true)$").any()


def _open(
    source: reading.Tabular, mapping: ColumnMap, ours: Sequence[str], extra: dict[str, str], has_codes: bool
) -> _File:
    given = [column for theirs in mapping.names.values() for column in theirs]
    sheets = reading.open_sheets(source, [*ours, *given, *extra.values(), "code"])
    header = list(dict.fromkeys(cell.strip() for sheet in sheets for cell in sheet.header))
    found = mapping.find(ours, header) | {
        name: one for name, one in extra.items() if headers.fitting(header, one)
    }
    patterns = (mapping.codes or [("code", "code")]) if has_codes else []
    codes = {
        headers.key(column): (system, column)
        for system, pattern in patterns
        for column in headers.fitting(header, pattern)
    }
    return _File(
        source,
        str(source) if isinstance(source, str | Path) else sheets[0].name,
        header,
        found,
        list(codes.values()),
    )


def _check_columns(
    files: dict[str, _File], mapping: ColumnMap, options: ReadOptions, extra: dict[str, str]
) -> None:
    """Stops if a needed column is missing, or a spare one would change the outcomes. Suggests a mapping."""
    data, have = files["data"], {name for file in files.values() for name in file.found}
    needed = {"data": ["patient_id", "admit_time"], "codes": ["visit_id"], "patients": ["patient_id"]}
    needed["data"] += ["visit_id"] * ("codes" in files) + ["text"] * options.notes
    missing = [
        (role, name)
        for role, file in files.items()
        for name in needed[role]
        if name not in file.found and not (name == "admit_time" and "admit_day" in file.found)
    ]
    coded = "codes" if "codes" in files else "data"
    if not files[coded].codes and not options.notes and not mapping.codes:
        missing.append((coded, "code"))
    if not missing:
        header = [column for file in files.values() for column in file.header]
        asked = {
            name: theirs[0]
            for name, theirs in mapping.names.items()
            if theirs and (options.reads_notes or name not in OF_NOTE) and name not in OF_EVENT
        }
        lost = [column for name, column in (asked | extra).items() if name not in have]
        lost += [pattern for _, pattern in mapping.codes if not headers.fitting(header, pattern)]
        if lost:
            raise UserError(headers.missing_message(data.name, header, lost))

    suggested, overlooked = _suggest(files, mapping, missing, have)
    if missing:
        file = files[missing[0][0]]
        names = [(mapping.names.get(name) or [name])[0] for role, name in missing if files[role] is file]
        advice = f"Map our names to the file's, perhaps with {suggested.flag()}"
        if missing == [("data", "code")] and suggested.codes == [("code", "COLUMN")]:
            advice = (
                "If the codes have their own table, give it as --codes. Else add code=COLUMN to --columns."
            )
        raise UserError(headers.missing_message(file.name, file.header, names, advice))
    if overlooked:
        (role, name, column), *_ = overlooked
        raise UserError(
            f"{files[role].name} has no column {name}, but has {column}. Add {name}={column} to --columns, "
            f"or {name}= to go without.\nIn all, perhaps {suggested.flag()}"
        )


def _suggest(
    files: dict[str, _File], mapping: ColumnMap, missing: list[tuple[str, str]], have: set[str]
) -> tuple[ColumnMap, list[tuple[str, str, str]]]:
    """The user's mapping with what seems to be lacking, and the role, name and column of what is vital."""
    samples = {}
    for role, file in files.items():
        known = file.found | {_CODE_COLUMN + column: column for _, column in file.codes}
        has_spare = any(column and column not in known.values() for column in file.header)
        rows = (
            reading.read_sample(file.source, [*file.found.values(), "code"]) if has_spare else pl.DataFrame()
        )
        known = {name: own for name, column in known.items() for own in headers.fitting(rows.columns, column)}
        samples[role] = FirstRows(rows, known)
    names = {name: list(theirs) for name, theirs in mapping.names.items()}
    have, overlooked = set(have), []

    def add(role: str, name: str) -> str | None:
        if column := suggestions.look_alike(name, samples[role], samples["data"]):
            samples[role].found[name] = column
            kept = [
                one
                for one in names.get(name, [])
                if any(headers.fitting(file.header, one) for file in files.values())
            ]
            names[name] = list(dict.fromkeys([*kept, column]))
            have.add(name)
        return column

    for role, name in missing:
        if name != "code" and not add(role, name) and not (name == "admit_time" and add(role, "admit_day")):
            names[name] = [*names.get(name, []), "COLUMN"]
    if missing and "visit_id" not in have | names.keys():
        add("data", "visit_id")
    for name, others in {**_VITAL, "birth_time": ("age",), "sex": ()}.items():
        for role in ("data", "patients") if name in (*OF_PATIENT, "died") else ("data",):
            if (
                role not in files
                or have & {name, *others}
                or name in mapping.names
                or not (column := add(role, name))
            ):
                continue
            if name in _VITAL:
                overlooked.append((role, name, column))
            elif not missing:
                _log.info("Column %s is not read. To use it, add %s=%s to --columns.", column, name, column)
    codes = mapping.codes
    if missing and not codes and "code_system" not in have:
        coded = samples.get("codes", samples["data"])
        coded.found = {
            name: column for name, column in coded.found.items() if not name.startswith(_CODE_COLUMN)
        }
        codes = suggestions.code_columns(coded)
    elif missing and not codes and any(name == "code" for _, name in missing):
        codes = suggestions.code_columns(samples.get("codes", samples["data"]))
    if not codes and any(name == "code" for _, name in missing):
        codes = [("code", "COLUMN")]
    return ColumnMap(names, codes), overlooked


def _translated(table: Table) -> Table:
    """Turns day numbers into times, and flags named `female` and `elective` into words."""
    for name, time in DAY_NUMBERS.items():
        if name in table:
            table = table.select(*table.names, **{time: name}).assign(**{time: _on_own_clock(table, name)})
    for name, flag, words in (
        ("sex", "female", "MF"),
        ("admission_type", "elective", ("non-elective", "elective")),
    ):
        if headers.key(table.headers.get(name, "")) == flag:
            table = table.assign(**{name: table.text(name).replace(["0", "1"], list(words))})
    return table


def _on_own_clock(table: Table, name: str) -> pl.Expr:
    days = table.numbers(name)
    table.refuse(name, days.abs() > _MOST_DAYS, "{} is not a number of days. Correct or empty it.")
    seconds = pl.lit((days * dates.DAY.total_seconds()).round().cast(pl.Int64))
    return pl.lit(_DAY_ZERO) + pl.duration(seconds=seconds)


def _check_day_numbers(tables: Sequence[Table], options: ReadOptions) -> None:
    """Each patient has a clock of their own, on which no date can be placed and no end assumed."""
    have = {name for table in tables for name in table.names}
    if dated := [time for name, time in DAY_NUMBERS.items() if time in have and name not in have]:
        wanted = next(name for name, time in DAY_NUMBERS.items() if time == dated[0])
        raise UserError(f"{tables[0].name} has admit_day, so {dated[0]} has no place. Give {wanted} instead.")
    if "birth_time" in have or options.followup_end not in (None, LAST_VISIT) or options.as_of is not None:
        raise UserError(
            f"{tables[0].name} has admit_day, so a date has no place. Drop birth_time and any date flag."
        )
    is_stated = any(
        len(table) and "followup_day" in table and not table["followup_day"].has_nulls() for table in tables
    )
    if not is_stated and options.followup_end is None and not options.predicting:
        raise UserError(
            f"{tables[0].name} has admit_day, so the end of follow-up cannot be assumed. "
            "Give every patient a followup_day on the same clock, or add --followup_end=last_visit."
        )


def _code_tables(raw: Table, columns: Sequence[tuple[str, str]]) -> list[Table]:
    """One table for each column of codes. Those of a wide extract are ranked in the order named."""
    if len(columns) > 1 and "code_group" in raw:
        raise UserError(f"{raw.name} has one code_group for several code columns. Give one code a row.")
    codes = []
    for rank, (system, column) in enumerate(columns):
        table = raw.select(*KEYS, *OF_CODE, code=_CODE_COLUMN + column)
        if system != "code":
            table = table.assign(code_system=pl.lit(system, pl.Categorical))
        if len(columns) > 1:
            table = table.assign(code_rank=pl.lit(rank, pl.Int16))
        codes.append(table)
    return codes
