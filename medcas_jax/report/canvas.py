"""The frame of every chart: its size, type and axes, and its way into a page or a file."""

import contextlib
import dataclasses
import functools
import io
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from medcas_jax.report.page import Drawing

GREY = "#77828c"
# A chart is scaled to its place on the page, text and all. These widths keep the text above 11 pixels.
_NARROW_INCHES, _WIDE_INCHES = 4.2, 9.6
_LETTERS_AN_INCH = 12
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "medcas",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "text.hinting": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.titley": 1.0,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6eaee",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
    "ytick.major.pad": 5,
}
_NO_METADATA = {"svg": ("Creator", "Date", "Format", "Type"), "pdf": ("Creator", "CreationDate", "Producer")}


def is_narrow(axes: Axes) -> bool:
    """Whether these axes are to fit a phone."""
    return axes.figure.bbox.width < _WIDE_INCHES * axes.figure.dpi


@dataclasses.dataclass(frozen=True)
class Canvas:
    """A chart that can be drawn at either width.

    Margins are fixed, because measuring the labels would draw each chart twice.

    Attributes:
        paint: Draws on empty axes.
        legend: A label, a colour and dash lengths for each series.
    """

    paint: Callable[[Axes], None]
    x_label: str = ""
    y_label: str = ""
    height_inches: float = 3.1
    left_inches: float = 0.75
    legend: Sequence[tuple[str, str, tuple[float, ...]]] = ()

    def drawing(self, narrow: Canvas | None = None) -> Drawing:
        """Draws it to fit a phone; or across the page, if there is a `narrow` one to stand in on phones."""
        width_inches = _WIDE_INCHES if narrow else _NARROW_INCHES
        legend = [
            (label, colour, " ".join(f"{2 * dash:g}" for dash in dashes) or "none")
            for label, colour, dashes in self.legend
        ]
        return Drawing(
            self._inline(width_inches),
            legend,
            narrow._inline(_NARROW_INCHES) if narrow else "",
            as_file=functools.partial(self._file, width_inches),
        )

    def _inline(self, width_inches: float) -> str:
        """SVG without its prologue, and without the ids and style sheet that would clash on a page."""
        with self._figure(width_inches) as figure:
            document = _saved(figure, "svg").decode()
        svg = document[document.index("<svg") :]
        svg = re.sub(r'<g id="[^"]*"', "<g", svg)
        svg = re.sub(r"<style.*?</style>", "", svg, count=1)
        svg = re.sub(r"^<svg[^>]*( viewBox=\"[^\"]*\")[^>]*>", r'<svg\1 stroke-linejoin="round">', svg)
        return re.sub(r"\s*\n\s*", " ", svg)

    def _file(self, width_inches: float, file_format: str, footer: str) -> bytes:
        with self._figure(width_inches) as figure:
            if self.legend:
                keys = [Line2D([], [], color=colour, dashes=dashes) for _, colour, dashes in self.legend]
                labels = [label for label, *_ in self.legend]
                figure.legend(keys, labels, loc="upper left", bbox_to_anchor=(0.97, 0.97), frameon=False)
            figure.text(0.02, -0.02, textwrap.fill(footer, int(_LETTERS_AN_INCH * width_inches)), va="top")
            return _saved(figure, file_format, bbox_inches="tight")

    @contextlib.contextmanager
    def _figure(self, width_inches: float) -> Iterator[Figure]:
        width = width_inches - self.left_inches - 0.25
        x_label = textwrap.fill(self.x_label, int(_LETTERS_AN_INCH * (width + 0.5)))
        extra_inches = 0.17 * x_label.count("\n")
        height, height_inches = self.height_inches - 0.65, self.height_inches + extra_inches
        with matplotlib.rc_context(), warnings.catch_warnings():
            matplotlib.rcdefaults()
            matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
            # The browser sets the text, in whichever of its fonts has the letters.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure = Figure((width_inches, height_inches))
            left, bottom = self.left_inches / width_inches, (0.53 + extra_inches) / height_inches
            axes = figure.add_axes((left, bottom, width / width_inches, height / height_inches))
            axes.xaxis.set_major_locator(ticker.MaxNLocator(min(7, int(1.6 * width)), steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
            axes.set(xlabel=x_label, ylabel=self.y_label)
            axes.xaxis.set_label_coords(0.5, -0.31 / height)
            axes.yaxis.set_label_coords(-(self.left_inches - 0.17) / width, 0.5)
            self.paint(axes)
            yield figure


def _saved(figure: Figure, file_format: str, bbox_inches: str | None = None) -> bytes:
    file = io.BytesIO()
    metadata = dict.fromkeys(_NO_METADATA[file_format])
    figure.savefig(file, format=file_format, metadata=metadata, bbox_inches=bbox_inches)
    return file.getvalue()
