"""Joins a source's tables into one row a visit, whatever the order of their rows."""

import datetime
from collections.abc import Sequence

import polars as pl

from medcas_jax.errors import UserError
from medcas_jax.records import details, limits
from medcas_jax.records.flow import Ledger
from medcas_jax.records.source import COVARIATE, KEYS, PATIENT_TEXTS, PATIENT_TIMES, Source
from medcas_jax.tables import dates
from medcas_jax.tables.dates import DAY, day
from medcas_jax.tables.table import ROW, Table

ADMIT, DISCHARGE = pl.col("admit_time"), pl.col("discharge_time")

_EARLIEST, _LATEST = datetime.datetime(1901, 1, 1), datetime.datetime(2500, 1, 1)
_SECONDS_A_PATIENT = 1 << 36  # Over 2,000 years.
_PATIENTS_WITH_A_DEATH = 200
_CLASS_ORDER = pl.Enum([details.INPATIENT, details.OBSERVATION, details.EMERGENCY, details.OUTPATIENT])


def gather_visits(
    source: Source, covariates: Sequence[str], date_order: str | None, ledger: Ledger
) -> pl.DataFrame:
    """Counts repeated rows once, and gives each visit its patient's details.

    Returns:
        A row a visit: `patient_id`, `visit_id`, `patient` (the rank of its id), `ROW`, `admit_time`,
        `discharge_time` (empty if it has not ended; the admission where the source has no discharges),
        `visit_class`, `label`, `discharge_status`, `died`, `admission_type`, `service`, `age`,
        `PATIENT_TEXTS`, the patient's `PATIENT_TIMES` and `flagged_death` (the end of a visit of any
        class that is flagged so), and the covariates.
    """
    table = source.visits
    _check_keys(table)
    rows = _read_rows(table, date_order)
    _check_spans(table, rows)
    visits = collapse(rows, KEYS, _one_visit(rows))
    ids = visits["patient_id"].unique()
    ranks = pl.DataFrame({"patient_id": ids, "patient": ids.cast(pl.String).rank("ordinal") - 1})
    visits = visits.join(ranks, on="patient_id")
    ledger.total("read", "Visits read", visits)
    _begin_story(visits, table.name, ledger)
    ledger.note("changed", "Its rows differ in their times: it spans them all", visits, pl.col("is_spread"))

    for other in source.patients:
        if source.hand_saved:
            _check_ids_match(other, ids, ledger)
        other = other.filter(pl.col("patient_id").is_in(ids.implode())).distinct()
        visits = _with_patients(visits, other, date_order)
    if missing := [name for name in covariates if COVARIATE + name not in visits]:
        raise UserError(f"{table.name} has no column {missing[0]}. Check --covariates.")
    visits = visits.with_columns(
        _patient_time(name).over("patient") for name in PATIENT_TIMES if visits[name].count()
    )
    flagged = pl.when("died").then(pl.max_horizontal(ADMIT, DISCHARGE))
    visits = visits.with_columns(
        flagged_death=flagged.min().over("patient") if visits["died"].any() else flagged
    )
    if source.services is not None:
        services = source.services.frame.select(*KEYS, source.services.categories("service"))
        services = collapse(services, KEYS, [joined_services()])
        visits = visits.drop("service").join(services, on=KEYS, how="left")

    visits = visits.with_columns(
        pl.col("age").fill_null(details.completed_years(pl.col("birth_time"), ADMIT))
    )
    age = pl.col("age")
    ledger.note(
        "changed", "Age near 300, which stands for 90 or over: 90", visits, details.is_masked_age(age)
    )
    ledger.note(
        "changed", "Impossible age: unknown", visits, age.is_not_null() & details.sound_age(age).is_null()
    )
    return visits.with_columns(age=details.sound_age(age)).drop("is_spread")


def collapse(frame: pl.DataFrame, keys: Sequence[str], merged: Sequence[pl.Expr]) -> pl.DataFrame:
    """One row for each key, in no order. Most have one already, so only the others are `merged`."""
    is_shared = frame.select(keys).is_duplicated()
    several = frame.filter(is_shared).group_by(keys).agg(merged)
    return pl.concat([frame.filter(~is_shared).select(several.columns), several], how="vertical_relaxed")


def timeline(time: pl.Expr) -> pl.Expr:
    """Lays patients' times end to end, so that one search or running maximum serves them all."""
    return pl.col("patient").cast(pl.Int64) * _SECONDS_A_PATIENT + time.dt.epoch("s")


def joined_services() -> pl.Expr:
    """A group's distinct services in one text, with `|` between them."""
    names = pl.col("service").drop_nulls().cast(pl.String).str.split("|").explode().unique().sort()
    return names.str.join("|").replace("", None).cast(pl.Categorical)


def last_status() -> pl.Expr:
    """The status with which the last of a group of rows or visits ended."""
    status = pl.col("discharge_status")
    return status.sort_by(day(DISCHARGE), day(ADMIT), status.is_not_null(), DISCHARGE, status).last()


def refuse_visits(table: Table, visits: pl.DataFrame, column: str, complaint: str) -> None:
    """Raises a `UserError` about the row of the first of these visits, if there are any."""
    table.refuse(column, pl.col(ROW).is_in(visits[ROW].implode()), complaint)


def _check_keys(table: Table) -> None:
    if not len(table):
        raise UserError(f"{table.name} has no visits. Check the extract.")
    for name in (*KEYS, "admit_time"):
        table.refuse(name, table[name].is_null(), "empty. Fill it in, or remove the row.")
    for name in KEYS:
        rounded = table[name].cast(pl.String).str.contains(r"^-?\d([.,]\d+[eE]\+?|[eE]\+)\d+$")
        table.refuse(name, rounded, "{} is an id that was rounded as a number. Export ids as text.")


def _read_rows(table: Table, date_order: str | None) -> pl.DataFrame:
    """The rows with their cells typed."""
    times = _read_times(table, ["admit_time", "discharge_time", *PATIENT_TIMES], date_order)
    for name in ("admit_time", "discharge_time"):
        wrong = ~times[name].is_between(_EARLIEST, _LATEST)
        table.refuse(name, wrong, "{} cannot be the date of a visit. Correct it, or empty a placeholder.")
    if "length_of_stay" in table and "discharge_time" not in table:
        days = table.numbers("length_of_stay")
        table.refuse("length_of_stay", days > 36_500, "{} is no length of stay in days. Correct or empty it.")
        start = pl.when(days == days.floor()).then(day(ADMIT)).otherwise(ADMIT)
        seconds = (days.clip(-1) * DAY.total_seconds()).round().cast(pl.Int64)
        times = times.with_columns(discharge_time=start + pl.duration(seconds=pl.lit(seconds)))
    elif "discharge_time" not in table:
        times = times.with_columns(discharge_time=ADMIT)
    status = details.discharge_status(table)
    return times.with_columns(
        table[ROW],
        *(table[name] for name in KEYS),
        *(table.categories(name) for name in ("label", "admission_type", "service", "race", "insurance")),
        *_covariates(table),
        visit_class=details.visit_class(table).cast(_CLASS_ORDER),
        discharge_status=status,
        died=table.flags("died").fill_null(False) | status.eq_missing(details.DIED),
        sex=details.sex(table),
        age=details.given_age(table),
        is_spread=False,
    )


def _read_times(table: Table, names: Sequence[str], date_order: str | None) -> pl.DataFrame:
    times = dates.read_times(table, names, date_order)
    for name in ("death_time", "followup_end"):
        table.refuse(name, times[name] < _EARLIEST, "{} looks like a placeholder. Empty those cells.")
    return times


def _covariates(table: Table) -> list[pl.Series]:
    """The user's columns as written: numbers only where the source typed them so."""
    names = [name for name in table.names if name.startswith(COVARIATE)]
    return [table.numbers(name) if table[name].dtype.is_numeric() else table.text(name) for name in names]


def _patient_time(name: str) -> pl.Expr:
    return pl.col(name).max() if name == "followup_end" else pl.col(name).min()


def _one_visit(rows: pl.DataFrame) -> list[pl.Expr]:
    """How rows of one visit that differ become one, in a way that does not depend on their order."""

    def greatest(name: str) -> pl.Expr:
        value = pl.col(name)
        return value.sort_by(
            value.cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False), value
        ).last()

    return [
        pl.col(ROW, "admit_time", "age", "visit_class").min(),
        pl.col("discharge_time", "died", "label", "admission_type", *PATIENT_TEXTS).max(),
        *map(_patient_time, PATIENT_TIMES),
        *(greatest(name) for name in rows.columns if name.startswith(COVARIATE)),
        joined_services(),
        last_status(),
        ((ADMIT.max() > ADMIT.min()) | (DISCHARGE.max() > DISCHARGE.min()))
        .fill_null(False)
        .alias("is_spread"),
    ]


def _check_spans(table: Table, rows: pl.DataFrame) -> None:
    """The rows of a split claim follow on from each other. Those of an id that was used twice do not."""
    shared = rows.filter(rows.select(KEYS).is_duplicated()).sort("admit_time")
    reach = pl.max_horizontal(ADMIT, DISCHARGE).cum_max().shift().over(KEYS)
    complaint = "this patient has another visit {} on other dates. Give each visit its own id."
    refuse_visits(table, shared.filter(day(ADMIT) > day(reach) + DAY), "visit_id", complaint)


def check_visit_counts(table: Table, admissions: pl.DataFrame) -> None:
    complaint = (
        f"this patient has more than {limits.VISITS_PER_PATIENT:,} visits, the limit. "
        "Check that the id is not a placeholder that many patients share."
    )
    too_many = admissions.filter(pl.len().over("patient") > limits.VISITS_PER_PATIENT)
    refuse_visits(table, too_many, "patient_id", complaint)


def _begin_story(visits: pl.DataFrame, name: str, ledger: Ledger) -> None:
    if ledger.why is None:
        return
    theirs = visits.filter(pl.col("patient_id") == ledger.why).sort("admit_time")
    if theirs.is_empty():
        raise UserError(f"{name} has no visit of patient {ledger.why!r}. Ids are text: 007 is not 7.")
    for visit, admit, discharge in theirs.select("visit_id", ADMIT, DISCHARGE).rows():
        left = dates.show(discharge) if discharge else "no discharge"
        ledger.story.append(f"Visit {visit} is read: {dates.show(admit)} to {left}.")


def _check_ids_match(patients: Table, ids: pl.Series, ledger: Ledger) -> None:
    """A table of deaths alone need not list anyone in a small file. Any other should list everyone."""
    lists_all = set(patients.names) != {"patient_id", "death_time"}
    is_listed = ids.is_in(patients["patient_id"].implode())
    if not is_listed.any() and len(ids) > (1 if lists_all else _PATIENTS_WITH_A_DEATH):
        complaint = "{} has no visits, nor has any other id here. Do they match?"
        patients.refuse("patient_id", patients["patient_id"].is_not_null(), complaint)
    if lists_all:
        reason = "Not in --patients: no date of death or birth from there"
        ledger.count("changed", reason, int((~is_listed).sum()), "patients")


def _with_patients(visits: pl.DataFrame, table: Table, date_order: str | None) -> pl.DataFrame:
    """Fills in what a table of patients says, where the visits do not."""
    covariates = [column for column in _covariates(table) if column.name not in visits]
    rows = _read_times(table, PATIENT_TIMES, date_order).with_columns(
        table["patient_id"],
        table.categories("race"),
        table.categories("insurance"),
        *covariates,
        sex=details.sex(table),
    )
    for name in (column.name for column in covariates):
        complaint = "this patient has several values, and no date tells which was known at a visit. Give one."
        table.refuse(
            name, rows.select(pl.col(name) != pl.col(name).max().over("patient_id")).to_series(), complaint
        )
    merged = [
        *map(_patient_time, PATIENT_TIMES),
        pl.col(*PATIENT_TEXTS, *(one.name for one in covariates)).max(),
    ]
    both = visits.join(collapse(rows, ["patient_id"], merged), on="patient_id", how="left", suffix=" there")
    return both.with_columns(
        *(pl.coalesce(name, f"{name} there") for name in PATIENT_TEXTS),
        *(pl.min_horizontal(name, f"{name} there") for name in ("birth_time", "death_time")),
        pl.max_horizontal("followup_end", "followup_end there"),
    ).drop(f"{name} there" for name in (*PATIENT_TEXTS, *PATIENT_TIMES))
