"""What the sections of a model's report are written from."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from medcas_jax.evaluation.bootstrap import Interval, Resamples
from medcas_jax.evaluation.censoring import Status, Waits
from medcas_jax.evaluation.inputs import CODED, UNCODED, Succession
from medcas_jax.evaluation.scores import (
    HEADLINE_DAYS,
    Scores,
    evaluation_times,
    resample_rows,
    risk_at,
    score_resamples,
)
from medcas_jax.forecast import Forecast
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.privacy import hidden_cells, is_small
from medcas_jax.records.schema import Cohort, Outcome

# With fewer patients, readmissions or non-readmissions than this, figures are marked as rough.
ROUGH_BELOW = 50
LOGISTIC, AGAINST = "logistic", "against"
"""The names of the fitted reference, and of a second run that is scored beside the first."""
LOGISTIC_ROWS = 40_000
"""About the most discharges that the fitted reference learns from, so that it takes a few seconds."""
_LABELS = {
    LOGISTIC: "Logistic regression",
    AGAINST: "The other run",
    "medcas": "MEDCAS",
    "lace": "LACE",
    "constant": "Constant",
    "frequent": "Most frequent",
    "repeat": "Repeat the history",
}


@dataclasses.dataclass(frozen=True)
class RunInfo:
    """What a report says of the run that made the model.

    Attributes:
        model: Its name.
        settings: JSON values, nested or not. They are shown, so they hold no patient's id.
        epochs: How many were trained.
        steps: How many updates were made.
        best_epoch: The one that was kept, counted from 1.
        time_epoch: The one that was kept for the wait, where `best_epoch` is for the groups alone.
        curves: A value an epoch, by name. Names that differ only in `train` or `validation` share a chart.
        unseen_codes: How many distinct codes of the scored stays the model does not know.
        unseen_occurrences: How often those codes occur, counting each once a stay.
        external: Whether these are another site's or a later extract's, not the run's own held-out ones.
        recalibrated: Whether the model's risks were corrected after training. Its references' never are.
        folds: How many there are, if each discharge is forecast by the one that left its patient out.
        since: The start of the window that the scored discharges were chosen by, if it has one.
        until: Its last moment, likewise.
        chosen: Words that follow `discharges` to say which, like ` since 2023-01-01`.
        is_chosen: Which of the cohort's stays that choice takes in, whether they are scored or not.
        notes: What the reader must know first. They stand in boxes at the top of the report.
        vocabulary: The model's, if it reads events or notes.
    """

    model: str
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    epochs: int = 0
    steps: int = 0
    best_epoch: int | None = None
    time_epoch: int | None = None
    curves: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)
    unseen_codes: int = 0
    unseen_occurrences: int = 0
    external: bool = False
    recalibrated: bool = False
    folds: int = 0
    since: np.datetime64 | None = None
    until: np.datetime64 | None = None
    chosen: str = ""
    is_chosen: np.ndarray | bool = True
    notes: Sequence[str] = ()
    vocabulary: Vocabulary | None = None


def method_label(name: str) -> str:
    return _LABELS.get(name, name)


@dataclasses.dataclass(frozen=True, eq=False)
class RunFindings:
    """Forecasts and scores on the same rows and resamples, by method. The first method is the model.

    Where there are any, `steps` are the scores of regressions on codes, then events, then notes, and `coding`
    the model's with each stay coded and then uncoded.
    """

    cohort: Cohort
    info: RunInfo
    forecasts: Mapping[str, Forecast]
    scores: Mapping[str, Scores]
    resamples: Resamples
    steps: Succession | None = None
    coding: Succession | None = None

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        forecasts: Mapping[str, Forecast],
        info: RunInfo,
        steps: Mapping[str, Forecast] | None = None,
        uncoded: Forecast | None = None,
    ) -> RunFindings:
        """Scores forecasts that are all for the same rows: the model's first, then its references'."""
        rows = next(iter(forecasts.values())).rows
        if not all(np.array_equal(forecast.rows, rows) for forecast in forecasts.values()):
            raise ValueError("The forecasts must be for the same rows, in the same order.")
        resamples = resample_rows(cohort, rows)
        scores = {name: score_resamples(cohort, one, resamples) for name, one in forecasts.items()}
        states = {} if uncoded is None else {CODED: next(iter(forecasts.values())), UNCODED: uncoded}
        successions = (Succession.of(cohort, one, resamples) for one in (steps or {}, states))
        return cls(cohort, info, forecasts, scores, resamples, *successions)

    @property
    def model(self) -> str:
        return next(iter(self.forecasts))

    @property
    def rows(self) -> np.ndarray:
        return self.forecasts[self.model].rows

    @property
    def unit(self) -> str:
        return self.cohort.rules.traits.unit

    @property
    def num_patients(self) -> int:
        return len(self.resamples.counts)

    @property
    def gives_risks(self) -> bool:
        risks = self.forecasts[self.model].readmitted
        return risks is not None and bool(np.isfinite(risks).all())

    @functools.cached_property
    def waits(self) -> Waits:
        return Waits.of(self.cohort, self.rows)

    @functools.cached_property
    def statuses(self) -> dict[float, Status]:
        """By each time at which the model's risks can be scored."""
        if not self.gives_risks:
            return {}
        statuses = {float(time): self.waits.status_at(time) for time in evaluation_times(self.cohort.rules)}
        return {time: status for time, status in statuses.items() if status.weights.any()}

    @property
    def main_times(self) -> list[float]:
        """30 and 180 days. The longest time stands in for what lies past it."""
        last = max(self.statuses, default=0)
        return sorted({min(time, last) for time in HEADLINE_DAYS} & self.statuses.keys())

    @functools.cached_property
    def open_times(self) -> list[float]:
        """The times whose observed risk gives away no small count, alone or less another's."""
        shown, known_counts = [], [0, len(self.rows)]
        for time in dict.fromkeys([*self.main_times, *self.statuses]):
            cases = int(self.statuses[time].readmitted.sum())
            if time not in self._hidden_in_table_one and not is_small(
                len(self.rows), *(abs(cases - count) for count in known_counts)
            ):
                shown.append(time)
                known_counts.append(cases)
        return sorted(shown)

    @functools.cached_property
    def _hidden_in_table_one(self) -> set[float]:
        """The times whose readmissions Table 1 hides, to cover a small count of another outcome."""
        horizon, (days, outcome, _) = self.cohort.rules.horizon_days, self.waits
        times = (min(HEADLINE_DAYS[0], horizon), horizon)
        ends = [
            *map(self.waits.readmitted_by, times),
            (outcome == Outcome.DIED) & (days <= horizon),
            days >= horizon,
        ]
        hidden = hidden_cells(np.bincount(np.select(ends, range(len(ends)), len(ends)), minlength=len(ends)))
        return {time for time, hide in zip(times, hidden, strict=False) if hide}

    def risks(self, time_days: float) -> dict[str, np.ndarray]:
        """Returns the model's risks, then those of each reference that tells discharges apart.

        The constant never does, although each fold has its own.
        """
        risks = {name: risk_at(forecast, time_days) for name, forecast in self.forecasts.items()}
        return {
            name: risk
            for name, risk in risks.items()
            if risk is not None and (name == self.model or (name != "constant" and np.ptp(risk) > 0))
        }

    def giving(self, *metrics: str) -> list[str]:
        """Returns the methods that have a value for any of the metrics."""
        return [
            name
            for name, scores in self.scores.items()
            if any(np.isfinite(scores.draws[metric][0]) for metric in metrics)
        ]

    def gain(self, metric: str, reference: str) -> Interval:
        """Returns the model's value less a reference's, with a paired interval."""
        return (self.scores[self.model] - self.scores[reference])[metric]
