"""The one reader of dates. Times are local, to the second, and midnight stands for a date without a time."""

import datetime
from collections.abc import Sequence

import polars as pl

from medcas_jax.errors import UserError
from medcas_jax.tables.table import ROW, Part, Table, as_text

TIME = pl.Datetime("us")
DAY = datetime.timedelta(days=1)
DATE_ORDERS = ("dmy", "mdy", "ymd")

_ISO_FORMATS = {10: "%Y-%m-%d", 16: "%Y-%m-%d %H:%M", 19: "%Y-%m-%d %H:%M:%S"}
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: str(number) for number, name in enumerate(_MONTHS.split(), 1) for length in range(3, 10)
}
_COMPACT = r"^((?:1[89]|2\d)\d\d)([01]\d)(\d\d)"
_FILLER = r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|\b(of|at)\b"
_DAY_AND_CLOCK = (
    r"^(?<day>.*?)(?:(?:t|[\s,:]+)(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})"
    r"(?::(?<second>[0-9]{2})?(?:[.,:]\d+)?)?\s*"
    r"(?:(?<half>[ap])\.?m\.?)?\s*(?:(?<utc>z|utc|gmt)|[ecmp][sd]t|ces?t|bst)?\s*"
    r"(?:(?<sign>[+-])(?<hours>[0-9]{1,2}):?(?<minutes>[0-9]{2})?)?)?$"
)
_UNREADABLE = "{} is not a date. Write it like 2020-01-31 or 2020-01-31 14:30."


def read_times(table: Table, names: Sequence[str], date_order: str | None = None) -> pl.DataFrame:
    """Reads a table's date columns together, so that one of them can settle the order of another.

    A time with a zone or an offset keeps its local clock, as dates of death do. Offsets more than an hour
    apart are not one place's summer and winter, and become UTC.

    Args:
        table: The table. A column that it lacks comes back empty.
        names: The columns. `birth_time` may be a year alone.
        date_order: One of `DATE_ORDERS`, for dates like 01/02/2020.

    Raises:
        UserError: If a cell is no date, or the dates could be read in more than one order.
    """
    orders = [date_order] if date_order else list(DATE_ORDERS)
    readings = {name: _readings(table[name], is_birth=name == "birth_time") for name in names}
    if "birth_time" in readings and not table["birth_time"].dtype.is_temporal():
        short = table.matches("birth_time", r"^\d\d?\W+\w+\W+\d\d$")
        table.refuse("birth_time", short, "{} does not show its century. Write years of birth in full.")
    order = _settle_order(table, readings, orders)
    offsets = pl.concat(reading["offset"].unique() for reading in readings.values()).drop_nulls().to_list()
    time = pl.col(order)
    if offsets and max(offsets) - min(offsets) > datetime.timedelta(hours=1):
        time -= pl.col("offset").fill_null(0 * DAY)
    return pl.DataFrame([reading.select(time.alias(name)).to_series() for name, reading in readings.items()])


def read_time(value: object, flag: str, date_order: str | None = None) -> datetime.datetime:
    """Reads one date that the user gave as `flag`."""
    table = Table(flag, pl.DataFrame({ROW: [0], flag: [str(value).strip()]}), (Part(0, flag, 1),), {})
    try:
        return read_times(table, [flag], date_order).item()
    except UserError:
        raise UserError(f"{flag} is {value!r}. Give a date like 2020-01-31.") from None


def likely_times(cells: pl.Series) -> pl.Series:
    """The cells as times, in the order that reads most of them; empty where one is no date."""
    reading = _readings(cells, is_birth=False)
    return min((reading[order] for order in DATE_ORDERS), key=pl.Series.null_count)


def day(time: pl.Expr) -> pl.Expr:
    return time.dt.truncate("1d")


def is_date(time: pl.Expr) -> pl.Expr:
    """Whether only the day is known. Databases, OMOP and DataFrames all write such a time as midnight."""
    return time == day(time)


def end_of_day(time: pl.Expr) -> pl.Expr:
    return day(time) + (DAY - datetime.timedelta(seconds=1))


def latest(time: pl.Expr) -> pl.Expr:
    """The last moment that a time may stand for."""
    return pl.when(is_date(time)).then(end_of_day(time)).otherwise(time)


def in_days(duration: pl.Expr) -> pl.Expr:
    return duration.dt.total_seconds() / DAY.total_seconds()


def days_between(start: pl.Expr, stop: pl.Expr) -> pl.Expr:
    """Days from one time to another: whole days of the calendar, if either is only a date."""
    return in_days(
        pl.when(is_date(start) | is_date(stop)).then(day(stop) - day(start)).otherwise(stop - start)
    )


def show(time: datetime.datetime) -> str:
    """A time as text, without the clock at midnight."""
    return f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _readings(cells: pl.Series, is_birth: bool) -> pl.DataFrame:
    """Each cell's local time in each of `DATE_ORDERS`, and its `offset` from UTC if it has one."""
    offset = pl.lit(None, pl.Duration("us"))
    if cells.dtype in (pl.Datetime, pl.Date):
        local = cells.cast(TIME) if cells.dtype == pl.Date else cells.dt.replace_time_zone(None).cast(TIME)
        if getattr(cells.dtype, "time_zone", None):
            offset = pl.lit(cells.dt.base_utc_offset() + cells.dt.dst_offset()).cast(pl.Duration("us"))
        return pl.DataFrame(dict.fromkeys(DATE_ORDERS, local.dt.truncate("1s"))).with_columns(offset=offset)
    if not cells.count():
        nothing = pl.Series(dtype=TIME).clear(len(cells))
        return pl.DataFrame(dict.fromkeys(DATE_ORDERS, nothing) | {"offset": nothing.cast(pl.Duration("us"))})
    text = as_text(cells)
    if is_birth:
        text = text.str.replace(r"^(\d{4})(\.0)?$", "$1-01-01")
    sample = text.drop_nulls()[0]
    if sample[4:5] == "-" and (iso := _ISO_FORMATS.get(len(sample))):
        local = text.str.to_datetime(iso, time_unit="us", strict=False, cache=False)
        if local.null_count() == text.null_count() and not (local.dt.year() < 100).any():
            return pl.DataFrame(dict.fromkeys(DATE_ORDERS, local)).with_columns(offset=offset)
    distinct = text.unique().drop_nulls().alias("text")
    spelled = _read_spelled(distinct).with_columns(distinct)
    return text.to_frame("text").join(spelled, on="text", how="left", maintain_order="left").drop("text")


def _read_spelled(text: pl.Series) -> pl.DataFrame:
    plain = text.str.to_lowercase().str.replace_all("\u202f", " ").str.slice(0, 80)
    plain = plain.str.replace(_COMPACT + r"t?(\d\d)(\d\d)(\d\d)?", "$1-$2-$3 $4:$5:$6")
    parts = plain.str.extract_groups(_DAY_AND_CLOCK).struct.unnest()
    hour, minute, second, hours, minutes = (
        pl.col(name).cast(pl.Int64, strict=False).fill_null(0)
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    has_half = pl.col("half").is_not_null()
    is_sound = (minute < 60) & (second <= 60) & (hour * 60 + minute <= 24 * 60) & ~(has_half & (hour > 12))
    hour = pl.when(has_half).then(hour % 12 + 12 * (pl.col("half") == "p")).otherwise(hour)
    clock = pl.when(is_sound).then(pl.duration(hours=hour, minutes=minute, seconds=second))
    ahead = pl.when(pl.col("sign") == "-").then(-1).otherwise(1) * (60 * hours + minutes)
    offset = pl.when(pl.coalesce("sign", "utc").is_not_null()).then(pl.duration(minutes=ahead))
    days = _read_days(parts["day"].unique().drop_nulls())
    return parts.join(days, on="day", how="left", maintain_order="left").select(
        *(pl.col(order).cast(TIME) + clock for order in DATE_ORDERS), offset=offset
    )


def _read_days(text: pl.Series) -> pl.DataFrame:
    """Each `day` in each of `DATE_ORDERS`. An order applies only where the text does not show its own."""
    plain = text.str.replace(_COMPACT + r"(\.0+)?$", "$1-$2-$3").str.replace_all(_FILLER, " ")
    words = plain.str.replace_all(r"(\d)(st|nd|rd|th)\b", "$1").str.extract_all("[0-9]+|[a-z]+")
    parts = [pl.lit(words.list.get(place, null_on_oob=True)) for place in range(3)]

    def in_order(order: str) -> pl.Expr:
        year, month, day = (parts[order.index(part)] for part in "ymd")
        number = year.cast(pl.Int64, strict=False)
        century = pl.when(number + 2000 <= datetime.date.today().year + 5).then(2000).otherwise(1900)
        digits = year.str.len_chars()
        number = pl.when(digits == 2).then(number + century).when(digits == 4).then(number)
        spelled = pl.concat_str(number, month.replace(_MONTH_NUMBERS), day, separator="-")
        return pl.when(pl.lit(words.list.len()) == 3).then(spelled.str.to_date("%Y-%m-%d", strict=False))

    shown = (
        pl.when(parts[0].str.contains(r"^\d{4}$"))
        .then(in_order("ymd"))
        .when(parts[0].str.contains("[a-z]"))
        .then(in_order("mdy"))
        .when(parts[1].str.contains("[a-z]"))
        .then(in_order("dmy"))
    )
    return text.to_frame("day").with_columns(shown.otherwise(in_order(one)).alias(one) for one in DATE_ORDERS)


def _settle_order(table: Table, readings: dict[str, pl.DataFrame], orders: list[str]) -> str:
    if all(
        reading[orders[0]].count() == table[name].count()
        and all(reading[orders[0]].equals(reading[one]) for one in orders[1:])
        for name, reading in readings.items()
    ):
        return orders[0]
    unread = {order: sum(reading[order].null_count() for reading in readings.values()) for order in orders}
    best = min(unread, key=unread.__getitem__)
    fitting = [order for order in orders if unread[order] == unread[best]]
    for name, reading in readings.items():
        is_unread = reading.select(pl.all_horizontal(pl.col(orders).is_null())).to_series()
        table.refuse(name, table[name].is_not_null() & is_unread, _UNREADABLE)
    for name, reading in readings.items():
        mixed = "{} does not follow the order of day and month in the other dates. Write them all one way."
        table.refuse(name, table[name].is_not_null() & reading[best].is_null(), mixed)
    ways = "day-first or month-first" + ", or year-first" * ("ymd" in fitting)
    flags = " or ".join(f"--date_order={order}" for order in fitting)
    for name, reading in readings.items():
        differs = reading.select(pl.any_horizontal(pl.col(fitting) != reading[best])).to_series()
        table.refuse(name, differs, f"{{}} could be read {ways}. Add {flags}.")
    return best
