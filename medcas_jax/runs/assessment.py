"""Scoring a saved run on discharges that it did not learn from, and recalibrating it for them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.evaluation import curves, recalibration
from medcas_jax.evaluation.censoring import Waits
from medcas_jax.evaluation.findings import AGAINST, RunFindings, RunInfo
from medcas_jax.evaluation.scores import HEADLINE_DAYS, evaluation_times, risk_at
from medcas_jax.forecast import Forecast
from medcas_jax.inputs.giveaways import giveaways
from medcas_jax.inputs.stays import odd_cells
from medcas_jax.privacy import format_count
from medcas_jax.records.schema import Cohort
from medcas_jax.runs import pooling, reading
from medcas_jax.runs.overlap import stay_digests
from medcas_jax.runs.references import STEPS, forecast_references, reads_record
from medcas_jax.runs.run import RECALIBRATION, Run, origin_of_cohort
from medcas_jax.runs.samples import Sample
from medcas_jax.runs.steps import forecast_steps
from medcas_jax.runs.uncoded import uncoded_risks
from medcas_jax.runs.window import SECOND

FOLDS = 5
FEWEST_READMISSIONS = 20
_OUTCOME_RULES = {
    "protocol": "preset",
    "horizon_days": "horizon_days",
    "targets": "targets",
    "unplanned_only": "unplanned",
    "planned_types": "planned_types",
    "cms_lists": "cms_tables",
}


class Assessment(NamedTuple):
    """A run, and its forecasts and its references' for a sample, made without the sample's outcomes."""

    run: Run
    sample: Sample
    forecasts: dict[str, Forecast]
    notes: list[str]

    def findings(self) -> RunFindings:
        """The scores, and what a report says of the run."""
        run, cohort = self.run, self.sample.cohort
        unseen_codes, unseen_occurrences = run.unseen_codes(cohort, self.sample.rows)
        odd = " ".join(odd_cells(run.inputs, cohort, format_count))
        info = RunInfo(
            model=run.name,
            settings={**dataclasses.asdict(run.method), "seed": run.seed},
            **dataclasses.asdict(run.history),
            unseen_codes=unseen_codes,
            unseen_occurrences=unseen_occurrences,
            external=not self.sample.is_own,
            recalibrated=run.correction is not None,
            folds=0 if self.sample.folds is None else len(run.members),
            since=self.sample.window.since,
            until=self.sample.window.until,
            chosen=self.sample.window.describe(),
            is_chosen=self.sample.window.holds(cohort),
            notes=[*giveaways(run.inputs, cohort), *self.notes, *([odd] if odd else [])],
            vocabulary=run.vocabulary if STEPS in run.references else None,
        )
        return RunFindings.of(cohort, self.forecasts, info, _steps(run, self.sample), self._uncoded())

    def _uncoded(self) -> Forecast | None:
        """Not for the discharges that the run was recalibrated on, where it would be in-sample."""
        run, sample, coded = self.run, self.sample, self.forecasts[self.run.name]
        if coded.readmitted is None or sample.is_fitted or not reads_record(run.method):
            return None
        if sample.folds is None:
            return uncoded_risks(run, sample.cohort, coded)
        shares = (
            (one, np.searchsorted(sample.rows, rows)) for one, rows in _shares(run, sample, sample.rows)
        )
        return pooling.joined([uncoded_risks(one, sample.cohort, coded.take(own)) for one, own in shares])

    def remarks(self, with_drift: bool = True) -> list[str]:
        """Sentences for the terminal: on another site's codes and calibration, and on odd inputs."""
        run, cohort = self.run, self.sample.cohort
        is_other_site = with_drift and not self.sample.is_own
        first = [*reading.unseen_codes(run, cohort), *_drift(self)] if is_other_site else []
        return [*first, *self.notes, *odd_cells(run.inputs, cohort)]


def assess(
    run: Run,
    sample: Sample,
    recalibrate: bool = False,
    origin: Mapping[str, Any] | None = None,
    forecast: Forecast | None = None,
) -> Assessment:
    """Forecasts for a sample. If the run is or was recalibrated on it, the forecasts are cross-fitted.

    Args:
        run: The model.
        sample: Who is scored.
        recalibrate: Whether to give back a run that is recalibrated on them.
        origin: For that run: the `options` that loaded them, where known.
        forecast: The run's `sample_forecast`, if that is already made.

    Raises:
        UserError: If there is nothing to recalibrate, or too little to do it on.
    """
    cohort, rows = sample.cohort, sample.rows
    forecasts = _with_references(run, sample, forecast or sample_forecast(run, sample))
    notes = [*sample.notes, *reading.allowed_changes(run, cohort)]
    if run.origin.get("trained_on", run.origin)["simulated"] and not cohort.simulated:
        notes.insert(0, "The model learned from simulated patients. Train on real ones before any use.")
    if not recalibrate and not sample.is_fitted:
        return Assessment(run, sample, forecasts, notes)
    fitted_rows = rows if recalibrate or sample.fitted_rows is None else sample.fitted_rows
    waits, horizon_days = Waits.of(cohort, fitted_rows), run.rules.horizon_days
    if forecasts[run.name].readmitted is None:
        raise UserError(f"This run of {run.name} gives no risks to recalibrate. Drop --recalibrate.")
    if (events := waits.readmitted_by(horizon_days).sum()) < FEWEST_READMISSIONS:
        raise UserError(
            f"{cohort.source} has {events} readmissions to recalibrate on, and {FEWEST_READMISSIONS} "
            "are needed. Give more records."
        )
    uncorrected = dataclasses.replace(run, correction=None)
    raw = fair_forecast(uncorrected, sample, fitted_rows, curves.grid_days(horizon_days))
    corrected = _cross_fitted(raw, waits, cohort)
    before, after = forecasts[run.name], corrected.take(np.searchsorted(fitted_rows, rows))
    notes.append(
        f"The risks are recalibrated on these patients. For the figures here they were dealt into {FOLDS} "
        "parts, and each part was corrected by what the others showed."
    )
    if recalibrate:
        for days in (days for days in HEADLINE_DAYS if days <= horizon_days):
            old, new = (waits.mean(np.asarray(risk_at(forecast, days))) for forecast in (before, after))
            notes.append(f"Recalibration moved the mean {days:g}-day risk from {old:.1%} to {new:.1%}.")
        run = _recalibrated(run, sample, recalibration.fit(raw, waits), origin or {})
        sample = sample._replace(fitted_rows=rows)
    return Assessment(run, sample, {**forecasts, run.name: after}, notes)


def beside(first: Assessment, second: Assessment) -> Assessment:
    """The first, with the second's forecast for the same discharges among its references."""
    changes = [f"The other run: {note}" for note in reading.allowed_changes(second.run, second.sample.cohort)]
    forecasts = {**first.forecasts, AGAINST: second.forecasts[second.run.name]}
    return first._replace(forecasts=forecasts, notes=[*first.notes, *changes])


def require_same_outcome(first: Run, second: Run) -> None:
    """Refuses two runs whose forecasts are of different things."""
    for name, flag in _OUTCOME_RULES.items():
        if getattr(first.rules, name) != getattr(second.rules, name):
            raise UserError(
                f"The two runs differ in --{flag}, so they forecast different things. Give --against a run "
                "that was trained with the same."
            )


def sample_forecast(run: Run, sample: Sample) -> Forecast:
    """The forecast that is scored."""
    return fair_forecast(run, sample, sample.rows, evaluation_times(run.rules))


def fair_forecast(run: Run, sample: Sample, rows: np.ndarray, times_days: np.ndarray) -> Forecast:
    """The run's forecast. For its own patients, a run with folds uses only the fold that left each out."""
    if sample.folds is None:
        return run.forecast(sample.cohort, rows, times_days)
    return pooling.joined(
        [one.forecast(sample.cohort, own, times_days) for one, own in _shares(run, sample, rows)]
    )


def _shares(run: Run, sample: Sample, rows: np.ndarray) -> list[tuple[Run, np.ndarray]]:
    """Each fold's model, with those of the rows that it may forecast."""
    shares = [
        (member, rows if sample.folds is None else rows[sample.folds[rows] == fold])
        for fold, member in enumerate(run.members)
    ]
    return [(member, own) for member, own in shares if len(own)]


def _pooled(sample: Sample, by_fold: list[dict[str, Forecast]]) -> dict[str, Forecast]:
    """The forecasts that every one of the `_shares` has, as one of each."""
    pool = pooling.mean if sample.folds is None else pooling.joined
    names = [name for name in by_fold[0] if all(name in one for one in by_fold)]
    return {name: pool([one[name] for one in by_fold]) for name in names}


def _steps(run: Run, sample: Sample) -> dict[str, Forecast]:
    if not all(STEPS in one.references for one in run.members):
        return {}
    times_days = evaluation_times(run.rules)
    by_fold = [
        forecast_steps(one.references[STEPS], one.vocabulary, sample.cohort, rows, times_days)
        for one, rows in _shares(run, sample, sample.rows)
    ]
    return _pooled(sample, by_fold)


def _with_references(run: Run, sample: Sample, own: Forecast) -> dict[str, Forecast]:
    """The run's forecast, then its references'."""
    cohort, times_days = sample.cohort, evaluation_times(run.rules)
    forecasts, with_principal = {run.name: own}, own.principal_probs is not None
    by_fold = [
        forecast_references(one.references, one.vocabulary, cohort, rows, times_days, with_principal)
        for one, rows in _shares(run, sample, sample.rows)
    ]
    forecasts |= {name: one for name, one in _pooled(sample, by_fold).items() if name != run.name}
    if not run.vocabulary.names_targets:
        return {
            name: forecast._replace(group_probs=None, principal_probs=None)
            for name, forecast in forecasts.items()
        }
    return forecasts


def _drift(assessment: Assessment) -> list[str]:
    """Sentences that set the mean risks beside the Aalen-Johansen estimates."""
    forecast = assessment.forecasts[assessment.run.name]
    waits, sentences = Waits.of(assessment.sample.cohort, forecast.rows), []
    for days in forecast.times_days:
        if (risks := risk_at(forecast, days)) is not None and waits.status_at(days).weights.any():
            observed = waits.aalen_johansen(np.array([days]))[0]
            sentences.append(
                f"Calibration at {days:g} days: {waits.mean(risks):.1%} expected, {observed:.1%} observed."
            )
    return sentences


def _cross_fitted(raw: Forecast, waits: Waits, cohort: Cohort) -> Forecast:
    """Corrects each patient's risks by a recalibration that was fitted on other patients."""
    ids, patient = np.unique(cohort.stays["patient"].to_numpy()[raw.rows], return_inverse=True)
    fold = (np.random.default_rng(0).permutation(len(ids)) % FOLDS)[patient]
    readmitted = np.array(raw.readmitted, float)
    died = None if raw.died is None else np.array(raw.died, float)

    def risks_of(keep: np.ndarray) -> Forecast:
        dying = None if raw.died is None else raw.died[keep]
        return raw._replace(rows=raw.rows[keep], readmitted=np.asarray(raw.readmitted)[keep], died=dying)

    if len(ids) < FOLDS:
        raise UserError(f"{cohort.source} has too few patients to recalibrate on. Give more records.")
    for is_held in (fold == part for part in range(FOLDS)):
        correction = recalibration.fit(risks_of(~is_held), waits.subset(~is_held))
        corrected = recalibration.apply(correction, risks_of(is_held))
        readmitted[is_held] = corrected.readmitted
        if died is not None:
            died[is_held] = corrected.died
    joined = curves.Curves(raw._replace(readmitted=readmitted, died=died))
    return joined.read(evaluation_times(cohort.rules))


def _recalibrated(
    run: Run, sample: Sample, correction: recalibration.Correction, origin: Mapping[str, Any]
) -> Run:
    """The run with the sample as its own data. It still knows the patients that it learned from before."""
    cohort = sample.cohort
    used = pd.DataFrame(
        {"patient_id": cohort.stays["patient_id"].iloc[sample.rows].unique(), "split": RECALIBRATION}
    )
    earlier = [] if run.split is None else [run.split[run.split["split"] != RECALIBRATION]]
    digests = stay_digests(cohort)
    until, is_own = sample.window.until, sample.is_fitted or sample.is_own
    own = {"options": run.origin["options"]} if is_own and "options" in run.origin else {}
    found = origin_of_cohort(cohort, None if until is None else until + SECOND)
    if found["data_end"] and run.data_end is not None and (is_own or sample.learned_before is not None):
        found["data_end"] = max(found["data_end"], str(run.data_end))
    return dataclasses.replace(
        run,
        correction=correction,
        profile=run.profile.levelled_on(cohort, sample.rows),
        origin={
            **found,
            "simulated": cohort.simulated or run.origin["simulated"],
            "trained_on": run.origin.get("trained_on", run.origin),
            "chosen": sample.describe(),
            **own,
            **origin,
        },
        split=pd.concat([*earlier, used], ignore_index=True),
        stays=np.unique(digests) if run.stays is None else np.union1d(run.stays, digests),
    )
