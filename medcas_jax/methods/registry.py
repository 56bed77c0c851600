"""The one table of methods: MEDCAS, its ablations and the baselines, by name."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from medcas_jax.errors import UserError
from medcas_jax.forecast import Forecast
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.methods.baselines import counts
from medcas_jax.methods.baselines.dipole import DipoleConfig
from medcas_jax.methods.baselines.doctor_ai import DoctorAiConfig
from medcas_jax.methods.baselines.med2vec import Med2VecConfig
from medcas_jax.methods.baselines.medgraph import MedGraphConfig
from medcas_jax.methods.baselines.point_processes import PointProcess
from medcas_jax.methods.baselines.reference import REFERENCES, Kind
from medcas_jax.methods.baselines.regression import FEATURE_SETS, FeatureSet, Ridge, Trees, WaitRegression
from medcas_jax.methods.baselines.retain import RetainConfig
from medcas_jax.methods.baselines.returns import NextVisitMethod
from medcas_jax.methods.baselines.t_lstm import TLstmConfig
from medcas_jax.methods.contract import Fitted, Method, Params, Problem, configure
from medcas_jax.methods.default import DefaultMethod
from medcas_jax.methods.neural.network_method import PAPER_TRAINING, NetworkMethod, Training
from medcas_jax.model.default import DefaultConfig
from medcas_jax.model.paper import PaperConfig
from medcas_jax.records.schema import Cohort
from medcas_jax.settings import validated
from medcas_jax.training.loop import History


@dataclasses.dataclass(frozen=True)
class ReferenceMethod:
    """One of the simple forecasts that stand beside every model."""

    kind: Kind

    def fit(self, problem: Problem, scratch: Path | None = None, name: str = "") -> Fitted:
        fit = REFERENCES[self.kind].fit
        return Fitted(
            dict(fit(problem.cohort, problem.train_rows, problem.vocabulary.target_names)), History()
        )

    def forecast(
        self, params: Params, vocabulary: Vocabulary, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray
    ) -> Forecast:
        return REFERENCES[self.kind].forecast(params, cohort, rows, times_days, vocabulary.target_names)


@dataclasses.dataclass(frozen=True)
class CountsMethod:
    """Logistic regression, or XGBoost if `boosted`, on history counts. Each runs its own search."""

    boosted: bool

    def fit(self, problem: Problem, scratch: Path | None = None, name: str = "") -> Fitted:
        fit = counts.fit_xgboost if self.boosted else counts.fit_logistic
        rows = (problem.train_rows, problem.validation_rows)
        return Fitted(fit(problem.cohort, *rows, problem.vocabulary), History())

    def forecast(
        self, params: Params, vocabulary: Vocabulary, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray
    ) -> Forecast:
        forecast = counts.forecast_xgboost if self.boosted else counts.forecast_logistic
        return forecast(params, cohort, rows, times_days, vocabulary.target_names)


def _medcas(**changes: Any) -> Callable[[bool], NetworkMethod]:
    def make(paper: bool) -> NetworkMethod:
        if paper:
            return configure(NetworkMethod(PaperConfig(), PAPER_TRAINING, edges="own"), changes)
        return configure(DefaultMethod(DefaultConfig(), Training(), edges="own"), changes)

    return make


def _network(network: Any) -> Callable[[bool], Method]:
    """A network baseline, trained as MEDCAS is, at a rate and decay that suit a plainer network better.

    The paper gives every method the same training and the same size of embedding.
    """

    def make(paper: bool) -> Method:
        if paper:
            return NextVisitMethod(dataclasses.replace(network, dim=PaperConfig.marker_dim), PAPER_TRAINING)
        return NextVisitMethod(network, Training(learning_rate=1e-2, decay_factor=0.25))

    return make


def _regression(learner: Ridge | Trees, features: FeatureSet) -> Callable[[bool], Method]:
    return lambda paper: WaitRegression(learner, features, None if features == "codes" else _medcas()(paper))


def _either_protocol(method: Method) -> Callable[[bool], Method]:
    return lambda _paper: method


METHODS: dict[str, Callable[[bool], Method]] = {
    "medcas": _medcas(),
    "medcas-1": _medcas(network={"cascade": "none"}),
    "medcas-2": _medcas(network={"graph": False}, edges=None),
    "medcas-3": _medcas(network={"time_context": False}),
    "medcas-4": _medcas(edges="random"),
    "medcas-5": _medcas(network={"cascade": "single"}),
    "doctor-ai": _network(DoctorAiConfig()),
    "retain": _network(RetainConfig()),
    "dipole": _network(DipoleConfig()),
    "t-lstm": _network(TLstmConfig()),
    "med2vec": _network(Med2VecConfig()),
    "medgraph": _network(MedGraphConfig()),
    "poisson": _either_protocol(PointProcess(self_exciting=False)),
    "hawkes": _either_protocol(PointProcess(self_exciting=True)),
    **{f"linear:{features}": _regression(Ridge(), features) for features in FEATURE_SETS},
    **{f"xgboost:{features}": _regression(Trees(), features) for features in FEATURE_SETS},
    "counts-logistic": _either_protocol(CountsMethod(boosted=False)),
    "counts-xgboost": _either_protocol(CountsMethod(boosted=True)),
    **{name: _either_protocol(ReferenceMethod(name)) for name in REFERENCES},
}
"""Each takes whether the paper's protocol applies, and gives the method with its default settings."""


def get_method(name: str, protocol: str, settings: Mapping[str, Any] | None = None) -> Method:
    """The named method for a cohort's protocol, with `settings` changed as in `configure`.

    Raises:
        UserError: If there is no such method or setting, or a value is of the wrong type or out of range.
    """
    if not isinstance(name, str) or name not in METHODS:
        raise UserError(f"There is no model {name!r}. Choose from: {', '.join(METHODS)}.")
    return validated(configure(METHODS[name](protocol == "paper"), {} if settings is None else settings))


def with_training(method: Method, changes: Mapping[str, Any]) -> Method:
    """The method with fields of its `Training` changed, if it trains a network. They are checked anyhow."""
    training = validated(configure(Training(), changes))
    changes = {name: getattr(training, name) for name in changes}
    if isinstance(method, WaitRegression) and method.embedder:
        return configure(method, {"embedder": {"training": changes}})
    return configure(method, {"training": changes}) if hasattr(method, "training") else method
