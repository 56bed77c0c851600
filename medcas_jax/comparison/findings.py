"""What a comparison found, and the paired differences that its tables are written from."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from medcas_jax.evaluation.bootstrap import Interval, interval
from medcas_jax.evaluation.findings import ROUGH_BELOW
from medcas_jax.evaluation.scores import HEADLINE_DAYS, evaluation_times
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import Division

MAIN = "medcas"
LENGTH_BINS = ("2", "3-5", "6-10", "11-20", "over 20")
_BIN_EDGES = (1, 2, 5, 10, 20)


def is_ablation(name: str) -> bool:
    return name.startswith(f"{MAIN}-")


def lower_is_better(metric: str) -> bool:
    return metric.startswith(("rmse", "brier", "log_loss"))


def length_bins(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
    """Each row's place in `LENGTH_BINS`, by its patient's number of visits in all; -1 for a single visit."""
    patient = cohort.stays["patient"].to_numpy()
    return np.searchsorted(_BIN_EDGES, np.bincount(patient)[patient[rows]]) - 1


class Result(NamedTuple):
    """One method's scores on the test patients.

    Attributes:
        draws: (seeds, 1 + bins, metrics, 1 + resamples): on all patients, and then within each length bin.
        metrics: The metrics' names.
        trials: The `settings` and `validation_loss` of each trial; none if there was nothing to tune.
        chosen: The trial that was best.
    """

    draws: np.ndarray
    metrics: Sequence[str]
    trials: Sequence[Mapping[str, Any]]
    chosen: int


@dataclasses.dataclass(frozen=True, eq=False)
class ComparisonFindings:
    """A finished comparison. All scores are on the same resamples of the same patients.

    Attributes:
        division: What was learned from, and what was tested.
        models: The names that get a row, those that failed too.
        results: By name, the sweeps' points included.
        failures: Why each of the others has no result.
        sweeps: For each swept setting, its values in rising order and the names of their results.
        settings: By name, before tuning.
        seeds: Of the trainings. The first made the split too.
    """

    division: Division
    models: Sequence[str]
    results: Mapping[str, Result]
    failures: Mapping[str, str]
    sweeps: Mapping[str, Mapping[float, str]]
    settings: Mapping[str, Mapping[str, Any]]
    seeds: Sequence[int]

    @property
    def cohort(self) -> Cohort:
        return self.division.cohort

    @property
    def metrics(self) -> Sequence[str]:
        return next(iter(self.results.values())).metrics

    @property
    def num_resamples(self) -> int:
        return next(iter(self.results.values())).draws.shape[-1] - 1

    @property
    def has_main(self) -> bool:
        return MAIN in self.results

    @property
    def is_rough(self) -> bool:
        """Whether too few test patients came back for resampling them to say which method is better."""
        return bool(self.test_patients[1:].sum() < ROUGH_BELOW)

    @property
    def baselines(self) -> list[str]:
        """The models other than MEDCAS and its ablations."""
        return [name for name in self.models if name != MAIN and not is_ablation(name)]

    @property
    def risk_days(self) -> list[float]:
        """30 and 180 days. The horizon stands in for what lies past it."""
        times = evaluation_times(self.cohort.rules)
        return sorted({min(days, float(times[-1])) for days in HEADLINE_DAYS}) if len(times) else []

    @functools.cached_property
    def test_patients(self) -> np.ndarray:
        """How many were scored, with one visit and then in each length bin."""
        patient, rows = self.cohort.stays["patient"].to_numpy(), self.division.test_rows
        one_each = rows[np.unique(patient[rows], return_index=True)[1]]
        return np.bincount(length_bins(self.cohort, one_each) + 1, minlength=1 + len(LENGTH_BINS))

    def value(self, name: str, metric: str, length_bin: int = -1) -> Interval:
        """A metric's mean over the seeds; NaN if the method failed or cannot give it."""
        return interval(self._draws(name, metric, length_bin).mean(axis=0))

    def difference(self, name: str, metric: str, length_bin: int = -1, against: str = MAIN) -> Interval:
        """A method's value less another's, with a paired interval."""
        own, other = (self._draws(which, metric, length_bin).mean(axis=0) for which in (name, against))
        return interval(own - other)

    def standing(self, name: str, metric: str, against: str = MAIN) -> int:
        """1 if a method is better than another beyond chance, -1 if it is worse, and otherwise 0."""
        if self.is_rough:
            return 0
        _, low, high = self.difference(name, metric, against=against)
        return (int(low > 0) - int(high < 0)) * (-1 if lower_is_better(metric) else 1)

    def seed_deviation(self, name: str, metric: str) -> float:
        """The standard deviation over seeds; NaN with one training."""
        values = self._draws(name, metric, -1)[:, 0]
        return float(values.std(ddof=1)) if len(values) > 1 else np.nan

    def giving(self, names: Sequence[str], metrics: Sequence[str]) -> list[str]:
        """Those of the methods that have a value for any of the metrics."""
        return [n for n in names if any(np.isfinite(self._draws(n, metric, -1)[0, 0]) for metric in metrics)]

    def _draws(self, name: str, metric: str, length_bin: int) -> np.ndarray:
        if name not in self.results:
            return np.full((1, 1), np.nan)
        result = self.results[name]
        return result.draws[:, 1 + length_bin, result.metrics.index(metric)]
