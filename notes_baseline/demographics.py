"""The coded features: the paper's 13 demographics, and prior psychiatric admissions."""

import re
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from medcas_jax.codes.indices import age_adjusted_charlson

NOT_RECORDED = "not recorded"
# Each column's levels, with a pattern for how sources spell them. The first that matches wins.
_PATTERNS = {
    "sex": {"female": r"^(?:f|female|woman)$", "male": r"^(?:m|male|man)$", "other": r"."},
    "race": {
        "unknown": r"unknown|declin|refus|unable|not (?:spec|stated|recorded)|no matching|^\?$",
        "White": r"^white|caucasian",
        "African-American": r"^black|african",
        "Asian": r"\basian",
        "other": r".",
    },
    "insurance": {
        "other": r"^(?:none|other|unknown|\?)$|self|uninsured|no charge",
        "Medicaid": r"medicaid|medi-cal|masshealth",
        "Medicare": r"medicare",
        "public": r"public|government|tricare|veteran|^va$|^nhs$",
        "private": r".",
    },
}
# The levels that the paper gives a column. Any other is all zeros.
_ENCODED = {
    "sex": ["female", "male"],
    "race": ["White", "African-American", "Asian", "unknown", "other"],
    "insurance": ["public", "Medicaid", "Medicare", "private"],
}


def category(notes: pd.DataFrame, column: str) -> np.ndarray:
    """Returns each note's level of `sex`, `race` or `insurance`."""
    which, distinct = pd.factorize(notes.reindex(columns=[column])[column].astype("str").fillna(""))
    levels = [
        next(
            (level for level, pattern in _PATTERNS[column].items() if re.search(pattern, spelled)),
            NOT_RECORDED,
        )
        for spelled in (one.strip().lower() for one in distinct)
    ]
    return np.array(levels, str)[which]


def adjusted_charlson(notes: pd.DataFrame, usual_age: float = 0) -> np.ndarray:
    """Returns the age-adjusted Charlson index, taking `usual_age` where the age is unknown."""
    age = np.nan_to_num(_numbers(notes, "age"), nan=usual_age)
    return np.asarray(age_adjusted_charlson(_numbers(notes, "charlson"), age), float)


def _numbers(notes: pd.DataFrame, column: str) -> np.ndarray:
    return notes.reindex(columns=[column])[column].to_numpy(np.float64, na_value=np.nan)


class _Scaled(TransformerMixin, BaseEstimator):
    """Mean imputation and 0-1 scaling. A column with no value or one value in training is always zero."""

    learned = ("mean_", "low_", "high_")

    def _learn(self, numbers: np.ndarray) -> Self:
        self.mean_, self.low_, self.high_ = (
            pd.DataFrame(numbers).agg(["mean", "min", "max"]).fillna(0).to_numpy()
        )
        return self

    def _scale(self, numbers: np.ndarray) -> np.ndarray:
        filled = np.clip(np.where(np.isnan(numbers), self.mean_, numbers), self.low_, self.high_)
        return (filled - self.low_) / np.where(self.high_ > self.low_, self.high_ - self.low_, 1)


class Demographics(_Scaled):
    """Age, the age-adjusted Charlson index, sex (2 columns), race (5) and insurance (4).

    Takes a table with any of `age`, `charlson` (without points for age), `sex`, `race` and `insurance`.
    """

    def fit(self, notes: pd.DataFrame, y: object = None) -> Self:
        usual_age = float(np.nan_to_num(pd.Series(_numbers(notes, "age")).mean()))
        return self._learn(self._measures(notes, usual_age))

    def transform(self, notes: pd.DataFrame) -> np.ndarray:
        check_is_fitted(self)
        return self._scale(self._measures(notes, self.mean_[0]))

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        levels = [f"{column}: {name}" for column, names in _ENCODED.items() for name in names]
        return np.array(["age", "age-adjusted Charlson", *levels], dtype=object)

    @staticmethod
    def _measures(notes: pd.DataFrame, usual_age: float) -> np.ndarray:
        columns = [_numbers(notes, "age"), adjusted_charlson(notes, usual_age)]
        for column, names in _ENCODED.items():
            levels = category(notes, column)[:, None]
            columns.append(np.where(levels == NOT_RECORDED, np.nan, levels == np.array(names)))
        return np.column_stack(columns)


class PriorAdmissions(_Scaled):
    """A table's `prior_admissions` as log(1 + count), lest one frequent visitor squash everyone else to 0."""

    def fit(self, notes: pd.DataFrame, y: object = None) -> Self:
        return self._learn(self._measures(notes))

    def transform(self, notes: pd.DataFrame) -> np.ndarray:
        check_is_fitted(self)
        return self._scale(self._measures(notes))

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        return np.array(["prior admissions"], dtype=object)

    @staticmethod
    def _measures(notes: pd.DataFrame) -> np.ndarray:
        return np.log1p(_numbers(notes, "prior_admissions"))[:, None]
