"""How well the models did: Table 2, the gain from text, ROC and calibration."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_curve

from medcas_jax import privacy
from medcas_jax.evaluation.bootstrap import Interval, resample
from medcas_jax.evaluation.censoring import Waits
from medcas_jax.records.schema import Outcome
from medcas_jax.report import charts
from medcas_jax.report.charts import Series
from medcas_jax.report.page import Block, Chart, KeyFigure, KeyFigures, PageTable, Paragraph, Section
from medcas_jax.report.run.curves import Outcomes, calibration_chart
from notes_baseline.report.cohort import outcome_paragraph
from notes_baseline.report.terms import AUC, cell_label, describe, feature_label, model_label
from notes_baseline.settings import WORDS, Cell
from notes_baseline.study.comparison import Study, without_text
from notes_baseline.study.scoring import Predictions, score

_DIAGONAL = Series("", [0, 1], [0, 1], guide=True)


def verdict(study: Study) -> str:
    """Says in a sentence or two whether the notes add anything."""
    pair = study.main_comparison()
    if pair is None:
        best = study.best(study.cells)
        return f"{cell_label(best)} has a test AUC of {study.results[best].auc}. No model here reads text."
    gain = study.gain(pair[0])
    finding = "better than" if gain.low > 0 else "worse than" if gain.high < 0 else "not clearly differ from"
    return (
        f"With notes, {describe(pair[0])} does {finding} demographics and prior admissions alone: the "
        f"paired gain in AUC is {gain.format('+.3f')}."
    )


def summary_section(study: Study) -> Section:
    blocks: list[Block] = [
        outcome_paragraph(study.search.dataset, study.search.split),
        Paragraph(verdict(study)),
    ]
    if pair := study.main_comparison():
        figures = [
            _figure(study.results[pair[0]].auc, "AUC with the notes"),
            _figure(study.results[pair[1]].auc, "AUC without them"),
            _figure(study.gain(pair[0]), "Paired gain", "+.3f"),
        ]
        chosen = "Both are scored on the same test patients, who had no part in choosing or tuning them."
        blocks += [KeyFigures(figures), Paragraph(chosen)]
    return Section("Do the notes help?", [*blocks, Paragraph(AUC)])


def table_section(study: Study, between_repeats: bool) -> Section:
    settings, results = study.search.settings, study.results
    method = (
        f"Each cell is the mean test AUC of {study.repeats} random searches of {study.draws} settings, by "
        f"{settings.folds}-fold cross-validation. The 95% intervals come from resampling test patients."
    )
    if (scored := study.search.scored_folds) < settings.folds:
        method += f" The notes are so many that it holds out only {scored} of the folds."
    if any("lda" in cell.blocks for cell in study.cells):
        method += f" There are {settings.topics} topics."
    if settings.text_encoder:
        method += f" The text encoder is {Path(settings.text_encoder).name}."
    references = [without_text(cell) for cell in study.cells if cell.reads_text]
    blocks = [
        _grid([*study.cells, *references], lambda cell: str(results[cell].auc), "Table 2. Test AUC", method)
    ]
    if references:
        paired = "Paired, against the same classifier without text."
        if any(WORDS in cell.blocks for cell in study.cells):
            paired += " A network that reads words in order is set against logistic regression."
        blocks.append(
            _grid(
                [cell for cell in study.cells if cell.reads_text],
                lambda cell: study.gain(cell).format("+.3f"),
                "Gain in AUC over demographics and prior admissions",
                paired,
            )
        )
    if between_repeats:
        blocks.append(
            _grid(
                list(study.cells),
                lambda cell: results[cell].between_repeats.format(".4f"),
                "Table 2 with the paper's intervals",
                "The standard error between repeats on the same test notes. It shows that the search is "
                "stable, and says nothing about other patients.",
            )
        )
    return Section("Every model", blocks)


def curves_section(models: Mapping[str, Predictions], seed: int) -> Section:
    """Draws ROC and calibration for some models, by name, on the same notes."""
    rows: list[list[str | Interval]] = [
        [name, *score(predictions, seed).values()] for name, predictions in models.items()
    ]
    table = PageTable(
        ["Model", "AUC", "Brier score", "Observed / expected"],
        rows,
        note="One model each: the best setting of all, calibrated on out-of-fold scores of training notes. "
        "The Brier score is the mean squared error of the risks: lower is better. Observed / expected is 1 "
        "when the risks add up to the number of readmissions.",
    )
    samples = {name: _sample(predictions, seed) for name, predictions in models.items()}
    calibration = calibration_chart(
        samples, 0, "Calibration, by band of risk, with 95% intervals.", same_rows=True
    )
    labels = next(iter(models.values())).labels
    if min(labels.sum(), len(labels) - labels.sum()) < privacy.FEWEST_PATIENTS:
        return Section("ROC and calibration", [table, Paragraph("Too few notes for curves.")])
    roc = charts.lines(
        [*(_roc(name, predictions) for name, predictions in models.items()), _DIAGONAL],
        "False positive rate",
        "Sensitivity",
        x_range=(0, 1),
        y_range=(0, 1),
        x_percent=True,
        y_percent=True,
    )
    return Section(
        "ROC and calibration",
        [table, Chart(roc, "ROC: the share of readmissions caught, against false alarms."), *calibration],
    )


def _figure(value: Interval, label: str, spec: str = ".3f") -> KeyFigure:
    return KeyFigure(
        f"{value.estimate:{spec}}", label, f"95% interval {value.low:{spec}} to {value.high:{spec}}"
    )


def _grid(cells: list[Cell], text: Callable[[Cell], str], caption: str, note: str) -> PageTable:
    feature_sets, models = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    rows = [
        [
            feature_label(name),
            *(text(cell) if (cell := Cell(name, model)) in cells else "" for model in models),
        ]
        for name in feature_sets
    ]
    return PageTable(["Features", *map(model_label, models)], rows, caption, note)


def _roc(name: str, predictions: Predictions) -> Series:
    """Read at even steps, so that the curve does not spell out each note's outcome."""
    false_positives, sensitivity, _ = roc_curve(predictions.labels, predictions.probabilities)
    steps = np.linspace(0, 1, 41)
    return Series(name, np.append(0, steps), np.append(0, np.interp(steps, false_positives, sensitivity)))


def _sample(predictions: Predictions, seed: int) -> Outcomes:
    """Every note's outcome is known, as if each wait had ended at once."""
    patient, labels, probabilities = predictions
    waits = Waits(np.zeros(len(labels)), np.where(labels, Outcome.READMITTED, Outcome.CENSORED))
    return Outcomes(probabilities, waits, waits.status_at(0), resample(patient, seed=seed))
