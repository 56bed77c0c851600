"""A classifier and its calibration, as the last step of a scikit-learn pipeline."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import StratifiedKFold
from sklearn.utils.validation import check_is_fitted

from medcas_jax.errors import UserError
from notes_baseline.models.classifiers import FAMILIES, Setting
from notes_baseline.models.scorers import Calibration, Scorer


class NoteClassifier(ClassifierMixin, BaseEstimator):
    """Gives the chance of a readmission, from features.

    Args:
        model: `lr`, `svm`, `xgb` or `mlp`.
        setting: One setting of that model's search space.
        random_state: The seed.

    Attributes:
        scorer_: The fitted classifier.
        calibration_: From its scores to probabilities.
    """

    def __init__(self, model: str, setting: Setting, random_state: int = 0) -> None:
        self.model = model
        self.setting = setting
        self.random_state = random_state

    def fit(self, features: Any, y: Any) -> Self:
        """Fits labels of 0 and 1, and calibrates on scores from five folds of the rows."""
        features, labels = sparse.csr_array(features), np.asarray(y)
        if set(labels) != {0, 1}:
            raise UserError("The labels must be 0 or 1, and both must occur.")
        labels = labels.astype(np.int64)
        scores = np.empty(len(labels))
        for fit, held_out in StratifiedKFold().split(features, labels):
            scores[held_out] = self.fit_scorer(features[fit], labels[fit]).scores(features[held_out])
        return self.restore(self.fit_scorer(features, labels), Calibration.fit(scores, labels))

    def fit_scorer(self, features: sparse.csr_array, labels: np.ndarray) -> Scorer:
        (scorer,) = FAMILIES[self.model].fit(features, labels, [self.setting], self.random_state)
        return scorer

    def restore(self, scorer: Scorer, calibration: Calibration) -> Self:
        """Takes on parts that are already fitted."""
        self.scorer_, self.calibration_, self.classes_ = scorer, calibration, np.array([0, 1])
        return self

    def predict_proba(self, features: Any) -> np.ndarray:
        check_is_fitted(self)
        risks = self.calibration_.probabilities(self.scorer_.scores(sparse.csr_array(features)))
        return np.column_stack([1 - risks, risks])

    def predict(self, features: Any) -> np.ndarray:
        return self.predict_proba(features).argmax(axis=1)
