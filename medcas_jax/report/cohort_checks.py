"""The sections that show a broken extract before anyone trains on it.

Each counts the given `stays`, whose number must be one that the flow shows.
"""

import numpy as np
from matplotlib.axes import Axes
from scipy import sparse

from medcas_jax.codes.groups import regroup
from medcas_jax.codes.maps import ICD_SYSTEMS
from medcas_jax.privacy import (
    FEWEST_PATIENTS,
    HIDDEN,
    HIDDEN_NOTE,
    OTHERS,
    count_patients,
    format_share,
    hidden_cells,
)
from medcas_jax.records import listing
from medcas_jax.records.schema import Cohort
from medcas_jax.report import charts
from medcas_jax.report.canvas import is_narrow
from medcas_jax.report.page import Block, Chart, Drawing, PageTable, Paragraph, Section

_MOST_CODES = 20
_MOST_MONTHS_NAMED = 12


def months_section(cohort: Cohort, stays: np.ndarray) -> Section:
    """Admissions and codes a stay by month, and the months with under half of the usual."""
    title = "Admissions by month"
    if cohort.shifted_dates:
        return Section(
            title, [Paragraph("Each patient's dates are shifted, so there is no common calendar.")]
        )
    month = cohort.stays["admit_time"].to_numpy()[stays].astype("datetime64[M]")
    step = np.timedelta64(1, "M")
    months = np.arange(month.min(), month.max() + step, step) if len(stays) else month
    place = np.searchsorted(months, month)
    counts = np.bincount(place)
    hidden = hidden_cells(counts)
    is_shown = (counts > 0) & ~hidden
    if not is_shown.any():
        return Section(title, [Paragraph(f"No month is shown. {HIDDEN_NOTE}")])
    entries = np.bincount(place, np.diff(cohort.codes.indptr)[stays])
    codes = np.where(is_shown, entries / np.maximum(counts, 1), np.nan)
    blocks: list[Block] = []
    for what, values in (("admissions", counts), ("codes a stay", codes)):
        usual = np.median(values[is_shown])
        low = months[values < usual / 2]
        if len(low) and (what != "admissions" or usual >= 2 * FEWEST_PATIENTS):
            text = f"Months with under half of the usual {what}: {_spans(low)}. Check the extract there."
            blocks.append(Paragraph(text, notice=True))
    caption = f"{_counted(cohort, stays)} by month of admission."
    if hidden.any():
        caption += (
            f" Months with under {FEWEST_PATIENTS}, and any that would give those away, are grey and level."
        )
    heights = np.where(hidden, counts[hidden].sum() / max(hidden.sum(), 1), counts)
    blocks.append(Chart(_by_month(months, heights, hidden, "Stays"), caption))
    if cohort.codes.nnz:
        drawing = _by_month(months, codes, np.zeros(len(months), bool), "Codes a stay")
        blocks.append(
            Chart(drawing, "Mean codes a stay. A step means that the coding or the extract changed.")
        )
    return Section(title, blocks)


def codes_section(cohort: Cohort, stays: np.ndarray) -> Section:
    """The code systems that were read, and the codes that the maps do not list.

    A system or code that is not published may be anything, a name too, so few patients' own are not named.
    """
    codes, patient = cohort.codes[stays], cohort.stays["patient"].to_numpy()[stays]
    systems = np.array([name.partition(":")[0] for name in cohort.code_names.tolist()], object)
    found, system = np.unique(systems, return_inverse=True)
    is_named = np.isin(found, ICD_SYSTEMS) | _is_shared(regroup(codes, system, len(found)), patient)
    systems[~is_named[system]] = OTHERS
    names = [*found[is_named], *[OTHERS] * (not is_named.all())]
    counts = [int((codes @ (systems == name)).sum()) for name in names]
    # Where each stay has one system, these and the uncoded stays are the parts of a known total.
    hidden = hidden_cells([*counts, np.sum(np.diff(codes.indptr) == 0)])[:-1]
    shares = {
        name: HIDDEN if hide else format_share(count, len(stays))
        for name, count, hide in zip(names, counts, hidden, strict=True)
    }
    rows = [
        (name, int(np.sum(systems == name)), len(np.unique(cohort.code_groups[systems == name])), share)
        for name, share in shares.items()
    ]
    columns = ["System", "Distinct codes", "Groups", f"{_counted(cohort, stays)} with one"]
    note = f"Systems that under {FEWEST_PATIENTS} patients have are pooled. " * (OTHERS in shares)
    table = PageTable(columns, rows, note=note + HIDDEN_NOTE * (HIDDEN in shares.values()))
    hidden_systems = {name for name, share in shares.items() if share == HIDDEN}
    return Section("Codes", [table, _unmapped(cohort, codes, patient, hidden_systems)])


def _unmapped(
    cohort: Cohort, codes: sparse.csr_array, patient: np.ndarray, hidden_systems: set[str]
) -> Block:
    unlisted = listing.unlisted_table(cohort)
    if unlisted.empty:
        return Paragraph("No ICD code is missing from the CCS maps in use.")
    theirs = codes[:, np.searchsorted(cohort.code_names, unlisted["code"].to_numpy(str))]
    shown = unlisted.assign(stays=theirs.sum(axis=0))[_is_shared(theirs, patient)].head(_MOST_CODES)
    text = (
        f"Codes that CCS does not list: {len(unlisted):,}. unmapped_codes.csv has them all. Those that under "
        f"{FEWEST_PATIENTS} patients have are not named here."
    )
    if shown.empty:
        return Paragraph(text)
    rows = [
        (
            code,
            group,
            label,
            HIDDEN if code.partition(":")[0] in hidden_systems else format_share(count, len(patient)),
        )
        for code, group, label, count in shown.itertuples(index=False)
    ]
    return PageTable(["Code", "Group taken", "Label", "Stays"], rows, "Unmapped codes", text, text_columns=3)


def _is_shared(has: sparse.csr_array, patient: np.ndarray) -> np.ndarray:
    """For each column of stays by anything, whether enough patients have it for it to be named."""
    stay, column = has.nonzero()
    return count_patients(column, patient[stay], has.shape[1]) >= FEWEST_PATIENTS


def _counted(cohort: Cohort, stays: np.ndarray) -> str:
    return "Stays" if len(stays) == len(cohort.stays) else "Stays forecast from"


def _spans(months: np.ndarray) -> str:
    runs = np.split(months, np.flatnonzero(np.diff(months).astype(int) > 1) + 1)
    names = [str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs]
    return ", ".join(names[:_MOST_MONTHS_NAMED]) + (" and more" if len(names) > _MOST_MONTHS_NAMED else "")


def _by_month(months: np.ndarray, heights: np.ndarray, hidden: np.ndarray, y_label: str) -> Drawing:
    numbers = months.astype(np.int64)
    edges = np.append(numbers, numbers[-1] + 1)

    def paint(axes: Axes) -> None:
        axes.stairs(np.nan_to_num(heights) * ~hidden, edges, fill=True, color=charts.COLOURS[0], alpha=0.85)
        axes.stairs(np.nan_to_num(heights) * hidden, edges, fill=True, color=charts.GREY)
        most_ticks = 4 if is_narrow(axes) else 10
        step = next((n for n in (1, 3, 6, 12, 24, 60, 120, 600) if len(months) <= most_ticks * n), 1200)
        ticked = numbers % step == 0
        axes.set_xticks(numbers[ticked] + 0.5, [str(month) for month in months[ticked]])
        axes.grid(axis="y")

    return charts.draw(paint, y_label=y_label, wide=True, height_inches=2.5)
