"""Logistic regression and XGBoost on history counts: what a good analyst would fit.

There is one model for each group of the next visit, and one each for readmission and for death by several
times. Waits that are cut short are made up for by inverse probability of censoring weights.
"""

import functools
import json

import numpy as np
import pandas as pd
from scipy import sparse

from medcas_jax.evaluation.censoring import Waits
from medcas_jax.forecast import Forecast
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.methods.baselines import count_features
from medcas_jax.methods.baselines.count_learners import RIDGE, TREES, Examples, Learner
from medcas_jax.records.schema import Cohort, Outcome
from medcas_jax.records.weights import stay_weights

_KNOTS_DAYS = np.array([7.0, 30.0, 90.0, 180.0, 365.0, 730.0, 1825.0])
_MIN_CASES = 5
_MIN_BAND_ROWS = 200
_MAX_MODELS = 1000
_UNSEEN = 1e-6


def _fit(
    learner: Learner,
    cohort: Cohort,
    train_rows: np.ndarray,
    validation_rows: np.ndarray,
    vocabulary: Vocabulary,
) -> dict[str, np.ndarray]:
    """Fits on `train_rows` and tunes on `validation_rows`. Returns numeric arrays, none of them empty."""
    layout, group_names = count_features.learn_layout(cohort, train_rows, vocabulary), vocabulary.target_names
    parts = [(rows, count_features.features(layout, cohort, rows)) for rows in (train_rows, validation_rows)]
    targets, next_stay = (
        count_features.named_groups(cohort, group_names),
        cohort.stays["next_stay"].to_numpy(),
    )
    own = count_features.own_features(layout, parts[0][1].shape[1], group_names)
    heads: dict[str, list[Examples]] = {"groups": []}
    for rows, features in parts:
        back = (next_stay[rows] >= 0) & (np.diff(cohort.codes.indptr)[next_stay[rows]] > 0)  # And coded.
        weights = stay_weights(cohort)[rows[back], None].astype(np.float32)
        heads["groups"].append(Examples(features[back], targets[next_stay[rows[back]]], weights, own))
    knots_days = np.empty(0)
    if cohort.rules.traits.follows_discharges:
        knots_days = _knots(cohort.stays.iloc[train_rows], cohort.rules.horizon_days)
        heads["risks"] = [Examples(features, *statuses(cohort, rows, knots_days)) for rows, features in parts]

    about = {"layout": layout, "group_names": np.asarray(group_names).tolist(), "knots": knots_days.tolist()}
    params = {"about": np.frombuffer(json.dumps(about).encode(), np.uint8)}
    for head, (train, validation) in heads.items():
        params |= {f"{head}_{name}": values for name, values in fit_head(learner, train, validation).items()}
    return params


def _forecast(
    learner: Learner,
    params: dict[str, np.ndarray],
    cohort: Cohort,
    rows: np.ndarray,
    times_days: np.ndarray,
    group_names: np.ndarray,
) -> Forecast:
    """Forecasts from `rows` of any cohort, whose groups are matched by name."""
    about = json.loads(np.asarray(params["about"]).tobytes())
    features = count_features.features(count_features.Layout(*about["layout"]), cohort, rows)
    index = pd.Index(about["group_names"]).get_indexer(pd.Index(group_names))
    group_probs = np.full((len(rows), len(index)), _UNSEEN, np.float32)
    if about["group_names"]:
        group_probs[:, index >= 0] = predict_head(learner, _head(params, "groups"), features)[
            :, index[index >= 0]
        ]
    forecast = Forecast(rows, np.asarray(times_days), np.asarray(group_names), group_probs)
    if not about["knots"]:
        return forecast

    # Separate models may cross. Sorting them never takes a curve further from one that rises.
    risks = predict_head(learner, _head(params, "risks"), features).reshape(len(rows), 2, len(about["knots"]))
    risks = np.sort(risks.astype(float), axis=2)
    risks /= np.maximum(1, risks[:, :, -1].sum(axis=1))[:, None, None]
    knots_days = np.array([0, *about["knots"]])
    clock = np.log1p(knots_days / _KNOTS_DAYS[0])  # Linear at first, then logarithmic, as risk tends to be.
    in_piece = np.diff(risks, axis=2, prepend=0)
    passed = np.clip(
        (np.log1p(forecast.times_days / _KNOTS_DAYS[0])[:, None] - clock[:-1]) / np.diff(clock), 0, 1
    )
    within_days = _KNOTS_DAYS[0] * np.expm1(np.linspace(clock[:-1], clock[1:], 33)[1::2])
    given_return = in_piece[:, 0] / risks[:, 0, -1:]
    return forecast._replace(
        readmitted=in_piece[:, 0] @ passed.T,
        died=in_piece[:, 1] @ passed.T,
        expected_days=given_return @ within_days.mean(axis=0),
        mean_log_days=given_return @ np.log1p(within_days).mean(axis=0),
    )


fit_logistic = functools.partial(_fit, RIDGE)
forecast_logistic = functools.partial(_forecast, RIDGE)
fit_xgboost = functools.partial(_fit, TREES)
forecast_xgboost = functools.partial(_forecast, TREES)


def fit_head(
    learner: Learner, train: Examples, validation: Examples, whole: Examples | None = None
) -> dict[str, np.ndarray]:
    """Models the outcomes that have enough cases. The others keep their base rates. See `Learner`."""
    if not train.outcomes.shape[1]:
        return {}
    cases = train.cases()
    enough = np.minimum(cases, train.weights.sum(axis=0) - cases) >= _MIN_CASES
    enough &= validation.weights.any(axis=0)
    modelled = np.sort(np.argsort(-cases * enough, kind="stable")[: min(_MAX_MODELS, enough.sum())])
    params = {"rates": (whole or train).base_rates()}
    if len(modelled):
        params |= {
            "modelled": modelled,
            **learner.fit(*(part and part.select(modelled) for part in (train, validation, whole))),
        }
    return params


def _head(params: dict[str, np.ndarray], head: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(f"{head}_"): np.asarray(values) for name, values in params.items()}


def predict_head(learner: Learner, own: dict[str, np.ndarray], features: sparse.csr_array) -> np.ndarray:
    probs = np.tile(own["rates"].astype(np.float32), (features.shape[0], 1))
    if "modelled" in own and features.shape[0]:
        probs[:, own["modelled"]] = learner.predict(own, features)
    return probs


def _knots(stays: pd.DataFrame, horizon_days: float) -> np.ndarray:
    """Returns the times to model. They stop at the longest wait, if follow-up shows nothing beyond it."""
    last_days = min(horizon_days, max(1.0, stays["days"].max()))
    return np.append(_KNOTS_DAYS[last_days > _KNOTS_DAYS], last_days)


def statuses(cohort: Cohort, rows: np.ndarray, knots_days: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """Returns rows by (readmitted by each knot, then died by each knot), and the weights of those cells."""
    waits = Waits.of(cohort, rows)
    ended = waits.days[:, None] <= knots_days
    causes = [ended & (waits.outcome == cause)[:, None] for cause in (Outcome.READMITTED, Outcome.DIED)]
    # Later stays lie nearer the end of follow-up, so each band of history length has its own weights.
    band = np.log2(1 + cohort.stays["position"].to_numpy(float)[rows]).astype(int)
    from_band_on = np.cumsum(np.bincount(band, waits.weights)[::-1])[::-1]
    band = np.minimum(band, np.sum(from_band_on[1:] >= _MIN_BAND_ROWS))
    weights = np.zeros(ended.shape, np.float32)
    for own in (band == value for value in np.unique(band)):
        weights[own] = np.column_stack([waits.subset(own).status_at(days).weights for days in knots_days])
    weights *= np.reshape(waits.weights, (-1, 1))
    return sparse.csr_array(np.hstack(causes).astype(np.float32)), np.tile(weights, 2)
