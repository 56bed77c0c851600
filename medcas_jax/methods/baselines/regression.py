"""Linear and XGBoost regression of the log wait on a visit's codes and on MEDCAS's embeddings (Table III)."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from scipy import sparse

from medcas_jax.errors import UserError
from medcas_jax.evaluation.censoring import Waits
from medcas_jax.forecast import Forecast
from medcas_jax.inputs import encoding
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.methods.baselines.returns import require_returns
from medcas_jax.methods.contract import Fitted, Params, Problem
from medcas_jax.methods.neural.network_method import NetworkMethod
from medcas_jax.records.schema import Cohort
from medcas_jax.records.weights import stay_weights
from medcas_jax.settings import Few, NonNegative
from medcas_jax.training.loop import History

FeatureSet = Literal[
    "codes", "visit", "patient", "visit+patient", "codes+visit", "codes+patient", "codes+visit+patient"
]
FEATURE_SETS: tuple[FeatureSet, ...] = get_args(FeatureSet)
_EMBEDDER = "embedder/"

Inputs = Mapping[str, Any]
"""`codes`, sparse, and the dense embeddings `visit` and `patient`, each with a row for each of some stays."""


class Examples(NamedTuple):
    """Some stays' blocks of inputs, the logs of their waits, and how much each counts."""

    blocks: list
    log_days: np.ndarray
    weights: np.ndarray


@dataclasses.dataclass(frozen=True)
class Ridge:
    """Least squares with a `penalty` on the squared slopes. Embeddings are standardised; codes are not."""

    penalty: NonNegative = 300.0

    def fit(self, train: Examples, validation: Examples) -> Params:
        blocks, log_days, weights = train
        from sklearn import linear_model  # Slow to import.

        scales = np.concatenate([_scales(block, weights / weights.sum()) for block in blocks])
        inputs = _joined(blocks) * scales
        fitted = linear_model.Ridge(self.penalty, solver="lsqr", tol=1e-6).fit(inputs, log_days, weights)
        return {"slopes": scales * fitted.coef_, "intercept": np.array(fitted.intercept_)}

    def predict(self, params: Params, blocks: list) -> np.ndarray:
        return _product(blocks, params["slopes"]) + params["intercept"]


@dataclasses.dataclass(frozen=True)
class Trees:
    """Boosted trees, added until the validation patients stop gaining."""

    max_depth: Few = 3
    min_child_weight: NonNegative = 20.0

    def fit(self, train: Examples, validation: Examples) -> Params:
        import xgboost

        held = xgboost.DMatrix(_joined(validation.blocks), validation.log_days, weight=validation.weights)
        booster = xgboost.train(
            {"eta": 0.1, "max_bin": 32, **dataclasses.asdict(self)},
            xgboost.QuantileDMatrix(_joined(train.blocks), train.log_days, weight=train.weights, max_bin=32),
            num_boost_round=500,
            evals=[(held, "validation")],
            early_stopping_rounds=15,
            verbose_eval=False,
        )
        return {"booster": np.frombuffer(booster[: booster.best_iteration + 1].save_raw(), np.uint8)}

    def predict(self, params: Params, blocks: list) -> np.ndarray:
        import xgboost

        if not blocks[0].shape[0]:  # XGBoost would warn.
            return np.zeros(0)
        booster = xgboost.Booster(model_file=bytearray(params["booster"]))
        return booster.predict(xgboost.DMatrix(_joined(blocks)))


@dataclasses.dataclass(frozen=True)
class WaitRegression:
    """Regresses log(1 + days) on the waits that ended in a readmission within the horizon.

    Attributes:
        learner: The kind of regression, and its settings.
        features: One of `FEATURE_SETS`.
        embedder: The MEDCAS that gives the embeddings, if the features have any.
    """

    learner: Ridge | Trees
    features: FeatureSet
    embedder: NetworkMethod | None

    def __post_init__(self) -> None:
        if self.features != "codes" and self.embedder is None:
            raise UserError(
                "The setting features must be 'codes' here. For others, choose the model by name."
            )

    def fit(self, problem: Problem, scratch: Path | None = None, name: str = "") -> Fitted:
        weights = self.embedder.fit(problem, scratch, name).params if self.embedder else {}
        parts = learning_rows(problem)
        inputs = gather_inputs(self.embedder, weights, problem.vocabulary, problem.cohort, parts)
        params, history = self.fit_on(problem, *inputs)
        return Fitted(params | {_EMBEDDER + key: value for key, value in weights.items()}, history)

    def fit_on(self, problem: Problem, train: Inputs, validation: Inputs) -> Fitted:
        """Fits the regression alone, on the inputs of `learning_rows`."""
        days, weights = problem.cohort.stays["days"].to_numpy(float), stay_weights(problem.cohort)
        own, held = (
            Examples(self._blocks(inputs), np.log1p(days[rows]), weights[rows])
            for inputs, rows in zip((train, validation), learning_rows(problem), strict=True)
        )
        params = self.learner.fit(own, held)
        errors = self.learner.predict(params, held.blocks) - held.log_days
        loss = float(np.average(errors**2, weights=held.weights))
        return Fitted(params, History(curves={"validation loss on time": [loss]}))

    def forecast(
        self, params: Params, vocabulary: Vocabulary, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray
    ) -> Forecast:
        weights = {key.removeprefix(_EMBEDDER): params[key] for key in params if key.startswith(_EMBEDDER)}
        (inputs,) = gather_inputs(self.embedder, weights, vocabulary, cohort, [rows])
        return self.forecast_on(params, inputs, vocabulary, cohort, rows, times_days)

    def forecast_on(
        self,
        params: Params,
        inputs: Inputs,
        vocabulary: Vocabulary,
        cohort: Cohort,
        rows: np.ndarray,
        times_days: np.ndarray,
    ) -> Forecast:
        """Forecasts from the inputs of `rows`."""
        longest = np.log1p(cohort.rules.longest_wait_days)
        log_days = np.clip(self.learner.predict(params, self._blocks(inputs)).astype(float), 0, longest)
        forecast = Forecast(rows, np.asarray(times_days, float), vocabulary.target_names)
        return forecast._replace(expected_days=np.expm1(log_days), mean_log_days=log_days)

    def _blocks(self, inputs: Inputs) -> list:
        return [inputs[name] for name in self.features.split("+")]


def learning_rows(problem: Problem) -> list[np.ndarray]:
    """The training and the validation stays whose wait ended in a readmission within the horizon."""
    cohort, horizon = problem.cohort, problem.cohort.rules.longest_wait_days
    parts = [
        r[Waits.of(cohort, r).readmitted_by(horizon)] for r in (problem.train_rows, problem.validation_rows)
    ]
    require_returns(problem, *parts)
    return parts


def gather_inputs(
    embedder: NetworkMethod | None,
    weights: Params,
    vocabulary: Vocabulary,
    cohort: Cohort,
    parts: Sequence[np.ndarray],
) -> list[Inputs]:
    """The inputs of each of some disjoint sets of stays, from one pass of the trained `embedder`."""
    visits, rows = encoding.encode(cohort, vocabulary), np.concatenate(parts)
    inputs = {"codes": visits.codes[rows].astype(np.float32)}
    if embedder:
        inputs |= embedder.outputs(weights, vocabulary, cohort, rows, ("visit", "patient"), visits).internals
    ends = np.cumsum([len(part) for part in parts])
    return [
        {name: block[end - len(part) : end] for name, block in inputs.items()}
        for part, end in zip(parts, ends, strict=True)
    ]


def _scales(block: Any, shares: np.ndarray) -> np.ndarray:
    if sparse.issparse(block):
        return np.ones(block.shape[1])
    return 1 / (np.sqrt(shares @ (block - shares @ block) ** 2) + 1e-6)


def _product(blocks: list, slopes: np.ndarray) -> np.ndarray:
    own = np.split(slopes.astype(np.float32), np.cumsum([block.shape[1] for block in blocks])[:-1])
    return np.sum([block @ part for block, part in zip(blocks, own, strict=True)], axis=0, dtype=float)


def _joined(blocks: list) -> Any:
    """One matrix, sparse whenever codes are in it: XGBoost tells a sparse zero from a dense one."""
    if sparse.issparse(blocks[0]):
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
    return np.hstack(blocks)
