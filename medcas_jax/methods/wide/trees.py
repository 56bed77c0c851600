"""Boosted trees for the hazard of readmission. They find weak interactions that a regression lacks."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from medcas_jax.methods.neural import base_rates
from medcas_jax.methods.wide.exposure import Exposure

# Deep trees on samples, so that they err in other ways than the regression that they are blended with. One
# thread gives the same trees on any machine, and does not spin while the network has the other cores.
_SETTINGS = {"max_depth": 8, "eta": 0.1, "subsample": 0.6, "colsample_bytree": 0.3, "min_child_weight": 2}
_SETTINGS |= {"lambda": 30, "max_bin": 32, "base_score": 0, "disable_default_eval_metric": 1, "nthread": 1}
_MOST_ROUNDS, _PATIENCE = 300, 15


class TreeHazard(NamedTuple):
    """Trees, as XGBoost saves them, that add one score to the (K,) `base` log hazard at the knots."""

    trees: np.ndarray
    base: np.ndarray

    def log_rates(self, columns: sparse.csr_array) -> np.ndarray:
        """(N, K) at the knots."""
        scores = _opened(self.trees.tobytes()).inplace_predict(
            sparse.csr_matrix(columns), predict_type="margin"
        )
        return self.base + scores[:, None]


def fit_trees(
    columns: sparse.csr_array, exposure: Exposure, rounds: int = _MOST_ROUNDS, held: tuple | None = None
) -> tuple[TreeHazard, int]:
    """The trees and their number. They stop when the `held` columns and exposure gain no more."""
    import xgboost

    base = base_rates.log_rates(exposure.events.sum(axis=0), exposure.time.sum(axis=0), exposure.basis.T)

    def counts(own: Exposure) -> tuple[np.ndarray, np.ndarray]:
        """Each row's events, and those that the base alone expects."""
        return own.events.sum(axis=1), own.time @ np.exp(base @ own.basis)

    def derivatives(scores: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        now_expected = expected * np.exp(scores)
        return now_expected - events, now_expected

    (events, expected), stopping = counts(exposure), {}
    if held is not None:
        held_events, held_expected = counts(held[1])
        stopping = {
            "evals": [(xgboost.DMatrix(held[0], nthread=1), "validation")],
            "custom_metric": lambda scores, _: (
                "loss",
                held_expected @ np.exp(scores) - held_events @ scores,
            ),
            "callbacks": [xgboost.callback.EarlyStopping(rounds=_PATIENCE, save_best=True)],
        }
    matrix = xgboost.QuantileDMatrix(columns, max_bin=int(_SETTINGS["max_bin"]), nthread=1)
    booster = xgboost.train(_SETTINGS, matrix, rounds, obj=derivatives, verbose_eval=False, **stopping)
    return TreeHazard(np.frombuffer(booster.save_raw(), np.uint8), base), booster.num_boosted_rounds()


@functools.lru_cache(maxsize=8)
def _opened(saved: bytes) -> Any:
    import xgboost

    return xgboost.Booster({"nthread": 1}, model_file=bytearray(saved))
