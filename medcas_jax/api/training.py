"""Training one model, comparing many, and setting a network up for a loop of your own."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pandas as pd

from medcas_jax import runtime
from medcas_jax.api import outputs
from medcas_jax.api.model import Model
from medcas_jax.api.scoring import write_assessment
from medcas_jax.comparison import tuning
from medcas_jax.comparison.plan import make_plan
from medcas_jax.errors import UserError
from medcas_jax.inputs.text_encoder import open_encoder
from medcas_jax.methods import registry
from medcas_jax.methods.contract import Problem
from medcas_jax.methods.neural.network_method import NetworkMethod
from medcas_jax.methods.neural.workbench import Workbench
from medcas_jax.model.gradients import Kernels
from medcas_jax.records.loading import Data, as_cohort, protocol_of
from medcas_jax.records.locations import input_paths, origin_of
from medcas_jax.records.options import Date
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import divide, fold_patients, split_patients
from medcas_jax.runs import assessment, fitting
from medcas_jax.runs.run import origin_of_cohort
from medcas_jax.settings import Range, Seed, checked
from medcas_jax.storage import output
from medcas_jax.storage.output import Out
from medcas_jax.training.batching import Layout

_log = logging.getLogger(__name__)

_Folds = Annotated[int, Range(2, 20, "from 2 to 20")]
_TRAINING = ("epochs", "batch_patients", "learning_rate")
_COMPARISON_TABLES = ("results", "intervals", "cold_start", "tuning", "split", "sweeps", "failures", "flow")


@runtime.collecting_seldom
def fit(
    data: Data | None = None,
    *,
    model: str = "medcas",
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    split_date: Date | None = None,
    folds: int | None = None,
    out: Out = None,
    overwrite: bool = False,
    **options: Any,
) -> Model:
    """Trains a model, and holds 15% of the patients out for `Model.evaluate`.

    Args:
        data: The records. With none, a simulated hospital.
        model: MEDCAS, an ablation or a baseline, by name.
        seed: Of the split and the training.
        settings: Changes to the method's settings, nested as in a saved run's `run.json`.
        split_date: Learns from what was known before it, and holds out every discharge from then on instead.
        folds: Trains this many models, each without one fold of the patients, so that every patient is scored
            by one that never saw them. Forecasts are the mean of all.
        out: A folder for the run and its report, or `True` for a new one in `runs/`. Stopped training
            resumes there.
        overwrite: Whether to replace an earlier result there.
        **options: `epochs`, `batch_patients` and `learning_rate`, which by default follow from the data's
            size, and any option of `load_cohort`. `preset="paper"` is the published model and protocol.
    """
    runtime.refuse_after_fork()
    seed, training = checked("seed", seed, Seed), _take_training(options)
    folds = None if folds is None else checked("folds", folds, _Folds)
    if folds and split_date is not None:
        raise UserError("--folds and --split_date are two ways to test a model. Give one.")
    method = registry.with_training(
        registry.get_method(model, protocol_of(data, options), settings), training
    )
    inputs = input_paths({"data": data, **options})
    destination = output.destination(out, [*output.RUN, *output.SCORES], inputs, overwrite)
    outputs.check(destination)
    cohort = as_cohort(data, options)
    division, patients = divide(cohort, seed, split_date), cohort.stays["patient"].nunique()
    dealt = fold_patients(cohort, folds, seed) if folds else None
    origin = {**origin_of(data, options), **origin_of_cohort(cohort, division.date)}
    origin["split_date"] = None if division.date is None else str(division.date)
    job = {
        "data": [division.known.fingerprint, dataclasses.asdict(cohort.rules)],
        "settings": [model, dataclasses.asdict(method)],
        "seed": seed,
        **({"folds": folds} if folds else {}),
        **_encoder_of(cohort),
    }
    summary = None
    with outputs.claim(destination, "train_medcas", job) as written:
        _log.info("Training %s on %s stays of %s patients.", model, f"{len(cohort.stays):,}", f"{patients:,}")
        scratch = written and written.scratch / "training"
        if dealt is None:
            run, sample, forecast = fitting.fit_divided(model, method, division, seed, scratch, origin)
        else:
            run, sample, forecast = fitting.fit_folded(model, method, cohort, dealt, seed, scratch, origin)
        if destination:
            found = assessment.assess(run, sample, forecast=forecast)
            findings = found.findings()  # Every process takes part in its forecasts.
            summary = written and write_assessment(written.results, found, findings, with_run=True)
    return Model(run, cohort, written and written.folder, summary)


@runtime.collecting_seldom
def compare(
    data: Data | None = None,
    *,
    models: Sequence[str] = (),
    study: Sequence[str] = (),
    trials: int = tuning.DEFAULT_TRIALS,
    seed: int = 0,
    seeds: int = 1,
    jobs: int | None = None,
    split_date: Date | None = None,
    out: Out = True,
    overwrite: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Compares MEDCAS with its baselines and ablations on one split, and writes the paper's tables.

    The arguments are the flags of `compare_medcas`, and `options` are those of `fit`.

    Returns:
        A row a model and a column a metric. `attrs` has the `folder`, and a `summary` to print.
    """
    from medcas_jax.comparison import study as studies
    from medcas_jax.report.comparison.export import results_table, write_comparison

    plan = make_plan(
        protocol_of(data, options), models, study, _take_training(options), trials, range(seed, seed + seeds)
    )
    names = [*(f"{name}.csv" for name in _COMPARISON_TABLES), "tables", "figures", "report.html"]
    destination = output.Destination(
        None if isinstance(out, bool) else out, names, input_paths({"data": data, **options}), overwrite
    )
    output.check(destination)
    division = divide(as_cohort(data, options), seed, split_date)
    cohort, split = division.cohort, division.split
    job = {"data": [division.known.fingerprint, dataclasses.asdict(cohort.rules)], **plan.describe()}
    job |= _encoder_of(cohort)
    with output.output_folder(destination, "compare_medcas", job) as written:
        _log.info("Comparing on %s stays of %s patients.", f"{len(cohort.stays):,}", f"{len(split):,}")
        findings = studies.compare(division, plan, written.scratch, jobs)
        summary = write_comparison(written.results, findings)
    table = results_table(findings).set_index("model")
    table.attrs |= {"folder": written.folder, "summary": summary}
    return table


def workbench(
    data: Data | None = None,
    *,
    model: str = "medcas",
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Workbench:
    """An untrained network with its batches, built from the plain functions. See `fit` for the arguments."""
    method = registry.get_method(model, protocol_of(data, options), settings)
    method = registry.with_training(method, _take_training(options))
    if not isinstance(method, NetworkMethod):
        raise UserError(f"{model} is not a network. Choose MEDCAS, an ablation or a network baseline.")
    cohort = as_cohort(data, options)
    problem = Problem.of(cohort, split_patients(cohort, seed), seed)
    return method.workbench(problem, Kernels(), Layout())


def _encoder_of(cohort: Cohort) -> dict[str, Any]:
    """A job resumes only with the text encoder that it began with."""
    return {"text_encoder": open_encoder(cohort.text_encoder).record} if cohort.text_encoder else {}


def _take_training(options: dict[str, Any]) -> dict[str, Any]:
    """Takes the fields of `Training` out of the options."""
    return {name: value for name in _TRAINING if (value := options.pop(name, None)) is not None}
