import re

import matplotlib
import numpy as np
import pytest

from medcas_jax.evaluation.bootstrap import Interval
from medcas_jax.report import charts, page

HOSTILE = '</svg><script>alert("x")</script> $\\frac{$ 病院 {{ 7 * 7 }}'


def drawings(label):
    line = charts.Series(label, [1, 2, 3], [0.1, np.nan, 0.3], [0, 0, 0], [1, 1, 1])
    return [
        charts.lines([line, line], label, label, log_x=True, y_percent=True),
        charts.bars([label, label], [1, -2], label),
        charts.dots([label, label], [Interval(1, 0, 2), Interval(np.nan)], label, reference=1),
        charts.histogram(np.arange(100), label),
    ]


def test_users_text_stays_text_in_every_block():
    blocks = [
        page.Paragraph(HOSTILE),
        page.Heading(HOSTILE),
        page.Bullets([HOSTILE]),
        page.KeyFigures([page.KeyFigure(HOSTILE, HOSTILE, HOSTILE)]),
        page.PageTable([HOSTILE] * 2, [[HOSTILE], [HOSTILE, f"1 ({HOSTILE})"]], HOSTILE, HOSTILE),
        *(page.Chart(drawing, HOSTILE) for drawing in drawings(HOSTILE)),
    ]
    html = page.render_page(HOSTILE, [page.Section(HOSTILE, blocks)] * 4, subtitle=HOSTILE, notices=[HOSTILE])
    assert "<script" not in html
    assert html.count("<svg") == html.count("</svg>")
    assert "$\\frac{$ 病院 {{ 7 * 7 }}</text>" in html


def test_charts_are_the_same_whatever_the_users_matplotlib_settings():
    first = drawings("label")
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "red"}):
        assert drawings("label") == first
        assert matplotlib.rcParams["text.usetex"]


@pytest.mark.parametrize(
    ("cell", "text"),
    [(np.int64(1200), "1,200"), (np.float32(0.5), "0.500"), (np.nan, "n/a"), (None, "n/a"), ("", "")],
)
def test_cells_read_as_text(cell, text):
    assert page.format_cell(cell) == text


def test_a_histogram_does_not_show_where_a_few_values_lie():
    def drawn(outliers):
        return charts.histogram([0.5] * 30 + [1.5] * 20 + outliers, "x", bins=[0, 1, 2, 3, 4]).svg

    assert drawn([2.5, 2.5, 3.5]) == drawn([3.5, 3.5, 3.5]) != drawn([3.5] * 11)


@pytest.mark.parametrize("values", [[], [np.nan], [3.0], [3.0] * 20])
def test_charts_of_next_to_nothing_are_drawn(values):
    labels = ["a"] * len(values)
    for drawing in (
        charts.histogram(values, "x"),
        charts.lines([charts.Series("a", values, values)], "x", "y"),
        charts.bars(labels, values, "x"),
        charts.dots(labels, [Interval(value) for value in values], "x"),
    ):
        assert re.fullmatch("<svg viewBox.*>x</text>.*</svg> ?", drawing.svg)


@pytest.mark.parametrize("value", [0.0, 0.153, 1500.0])
def test_a_histogram_of_equal_values_has_ticks_that_can_be_read(value):
    ticks = re.findall(r">([^<]*\d[^<]*)</text>", charts.histogram([value] * 20, "x").svg)
    assert ticks and max(map(len, ticks)) <= 6
