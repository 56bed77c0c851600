"""Training a run on one division of the records, or on folds of its patients."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from medcas_jax.forecast import Forecast
from medcas_jax.methods.contract import Method
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import Division, fold_split, fold_table
from medcas_jax.runs import samples
from medcas_jax.runs.assessment import sample_forecast
from medcas_jax.runs.run import Fold, Run, fit_run

_log = logging.getLogger(__name__)


class Tested(NamedTuple):
    """A run, the discharges that it is tested on, and its forecast for them, if it gives risks."""

    run: Run
    sample: samples.Sample
    forecast: Forecast | None


def fit_divided(
    name: str, method: Method, division: Division, seed: int, scratch: Path | None, origin: Mapping[str, Any]
) -> Tested:
    """A run that is tested on the division's held-out discharges."""
    run = fit_run(name, method, division.known, division.split, seed, scratch, origin)
    return _tested(run, samples.held_out(division))


def fit_folded(
    name: str,
    method: Method,
    cohort: Cohort,
    folds: np.ndarray,
    seed: int,
    scratch: Path | None,
    origin: Mapping[str, Any],
) -> Tested:
    """A run that holds a whole training without each fold of patients, and every discharge to test it on."""
    runs: list[Run] = []
    count = folds.max() + 1
    for fold in range(count):
        _log.info("Fold %d of %d.", fold + 1, count)
        split, place = fold_split(cohort, folds, fold, seed), scratch and scratch / f"fold-{fold + 1}"
        runs.append(fit_run(name, method, cohort, split, seed, place, origin, warn=not runs))
    run = dataclasses.replace(
        runs[0],
        split=fold_table(cohort, folds),
        other_folds=tuple(Fold(one.params, one.references, one.vocabulary) for one in runs[1:]),
    )
    return _tested(run, samples.out_of_fold(cohort, folds[cohort.stays["patient"].to_numpy()]))


def _tested(run: Run, held_out: samples.Sample) -> Tested:
    """Puts the AUC on the held-out discharges into the run's profile."""
    if not run.rules.traits.follows_discharges:
        return Tested(run, held_out, None)
    forecast = sample_forecast(run, held_out)
    profile = run.profile.tested_on(held_out.cohort, forecast)
    return Tested(dataclasses.replace(run, profile=profile), held_out, forecast)
