"""One patient's page: the timeline with its cascade, the risk curve, likely diagnoses and reasons."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import dates as plot_dates
from matplotlib.axes import Axes

from medcas_jax.prediction.patient import PatientStory
from medcas_jax.report import charts
from medcas_jax.report.canvas import is_narrow
from medcas_jax.report.page import (
    Block,
    Chart,
    Drawing,
    KeyFigure,
    KeyFigures,
    PageTable,
    Paragraph,
    Section,
    write_page,
)

_LABELS_AN_INCH = 3.3
_MOST_BARS = 20
_MOST_ROWS = 200
_MOST_GROUPS = 4
_EVEN_BELOW = 1.5


def write_patient_page(path: Path, story: PatientStory) -> None:
    sections = [
        Section("Forecast", _forecast(story)),
        Section("Why", _reasons(story)),
        Section(
            "Stays", [_stay_table(story.stays), Paragraph("This is a research tool, not a medical device.")]
        ),
    ]
    write_page(path, f"Patient {story.patient_id}", sections, subtitle=story.subtitle, notices=story.notices)


def _forecast(story: PatientStory) -> list[Block]:
    curve, groups = story.curve, story.groups.head(_MOST_BARS)
    figures = [
        KeyFigure(f"{np.interp(days, curve['days'], curve['readmitted']):.0%}", f"back in {days:.0f} days")
        for days in story.key_days
    ]
    if np.isfinite(story.expected_days):
        figures.append(KeyFigure(f"{story.expected_days:,.0f} days", "mean wait, if back"))
    blocks: list[Block] = [KeyFigures(figures)] if figures else []
    if len(curve):
        titles = {"readmitted": "Readmitted", "died": "Died without a readmission"}
        series = [
            charts.Series(title, curve["days"], curve[name])
            for name, title in titles.items()
            if name in curve
        ]
        colours = (charts.COLOURS[0], charts.GROUP_COLOURS[0])
        drawing = charts.lines(series, f"Days from {story.start}", "Risk", y_percent=True, colours=colours)
        blocks.append(Chart(drawing, "The chance of each outcome by each day."))
    if len(groups):
        drawing = charts.bars(list(groups["label"]), groups["chance"], "Chance", percent=True)
        blocks.append(Chart(drawing, "The likeliest diagnoses of the next stay, if there is one."))
    return blocks or [Paragraph("This model has no forecast for this patient.")]


def _reasons(story: PatientStory) -> list[Block]:
    caption = "The stays so far. The latest is black."
    if "parent" in story.stays:
        caption += (
            " An arc joins each stay to the earlier one that the model thinks set it off, thicker if surer. "
            "A larger dot weighs more in this forecast. This describes the model, and does not prove a cause."
        )
        attention = story.stays["attention"]
        if len(attention) > 2 and attention.max() < _EVEN_BELOW * attention.min():
            caption += " Here it is spread almost evenly, so no stay stands out."
    blocks: list[Block] = [Chart(_timeline(story.stays), caption)]
    if len(codes := story.codes):
        labels = [
            f"{code.partition(':')[2]} {label}"
            for code, label in zip(codes["code"], codes["label"], strict=True)
        ]
        title = f"Percentage points added to the {story.key_days[0]:.0f}-day risk"
        caption = "The risk with each code, less the risk with that code taken out of the whole record."
        blocks.append(Chart(charts.bars(labels, 100 * codes["change"], title, wide=True), caption))
    return blocks


def _timeline(stays: pd.DataFrame) -> Drawing:
    days = plot_dates.date2num(stays["admit_time"])
    span = max(np.ptp(days), 30.0)
    turn = np.linspace(0, np.pi, 40)
    colours = [charts.GREY] * (len(days) - 1) + ["black"]

    def paint(axes: Axes) -> None:
        axes.axhline(0, color=charts.GREY, linewidth=0.8, zorder=1)
        for stay, parent in enumerate(stays.get("parent", ())):
            if parent >= 0:
                reach = days[stay] - days[parent]
                axes.plot(
                    days[parent] + reach * (1 - np.cos(turn)) / 2,
                    np.sqrt(reach / span) * np.sin(turn),
                    color=colours[stay],
                    linewidth=0.6 + 5 * stays["parent_weight"].iloc[stay],
                    alpha=0.7,
                    zorder=2,
                )
        sizes = 18 + 260 * np.asarray(stays.get("attention", 0.1))
        axes.scatter(days, np.zeros(len(days)), sizes, colours, edgecolors="white", linewidths=0.6, zorder=3)
        labelled, most_labels = np.inf, _LABELS_AN_INCH * axes.bbox.width / axes.figure.dpi
        for number, day in reversed(list(enumerate(days, 1))):
            if labelled - day > span / most_labels:
                axes.text(day, -0.2, str(number), ha="center", va="center")
                labelled = day
        locator = plot_dates.AutoDateLocator(minticks=2, maxticks=5 if is_narrow(axes) else 10)
        axes.xaxis.set(
            major_locator=locator, major_formatter=plot_dates.ConciseDateFormatter(locator, show_offset=False)
        )
        middle = (days[0] + days[-1]) / 2
        axes.set(xlim=(middle - 0.54 * span, middle + 0.54 * span), ylim=(-0.33, 1.05), yticks=[])
        axes.spines["left"].set_visible(False)

    label = "Admission, with the stay's number"
    return charts.draw(paint, x_label=label, wide=True, height_inches=2.3, left_inches=0.3)


def _listed(labels: Sequence[str]) -> str:
    more = [f"and {len(labels) - _MOST_GROUPS} more"] if len(labels) > _MOST_GROUPS else []
    return " · ".join([*labels[:_MOST_GROUPS], *more])


def _stay_table(stays: pd.DataFrame) -> PageTable:
    def day(times: pd.Series) -> pd.Series:
        return times.dt.strftime("%Y\u2011%m\u2011%d").fillna("")  # Hyphens at which no line breaks.

    columns = {
        "Stay": np.arange(1, len(stays) + 1),
        "Visit": stays["visit_id"],
        "Admitted": day(stays["admit_time"]),
        "Discharged": day(stays["discharge_time"]),
        "First recorded here": stays["new_groups"].map(_listed),
    }
    if "attention" in stays:
        columns["Weight"] = stays["attention"].map("{:.0%}".format)
    rows = list(zip(*columns.values(), strict=True))[::-1][:_MOST_ROWS]
    note = f"The latest {_MOST_ROWS} of {len(stays):,} stays." if len(stays) > _MOST_ROWS else ""
    return PageTable(list(columns), rows, note=note, text_columns=5, strong_rows=[0])
