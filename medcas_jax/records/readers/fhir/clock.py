"""FHIR's times, each with its own offset from UTC, on the one clock of the hospital."""

import datetime
from typing import NamedTuple

import polars as pl

from medcas_jax.tables import dates
from medcas_jax.tables.table import Table

_FORM = r"^\d{4}(-\d\d(-\d\d(T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?)?)?$"
_UTC = "Z"
_OFFSET = pl.col("offset")


class LocalClock(NamedTuple):
    """The hospital's time zone, as its encounters show it.

    Attributes:
        marks: The `zone` and `offset` in force at some moments in `utc`, in order.
    """

    marks: pl.DataFrame

    @classmethod
    def of(cls, table: Table, name: str) -> LocalClock:
        """The commonest zone of a column, and those within an hour: its summer or winter time."""
        times = _parsed(table, name).drop_nulls()
        is_usual = pl.col("zone") == pl.col("zone").mode().min()
        is_near = (_OFFSET - _OFFSET.filter(is_usual).first()).abs() <= datetime.timedelta(hours=1)
        marks = times.filter(is_usual | is_near & (pl.col("zone") != _UTC))
        return cls(marks.select("utc", "zone", "offset").unique().sort("utc", "zone"))

    @property
    def is_utc(self) -> bool:
        return self.marks["zone"].unique().to_list() == [_UTC]

    def read(self, table: Table, name: str) -> pl.Series:
        """A column's times. One of another zone takes the offset in force then. A year or month is empty."""
        times = _parsed(table, name).with_row_index("place")
        foreign = times.filter(~pl.col("zone").is_in(self.marks["zone"].unique().implode()))
        if foreign.is_empty() or self.marks.is_empty():
            return times["time"]
        moved = foreign.select("place", "utc").sort("utc").join_asof(self.marks, on="utc", strategy="nearest")
        moved = moved.sort("place")
        return times["time"].scatter(moved["place"], moved["utc"] + moved["offset"])


def first_day(cells: pl.Series) -> pl.Series:
    """The day on which each time, or year, or month begins."""
    return (cells + "-01-01").str.head(10).str.to_date("%Y-%m-%d", strict=False).cast(dates.TIME)


def _parsed(table: Table, name: str) -> pl.DataFrame:
    """Each cell's `time` as written, and if it has a `zone`, its `offset` and `utc`."""
    cells = table[name]
    padded = (cells + "T00:00:00").str.head(19)
    time = padded.str.to_datetime("%Y-%m-%dT%H:%M:%S", time_unit="us", strict=False, cache=False)
    is_wrong = ~cells.str.contains(_FORM) | (time.is_null() & (cells.str.len_bytes() >= 10))
    table.refuse(name, is_wrong, "{} is not a time of FHIR's, like 2020-01-31T14:30:00-05:00. Correct it.")
    zone = pl.col("zone").str
    minutes = 60 * zone.slice(1, 2).cast(pl.Int64, strict=False) + zone.slice(4).cast(pl.Int64, strict=False)
    ahead = (
        pl.when(zone.starts_with("-")).then(-minutes).when(zone.starts_with(_UTC)).then(0).otherwise(minutes)
    )
    frame = pl.DataFrame({"time": time, "zone": cells.str.extract(r"(Z|[+-]\d\d:\d\d)$")})
    return frame.with_columns(offset=pl.duration(minutes=ahead)).with_columns(utc=pl.col("time") - _OFFSET)
