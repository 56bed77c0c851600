"""The sections that show a broken extract before anyone trains on it."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from medcas_jax.records import listing
from medcas_jax.records.schema import Cohort
from medcas_jax.report import charts
from medcas_jax.report.canvas import is_narrow
from medcas_jax.report.page import Block, Cell, Chart, Drawing, Paragraph, Section, Table
from medcas_jax.report.small_counts import SMALLEST_SHOWN, format_count, format_share

_MOST_CODES = 20
_MOST_MONTHS_NAMED = 12
_ICD_CODE = re.compile(r"\w+:(?=.*\d)[0-9A-Z]{2,7}")


def months_section(cohort: Cohort) -> Section:
    """Admissions and codes a stay by month, and the months with under half of the usual."""
    title = "Admissions by month"
    if cohort.shifted_dates:
        return Section(
            title, [Paragraph("Each patient's dates are shifted, so there is no common calendar.")]
        )
    month = cohort.stays["admit_time"].to_numpy().astype("datetime64[M]")
    months = np.arange(month.min(), month.max() + 1)
    place = (month - months[0]).astype(np.int64)
    counts = np.bincount(place)
    is_shown = counts >= SMALLEST_SHOWN
    if not is_shown.any():
        return Section(title, [Paragraph(f"No month has {SMALLEST_SHOWN} admissions, so none is shown.")])
    codes = np.where(
        is_shown, np.bincount(place, np.diff(cohort.codes.indptr)) / np.maximum(counts, 1), np.nan
    )
    blocks: list[Block] = []
    for what, values in (("admissions", counts), ("codes a stay", codes)):
        usual = np.median(values[is_shown])
        low = months[values < usual / 2]
        if len(low) and (what != "admissions" or usual >= 2 * SMALLEST_SHOWN):
            text = f"Months with under half of the usual {what}: {_spans(low)}. Check the extract there."
            blocks.append(Paragraph(text, notice=True))
    hidden = (counts > 0) & ~is_shown
    caption = f"Stays by month of admission. A month with under {SMALLEST_SHOWN} is grey, at a fixed height."
    blocks.append(Chart(_by_month(months, np.where(hidden, np.nan, counts), hidden, "Stays"), caption))
    if cohort.codes.nnz:
        drawing = _by_month(months, codes, np.zeros(len(months), bool), "Codes a stay")
        blocks.append(
            Chart(drawing, "Mean codes a stay. A step means that the coding or the extract changed.")
        )
    return Section(title, blocks)


def codes_section(cohort: Cohort) -> Section:
    """The code systems that were read, and the codes that the maps do not list."""
    systems = np.array([name.partition(":")[0] for name in cohort.code_names.tolist()], str)
    rows: list[Sequence[Cell]] = []
    for system in np.unique(systems):
        is_member = systems == system
        stays = format_share(int((cohort.codes @ is_member).sum()), len(cohort.stays))
        rows.append((str(system), int(is_member.sum()), len(np.unique(cohort.code_groups[is_member])), stays))
    blocks: list[Block] = [Table(["System", "Distinct codes", "Groups", "Stays with one"], rows)]
    unlisted = listing.unlisted_table(cohort)
    if unlisted.empty:
        return Section("Codes", [*blocks, Paragraph("No ICD code is missing from the CCS maps in use.")])
    # What does not look like a code may be anything, a name too, so only the private file has it.
    shown = [row for row in unlisted.itertuples() if _ICD_CODE.fullmatch(row.code)][:_MOST_CODES]
    table = Table(
        ["Code", "Group taken", "Label", "Stays"],
        [(row.code, row.group, row.label, format_count(row.stays)) for row in shown],
        "Unmapped codes",
        f"{len(shown)} of {len(unlisted):,} codes that CCS does not list. unmapped_codes.csv has them all.",
        text_columns=3,
    )
    return Section("Codes", [*blocks, table])


def _spans(months: np.ndarray) -> str:
    runs = np.split(months, np.flatnonzero(np.diff(months).astype(int) > 1) + 1)
    names = [str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs]
    return ", ".join(names[:_MOST_MONTHS_NAMED]) + (" and more" if len(names) > _MOST_MONTHS_NAMED else "")


def _by_month(months: np.ndarray, heights: np.ndarray, hidden: np.ndarray, y_label: str) -> Drawing:
    numbers = months.astype(np.int64)
    edges = np.append(numbers, numbers[-1] + 1)

    def paint(axes: Axes) -> None:
        axes.stairs(np.nan_to_num(heights), edges, fill=True, color=charts.COLOURS[0], alpha=0.85)
        axes.stairs(hidden * SMALLEST_SHOWN / 2, edges, fill=True, color=charts.GREY)
        most_ticks = 4 if is_narrow(axes) else 10
        step = next((n for n in (1, 3, 6, 12, 24, 60, 120, 600) if len(months) <= most_ticks * n), 1200)
        ticked = numbers % step == 0
        axes.set_xticks(numbers[ticked] + 0.5, [str(month) for month in months[ticked]])
        axes.grid(axis="y")

    return charts.draw(paint, y_label=y_label, wide=True, height_inches=2.5)
