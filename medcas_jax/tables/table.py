"""A table that remembers where its rows came from, and its cells as text, numbers or flags."""

import bisect
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from medcas_jax.errors import UserError

ROW = "#row"
"""The column that holds each row's position among all the rows of a table's parts."""

_DECIMAL = r"^[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]{1,2})?$"
_YES, _NO = r"^(1([.,]0*)?|y|yes|t|true)$", r"^(0([.,]0*)?|n|no|f|false)$"


class Part(NamedTuple):
    """One file of a table: where its rows start in the table, and the number of that row in the file."""

    start: int
    name: str
    first_row: int


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Columns under our names. Text is categorical; numbers and times keep the type that the source gave.

    Attributes:
        name: The file or pattern, for messages.
        frame: The columns that were asked for and found, and `ROW`.
        parts: The files, in order.
        headers: Our name to the file's own, for messages.
    """

    name: str
    frame: pl.DataFrame
    parts: tuple[Part, ...]
    headers: Mapping[str, str]

    def __len__(self) -> int:
        return self.frame.height

    def __contains__(self, name: str) -> bool:
        return name in self.frame.columns

    def __getitem__(self, name: str) -> pl.Series:
        """A column, all empty if the table lacks it."""
        if name in self:
            return self.frame[name]
        return pl.Series(name, dtype=pl.Categorical).clear(len(self))

    @property
    def names(self) -> list[str]:
        return [name for name in self.frame.columns if name != ROW]

    def holding(self, frame: pl.DataFrame) -> Table:
        """The table with a frame that was made from its own."""
        return dataclasses.replace(self, frame=frame)

    def filter(self, mask: pl.Series | pl.Expr) -> Table:
        return self.holding(self.frame.filter(mask))

    def assign(self, **columns: pl.Series | pl.Expr) -> Table:
        return self.holding(self.frame.with_columns(**columns))

    def select(self, *same: str, **renamed: str) -> Table:
        """Keeps those of the named columns that the table has; `renamed` is new name to old."""
        names = {new: old for new, old in ({name: name for name in same} | renamed).items() if old in self}
        frame = pl.DataFrame({ROW: self.frame[ROW]} | {new: self.frame[old] for new, old in names.items()})
        headers = {new: self.headers.get(old, old) for new, old in names.items()}
        return dataclasses.replace(self, frame=frame, headers=headers)

    def distinct(self) -> Table:
        """The first of each set of equal rows."""
        # Repeats mostly lie together, and comparing neighbours is far cheaper than hashing.
        is_new = pl.any_horizontal(
            self.frame[name].ne_missing(self.frame[name].shift()) for name in self.names
        )
        return self.holding(self.frame.filter(is_new).unique(self.names, keep="first", maintain_order=True))

    def refuse(self, column: str, wrong: pl.Series | pl.Expr, complaint: str) -> None:
        """Raises a `UserError` about the first wrong cell, if any. `{}` in `complaint` quotes the cell."""
        mask = self.frame.select(wrong).to_series() if isinstance(wrong, pl.Expr) else wrong
        if mask.any():
            row = mask.arg_true()[0]
            position, cell = self.frame[ROW][row], as_text(self[column][row : row + 1])[0] or ""
            part = self.parts[bisect.bisect_right(self.parts, position, key=lambda part: part.start) - 1]
            place = f"{part.name}, row {position - part.start + part.first_row}"
            # Anything longer may be a note that has slipped into the wrong column.
            quoted = repr(cell) if len(cell) <= 40 else "a long text"
            header = self.headers.get(column, column)
            raise UserError(f"{place}, column {header}: {complaint.replace('{}', quoted)}")

    def text(self, name: str) -> pl.Series:
        return as_text(self[name])

    def categories(self, name: str) -> pl.Series:
        """A column as text that takes four bytes a cell."""
        cells = self[name]
        return (
            cells
            if cells.dtype == pl.Categorical
            else per_value(cells, lambda text: text.cast(pl.Categorical))
        )

    def matches(self, name: str, pattern: str) -> pl.Series:
        """Whether each cell holds a regular expression, in any letter case. An empty one does not."""
        return matches(self[name], pattern)

    def numbers(self, name: str) -> pl.Series:
        """A column as finite floats, with a decimal point or comma. A duration is in days."""
        cells = self[name]
        if cells.dtype == pl.Duration:
            return cells.dt.total_seconds() / 86_400
        if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            wrong = cells.is_not_null() & ~matches(cells, _DECIMAL)
            self.refuse(name, wrong, "{} is not a number. Correct or empty it.")
            has_comma, unclear = matches(cells, ","), matches(cells, r"^[+-]?[1-9]\d{0,2},\d{3}$")
            if (has_comma == unclear).all() or matches(cells, r"\.").any():
                self.refuse(name, unclear, "the comma in {} may mark decimals or thousands. Use 1234.5.")
            cells = per_value(cells, lambda text: text.str.replace(",", ".").cast(pl.Float64))
        numbers = cells.cast(pl.Float64)
        return numbers.set(~numbers.is_finite(), None)

    def flags(self, name: str) -> pl.Series:
        """A column of yes and no, however they are spelled."""
        is_yes, is_known = self.matches(name, _YES), self[name].is_not_null()
        wrong = is_known & ~is_yes & ~self.matches(name, _NO)
        self.refuse(name, wrong, "{} is not 0 or 1. Correct it, or remove the row.")
        return is_yes.set(~is_known, None)


def as_text(cells: pl.Series) -> pl.Series:
    """Cells of any type as strings. A whole number has no `.0`, and the items of a list are parted by `|`."""
    if cells.dtype == pl.Object:
        return pl.Series(cells.name, cells.to_list(), pl.String)
    if cells.dtype == pl.List:
        return cells.cast(pl.List(pl.String)).list.join("|")
    if cells.dtype == pl.Datetime and not cells.dtype.time_zone:  # type: ignore[attr-defined]
        return cells.dt.to_string("%Y-%m-%d %H:%M:%S").str.strip_suffix(" 00:00:00")
    if cells.dtype == pl.Duration:
        return as_text(cells.dt.total_seconds() / 86_400)
    text = cells.cast(pl.String)
    return text.str.replace(r"\.0+$", "") if cells.dtype.is_float() or cells.dtype.is_decimal() else text


def as_notes(cells: pl.Series) -> pl.Series:
    """Cells as Python's strings, which Polars and pandas only point to. Gigabytes of notes are held once."""
    return pl.Series(cells.name, as_text(cells).to_list(), pl.Object)


def per_value(cells: pl.Series, function: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Applies a function of strings to each distinct value once. Empty cells stay empty."""
    distinct = cells.unique().drop_nulls()
    results = function(as_text(distinct))
    if distinct.is_empty():
        return results.clear(len(cells)).alias(cells.name)
    keys = cells.to_physical() if cells.dtype == pl.Categorical else cells
    old = distinct.to_physical() if cells.dtype == pl.Categorical else distinct
    return keys.replace_strict(old, results, default=None, return_dtype=results.dtype)


def matches(cells: pl.Series, pattern: str) -> pl.Series:
    """Whether each cell holds a regular expression, in any letter case. An empty one does not."""
    distinct = cells.unique().drop_nulls()
    fitting = distinct.filter(as_text(distinct).str.contains(f"(?i){pattern}")) if len(distinct) else distinct
    if len(fitting) in (0, len(distinct)):
        return cells.is_not_null() & bool(len(fitting))
    return cells.is_in(fitting.implode()).fill_null(False)


def classify(cells: pl.Series, patterns: Sequence[tuple[str, str]]) -> pl.Series:
    """For each cell, the label of the first pair of a label and a pattern that it holds; else empty."""

    def first(text: pl.Series) -> pl.Series:
        cell = pl.first().str
        found = (pl.when(cell.contains(f"(?i){pattern}")).then(pl.lit(name)) for name, pattern in patterns)
        return (text.to_frame().select(pl.coalesce(found)).to_series() if len(text) else text).cast(
            pl.Categorical
        )

    return per_value(cells, first)
