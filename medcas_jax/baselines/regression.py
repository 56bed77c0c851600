"""Linear and XGBoost regression of the log wait on a visit's codes and on MEDCAS's embeddings (Table III)."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from medcas_jax import encoding
from medcas_jax.baselines.returns import require_returns
from medcas_jax.encoding import Vocabulary
from medcas_jax.errors import UserError
from medcas_jax.forecast import Forecast
from medcas_jax.method import Fitted, Params, Problem
from medcas_jax.metrics.censoring import Waits, scored_horizon
from medcas_jax.neural.network_method import NetworkMethod
from medcas_jax.records.schema import Cohort
from medcas_jax.settings import Few, NonNegative
from medcas_jax.training.loop import History

FeatureSet = Literal[
    "codes", "visit", "patient", "visit+patient", "codes+visit", "codes+patient", "codes+visit+patient"
]
FEATURE_SETS: tuple[FeatureSet, ...] = get_args(FeatureSet)
_EMBEDDER = "embedder/"

Inputs = Mapping[str, Any]
"""`codes`, sparse, and the dense embeddings `visit` and `patient`, each with a row for each of some stays."""


@dataclasses.dataclass(frozen=True)
class Ridge:
    """Least squares with a `penalty` on the squared slopes. Embeddings are standardised; codes are not."""

    penalty: NonNegative = 300.0

    def fit(self, blocks: list, log_days: np.ndarray, held_blocks: list, held_log_days: np.ndarray) -> Params:
        means = np.concatenate([block.mean(axis=0, dtype=float) for block in blocks])
        scales = np.concatenate(
            [np.ones(b.shape[1]) if sparse.issparse(b) else 1 / (b.std(axis=0) + 1e-6) for b in blocks]
        )

        def back(errors: np.ndarray) -> np.ndarray:
            sums = np.concatenate([block.T @ errors.astype(np.float32) for block in blocks])
            return scales * (sums - means * errors.sum())

        centred = linalg.LinearOperator(
            (len(log_days), len(means)),
            lambda slopes: _product(blocks, scales * slopes) - means @ (scales * slopes),
            back,
            dtype=float,
        )
        slopes = scales * linalg.lsqr(centred, log_days - log_days.mean(), self.penalty**0.5)[0]
        return {"slopes": slopes, "intercept": np.array(log_days.mean() - means @ slopes)}

    def predict(self, params: Params, blocks: list) -> np.ndarray:
        return _product(blocks, params["slopes"]) + params["intercept"]


@dataclasses.dataclass(frozen=True)
class Trees:
    """Boosted trees, added until the validation patients stop gaining."""

    max_depth: Few = 3
    min_child_weight: NonNegative = 20.0

    def fit(self, blocks: list, log_days: np.ndarray, held_blocks: list, held_log_days: np.ndarray) -> Params:
        import xgboost

        booster = xgboost.train(
            {"eta": 0.1, "max_bin": 32, **dataclasses.asdict(self)},
            xgboost.QuantileDMatrix(_joined(blocks), log_days, max_bin=32),
            num_boost_round=500,
            evals=[(xgboost.DMatrix(_joined(held_blocks), held_log_days), "validation")],
            early_stopping_rounds=15,
            verbose_eval=False,
        )
        return {"booster": np.frombuffer(booster[: booster.best_iteration + 1].save_raw(), np.uint8)}

    def predict(self, params: Params, blocks: list) -> np.ndarray:
        import xgboost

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
        log_days, held = (np.log1p(Waits.of(problem.cohort, rows).days) for rows in learning_rows(problem))
        params = self.learner.fit(self._blocks(train), log_days, self._blocks(validation), held)
        loss = float(np.mean((self.learner.predict(params, self._blocks(validation)) - held) ** 2))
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
        longest = np.log1p(scored_horizon(cohort.rules))
        log_days = np.clip(self.learner.predict(params, self._blocks(inputs)).astype(float), 0, longest)
        forecast = Forecast(rows, np.asarray(times_days, float), vocabulary.target_names)
        return forecast._replace(expected_days=np.expm1(log_days), mean_log_days=log_days)

    def _blocks(self, inputs: Inputs) -> list:
        return [inputs[name] for name in self.features.split("+")]


def learning_rows(problem: Problem) -> list[np.ndarray]:
    """The training and the validation stays whose wait ended in a readmission within the horizon."""
    cohort, horizon = problem.cohort, scored_horizon(problem.cohort.rules)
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


def _product(blocks: list, slopes: np.ndarray) -> np.ndarray:
    own = np.split(slopes.astype(np.float32), np.cumsum([block.shape[1] for block in blocks])[:-1])
    return np.sum([block @ part for block, part in zip(blocks, own, strict=True)], axis=0, dtype=float)


def _joined(blocks: list) -> Any:
    """One matrix, sparse whenever codes are in it: XGBoost tells a sparse zero from a dense one."""
    if sparse.issparse(blocks[0]):
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
    return np.hstack(blocks)
