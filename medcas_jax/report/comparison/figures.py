"""The paper's Figures 2, 5 and 6, and each method's difference from MEDCAS."""

import collections
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from medcas_jax import privacy
from medcas_jax.comparison.findings import LENGTH_BINS, MAIN, ComparisonFindings, lower_is_better
from medcas_jax.report import charts
from medcas_jax.report.canvas import is_narrow
from medcas_jax.report.comparison import sheets
from medcas_jax.report.comparison.descriptions import described_stays
from medcas_jax.report.page import Block, Chart, PageTable, Paragraph

_LENGTH_EDGES = np.array([1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 1e5])
_MOST_LINES = 4  # MEDCAS and three more, in each of two charts, leave each method a colour of its own.


def lengths_figure(findings: ComparisonFindings) -> list[Block]:
    """Figure 2: patients by their number of visits. Lengths that few patients have are pooled."""
    lengths = findings.cohort.stays["patient"].iloc[described_stays(findings)].value_counts().to_numpy()
    first, last = np.searchsorted(_LENGTH_EDGES, [lengths.min(), lengths.max()], "right")
    edges = _LENGTH_EDGES[first - 1 : last + 1]
    counts = np.histogram(lengths, edges)[0]
    cuts = privacy.pooled_cuts(counts)
    if len(cuts) < 3:
        return []
    heights = np.add.reduceat(counts, cuts[:-1]) / np.diff(edges[cuts])

    def paint(axes: Axes) -> None:
        floor = 10 ** np.floor(np.log10(heights.min() / 1.5))
        axes.stairs(heights, edges[cuts] - 0.5, baseline=floor, fill=True, color=charts.COLOURS[0])
        axes.set(xscale="log", yscale="log", ylim=(floor, None))
        leading = ("1",) if is_narrow(axes) and edges[-1] > 200 else ("1", "2", "5")
        axes.set_xticks([edge for edge in edges[:-1] if f"{edge:g}".rstrip("0") in leading])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,g}")
        axes.minorticks_off()
        axes.grid(axis="y")

    drawing = charts.draw(paint, x_label="Visits", y_label="Patients for each number of visits", wide=True)
    caption = "Patients by length of history (the paper's Figure 2). Rare lengths are pooled."
    return [Chart(drawing, caption, "figure_2_lengths")]


def differences_figure(
    findings: ComparisonFindings, sheet: sheets.ResultTable, metric: str, *, wide: bool
) -> list[Block]:
    rows = {
        text: name
        for text, name in sheet.rows.items()
        if name != MAIN and np.isfinite(findings.difference(name, metric).estimate)
    }
    if not rows:
        return []
    differences = [findings.difference(name, metric) for name in rows.values()]
    drawing = charts.dots(
        list(rows),
        differences,
        f"{sheets.title(metric)}, less MEDCAS's",
        reference=0,
        filled=[findings.standing(name, metric) != 0 for name in rows.values()],
        wide=wide,
    )
    caption = (
        f"Paired differences with 95% intervals. To the {'right' if lower_is_better(metric) else 'left'} of "
        "the line, MEDCAS is better. A filled dot is beyond chance."
    )
    return [Chart(drawing, caption, f"{sheet.file_name}_{metric}")]


def cold_start_blocks(findings: ComparisonFindings) -> list[Block]:
    """Figure 5 and its numbers, without the bins that hold too few patients to show."""
    counts = findings.test_patients
    shown = np.flatnonzero(((counts > 0) & ~privacy.hidden_cells(counts))[1:]).tolist()
    if not shown:
        return []
    figures: list[Block] = []
    tables: list[Block] = []
    colours = collections.defaultdict[str, str](itertools.cycle(charts.COLOURS).__next__)
    rivals = [*([MAIN] if MAIN in findings.models else []), *findings.baselines]
    for metric in (sheets.WAIT, sheets.RECALL):
        sign = 1 if lower_is_better(metric) else -1
        ranked = sorted(
            (n != MAIN, sign * findings.value(n, metric)[0], n) for n in findings.giving(rivals, [metric])
        )
        values = {name: [findings.value(name, metric, bin_) for bin_ in shown] for *_, name in ranked}
        if values:
            figures.append(_cold_start_figure(values, shown, metric, colours))
            rows = [
                ["Patients", *(f"{count:,}" for count in counts[1:][shown])],
                *([name, *map(str, figures_)] for name, figures_ in values.items()),
            ]
            columns = ["Visits", *(LENGTH_BINS[bin_] for bin_ in shown)]
            tables.append(
                PageTable(columns, rows, f"{sheets.title(metric)} by the patient's number of visits")
            )
    text = (
        "Test patients are grouped by their number of visits in all, as in the paper's Figure 5. That "
        f"number is known only afterwards, so no risk is scored here. {privacy.HIDDEN_NOTE}"
    )
    return [Paragraph(text), *figures, *tables] if figures else []


def sweep_figures(findings: ComparisonFindings, setting: str) -> list[Block]:
    """Figure 6 for one setting, as paired differences from the default."""
    points = {value: name for value, name in findings.sweeps[setting].items() if value > 0}
    blocks: list[Block] = []
    for metric in (sheets.WAIT, sheets.RECALL):
        change, low, high = np.array([findings.difference(name, metric) for name in points.values()]).T
        if np.isfinite(change).any():
            x = np.array(list(points), float)
            series = [
                charts.Series("", x, change, low, high, markers=True),
                charts.Series("", x[[0, -1]], [0, 0], guide=True),
            ]
            drawing = charts.lines(series, setting, f"Change in {sheets.title(metric)}", log_x=True)
            blocks.append(
                Chart(
                    drawing,
                    f"Against the default {setting}. {_direction(metric)}",
                    f"figure_6_{setting}_{metric}",
                )
            )
    return blocks


def _cold_start_figure(
    values: dict[str, list], shown: Sequence[int], metric: str, colours: Mapping[str, str]
) -> Chart:
    # The regressions lie close together, so the best of them stands for all.
    regressions = [name for name in values if ":" in name]
    names = [name for name in values if name not in regressions[1:]][:_MOST_LINES]
    x = np.arange(len(shown))
    series = [
        charts.Series(name, x, [value.estimate for value in values[name]], markers=True) for name in names
    ]
    ticks = [LENGTH_BINS[bin_] for bin_ in shown]
    drawing = charts.lines(
        series,
        "The patient's visits",
        sheets.title(metric),
        x_labels=ticks,
        colours=[colours[name] for name in names],
    )
    return Chart(drawing, f"Cold start, for the leading methods. {_direction(metric)}", f"figure_5_{metric}")


def _direction(metric: str) -> str:
    return f"{'Lower' if lower_is_better(metric) else 'Higher'} is better."
