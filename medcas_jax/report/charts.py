"""Charts as inline SVG: the same bytes for the same data, with labels that stay text.

Series differ in dash pattern as well as in colour, so they can be told apart in grey print. No chart is
orange: on a page that colour marks a notice, and nothing else.
"""

import dataclasses
import itertools
import textwrap
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from numpy.typing import ArrayLike

from medcas_jax.evaluation.bootstrap import Interval
from medcas_jax.privacy import pooled_cuts
from medcas_jax.report.canvas import GREY, Canvas
from medcas_jax.report.page import Drawing

# From the palettes of Okabe and Ito and of Tol, for readers with any common colour blindness.
COLOURS = ("#0072b2", "#009e73", "#882255", "#000000", "#56b4e9", "#cc79a7", "#8a8a2e")
GROUP_COLOURS = COLOURS[2:]
"""For groups of patients, on a page where the first two stand for the model and its reference."""
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (2.5, 2.5))
_LETTER_INCHES = 0.08
_LINE_INCHES = 0.16
_LETTERS_BESIDE = 14  # On a phone, a row's label stands above it if it is longer than this.
_LETTERS_A_LINE = 45


@dataclasses.dataclass(frozen=True)
class Series:
    """One line.

    Attributes:
        label: For the legend. An empty one is left out of it.
        x: The positions.
        y: The values. NaN leaves a gap.
        low: With `high`, a band around the line, or whiskers if it has `markers`.
        high: See `low`.
        markers: Whether each point is marked.
        guide: Whether it is a thin grey line of reference, such as a diagonal.
    """

    label: str
    x: ArrayLike
    y: ArrayLike
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    markers: bool = False
    guide: bool = False


def draw(
    paint: Callable[[Axes], None],
    *,
    x_label: str = "",
    y_label: str = "",
    wide: bool = False,
    height_inches: float = 3.1,
    left_inches: float = 0.75,
) -> Drawing:
    """Gives `paint` empty axes in the report's style, and returns what it drew.

    A `wide` chart is painted a second time for phones, which `paint` can tell by `canvas.is_narrow`.
    """
    canvas = Canvas(paint, x_label, y_label, height_inches, left_inches)
    return canvas.drawing(narrow=canvas if wide else None)


def lines(
    series: Sequence[Series],
    x_label: str,
    y_label: str,
    *,
    x_range: tuple[float, float] | None = None,
    y_range: tuple[float, float] | None = None,
    x_percent: bool = False,
    y_percent: bool = False,
    log_x: bool = False,
    x_labels: Sequence[str] = (),
    colours: Sequence[str] = COLOURS,
    wide: bool = False,
) -> Drawing:
    """Draws lines, with a legend if there are several. `percent` axes take shares from 0 to 1.

    `x_labels` name the positions 0, 1 and so on.
    """
    main = zip(itertools.cycle(colours), itertools.cycle(_DASHES))
    guides = zip(itertools.repeat(GREY), itertools.cycle(((2.5, 2.5), ())))
    styles = [next(guides if line.guide else main) for line in series]

    def paint(axes: Axes) -> None:
        for order, (line, (colour, dashes)) in enumerate(zip(series, styles, strict=True)):
            _paint_line(axes, line, colour, dashes, depth=1.8 if line.guide else 3 - order / len(series))
        if log_x:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:,g}")
            axes.minorticks_off()
        elif x_labels:
            axes.set_xticks(range(len(x_labels)), x_labels)
        elif all(np.asarray(line.x).dtype.kind in "iu" for line in series):
            axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.set(xlim=x_range, ylim=y_range)
        _format_axis(axes.xaxis, x_percent)
        _format_axis(axes.yaxis, y_percent)
        axes.grid()

    legend = [(line.label, *style) for line, style in zip(series, styles, strict=True) if line.label]
    canvas = Canvas(paint, x_label, y_label, legend=legend if len(series) > 1 else ())
    return canvas.drawing(narrow=canvas if wide else None)


def bars(
    labels: Sequence[str], values: ArrayLike, x_label: str, *, percent: bool = False, wide: bool = False
) -> Drawing:
    """Draws a horizontal bar for each label, the first at the top."""
    lengths = np.asarray(values, float)

    def paint(axes: Axes, thickness: float) -> None:
        axes.barh(range(len(labels)), lengths, thickness, color=COLOURS[0])
        axes.axvline(0, color=GREY, linewidth=0.8)

    return _labelled_rows(paint, labels, x_label, percent, wide)


def dots(
    labels: Sequence[str],
    intervals: Sequence[Interval],
    x_label: str,
    *,
    reference: float | None = None,
    filled: Sequence[bool] | None = None,
    percent: bool = False,
    wide: bool = False,
) -> Drawing:
    """Draws an estimate and its interval for each label, and a vertical line at `reference`.

    A dot is hollow where `filled` is false.
    """
    estimate, low, high = np.array(intervals, float).reshape(-1, 3).T
    faces = [COLOURS[0] if fill else "white" for fill in filled or [True] * len(labels)]

    def paint(axes: Axes, _thickness: float) -> None:
        if reference is not None:
            axes.axvline(reference, color=GREY, linewidth=1, dashes=(2.5, 2.5))
        rows = np.arange(len(labels))
        axes.plot(_segments(low, high), _segments(rows, rows), color=COLOURS[0], linewidth=1.5)
        axes.scatter(estimate, rows, 32, facecolors=faces, edgecolors=COLOURS[0], zorder=3)

    return _labelled_rows(paint, labels, x_label, percent, wide)


def histogram(
    values: ArrayLike,
    x_label: str,
    y_label: str = "Count",
    *,
    bins: int | Sequence[float] = 20,
    percent: bool = False,
    hide_small: bool = True,
    wide: bool = False,
) -> Drawing:
    """Draws a histogram of the finite values.

    With `hide_small`, neighbouring bins are pooled until each holds 11 values or more, and are drawn at their
    mean height. A number of `bins` gives round edges, so that no patient's own value shows as an end.
    """
    data = np.asarray(values, float)
    data = data[np.isfinite(data)]
    if isinstance(bins, int):
        low, high = (data.min(), data.max()) if len(data) else (0, 1)
        span = ticker.MaxNLocator().nonsingular(low, high) if np.isclose(low, high) else (low, high)
        bins = list(ticker.MaxNLocator(bins, steps=[1, 2, 5, 10]).tick_values(*span))
    counts, edges = np.histogram(data, bins)
    cuts = pooled_cuts(counts) if hide_small else np.arange(len(edges))
    heights = np.diff(np.append(0, counts.cumsum())[cuts]) / np.diff(cuts)

    def paint(axes: Axes) -> None:
        if len(heights):
            axes.stairs(heights, edges[cuts], fill=True, color=COLOURS[0], alpha=0.85)
        _format_axis(axes.xaxis, percent)
        axes.grid(axis="y")

    return draw(paint, x_label=x_label, y_label=y_label, wide=wide)


def _paint_line(axes: Axes, line: Series, colour: str, dashes: tuple[float, ...], depth: float) -> None:
    x, y = np.asarray(line.x, float), np.asarray(line.y, float)
    if line.low is not None and line.high is not None:
        low, high = np.asarray(line.low, float), np.asarray(line.high, float)
        if line.markers:
            axes.plot(_segments(x, x), _segments(low, high), color=colour, linewidth=1, zorder=depth)
        else:
            axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.plot(
        x,
        y,
        color=colour,
        linestyle=(0, dashes) if dashes else "-",
        linewidth=1 if line.guide else 1.7,
        marker="o" if line.markers or len(x) == 1 else "",
        markersize=4,
        zorder=depth,
    )


def _segments(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """One coordinate of separate strokes, as a single line with gaps."""
    return np.column_stack([starts, ends, np.full(len(starts), np.nan)]).ravel()


def _labelled_rows(
    paint_rows: Callable[[Axes, float], None], labels: Sequence[str], x_label: str, percent: bool, wide: bool
) -> Drawing:
    """`paint_rows` takes the axes and the share of a row that a bar may fill."""
    texts = [_wrapped(label) for label in labels]
    lines_a_label = max((text.count("\n") + 1 for text in texts), default=1)
    letters = max((_letters(line) for text in texts for line in text.splitlines()), default=0)

    def canvas(beside: bool) -> Canvas:
        row_inches = _LINE_INCHES * lines_a_label + (0.07 if beside else 0.25)

        def paint(axes: Axes) -> None:
            paint_rows(axes, 0.15 / row_inches)
            axes.set_yticks(range(len(texts) * beside), texts * beside)
            axes.set_ylim(len(texts) - 0.4, -0.6 if beside else -0.8)
            axes.spines["left"].set_visible(beside)
            for row, text in enumerate([] if beside else texts):
                place = axes.get_yaxis_transform()
                axes.text(0.01, row - 0.09 / row_inches, text, transform=place, va="bottom")
            _format_axis(axes.xaxis, percent)
            axes.grid(axis="x")

        left_inches = 0.25 + _LETTER_INCHES * letters * beside
        return Canvas(paint, x_label, "", 0.9 + row_inches * len(texts), left_inches)

    narrow = canvas(beside=letters <= _LETTERS_BESIDE)
    return canvas(beside=True).drawing(narrow) if wide else narrow.drawing()


def _wrapped(label: str) -> str:
    text = " ".join(label.split())
    width = round(_LETTERS_A_LINE * len(text) / _letters(text)) if text else _LETTERS_A_LINE
    return "\n".join(textwrap.wrap(text, width, max_lines=2, placeholder="…"))


def _letters(text: str) -> float:
    """About how many lower-case letters the text is as wide as."""
    return sum(
        1.8 if unicodedata.east_asian_width(letter) in "WF" else 1.3 if letter.isupper() else 1
        for letter in text
    )


def _format_axis(axis: Axis, percent: bool) -> None:
    if percent:
        axis.set_major_formatter(lambda share, _: f"{round(100 * share, 6) + 0:g}%")
