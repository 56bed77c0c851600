"""One patient's page: who it is, the risks, the likely diagnoses, the reasons and the stays."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import dates as plot_dates
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from medcas_jax.prediction.patient import PatientStory
from medcas_jax.report import charts
from medcas_jax.report.canvas import is_narrow
from medcas_jax.report.page import (
    Bar,
    Bars,
    Block,
    Chart,
    Drawing,
    Facts,
    KeyFigure,
    KeyFigures,
    PageTable,
    Paragraph,
    Section,
    render,
)
from medcas_jax.storage import files

NO_REASON = "No one code or input moves this risk by enough to matter."
DISCLAIMER = "This is a research tool, not a medical device."
_SEXES = {"F": "Female", "M": "Male"}
_TAGS = {
    "new": "New: in none of this patient's stays so far.",
    "history": "History: so far recorded only as a past illness, or one in the family.",
}
_LABELS_AN_INCH = 3.3
_MOST_BARS, _MOST_PRINCIPALS = 20, 3
_MOST_ROWS = 200
_MOST_CODES = 4
_EVEN_BELOW = 1.5


class PatientPage(NamedTuple):
    """What the template shows. `running` heads every printed sheet."""

    title: str
    running: str
    subtitle: str
    notices: Sequence[str]
    facts: Facts
    sections: Sequence[Section]


def write_patient_page(path: Path, story: PatientStory) -> None:
    page = patient_page(story)
    files.write_text(path, render("patient.html", title=page.title, page=page))


def patient_page(story: PatientStory) -> PatientPage:
    last, title = story.stays.iloc[-1], f"Patient {story.forecast['patient_id']}"
    start = f"from the discharge of {last['discharge_time']:%Y-%m-%d}"
    if last["in_hospital"]:
        start = f"for a patient still in hospital, as if discharged on {story.as_of}"
    elif story.as_of:
        start += f", for a patient still at home on {story.as_of}"
    sections = [
        Section("Forecast", _forecast(story)),
        Section("Why", _reasons(story)),
        Section("Stays", [*_cascade(story.stays), _stay_table(story.stays), Paragraph(DISCLAIMER)]),
    ]
    running = f"{title} · forecast of {story.as_of or f'{last.discharge_time:%Y-%m-%d}'}"
    subtitle = f"Forecast by {story.model} {start}."
    shown = [section for section in sections if section.blocks]
    return PatientPage(title, running, subtitle, story.notices, _facts(story), shown)


def percent(risk: float) -> str:
    return "<1%" if risk < 0.005 else ">99%" if risk >= 0.995 else f"{risk:.0%}"


def in_days(days: float) -> str:
    return "under a day" if days < 0.5 else "1 day" if days < 1.5 else f"{days:,.0f} days"


def nights_at_home(story: PatientStory) -> int:
    """Days as a reader counts them from the two dates: yesterday's discharge is 1, whatever its hour."""
    return (pd.Timestamp(story.as_of) - story.stays["discharge_time"].iloc[-1].normalize()).days


def age_and_sex(story: PatientStory) -> tuple[str, str]:
    """At the last admission. Empty where unknown."""
    last = story.stays.iloc[-1]
    return "" if pd.isna(last["age"]) else str(int(last["age"])), _SEXES.get(last["sex"], "")


def reason_bars(story: PatientStory) -> list[Bar]:
    found = story.numbered("reason", "effect")
    longest = max((abs(effect) for _, effect in found), default=1)
    return [Bar(text, f"{100 * effect:+.1f}", effect / longest) for text, effect in found]


def _facts(story: PatientStory) -> Facts:
    last, (age, sex) = story.stays.iloc[-1], age_and_sex(story)
    end = "still in hospital" if last["in_hospital"] else f"to {last['discharge_time']:%Y-%m-%d}"
    pairs = [
        ("Age", age or "Unknown"),
        ("Sex", sex or "Unknown"),
        ("Last stay", f"{last['admit_time']:%Y-%m-%d}{',' * bool(last['in_hospital'])} {end}"),
    ]
    if story.as_of and not last["in_hospital"]:
        pairs.append(("At home for", in_days(nights_at_home(story))))
    if last["principal"] or not last["codes"]:
        return Facts([*pairs, ("The stay was for", last["principal"] or "Not coded yet")])
    return Facts([*pairs, ("Its codes, which the records do not rank", _listed(last["codes"]))])


def _forecast(story: PatientStory) -> list[Block]:
    figures = [
        KeyFigure(percent(one.risk), f"back in {in_days(one.days)}", f"typical: {percent(one.typical)}")
        for one in story.key_risks.itertuples()
    ]
    # Beside a risk, the wait of the few who are back by the horizon would make a low risk look imminent.
    if not figures and pd.notna(wait := story.forecast["expected_days"]):
        figures.append(KeyFigure(in_days(wait), "mean wait, if back"))
    blocks: list[Block] = [KeyFigures(figures)] if figures else []
    if len(story.curve):
        blocks.append(_curve(story))
    if principals := story.numbered("principal_label", "p_principal")[:_MOST_PRINCIPALS]:
        bars = [Bar(label, percent(chance), chance) for label, chance in principals]
        blocks.append(Bars("What the next stay would be for", bars))
    elif pd.notna(likely := story.forecast["likely_reason"]):
        blocks.append(Facts([("Diagnosis to watch: likely, and more so than for others", likely)]))
    if groups := story.numbered("label", "p_group", "is_new", "group")[:_MOST_BARS]:
        bars = [
            Bar(label, percent(chance), chance, "new" if is_new else "history" * (name in story.past_groups))
            for label, chance, is_new, name in groups
        ]
        note = " ".join(text for tag, text in _TAGS.items() if any(bar.tag == tag for bar in bars))
        blocks.append(Bars("The likeliest diagnoses of the next stay, if there is one", bars, note))
    return blocks or [Paragraph("This model has no forecast for this patient.")]


def _curve(story: PatientStory) -> Chart:
    titles = {"readmitted": "Readmitted", "typical": "Typical", "died": "Died without a readmission"}
    series = [
        charts.Series(title, story.curve["days"], story.curve[name], guide=name == "typical")
        for name, title in titles.items()
        if name in story.curve
    ]
    colours, x_label = (charts.COLOURS[0], charts.GROUP_COLOURS[0]), f"Days from {story.as_of or 'discharge'}"
    drawing = charts.lines(series, x_label, "Risk", y_percent=True, colours=colours)
    caption = "The chance of each outcome by each day. Typical is that of all the model's patients"
    return Chart(drawing, caption + (", after as long at home." if story.as_of else "."))


def _reasons(story: PatientStory) -> list[Block]:
    if not len(story.key_risks):
        return []
    if not (bars := reason_bars(story)):
        return [Paragraph(NO_REASON)]
    caption = f"Percentage points added to the risk within {in_days(story.key_risks['days'].iloc[0])}"
    note = (
        "Each is the risk as it is, less the risk with that taken out of the record or at its typical value. "
        "They describe the model, and do not add up."
    )
    return [Bars(caption, bars, note)]


def _cascade(stays: pd.DataFrame) -> list[Block]:
    if len(stays) == 1:
        return []
    caption = "The stays so far. The latest is black."
    if "parent" in stays:
        caption += (
            " An arc joins each stay to the earlier one that the model thinks set it off, thicker if surer. "
            "If none did, it goes to the one before. "
            "A larger dot weighs more in this forecast. This describes the model, and does not prove a cause."
        )
        attention = stays["attention"]
        if len(attention) > 2 and attention.max() < _EVEN_BELOW * attention.min():
            caption += " Here it is spread almost evenly, so no stay stands out."
    return [Chart(_timeline(stays), caption)]


def _timeline(stays: pd.DataFrame) -> Drawing:
    days = plot_dates.date2num(stays["admit_time"])
    span = max(np.ptp(days), 30.0)
    turn = np.linspace(0, np.pi, 40)
    colours = [charts.GREY] * (len(days) - 1) + ["black"]
    arcs, arc_colours, widths = [], [], []
    for stay, parent in enumerate(stays.get("parent", ())):
        if parent >= 0:
            reach = days[stay] - days[parent]
            along = days[parent] + reach * (1 - np.cos(turn)) / 2
            arcs.append(np.column_stack([along, np.sqrt(reach / span) * np.sin(turn)]))
            arc_colours.append(colours[stay])
            widths.append(0.6 + 5 * stays["parent_weight"].iloc[stay])

    def paint(axes: Axes) -> None:
        axes.axhline(0, color=charts.GREY, linewidth=0.8, zorder=1)
        axes.add_collection(LineCollection(arcs, colors=arc_colours, linewidths=widths, alpha=0.7, zorder=2))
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
    more = [f"and {len(labels) - _MOST_CODES} more"] if len(labels) > _MOST_CODES else []
    return " · ".join([*labels[:_MOST_CODES], *more])


def _stay_table(stays: pd.DataFrame) -> PageTable:
    def day(times: pd.Series) -> pd.Series:
        return times.dt.strftime("%Y\u2011%m\u2011%d").fillna("")  # Hyphens at which no line breaks.

    columns = {
        "Stay": np.arange(1, len(stays) + 1),
        "Visit": stays["visit_id"],
        "Admitted": day(stays["admit_time"]),
        "Discharged": day(stays["discharge_time"].mask(stays["in_hospital"])),
        "First recorded here": stays["new_codes"].map(_listed),
    }
    if "attention" in stays:
        columns["Weight"] = stays["attention"].map("{:.0%}".format)
    rows = list(zip(*columns.values(), strict=True))[::-1][:_MOST_ROWS]
    note = f"The latest {_MOST_ROWS} of {len(stays):,} stays." if len(stays) > _MOST_ROWS else ""
    return PageTable(list(columns), rows, note=note, text_columns=5)
