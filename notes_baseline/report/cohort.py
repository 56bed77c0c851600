"""Who was studied: the flow, Table 1, note lengths and diagnoses."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from medcas_jax import privacy
from medcas_jax.report import charts, cohort_flow
from medcas_jax.report.page import Block, Cell, Chart, PageTable, Paragraph, Section
from notes_baseline.data.dataset import NotesDataset
from notes_baseline.demographics import adjusted_charlson, category
from notes_baseline.report import terms
from notes_baseline.splits import NoteSplit

_PRIOR = {
    "selected": "Prior admissions are the patient's selected stays in the 12 months before admission.",
    "psychiatric": "Prior admissions are the patient's stays in the 12 months before admission that were "
    "on a psychiatric service or had a primary diagnosis of mental illness.",
    "all": "No stay is marked as psychiatric, so prior admissions are all stays in the 12 months before.",
}


def cohort_section(dataset: NotesDataset, parts: Mapping[str, np.ndarray]) -> Section:
    """Describes the notes. `parts` names the columns of Table 1, and gives the rows in each."""
    lengths = dataset.counts.matrix @ np.ones(len(dataset.counts.words), np.int32)  # `sum` would copy them.
    blocks: list[Block] = [
        _table_one(dataset, parts),
        Chart(
            charts.histogram(lengths, "Words", "Notes"),
            f"Note lengths; the median is {np.median(lengths):,.0f} words.",
        ),
        *_diagnoses(dataset.notes["diagnosis"]),
    ]
    return Section("The notes", blocks)


def flow_section(dataset: NotesDataset) -> Section:
    sentences = dataset.assumptions + ((_PRIOR[dataset.rules.prior],) if dataset.rules.prior else ())
    return cohort_flow.flow_section(dataset.flow, sentences)


def outcome_paragraph(dataset: NotesDataset, split: NoteSplit) -> Paragraph:
    """Says what is forecast, and how common it is. A count that Table 1 lacks could uncover a hidden one."""
    text, labels = terms.outcome(dataset.rules), dataset.labels[split.test]
    readmitted = privacy.format_share(labels.sum(), len(labels))
    if readmitted != privacy.HIDDEN and not _has_small_part(dataset, split):
        text += f" It followed {readmitted} of the {len(labels):,} test notes."
    return Paragraph(text)


def _has_small_part(dataset: NotesDataset, parts: Iterable[np.ndarray]) -> bool:
    return privacy.is_small(*(dataset.notes["patient_id"].iloc[part].nunique() for part in parts))


def _table_one(dataset: NotesDataset, parts: Mapping[str, np.ndarray]) -> PageTable:
    notes = dataset.notes
    if _has_small_part(dataset, parts.values()):
        parts = {"All": np.concatenate(list(parts.values()))}  # The flow's total would uncover a small part.
    rows: list[list[Cell]] = [
        ["Notes", *(privacy.format_count(len(part)) for part in parts.values())],
        [
            "Patients",
            *(privacy.format_count(notes["patient_id"].iloc[part].nunique()) for part in parts.values()),
        ],
    ]
    measures = {
        "Age": notes["age"].to_numpy(),
        "Age-adjusted Charlson index": adjusted_charlson(notes),
        "Prior admissions": notes["prior_admissions"].to_numpy(),
    }
    for name, values in measures.items():
        if np.isfinite(values).any():
            rows.append([f"{name}, mean (SD)", *(_mean_and_spread(values[part]) for part in parts.values())])
    levels = {
        name.title(): category(notes, name)
        for name in ("sex", "race", "insurance")
        if name in dataset.known_columns
    }
    levels["Readmitted"] = np.where(dataset.labels == 1, "yes", "no")
    for name, values in levels.items():
        rows += [[name], *_level_rows(values, parts)]
    return PageTable(["", *parts], rows, "Table 1. Population characteristics", privacy.HIDDEN_NOTE)


def _mean_and_spread(values: np.ndarray) -> str:
    known = values[np.isfinite(values)]
    if len(known) < privacy.FEWEST_PATIENTS:
        return privacy.HIDDEN
    return f"{known.mean():.1f} ({known.std(ddof=1):.1f})"


def _level_rows(values: np.ndarray, parts: Mapping[str, np.ndarray]) -> Iterator[list[Cell]]:
    levels = pd.Series(values).value_counts().index
    counts = np.array([[np.sum(values[part] == level) for level in levels] for part in parts.values()])
    columns = [privacy.format_parts(column) for column in counts]
    for level, *cells in zip(levels, *columns, strict=True):
        yield [level[0].upper() + level[1:], *cells]


def _diagnoses(diagnoses: pd.Series) -> list[Block]:
    counts = diagnoses.dropna().str.split("|").explode().value_counts()
    shown = counts[~privacy.hidden_cells(np.append(counts, diagnoses.isna().sum()))[:-1]].head(10)
    if shown.empty:
        return []
    caption = f"The {len(shown)} commonest admission diagnoses, of {len(counts)} CCS level-2 categories."
    if counts.sum() > diagnoses.count():
        caption += " Where codes have no code_rank, all of a stay's diagnoses count."
    return [Chart(charts.bars(list(shown.index), shown, "Notes"), caption)]
