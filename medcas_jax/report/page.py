"""One HTML page that needs no network. All text is escaped."""

import dataclasses
import math
import numbers
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from medcas_jax.evaluation.bootstrap import NOT_AVAILABLE, Interval
from medcas_jax.storage import files

Cell = str | int | float | Interval | None

_PHONE_LETTERS = 43  # How many digits of a table's type stand side by side on a phone.
_WRAPPED_LETTERS = 15  # The narrowest column in which sentences still read well.


@dataclasses.dataclass(frozen=True)
class Paragraph:
    """Plain text. A `notice` stands out in a box."""

    text: str
    notice: bool = False


@dataclasses.dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Heading:
    """A heading within a section."""

    text: str


@dataclasses.dataclass(frozen=True)
class KeyFigure:
    value: str
    label: str
    detail: str = ""


@dataclasses.dataclass(frozen=True)
class KeyFigures:
    """A row of large numbers."""

    figures: Sequence[KeyFigure]


@dataclasses.dataclass(frozen=True)
class Facts:
    """Pairs of a term and its value."""

    pairs: Sequence[tuple[str, str]]


@dataclasses.dataclass(frozen=True)
class Bar:
    """`length` is a share of the longest possible, and is negative for a bar of the other colour."""

    label: str
    figure: str
    length: float
    tag: str = ""


@dataclasses.dataclass(frozen=True)
class Bars:
    """Figures with a bar beside each. Unlike a chart's, their labels are never cut short."""

    caption: str
    bars: Sequence[Bar]
    note: str = ""


@dataclasses.dataclass(frozen=True)
class PageTable:
    """A table. Counts are shown as given: pass them through `small_counts` first.

    Attributes:
        columns: The headers.
        rows: The cells. A float gets three decimals; `None` and NaN are `n/a`. A row of one cell is a
            subheading across the table.
        caption: Above the table.
        note: Below it, in small print.
        text_columns: How many columns, from the left, hold words. The rest are aligned as numbers.
        strong_rows: The positions of rows to set in bold.
        strong_cells: The row and column of each further cell to set in bold.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    note: str = ""
    text_columns: int = 1
    strong_rows: Collection[int] = ()
    strong_cells: Collection[tuple[int, int]] = ()

    @property
    def fits_phone(self) -> bool:
        """Whether a phone has room for its columns. If not, each row is shown there as a card."""
        letters = 0
        for place, header in enumerate(self.columns):
            texts = [format_cell(row[place]) for row in self.rows if len(row) > max(place, 1)]
            if place < self.text_columns:
                widths = [min(len(text), _WRAPPED_LETTERS) for text in texts]
            else:
                widths = [len(word) for text in texts for word in text.split()]
            letters += max([*widths, *map(len, header.split())], default=0) + 2
        return letters <= _PHONE_LETTERS

    @property
    def cell_letters(self) -> int:
        """The length of the longest figure or interval, which sets how many stand abreast on a card."""
        cells = (format_cell(cell) for row in self.rows for cell in row[1:])
        return max((len(part) for text in cells for part in _split_detail(text)), default=0)


@dataclasses.dataclass(frozen=True)
class Drawing:
    """What the functions of `charts` return. Its SVG goes into the page unescaped, so make it no other way.

    Attributes:
        svg: The markup.
        legend: A label, a colour and an SVG dash pattern for each series.
        narrow_svg: For a chart that takes the page's width, the same drawn for a phone. Other charts stand
            two to a row, and fit a phone as they are.
        as_file: Given a format such as `pdf` and a line to print under it, gives it as a file of its own.
    """

    svg: str
    legend: Sequence[tuple[str, str, str]] = ()
    narrow_svg: str = ""
    as_file: Callable[[str, str], bytes] = dataclasses.field(kw_only=True, compare=False, repr=False)


@dataclasses.dataclass(frozen=True)
class Chart:
    """A drawing and its caption, which screen readers get in its place. `name` is for a file of it."""

    drawing: Drawing
    caption: str
    name: str = ""


Block = Paragraph | Bullets | Heading | KeyFigures | Facts | Bars | PageTable | Chart


@dataclasses.dataclass(frozen=True)
class Section:
    """A titled part of a page. `companions` are the CSV files that its text points to, by name."""

    title: str
    blocks: Sequence[Block]
    companions: Mapping[str, pd.DataFrame] = dataclasses.field(default_factory=dict, compare=False)


def format_cell(cell: Cell) -> str:
    """Returns a cell's text."""
    if isinstance(cell, numbers.Integral):
        return f"{int(cell):,}"
    if isinstance(cell, numbers.Real):
        return f"{float(cell):.3f}" if math.isfinite(cell) else NOT_AVAILABLE
    return NOT_AVAILABLE if cell is None else str(cell)


def _split_detail(text: str) -> tuple[str, str]:
    """Parts a figure from what follows it in brackets, such as its interval."""
    match = re.fullmatch(r"([-+\d].*?) ([(\[].*[)\]])", text)
    return (match[1], match[2]) if match else (text, "")


def render_page(
    title: str, sections: Sequence[Section], *, subtitle: str = "", notices: Sequence[str] = ()
) -> str:
    """Returns the page. With four sections or more it has a table of contents.

    Args:
        title: Of the page.
        sections: In order.
        subtitle: A line under the title.
        notices: Boxed lines before all else, such as that the data is simulated.
    """
    return render("page.html", title=title, sections=sections, subtitle=subtitle, notices=notices)


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("medcas_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        cell=format_cell, split_detail=_split_detail, kind=lambda block: type(block).__name__
    )
    return environment.get_template(template).render(**values)


def write_page(
    path: Path, title: str, sections: Sequence[Section], *, subtitle: str = "", notices: Sequence[str] = ()
) -> None:
    """Writes what `render_page` returns, whole or not at all, and the sections' companions beside it."""
    for section in sections:
        for name, table in section.companions.items():
            files.write_csv(path.with_name(name), table)
    files.write_text(path, render_page(title, sections, subtitle=subtitle, notices=notices))
