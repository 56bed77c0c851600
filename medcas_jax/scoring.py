"""A run's results on some patients, beside those of the simple forecasts."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from medcas_jax import evaluation
from medcas_jax.baselines.reference import REFERENCES
from medcas_jax.forecast import Forecast
from medcas_jax.inputs.giveaways import giveaways
from medcas_jax.inputs.stays import odd_cells
from medcas_jax.methods import ReferenceMethod
from medcas_jax.records.schema import Cohort
from medcas_jax.report.small_counts import format_count
from medcas_jax.runs import Run


def forecast_with_references(run: Run, cohort: Cohort, rows: np.ndarray) -> dict[str, Forecast]:
    """The run's forecast, then its references'."""
    times_days = evaluation.evaluation_times(cohort.rules)
    forecasts = {run.name: run.forecast(cohort, rows, times_days)}
    for kind in (kind for kind in REFERENCES if kind != run.name):
        forecasts[kind] = ReferenceMethod(kind).forecast(
            run.references[kind], run.vocabulary, cohort, rows, times_days
        )
    if not run.vocabulary.names_targets:
        return {name: forecast._replace(group_probs=None) for name, forecast in forecasts.items()}
    return forecasts


def write_scores(
    folder: Path,
    run: Run,
    cohort: Cohort,
    forecasts: dict[str, Forecast],
    split: np.ndarray | None,
    notes: Sequence[str] = (),
) -> str:
    """Writes `metrics.json` and `report.html`, and returns the table for the terminal.

    Without a `split`, the patients are taken to be another site's.
    """
    unseen_codes, unseen_occurrences = run.unseen_codes(cohort, forecasts[run.name].rows)
    odd = " ".join(odd_cells(run.inputs, cohort, format_count))
    info = evaluation.RunInfo(
        model=run.name,
        settings={**dataclasses.asdict(run.method), "seed": run.seed},
        **dataclasses.asdict(run.history),
        unseen_codes=unseen_codes,
        unseen_occurrences=unseen_occurrences,
        external=split is None,
        notes=[*giveaways(run.inputs, cohort), *notes, *([odd] if odd else [])],
    )
    return evaluation.write_evaluation(folder, cohort, forecasts, info, split)
