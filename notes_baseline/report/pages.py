"""Which sections make up the report of a study, of a trained model, and of a saved model's scores."""

import functools
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from medcas_jax.report.page import Section, write_page
from notes_baseline.models.model import NotesModel, fit_model
from notes_baseline.raters.scoring import SVMS, RaterComparison
from notes_baseline.report import cohort, people, performance, terms, weights
from notes_baseline.settings import SEQUENCE_MODELS, Cell
from notes_baseline.study.comparison import Study
from notes_baseline.study.scoring import Predictions

SIMULATED = "The patients and notes are simulated. These figures say nothing about any real hospital."


def study_sections(
    study: Study,
    *,
    sweep: pd.DataFrame | None = None,
    between_repeats: bool = False,
    predictions: Predictions | None = None,
    model: NotesModel | None = None,
    raters: RaterComparison | None = None,
) -> list[Section]:
    """Returns the report of a study.

    Args:
        study: The study.
        sweep: What `sweep_topics` returned.
        between_repeats: Whether to show the paper's intervals too.
        predictions: Those of a saved model, to draw in place of the best cell's.
        model: That model, which then is not fitted again.
        raters: The rater study, whose conclusion then opens the report.
    """
    search = study.search
    shown = study.main_comparison() or [study.best(study.cells)]
    curves = {terms.cell_label(cell): study.predictions(cell) for cell in shown}
    if predictions is not None:
        curves[terms.cell_label(shown[0])] = predictions
    cells = [cell for cell in study.cells if cell.model not in SEQUENCE_MODELS]
    with_topics = [cell for cell in cells if "lda" in cell.blocks]
    sections = [
        *([people.conclusion_section(raters, search.dataset.rules)] if raters else []),
        performance.summary_section(study),
        terms.terms_section([*study.results, *(SVMS.values() if raters else ())]),
        cohort.flow_section(search.dataset),
        cohort.cohort_section(search.dataset, {"Train": search.split.train, "Test": search.split.test}),
        performance.table_section(study, between_repeats),
        performance.curves_section(curves, search.settings.seed),
    ]
    fit = functools.cache(lambda cell: model if model and model.cell == cell else fit_model(search, cell))
    if cells:
        sections.append(weights.weights_section(search, fit(_linear(study, cells))))
    if raters:
        sections.append(people.details_section(raters))
    if with_topics:
        sections.append(weights.topics_section(search, fit(_linear(study, with_topics)), sweep))
    return sections


def write_report(folder: Path, sections: Sequence[Section], source: str, simulated: bool) -> None:
    notices = [SIMULATED] if simulated else []
    write_page(
        folder / "report.html",
        "Readmission from discharge notes",
        sections,
        subtitle=f"From {source}",
        notices=notices,
    )


def _linear(study: Study, cells: Sequence[Cell]) -> Cell:
    """The best logistic regression, as in the paper; else the best SVM; else one on the best features."""
    for model in ("lr", "svm"):
        if linear := [cell for cell in cells if cell.model == model]:
            return study.best(linear)
    return Cell(study.best(cells).features, "lr")
