"""Scoring a saved run on patients that it did not learn from, and recalibrating it for them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.evaluation import curves, recalibration
from medcas_jax.evaluation.censoring import Waits
from medcas_jax.evaluation.findings import RunFindings, RunInfo
from medcas_jax.evaluation.scores import HEADLINE_DAYS, evaluation_times, risk_at
from medcas_jax.forecast import Forecast
from medcas_jax.inputs.giveaways import giveaways
from medcas_jax.inputs.stays import odd_cells
from medcas_jax.methods.baselines.reference import REFERENCES
from medcas_jax.methods.contract import split_rows
from medcas_jax.methods.registry import ReferenceMethod
from medcas_jax.privacy import format_count
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import Split, split_cohort, split_table
from medcas_jax.runs import reading
from medcas_jax.runs.overlap import stay_digests
from medcas_jax.runs.own_data import as_own, is_in
from medcas_jax.runs.run import RECALIBRATION, Run

FOLDS = 5
FEWEST_READMISSIONS = 20
_SAME_IDS_SHARE = 0.01  # By chance, a stay's id and both days match for far fewer patients than this.


class Sample(NamedTuple):
    """The discharges on which a run can fairly be scored.

    Attributes:
        cohort: The records.
        rows: The discharges.
        split: Each patient's `Split`, if these are the run's own held-out patients.
        notes: Sentences on who was left out.
        is_fitted: Whether the run was recalibrated on them.
    """

    cohort: Cohort
    rows: np.ndarray
    split: np.ndarray | None
    notes: list[str]
    is_fitted: bool = False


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
            external=self.sample.split is None,
            notes=[*giveaways(run.inputs, cohort), *self.notes, *([odd] if odd else [])],
        )
        return RunFindings.of(cohort, self.forecasts, info)

    def remarks(self, with_drift: bool = True) -> list[str]:
        """Sentences for the terminal: on another site's codes and calibration, and on odd inputs."""
        run, cohort = self.run, self.sample.cohort
        is_other_site = with_drift and self.sample.split is None
        first = [*reading.unseen_codes(run, cohort), *_drift(self)] if is_other_site else []
        return [*first, *self.notes, *odd_cells(run.inputs, cohort)]


def held_out(cohort: Cohort, split: np.ndarray) -> Sample:
    """The test patients of a `Split` of each patient."""
    return Sample(cohort, split_rows(cohort, split, Split.TEST), split, [])


def own_sample(run: Run, **options: Any) -> Sample:
    """Reads the run's own data again, from where it was. `options` change how.

    Raises:
        UserError: If that is not known, or the data has moved or changed.
    """
    if "options" not in run.origin:
        raise UserError("This run does not know where its data is. Give the data that it was trained on.")
    saved = run.origin["options"]
    try:
        cohort = reading.read_cohort(run, **{**saved, **options})
    except UserError as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{cause}\nThat was the run's own data. If it has moved, give --data.") from error
    own = as_own(run, cohort, where_it_was=True)
    if own is None:
        raise UserError(
            f"{saved.get('data', cohort.source)} has changed since the run was made. Name it with --data to "
            "score it as it is now, less the patients that the model learned from."
        )
    return _own_patients(run, own)


def sample_of(run: Run, cohort: Cohort, same_ids: bool | None = None) -> Sample:
    """Every patient of the cohort that the run did not learn from.

    Args:
        run: The model.
        cohort: Read under its rules.
        same_ids: Whether an id names the same person here as in the run. By default it does if the two
            have stays in common.

    Raises:
        UserError: If nobody is left.
    """
    if (own := as_own(run, cohort)) is not None:
        return _own_patients(run, own)
    stays, notes = cohort.stays, []
    patient, is_row = stays["patient"].to_numpy(), stays["is_row"].to_numpy()
    is_known = np.zeros(len(stays), bool) if run.stays is None else np.isin(stay_digests(cohort), run.stays)
    if run.split is None:
        is_shared = is_learned = np.isin(patient, patient[is_known])
        if run.stays is None:
            notes.append(
                "The run has no list of its patients, so any that it learned from are scored as new."
            )
    else:
        is_shared = is_in(cohort, run.split["patient_id"])
        is_learned = is_in(cohort, run.split["patient_id"][run.split["split"] != "test"])

    def count(mask: np.ndarray) -> int:
        return len(np.unique(patient[mask]))

    if same_ids is None:
        same_ids = run.stays is None or count(is_known) >= _SAME_IDS_SHARE * count(is_shared)
        if not same_ids and is_learned.any():
            notes.append(
                "Some ids are also those of patients that the model learned from, but the stays differ, so "
                "they are scored as other people. If they are the same people, add --same_ids."
            )
    if same_ids and is_learned.any():
        is_row = is_row & ~is_learned
        notes.append("This data overlaps the model's own. The patients that it learned from are left out.")
    if not is_row.any():
        raise UserError(
            f"{cohort.source} has no discharge of a patient that is new to the model. Give other data."
        )
    return Sample(cohort, np.flatnonzero(is_row), None, notes)


def assess(
    run: Run, sample: Sample, recalibrate: bool = False, origin: Mapping[str, Any] | None = None
) -> Assessment:
    """Forecasts for a sample. If the run is or was recalibrated on it, the forecasts are cross-fitted.

    Args:
        run: The model.
        sample: Who is scored.
        recalibrate: Whether to give back a run that is recalibrated on them.
        origin: For that run: the `options` that loaded them, where known.

    Raises:
        UserError: If there is nothing to recalibrate, or too little to do it on.
    """
    cohort, rows = sample.cohort, sample.rows
    forecasts = _forecast_with_references(run, cohort, rows)
    notes = [*sample.notes, *reading.allowed_changes(run, cohort)]
    if run.origin.get("trained_on", run.origin)["simulated"] and not cohort.simulated:
        notes.insert(0, "The model learned from simulated patients. Train on real ones before any use.")
    if not recalibrate and not sample.is_fitted:
        return Assessment(run, sample, forecasts, notes)
    waits, horizon_days = Waits.of(cohort, rows), run.rules.horizon_days
    if forecasts[run.name].readmitted is None:
        raise UserError(f"This run of {run.name} gives no risks to recalibrate. Drop --recalibrate.")
    if (events := waits.readmitted_by(horizon_days).sum()) < FEWEST_READMISSIONS:
        raise UserError(
            f"{cohort.source} has {events} readmissions to recalibrate on, and {FEWEST_READMISSIONS} "
            "are needed. Give more records."
        )
    raw = dataclasses.replace(run, correction=None).forecast(cohort, rows, curves.grid_days(horizon_days))
    before, after = forecasts[run.name], _cross_fitted(raw, waits, cohort)
    notes.append(
        f"The risks are recalibrated on these patients. For the figures here they were dealt into {FOLDS} "
        "parts, and each part was corrected by what the others showed."
    )
    if recalibrate:
        for days in (days for days in HEADLINE_DAYS if days <= horizon_days):
            old, new = (waits.mean(np.asarray(risk_at(forecast, days))) for forecast in (before, after))
            notes.append(f"Recalibration moved the mean {days:g}-day risk from {old:.1%} to {new:.1%}.")
        run = _recalibrated(run, sample, recalibration.fit(raw, waits), origin or {})
    return Assessment(run, sample, {**forecasts, run.name: after}, notes)


def _forecast_with_references(run: Run, cohort: Cohort, rows: np.ndarray) -> dict[str, Forecast]:
    """The run's forecast, then its references'."""
    times_days = evaluation_times(cohort.rules)
    forecasts = {run.name: run.forecast(cohort, rows, times_days)}
    for kind in (kind for kind in REFERENCES if kind != run.name):
        forecasts[kind] = ReferenceMethod(kind).forecast(
            run.references[kind], run.vocabulary, cohort, rows, times_days
        )
    if not run.vocabulary.names_targets:
        return {name: forecast._replace(group_probs=None) for name, forecast in forecasts.items()}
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


def _own_patients(run: Run, cohort: Cohort) -> Sample:
    """The patients that the run's own report scored, in its own data."""
    stays = cohort.stays
    is_row = stays["is_row"].to_numpy()
    if run.correction is not None:
        if run.split is not None:
            is_row = is_row & is_in(cohort, run.split["patient_id"][run.split["split"] == RECALIBRATION])
        return Sample(cohort, np.flatnonzero(is_row), None, [], is_fitted=True)
    table = run.split
    if table is None:
        table = split_table(*split_cohort(cohort, run.seed, run.origin.get("split_date")))
    split = np.full(len(stays), Split.TRAIN, np.int8)
    for part in (Split.VALIDATION, Split.TEST):
        split[is_in(cohort, table["patient_id"][table["split"] == part.name.lower()])] = part
    rows = np.flatnonzero(is_row & (split == Split.TEST))
    if not len(rows):
        raise UserError("The run's split.csv names no test patient of its data. Restore it, or delete it.")
    return Sample(cohort, rows, split[stays["position"].to_numpy() == 0], [])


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
    return dataclasses.replace(
        run,
        correction=correction,
        profile=run.profile.levelled_on(cohort, sample.rows),
        origin={
            "fingerprint": cohort.fingerprint,
            "source": cohort.source,
            "simulated": cohort.simulated or run.origin["simulated"],
            "trained_on": run.origin.get("trained_on", run.origin),
            **(run.origin if sample.is_fitted or sample.split is not None else {}),
            **origin,
        },
        split=pd.concat([*earlier, used], ignore_index=True),
        stays=np.unique(digests) if run.stays is None else np.union1d(run.stays, digests),
    )
