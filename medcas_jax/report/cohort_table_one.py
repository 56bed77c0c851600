"""Table 1: who the discharges are, with small counts hidden."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from medcas_jax import privacy
from medcas_jax.inputs.cells import numbers_if_any
from medcas_jax.privacy import FEWEST_PATIENTS, HIDDEN, HIDDEN_NOTE, OTHERS
from medcas_jax.records.schema import Cohort, Outcome
from medcas_jax.records.splits import Split
from medcas_jax.report.page import Cell, PageTable

_MOST_LEVELS = 8
_MOST_GROUPS = 10
_NUMBERS = {
    "age": "Age, years",
    "length_days": "Length of stay, days",
    "position": "Earlier stays",
    "charlson": "Charlson index",
    "lace": "LACE index",
}
_LEVELS = {"sex": "Sex", "race": "Race", "insurance": "Insurance", "admission_type": "Admission type"}


def table_one(cohort: Cohort, split: np.ndarray | None) -> PageTable:
    is_row = cohort.stays["is_row"].to_numpy()
    patient = cohort.stays["patient"].to_numpy()[is_row]
    parts = {} if split is None else _shown_parts(split[is_row], patient)
    lines = _Lines(patient, list(parts.values()))
    lines.totals("Discharges", len)
    lines.totals("Patients", lambda patients: len(np.unique(patients)))
    lines.rows.append(["Median [quartiles]"])
    for name, label in _NUMBERS.items():
        lines.median(label, cohort.stays[name].to_numpy(float)[is_row])
    lines.median("Codes", np.diff(cohort.codes.indptr)[is_row].astype(float))
    numbers = {name: numbers_if_any(str(name), cells) for name, cells in cohort.covariates.items()}
    for name, values in numbers.items():
        if values is not None:
            lines.median(str(name), values[is_row])
    for name, label in _LEVELS.items():
        # The flow counts the planned stays, and so would uncover an admission type that is hidden here.
        is_in_flow = name == "admission_type" and cohort.rules.unplanned_only
        lines.levels(label, cohort.stays[name][is_row], whole_or_not_at_all=is_in_flow)
    for name in (name for name, values in numbers.items() if values is None):
        lines.levels(str(name), cohort.covariates[name][is_row])
    _add_outcomes(lines, cohort, is_row)
    groups = cohort.groups[is_row].tocsc()
    counts = np.diff(groups.indptr) * cohort.is_target
    commonest = []
    for group in np.argsort(-counts, kind="stable")[: min(_MOST_GROUPS, np.count_nonzero(counts))]:
        has_group = np.zeros(len(patient), int)
        has_group[groups.indices[groups.indptr[group] : groups.indptr[group + 1]]] = 1
        if len(np.unique(patient[has_group > 0])) >= FEWEST_PATIENTS:
            commonest.append([str(cohort.group_labels[group]), *lines.cells(has_group, 2)[1]])
    lines.rows += [["Commonest groups"], *commonest] if commonest else []
    note = f"Figures are of discharges, so a patient may count more than once. {HIDDEN_NOTE}"
    if split is not None and len(parts) < len(Split):
        note += f" A part of the split with under {FEWEST_PATIENTS} patients has no column of its own."
    return PageTable(["Characteristic", "All", *parts], lines.rows, note=note, strong_rows=[0])


def _shown_parts(split: np.ndarray, patient: np.ndarray) -> dict[str, np.ndarray]:
    """The discharges of each column after the first. Parts are joined until none has few patients."""
    apart = {part.name.capitalize(): split == part for part in Split}
    for parts in (apart, {"Train and validation": ~apart["Test"], "Test": apart["Test"]}):
        if not privacy.is_small(*(len(np.unique(patient[mask])) for mask in parts.values())):
            return parts
    return {}


def _add_outcomes(lines: _Lines, cohort: Cohort, is_row: np.ndarray) -> None:
    outcome, days = (cohort.stays[name].to_numpy()[is_row] for name in ("outcome", "days"))
    horizon, is_back = cohort.rules.horizon_days, outcome == Outcome.READMITTED
    if not cohort.rules.traits.follows_discharges:
        lines.shares("Next visit", ["Has one", "The patient's last"], (~is_back).astype(int))
        return
    early = min(30.0, horizon)
    cases = {
        f"Readmitted within {early:g} days": is_back & (days <= early),
        f"Readmitted later, by {horizon:g} days": is_back & (days <= horizon),
        "Died without a readmission": (outcome == Outcome.DIED) & (days <= horizon),
        f"Not back by {horizon:g} days": days >= horizon,
        "Follow-up ended sooner": np.ones(len(days), bool),
    }
    lines.shares("Outcome", list(cases), np.argmax(list(cases.values()), axis=0))


class _Lines:
    """The table's rows so far, for discharges of these patients in these parts of the split."""

    def __init__(self, patient: np.ndarray, parts: Sequence[np.ndarray]) -> None:
        self.patient = patient
        self.parts = parts
        self.rows: list[Sequence[Cell]] = []

    def totals(self, label: str, count: Callable[[np.ndarray], int]) -> None:
        counts = [count(self.patient), *(count(self.patient[part]) for part in self.parts)]
        self.rows.append([label, *map(privacy.format_count, counts)])

    def median(self, label: str, values: np.ndarray) -> None:
        known = ~np.isnan(values)
        if not known.any():
            return
        cells = []
        for mask in [known, *(known & part for part in self.parts)]:
            if np.count_nonzero(np.diff(self.patient[mask], prepend=-1)) < FEWEST_PATIENTS:
                cells.append(HIDDEN)
                continue
            low, middle, high = (
                f"{value:.2g}" if abs(value) < 1 else f"{value:,.1f}".removesuffix(".0")
                for value in np.percentile(values[mask], [25, 50, 75])
            )
            cells.append(f"{middle} [{low}, {high}]")
        self.rows.append([label, *cells])

    def levels(self, label: str, values: pd.Series, *, whole_or_not_at_all: bool = False) -> None:
        """A level of few patients is not even named."""
        if values.isna().all():
            return
        names = privacy.common_values(values, self.patient, _MOST_LEVELS)
        level = pd.Index(names).get_indexer(pd.Index(values))
        level = np.where(level >= 0, level, len(names) + values.isna().to_numpy())
        if not (whole_or_not_at_all and privacy.is_small(*np.bincount(level))):
            self.shares(label, [*names, OTHERS, "Unknown"], level)

    def shares(self, label: str, names: Sequence[str], level: np.ndarray) -> None:
        present = np.bincount(level, minlength=len(names)) > 0
        cells = self.cells(level, len(names))
        self.rows += [[label], *([name, *cells[place]] for place, name in enumerate(names) if present[place])]

    def cells(self, level: np.ndarray, size: int) -> list[list[str]]:
        """For each level, its count among all discharges and in each part."""
        overall = np.bincount(level, minlength=size)
        columns = [privacy.format_parts(overall)]
        if self.parts:
            counts = np.column_stack([np.bincount(level[part], minlength=size) for part in self.parts])
            hidden = privacy.hidden_cells(counts) | privacy.hidden_cells(overall)[:, None]
            columns += [
                privacy.format_parts(column, hidden=hide)
                for column, hide in zip(counts.T, hidden.T, strict=True)
            ]
        return [list(row) for row in zip(*columns, strict=True)]
