"""Choosing the discharges on which a run can fairly be scored."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from medcas_jax.errors import UserError
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import Division, Split, divide, end_times, fold_names, fold_patients
from medcas_jax.runs import reading
from medcas_jax.runs.acquaintance import acquaintance, lost_histories
from medcas_jax.runs.own_data import is_in, is_own
from medcas_jax.runs.run import RECALIBRATION, Run
from medcas_jax.runs.window import SECOND, Window, day_of


class Sample(NamedTuple):
    """The discharges on which a run can fairly be scored.

    Attributes:
        cohort: The records.
        rows: The discharges, in rising order.
        split: Each stay's `Split`, if these are the run's own held-out discharges.
        notes: Sentences on who was left out.
        window: The dates and diagnoses that they were chosen by, whether asked for or by default.
        fitted_rows: The discharges that the run was recalibrated on, if these are among them.
        learned_before: Up to when the discharges of the run's own patients were left out, if any were.
        folds: Each stay's fold, if these are the patients of a run with folds.
    """

    cohort: Cohort
    rows: np.ndarray
    split: np.ndarray | None
    notes: list[str]
    window: Window = Window()
    fitted_rows: np.ndarray | None = None
    learned_before: np.datetime64 | None = None
    folds: np.ndarray | None = None

    @property
    def is_own(self) -> bool:
        """Whether these are the discharges that training held out, at once or fold by fold."""
        return self.split is not None or self.folds is not None

    @property
    def is_fitted(self) -> bool:
        return self.fitted_rows is not None

    def describe(self) -> dict[str, str]:
        """What a run that is recalibrated on these discharges keeps, to find them again."""
        times = {
            "since": self.window.since,
            "until": self.window.until,
            "learned_before": self.learned_before,
        }
        return {name: str(time) for name, time in times.items() if time is not None}


def held_out(division: Division) -> Sample:
    """The test discharges of a training."""
    return Sample(division.cohort, division.test_rows, division.parts, [], Window(since=division.date))


def out_of_fold(cohort: Cohort, folds: np.ndarray) -> Sample:
    """Every discharge, given each stay's fold."""
    return Sample(cohort, np.flatnonzero(cohort.stays["is_row"]), None, [], folds=folds)


def in_common(first: Sample, second: Sample) -> tuple[Sample, Sample]:
    """Two runs' samples of the same records, cut down to the discharges that both have.

    Raises:
        UserError: If none is left.
    """
    if not len(rows := np.intersect1d(first.rows, second.rows)):
        raise UserError(
            f"{first.cohort.source} has no discharge that is new to both runs. Give a later extract."
        )
    starts = [one.window.since for one in (first, second) if one.window.since is not None]
    note = ["Only the discharges that neither run learned from are scored."] * (len(rows) < len(first.rows))
    window = first.window._replace(since=max(starts, default=None))
    return first._replace(rows=rows, window=window, notes=note or first.notes), second._replace(rows=rows)


def own_cohort(run: Run, **options: Any) -> Cohort:
    """Reads the run's own data again, from where it was. `options` change how.

    Raises:
        UserError: If that is not known, or the data has moved.
    """
    if "options" not in run.origin:
        raise UserError("This run does not know where its data is. Give the data that it was trained on.")
    try:
        return reading.read_cohort(run, **{**run.origin["options"], **options})
    except UserError as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{cause}\nThat was the run's own data. If it has moved, give --data.") from error


def own_sample(run: Run, window: Window = Window(), **options: Any) -> Sample:  # noqa: B008
    """The run's held-out discharges, in its `own_cohort`.

    Raises:
        UserError: If the data has moved or changed.
    """
    cohort = own_cohort(run, **options)
    if is_own(run, cohort, where_it_was=True):
        return _within(run, _own_discharges(run, cohort), window)
    if run.origin.get("earlier_rules") and run.origin.get("split_date"):  # Its fingerprint is of a part.
        return sample_of(run, cohort, window=window)
    raise UserError(
        f"{run.origin['options'].get('data', cohort.source)} has changed since the run was made. Name it "
        "with --data to score it as it is now, less what the model learned from."
    )


def sample_of(
    run: Run,
    cohort: Cohort,
    same_ids: bool | None = None,
    window: Window = Window(),  # noqa: B008
) -> Sample:
    """The discharges in the window that the run did not learn from.

    In a later extract of the run's own hospital, the window by default begins where the run's data ended.

    Args:
        run: The model.
        cohort: Read under its rules.
        same_ids: Whether an id names the same person here as in the run. By default it does if the two
            have stays in common.
        window: What the user asked for.

    Raises:
        UserError: If none is left, or the run's patients have lost their earlier stays.
    """
    known = acquaintance(run, cohort, same_ids)
    is_same = cohort.fingerprint == run.origin["fingerprint"]
    if is_own(run, cohort) and (is_same or known.since is None):
        return _within(run, _own_discharges(run, cohort), window)
    if lost := lost_histories(run, cohort, same_ids):
        raise UserError(f"{lost}\nIf the same ids name other people here, add --nosame_ids.")
    notes = known.notes
    if known.since is not None and window.since is None:
        ended = f"The model's data ended on {day_of(known.since - SECOND)}"
        if window.until is not None and window.until < known.since:
            raise UserError(f"{ended}, after --until. Give a later date, or add --since.")
        window = window._replace(since=known.since)
        notes.append(f"{ended}. Every discharge after that is scored, with all earlier records as history.")
    is_asked = _asked(cohort, window)
    if (is_asked & known.is_learned).any():
        notes.append("This data overlaps the model's own. The discharges that it learned from are left out.")
    if not len(rows := np.flatnonzero(is_asked & ~known.is_learned)):
        raise UserError(
            f"{cohort.source} has no discharge{window.describe()} that is new to the model. Give other data."
        )
    return Sample(cohort, rows, None, notes, window, learned_before=known.end)


def _asked(cohort: Cohort, window: Window) -> np.ndarray:
    is_asked = cohort.stays["is_row"].to_numpy() & window.holds(cohort)
    if not is_asked.any():
        raise UserError(f"{cohort.source} has no discharge{window.describe()}. Widen the choice.")
    return is_asked


def _within(run: Run, own: Sample, window: Window) -> Sample:
    """The part of the run's own sample that is in the window, or else what follows its recalibration."""
    if window == Window():
        return own
    is_asked, end = _asked(own.cohort, window), run.data_end
    if own.is_fitted and window.since is not None and end is not None and window.since >= end:
        return Sample(own.cohort, np.flatnonzero(is_asked), None, [], window)
    if not len(rows := own.rows[is_asked[own.rows]]):
        raise UserError(f"The model learned from every discharge{window.describe()}. Widen the choice.")
    starts = [time for time in (window.since, own.window.since) if time is not None]
    ends = [time for time in (window.until, own.window.until) if time is not None]
    return own._replace(
        rows=rows, window=window._replace(since=max(starts, default=None), until=min(ends, default=None))
    )


def _own_discharges(run: Run, cohort: Cohort) -> Sample:
    """The discharges that the run's own report scored, in its own data."""
    if run.correction is not None:
        sample = _recalibrated_on(run, cohort, run.origin.get("chosen", {}))
        is_folded = run.other_folds and cohort.fingerprint == run.origin["trained_on"]["fingerprint"]
        return sample._replace(folds=_folds(run, cohort)) if is_folded else sample
    if run.other_folds:
        return out_of_fold(cohort, _folds(run, cohort))
    if run.split is None or run.origin.get("split_date"):
        return held_out(divide(cohort, run.seed, run.origin.get("split_date")))
    parts = np.full(len(cohort.stays), Split.TRAIN, np.int8)
    for part in (Split.VALIDATION, Split.TEST):
        parts[is_in(cohort, run.split["patient_id"][run.split["split"] == part.name.lower()])] = part
    sample = held_out(Division.by_patient(cohort, parts[cohort.stays["position"].to_numpy() == 0]))
    if not len(sample.rows):
        raise UserError("The run's split.csv names no test patient of its data. Restore it, or delete it.")
    return sample


def _folds(run: Run, cohort: Cohort) -> np.ndarray:
    """Each stay's fold, in the run's own data."""
    count = len(run.members)
    if run.split is None:
        return fold_patients(cohort, count, run.seed)[cohort.stays["patient"].to_numpy()]
    ids, part = run.split["patient_id"], run.split["split"]
    return np.argmax([is_in(cohort, ids[part == name]) for name in fold_names(count)], axis=0)


def _recalibrated_on(run: Run, cohort: Cohort, chosen: Mapping[str, str]) -> Sample:
    times = {name: np.datetime64(time) for name, time in chosen.items()}
    window, learned_before = Window(times.get("since"), times.get("until")), times.get("learned_before")
    is_used = _asked(cohort, window)
    if run.split is not None:
        ids, part = run.split["patient_id"], run.split["split"]
        is_used &= is_in(cohort, ids[part == RECALIBRATION])
        if learned_before is not None:
            is_learned = is_in(cohort, ids[~part.isin(["test", RECALIBRATION])])
            is_used &= ~(is_learned & (end_times(cohort) < learned_before))
    rows = np.flatnonzero(is_used)
    return Sample(cohort, rows, None, [], window, rows, learned_before)
