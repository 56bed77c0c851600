"""The tables of a known layout: in a database, or exported as one file or folder of parts each."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from medcas_jax.errors import UserError
from medcas_jax.records.options import ReadOptions
from medcas_jax.tables import dates, reading
from medcas_jax.tables.database import Database, Rows
from medcas_jax.tables.reading import Columns, Keep, Tabular
from medcas_jax.tables.table import Table

# A note with such a title is a discharge summary, unless it also has one of the other words.
SUMMARY = "discharge.*(summ|note|letter|report)|^ *discharge *$"
NO_SUMMARY = "plan|instruction|checklist|medication|pharma|nurs|social|case.?manag|therap"


@contextlib.contextmanager
def reading_notes(options: ReadOptions) -> Iterator[None]:
    """Adds the way round to a refusal, since many who may read the other tables may not read the notes."""
    try:
        yield
    except UserError as error:
        if options.notes or options.predicting:
            raise
        raise UserError(f"{error}\nTo learn without the notes, give --inputs=codes,events.") from None


class Export(NamedTuple):
    """A layout's tables.

    Attributes:
        layout: Its name, for messages.
        place: Where they are.
        subfolders: To look in too.
        needed: By table, the rows that are worth fetching from a database.
    """

    layout: str
    place: Path | Database
    subfolders: Sequence[str] = ()
    needed: Mapping[str, Rows] = {}

    def find(self, name: str) -> Tabular | None:
        if isinstance(self.place, Database):
            return self.place.find(name)
        return reading.find_table([self.place, *(self.place / one for one in self.subfolders)], name)

    def read(
        self, name: str, required: Columns, optional: Columns | None = None, keep: Keep | None = None
    ) -> Table:
        return reading.read_table(self._require(name), required, optional, keep)

    def batches(self, name: str, required: Columns, optional: Columns | None = None) -> Iterator[Table]:
        return reading.read_batches(self._require(name), required, optional)

    def _require(self, name: str) -> Tabular:
        found = (
            self.place.open(name, self.needed.get(name))
            if isinstance(self.place, Database)
            else self.find(name)
        )
        if found is None:
            raise UserError(
                f"{self.place} has no table {name} (.csv, .csv.gz or .parquet). "
                f"Give --data the folder that holds the {self.layout} tables."
            )
        return found


def timed(table: Table, names: Sequence[str], date_order: str | None) -> Table:
    """OMOP requires a date. Its optional date and time is a placeholder if it lies on another day."""
    times = dates.read_times(table, [*names, *(f"{name} clock" for name in names)], date_order)
    for name in names:
        date, clock = pl.col(name), pl.col(f"{name} clock")
        is_near = ((dates.day(clock) - dates.day(date)).abs() <= dates.DAY).fill_null(clock.is_not_null())
        table = table.assign(**{name: times.select(pl.when(is_near).then(clock).otherwise(date)).to_series()})
    return table.select(*(name for name in table.names if not name.endswith(" clock")))


def in_order_written(notes: Table, date_order: str | None) -> Table:
    """Sorts notes by `text_time`, then by their `number`."""
    written, number = dates.read_times(notes, ["text_time"], date_order)["text_time"], notes.text("number")
    return notes.holding(
        notes.frame.sort(pl.lit(written), pl.lit(number.str.len_bytes()), pl.lit(number), maintain_order=True)
    )


def in_order_of_text(notes: Table, date_order: str | None) -> Table:
    """Sorts notes by `text_time`, then by their `text`."""
    notes = notes.holding(notes.frame[np.argsort(notes["text"].to_numpy(), kind="stable")])
    return in_order_written(notes, date_order)


def if_after_discharge(codes: Table, times: pl.Series, admissions: pl.DataFrame) -> pl.Series:
    """A `code_time` from when a thing happened. It was not coded before, but within a stay that says nothing.

    Args:
        codes: `visit_id`.
        times: When each happened.
        admissions: `visit_id`, `discharge_time`.
    """
    ends = admissions.group_by("visit_id").agg(pl.max("discharge_time"))
    rows = pl.DataFrame({"visit_id": codes["visit_id"], "time": times})
    rows = rows.join(ends, on="visit_id", how="left", maintain_order="left")
    return rows.select(pl.when(dates.day(pl.col("time")) > pl.col("discharge_time")).then("time")).to_series()


def link_by_time(events: Table, times: pl.Series, admissions: pl.DataFrame) -> Table:
    """Gives events without a `visit_id` that of an admission, by their `times`.

    It is the latest admission up to then, unless that was over by the day before. Failing that it is one
    later that day, since some events have only a date.

    Args:
        events: `patient_id`, `visit_id`.
        times: When each happened.
        admissions: `patient_id`, `visit_id`, `admit_time`, `discharge_time`.
    """
    if not events["visit_id"].has_nulls():
        return events
    loose = pl.DataFrame({"patient_id": events["patient_id"], "time": times}).with_row_index("place")
    loose = loose.filter(events["visit_id"].is_null()).drop_nulls()
    loose, day = loose.sort("time"), dates.day(pl.col("time"))
    admissions = admissions.drop_nulls("admit_time").sort("admit_time", pl.col("visit_id").cast(pl.String))
    earlier, later = (
        loose.join_asof(
            admissions,
            left_on="time",
            right_on="admit_time",
            by="patient_id",
            strategy=way,
            check_sortedness=False,
        )
        for way in ("backward", "forward")
    )
    during = earlier.select(pl.when(~(day > pl.col("discharge_time")).fill_null(False)).then("visit_id"))
    on_the_eve = later.select(pl.when(day == dates.day(pl.col("admit_time"))).then("visit_id"))
    found = loose.select("place", linked=during.to_series().fill_null(on_the_eve.to_series()))
    frame = events.assign(visit_id=events["visit_id"]).frame.with_row_index("place")
    frame = frame.join(found, on="place", how="left", maintain_order="left")
    return events.holding(frame.with_columns(pl.coalesce("visit_id", "linked")).drop("place", "linked"))
