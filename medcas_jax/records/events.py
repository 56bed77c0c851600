"""Events, summed up for each stay as they stream past.

An event belongs to the first discharge by which it was surely known. Every summary is a least, a greatest or
a union, so neither the order of rows nor their repeats can change it.
"""

import collections
import datetime
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl
from tqdm import tqdm

from medcas_jax.errors import UserError
from medcas_jax.privacy import FEWEST_PATIENTS
from medcas_jax.records import details, limits
from medcas_jax.records.flow import Ledger
from medcas_jax.records.schema import Events
from medcas_jax.records.source import EventTable
from medcas_jax.records.visits import ADMIT, timeline
from medcas_jax.tables import dates
from medcas_jax.tables.table import ROW, Table, per_value

VISIT = "visit:"
"""Starts the code of a visit that is no admission."""

_OTHER_VISITS = "other visits"
_VISIT_LABELS = {
    VISIT + kind: f"{kind.capitalize()} visit"
    for kind in (details.EMERGENCY, details.OBSERVATION, details.OUTPATIENT)
}
_ROWS_AT_ONCE = 2_000_000
_STAYS_A_PART = 20_000
_DAY_SECONDS = 86_400
_LONGEST_SECONDS = 2**31 - 1  # 68 years.
_NUMBER = r"^[<>≤≥=\s]*([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d{1,2})?)$"
_MERGED = (pl.min("age", "last"), pl.max("first"), pl.col("days", "weeks").bitwise_or())
_KEYS = ("stay", "code")
_SCHEMA = {
    **{"stay": pl.UInt32, "code": pl.Int32, "age_days": pl.Float32, "first": pl.Float32, "last": pl.Float32},
    **{"days": pl.UInt8, "weeks": pl.UInt64},
}
_TIME = pl.col("time")
_LEFT_OUT = {
    "Event without a time or a code": _TIME.is_null() | pl.col("code").is_null(),
    "Event of a patient with no stay": pl.col("patient").is_null(),
    "Event after the patient's last discharge, or --as_of": pl.col("patient").ne_missing(pl.col("owner")),
}


def visits_as_events(others: pl.DataFrame, visits: Table) -> list[EventTable]:
    """The visits that are no admissions, if any, by their `visit_class`.

    Each is known when the day of its `end` is over, so one on the day of a discharge never counts before it.
    """
    rows = others.select(
        ROW,
        "patient_id",
        time=dates.day(pl.col("end")),
        code=VISIT + pl.col("visit_class").cast(pl.String),
    )
    return [EventTable(_OTHER_VISITS, [visits.holding(rows)])] if len(rows) else []


def summarise(
    tables: Sequence[EventTable],
    stays: pl.DataFrame,
    as_of: datetime.datetime,
    date_order: str | None,
    ledger: Ledger,
) -> Events:
    """Reads every event once, and keeps a row for each stay and code.

    Args:
        tables: The events.
        stays: In order: `patient_id`, `patient`, `admit_time`, `left` and `last_seen`.
        as_of: The time after which nothing is known.
        date_order: For dates like 01/02/2020.
        ledger: Takes what is read and left out.

    Raises:
        UserError: If a time cannot be read, no id matches, or the events are past a limit.
    """
    # A discharge with only a date may have been first thing that day, so its midnight stands.
    moment = pl.max_horizontal("left", "last_seen").clip(upper_bound=as_of)
    ends = stays.select(
        owner="patient", start=timeline(ADMIT), end=timeline(moment), moment=moment.dt.epoch("s")
    )
    patients = stays.select("patient_id", "patient").unique()
    summaries, left_out = _Summaries(), collections.Counter[str]()
    for table in tables:
        num_read = num_strays = 0
        for rows in _chunks(table, date_order):
            placed = _placed(rows, patients, ends).collect()
            left_out.update(dict(placed["fault"].drop_nulls().value_counts().iter_rows()))
            num_read, num_strays = num_read + len(rows), num_strays + placed["patient"].null_count()
            summaries.add(_summed(placed.lazy().filter(pl.col("fault").is_null())).collect())
        if 0 < num_read == num_strays and len(patients) >= FEWEST_PATIENTS and table.is_users:
            raise UserError(f"No patient_id in {table.name} has a stay. Do they match? 007 is not 7.")
        ledger.count("read", f"Events in {table.name}", num_read, "events")
    for reason in _LEFT_OUT:
        ledger.count("dropped", reason, left_out[reason], "events")
    if stays.select(dates.is_date(pl.col("left")).any()).item():
        ledger.assumptions.append(
            "Where a discharge is only a date, that day's events may have followed it, and do not count."
        )
    names, rows = summaries.finish()
    labels = collections.ChainMap(*(dict(table.labels) for table in tables), _VISIT_LABELS)
    return Events(
        tables=tuple(table.name for table in tables if table.name != _OTHER_VISITS),
        names=np.array(names, object),
        labels=np.array([labels.get(name, name) for name in names], object),
        rows=rows.drop("stay"),
        starts=np.searchsorted(rows["stay"].to_numpy(), np.arange(len(stays) + 1, dtype=np.uint32)),
        moments=ends["moment"].to_numpy() / _DAY_SECONDS,
    )


def _chunks(table: EventTable, date_order: str | None) -> Iterator[pl.DataFrame]:
    """A table's typed rows, in pieces that are large enough to repay a join."""
    held: list[pl.DataFrame] = []
    with tqdm(desc=f"Reading {table.name}", unit=" events", unit_scale=True, disable=None, delay=2) as bar:
        for batch in filter(len, table.batches):
            held.append(_typed(batch, date_order))
            bar.update(len(batch))
            if sum(map(len, held)) >= _ROWS_AT_ONCE:
                yield pl.concat(held)
                held = []
    if held:
        yield pl.concat(held)


def _typed(batch: Table, date_order: str | None) -> pl.DataFrame:
    """`<0.01` is 0.01, and a word is no value. The same code in another unit is another event."""
    if batch["value"].dtype in (pl.Categorical, pl.String):
        batch = batch.assign(value=per_value(batch["value"], lambda text: text.str.extract(_NUMBER)))
    value, code = batch.numbers("value").cast(pl.Float32), batch.categories("code")
    if batch["unit"].count():
        unit = batch.text("unit").str.to_lowercase()
        code = (code.cast(pl.String) + (" (" + unit + ")").fill_null("")).cast(pl.Categorical)
    return dates.read_times(batch, ["time"], date_order).with_columns(
        batch["patient_id"], code=code, value=value.set(~value.is_finite(), None)
    )


def _placed(rows: pl.DataFrame, patients: pl.DataFrame, ends: pl.DataFrame) -> pl.LazyFrame:
    """Gives each event its `stay` and that stay's columns of `ends`, or the `fault` that leaves it out."""
    known = pl.lit(ends["end"]).search_sorted(pl.col("known").fill_null(0), "left")
    faults = (pl.when(mask).then(pl.lit(why, pl.Enum(list(_LEFT_OUT)))) for why, mask in _LEFT_OUT.items())
    return (
        rows.lazy()
        .join(patients.lazy(), on="patient_id", how="left")
        .with_columns(known=timeline(dates.latest(_TIME)))
        .with_columns(stay=known)
        .with_columns(
            pl.lit(ends[name].extend_constant(None, 1)).gather(pl.col("stay")).alias(name)
            for name in ("owner", "start", "end")
        )
        .with_columns(fault=pl.coalesce(faults))
    )


def _summed(events: pl.LazyFrame) -> pl.LazyFrame:
    """A row for each stay and code.

    `age` is in seconds before the discharge. `first` and `last` hold an age above the bits of a value, so
    that the greatest is the stay's first value and the least is the last of all. `days` and `weeks` have a
    bit for each day of the stay, and each week, before the discharge. The highest stands for all earlier.
    """
    age, is_in_stay = pl.col("age"), pl.col("known") >= pl.col("start")
    dated = age.cast(pl.UInt64) * 2**32 + pl.col("value").reinterpret(dtype=pl.UInt32)

    def bit(period_days: int, count: int, dtype: type[pl.DataType]) -> pl.Expr:
        bits = pl.Series([1 << place for place in range(count)], dtype=dtype)
        return pl.lit(bits).gather((age // (period_days * _DAY_SECONDS)).clip(upper_bound=count - 1))

    return (
        events.with_columns(age=(pl.col("end") - pl.col("known")).clip(0, _LONGEST_SECONDS).cast(pl.UInt32))
        .select(
            *_KEYS,
            "age",
            last=dated,
            first=pl.when(is_in_stay).then(dated),
            days=pl.when(is_in_stay).then(bit(1, 32, pl.UInt32)).otherwise(0),
            weeks=bit(7, 64, pl.UInt64),
        )
        .group_by(_KEYS)
        .agg(*_MERGED)
    )


class _Summaries:
    """Summaries in parts by stay. A part is merged when it has doubled, so any order of rows is quick."""

    def __init__(self) -> None:
        self._parts: dict[int, list[pl.DataFrame]] = collections.defaultdict(list)
        self._codes = pl.Series(dtype=pl.Categorical)

    def add(self, rows: pl.DataFrame) -> None:
        self._codes = pl.concat([self._codes, rows["code"].unique()]).unique()
        if len(self._codes) > limits.DISTINCT_CODES:
            raise UserError(
                f"The events have more than {limits.DISTINCT_CODES:,} distinct codes, the limit. "
                "Check that the code column holds codes, not ids, values or free text."
            )
        rows = rows.with_columns(part=pl.col("stay") // _STAYS_A_PART)
        for (part,), some in rows.partition_by("part", as_dict=True, include_key=False).items():
            held = self._parts[part]
            held.append(some)
            if sum(map(len, held)) >= 2 * len(held[0]):
                held[:] = [_merged(held)]
        if sum(len(held[0]) for held in self._parts.values()) > limits.EVENT_SUMMARIES:
            raise UserError(
                f"The events make more than {limits.EVENT_SUMMARIES:,} pairs of a stay and a code, the "
                "limit. Leave out rare codes, or go without events: --inputs=codes."
            )

    def finish(self) -> tuple[list[str], pl.DataFrame]:
        """The sorted codes, and `Events.rows` with their `stay`, in order."""
        codes = self._codes.sort()
        final = [
            pl.col("stay"),
            pl.col("code")
            .to_physical()
            .replace_strict(codes.to_physical(), range(len(codes)))
            .cast(pl.Int32),
            (pl.col("age") / _DAY_SECONDS).cast(pl.Float32).alias("age_days"),
            (pl.col("first", "last") % 2**32).cast(pl.UInt32).reinterpret(dtype=pl.Float32),
            pl.col("days").bitwise_count_ones().cast(pl.UInt8),
            pl.col("weeks"),
        ]
        parts = (_merged(self._parts.pop(part)).select(final).sort(_KEYS) for part in sorted(self._parts))
        return codes.to_list(), pl.concat([pl.DataFrame(schema=_SCHEMA), *parts])


def _merged(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames).group_by(_KEYS).agg(*_MERGED)
