"""Fitted classifiers as plain arrays: they score notes, say what moved a score, and save without pickle."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression


@dataclasses.dataclass(frozen=True, eq=False)
class Scorer:
    """Takes features in CSR form only: XGBoost reads an absent entry as missing, not as zero."""

    def scores(self, features: sparse.csr_array) -> np.ndarray:
        """Returns a score a note, higher for a likelier readmission."""
        raise NotImplementedError

    def effects(self, features: sparse.csr_array, typical: np.ndarray) -> np.ndarray:
        """Returns what each entry of `features.data` adds to its note's score, against a `typical` note."""
        raise NotImplementedError

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**arrays)


@dataclasses.dataclass(frozen=True, eq=False)
class Linear(Scorer):
    weights: np.ndarray
    intercept: float

    def scores(self, features: sparse.csr_array) -> np.ndarray:
        return features @ self.weights + self.intercept

    def effects(self, features: sparse.csr_array, typical: np.ndarray) -> np.ndarray:
        return self.weights[features.indices] * (features.data - typical[features.indices])


@dataclasses.dataclass(frozen=True, eq=False)
class TreeScorer(Scorer):
    """An XGBoost booster over some `columns`. Its effects are SHAP values."""

    booster: Any
    columns: np.ndarray

    def scores(self, features: sparse.csr_array) -> np.ndarray:
        inputs = sparse.csr_matrix(features[:, self.columns])
        return self.booster.inplace_predict(inputs, predict_type="margin").astype(np.float64)

    def effects(self, features: sparse.csr_array, typical: np.ndarray) -> np.ndarray:
        import xgboost

        shap = self.booster.predict(xgboost.DMatrix(features[:, self.columns], nthread=1), pred_contribs=True)
        shap[:, -1] = 0  # The last column is the bias; it now stands for the columns that no tree reads.
        position = np.full(features.shape[1], -1)
        position[self.columns] = np.arange(len(self.columns))
        return shap[features.tocoo().row, position[features.indices]]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"booster": np.frombuffer(self.booster.save_raw("json"), np.uint8), "columns": self.columns}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        import xgboost

        booster = xgboost.Booster({"nthread": 1})  # A forked process would wait for more threads for ever.
        booster.load_model(bytearray(arrays["booster"].tobytes()))
        return cls(booster, arrays["columns"])


@dataclasses.dataclass(frozen=True, eq=False)
class Network(Scorer):
    """One hidden layer of rectifiers. Its effects are gradient times input."""

    hidden: np.ndarray
    hidden_bias: np.ndarray
    output: np.ndarray
    output_bias: float

    def scores(self, features: sparse.csr_array) -> np.ndarray:
        return (self._units(features) * self.output).sum(axis=1) + self.output_bias

    def effects(self, features: sparse.csr_array, typical: np.ndarray) -> np.ndarray:
        unit_slopes = (self._units(features) > 0) * self.output
        slopes = np.einsum("eh,eh->e", unit_slopes[features.tocoo().row], self.hidden[features.indices])
        return slopes * (features.data - typical[features.indices])

    def _units(self, features: sparse.csr_array) -> np.ndarray:
        return np.maximum(features @ self.hidden + self.hidden_bias, 0)


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Platt scaling: the probability is sigmoid(slope * score + intercept)."""

    slope: float
    intercept: float

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> Self:
        """Learns from scores that were given out of fold."""
        center, spread = float(scores.mean()), float(scores.std()) or 1.0
        model = LogisticRegression(tol=1e-8).fit((scores[:, None].astype(float) - center) / spread, labels)
        slope, intercept = float(model.coef_[0, 0]), float(model.intercept_[0])
        if slope < 1e-3:  # No signal: give every note the base rate, and do not turn the ranking round.
            slope, intercept = 1e-3, float(special.logit(labels.mean()))
        return cls(slope / spread, intercept - slope * center / spread)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return special.expit(self.slope * scores.astype(float) + self.intercept)
