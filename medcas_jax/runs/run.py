"""A trained model with all that prediction needs, and training one."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.evaluation import curves, recalibration
from medcas_jax.evaluation.profile import Profile
from medcas_jax.forecast import Forecast
from medcas_jax.inputs.columns import Input
from medcas_jax.inputs.giveaways import giveaways
from medcas_jax.inputs.shared_text import shareable_custom_groups
from medcas_jax.inputs.stays import odd_cells
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.methods.contract import Method, Params, Problem
from medcas_jax.methods.neural.network_method import NetworkMethod
from medcas_jax.methods.registry import CountsMethod
from medcas_jax.records.options import CohortRules
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import split_table
from medcas_jax.runs import pooling
from medcas_jax.runs.overlap import stay_digests
from medcas_jax.runs.references import fit_references
from medcas_jax.runs.window import data_end
from medcas_jax.tables import dates
from medcas_jax.training.loop import History

_log = logging.getLogger(__name__)

RECALIBRATION = "recalibration"
"""The `split` of the patients that a run was recalibrated on."""


class Outlook(NamedTuple):
    """A forecast and, from a model with a cascade, the (N, lags) share of each visit so far, latest first."""

    forecast: Forecast
    attention: np.ndarray | None


class Fold(NamedTuple):
    """What was learned without one fold of the patients."""

    params: Params
    references: Mapping[str, Params]
    vocabulary: Vocabulary


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A trained model.

    Attributes:
        name: The method's name.
        method: Its settings.
        params: What it learned.
        references: What the simple forecasts that stand beside it learned, by name.
        vocabulary: The codes, groups and inputs that it knows.
        rules: The cohort rules that it was trained under. Other data is read under them too.
        custom_groups: The user's own grouping of codes, as far as it is nobody's own text.
        history: How training went.
        seed: Of the split and the training.
        origin: Of the training data: its `fingerprint`, `source`, whether it is `simulated`, and where known
            the `options` that loaded it, the `split_date`, the `data_end`, and the `records_end`, which is
            later if a date kept some back. If `earlier_rules`, the fingerprint is of cohort rules that have
            since changed.
        split: `patient_id` and `split`. A run that is shared without `split.csv` has none.
        stays: The sorted `stay_digests` of the data that it learned from, to know it in another extract.
        correction: What recalibrates its risks for another site, if anything.
        private_groups: The rest of the user's grouping. A run that is shared without `source.json` has none.
        profile: What later data is held against.
        other_folds: With folds, all but the first, whose are the fields above. A forecast is the mean of all.
    """

    name: str
    method: Method
    params: Params
    references: Mapping[str, Params]
    vocabulary: Vocabulary
    rules: CohortRules
    custom_groups: Mapping[str, tuple[str, str]]
    history: History
    seed: int
    origin: Mapping[str, Any]
    split: pd.DataFrame | None
    stays: np.ndarray | None = None
    correction: recalibration.Correction | None = None
    private_groups: Mapping[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    profile: Profile = dataclasses.field(default_factory=Profile)
    other_folds: tuple[Fold, ...] = ()

    @property
    def members(self) -> list[Run]:
        """Each fold's model as a run of its own. Without folds there is one."""
        first = dataclasses.replace(self, other_folds=())
        return [first, *(dataclasses.replace(first, **fold._asdict()) for fold in self.other_folds)]

    @property
    def inputs(self) -> list[Input]:
        """What it reads beside codes and gaps. Under the paper's protocol, only count baselines read any."""
        reads_any = self.rules.traits.reads_inputs or isinstance(self.method, CountsMethod)
        return self.vocabulary.inputs if reads_any else []

    @functools.cached_property
    def data_end(self) -> np.datetime64 | None:
        """From when no discharge was learned from or recalibrated on, if the run knows."""
        return _data_end(self.origin)

    @property
    def trained_end(self) -> np.datetime64 | None:
        """As `data_end`, for the training alone."""
        return _data_end(self.origin.get("trained_on", self.origin))

    @property
    def has_cascade(self) -> bool:
        return getattr(getattr(self.method, "network", None), "cascade", "none") != "none"

    def forecast(self, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray) -> Forecast:
        """The forecast of `look_ahead`, from the discharge."""
        return self.look_ahead(cohort, rows, np.asarray(times_days, float)).forecast

    def look_ahead(
        self,
        cohort: Cohort,
        rows: np.ndarray,
        times_days: np.ndarray,
        elapsed_days: np.ndarray | None = None,
        *,
        attend: bool = False,
        with_groups: bool = True,
    ) -> Outlook:
        """Forecasts from one or more `rows`. Risks past the horizon are those at the horizon.

        Args:
            cohort: Records read under this run's rules.
            rows: (N,) stays.
            times_days: (K,) when the risks are wanted.
            elapsed_days: (N,) how long each patient has been at home. Times and waits count from then.
            attend: Whether the attention is wanted.
            with_groups: If not, the next visit's groups may be left out, to save time.
        """
        horizon_days = self.rules.horizon_days
        is_curved = elapsed_days is not None or self.correction is not None
        asked_days = curves.grid_days(horizon_days) if is_curved else np.minimum(times_days, horizon_days)
        forecasts, attentions = zip(
            *(one._raw(cohort, rows, asked_days, attend, with_groups) for one in self.members), strict=True
        )
        forecast, attention = (
            pooling.mean(forecasts),
            None if attentions[0] is None else np.mean(attentions, axis=0),
        )
        if self.correction is not None:
            forecast = recalibration.apply(self.correction, forecast)
        if is_curved and forecast.readmitted is not None:
            forecast = curves.Curves(forecast).read(times_days, 0.0 if elapsed_days is None else elapsed_days)
        elif elapsed_days is not None:  # Without risks, a wait from discharge cannot be brought up to date.
            forecast = forecast._replace(expected_days=None, mean_log_days=None)
        return Outlook(forecast._replace(times_days=times_days), attention)

    def _raw(
        self, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray, attend: bool, with_groups: bool
    ) -> Outlook:
        method, known = self.method, (self.vocabulary, cohort, rows)
        if not isinstance(method, NetworkMethod):
            return Outlook(method.forecast(self.params, *known, times_days), None)
        internals = ("ancestors",) if attend and self.has_cascade else ()
        outputs = method.outputs(self.params, *known, internals, with_groups=with_groups)
        return Outlook(method.summarise(outputs, *known, times_days), outputs.internals.get("ancestors"))

    def unseen_codes(self, cohort: Cohort, stays: np.ndarray | slice = slice(None)) -> tuple[int, int]:
        """How many distinct codes of these stays the model does not know, and how often they occur."""
        codes = cohort.codes[stays].indices
        is_unknown = np.all([one.vocabulary.code_ids(cohort) < 0 for one in self.members], axis=0)
        codes = codes[is_unknown[codes]]
        return len(np.unique(codes)), len(codes)


def origin_of_cohort(cohort: Cohort, cut: np.datetime64 | None = None) -> dict[str, Any]:
    """What `Run.origin` says of the records themselves, if they were used up to `cut`."""
    end = data_end(cohort)
    return {
        "fingerprint": cohort.fingerprint,
        "source": cohort.source,
        "simulated": cohort.simulated,
        "records_end": None if end is None else str(end),
        "data_end": None if end is None else str(end if cut is None else min(end, cut)),
    }


def _data_end(origin: Mapping[str, Any]) -> np.datetime64 | None:
    end = origin.get("data_end") or origin.get("split_date")  # Format 1 has only the latter.
    return None if end is None else np.datetime64(dates.read_time(end, "The run's date"), "s")


def fit_run(
    name: str,
    method: Method,
    cohort: Cohort,
    split: np.ndarray,
    seed: int,
    scratch: Path | None = None,
    origin: Mapping[str, Any] | None = None,
    warn: bool = True,
) -> Run:
    """Trains a method on the patients that `split` does not hold out. `warn` names odd inputs."""
    problem = Problem.of(cohort, split, seed)
    inputs = problem.vocabulary.inputs
    for sentence in (*giveaways(inputs, cohort), *odd_cells(inputs, cohort)) if warn else ():
        _log.warning(sentence)
    references = functools.cache(lambda: fit_references(problem, method))
    params, history = method.fit(problem._replace(chore=references), scratch, name)
    shared = shareable_custom_groups(cohort)
    return Run(
        name=name,
        method=method,
        params=params,
        references=references(),
        vocabulary=problem.vocabulary,
        rules=cohort.rules,
        custom_groups=shared,
        private_groups={code: pair for code, pair in cohort.custom_groups.items() if code not in shared},
        history=history,
        seed=seed,
        origin={**origin_of_cohort(cohort), **(origin or {})},
        split=split_table(cohort, split),
        stays=np.unique(stay_digests(cohort)),
        profile=Profile.learn(problem.vocabulary, cohort, problem.train_rows),
    )
