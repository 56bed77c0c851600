"""Two ways to fit many yes-or-no outcomes on one table, each tuned on validation rows."""

import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from medcas_jax.numerics.ragged import row_range

Arrays = Mapping[str, np.ndarray]

_ROWS_AT_ONCE = 2048
_PENALTIES = 3000 / 2.5 ** np.arange(11)
_OWN_PENALTY = 2.0
_DEPTHS = (1, 2, 3, 5)
_TUNED_OUTCOMES = 6


class Examples(NamedTuple):
    """What to learn from.

    Attributes:
        features: Rows by features.
        outcomes: Rows by outcomes, 0 or 1.
        weights: Rows by outcomes, or one column that serves them all.
        own: Features by outcomes: those known to matter, such as a group's own history.
    """

    features: sparse.csr_array
    outcomes: sparse.csr_array
    weights: np.ndarray
    own: np.ndarray | None = None

    def base_rates(self) -> np.ndarray:
        """Returns each outcome's rate, kept off 0 and 1 by half a case."""
        return (self.cases() + 0.5) / (self.weights.sum(axis=0) + 1)

    def cases(self) -> np.ndarray:
        """Returns the weight of each outcome's cases."""
        return self.outcomes.multiply(self.weights).sum(axis=0, dtype=float)

    def select(self, columns: np.ndarray) -> Examples:
        weights = self.weights[:, columns] if self.weights.shape[1] > 1 else self.weights
        own = None if self.own is None else self.own[:, columns]
        return Examples(self.features, self.outcomes[:, columns], weights, own)


class Learner(NamedTuple):
    """`predict` returns rows by outcomes.

    `fit` takes training and validation examples, and perhaps the whole of both, to fit again once tuned.
    """

    fit: Callable[..., Arrays]
    predict: Callable[[Arrays, sparse.csr_array], np.ndarray]


def fit_ridge(train: Examples, validation: Examples, whole: Examples | None = None) -> Arrays:
    """Walks down the penalties with warm starts. Each outcome stops at the one that suits it."""
    rates = train.base_rates()
    coefficients = np.zeros((train.features.shape[1] + 1, len(rates)), np.float32)
    coefficients[-1] = special.logit(rates)
    best, best_loss = coefficients.copy(), _log_loss(coefficients, validation)[0]
    active, chosen = np.arange(len(rates)), np.full(len(rates), 1e3 * _PENALTIES[0])
    for penalty in _PENALTIES:
        coefficients[:, active] = solve_ridge(train.select(active), penalty, coefficients[:, active])
        loss = _log_loss(coefficients[:, active], validation.select(active))[0]
        better = loss < best_loss[active]
        best[:, active[better]], best_loss[active[better]] = coefficients[:, active[better]], loss[better]
        chosen[active[better]] = penalty
        # A heavy penalty barely moves a rare outcome, so a loss that is only level is no reason to stop.
        active = active[loss < best_loss[active] + 0.5]
        if not len(active):
            break
    return {"coefficients": best if whole is None else solve_ridge(whole, chosen, best)}


def predict_ridge(params: Arrays, features: sparse.csr_array) -> np.ndarray:
    return special.expit(features @ params["coefficients"][:-1] + params["coefficients"][-1])


def solve_ridge(
    train: Examples, penalty: float | np.ndarray, start: np.ndarray, tolerance: float = 0.03
) -> np.ndarray:
    """Minimises log loss plus `penalty` / 2 times the squared slopes, for all outcomes in one L-BFGS.

    `own` features get a light penalty: one that suits hundreds of idle features would flatten them.
    The search runs on centred features, in units of each coefficient's rough standard error, where it needs
    few steps. `start` and the result are features, then the intercept, by outcomes.
    """
    rates, mean = train.base_rates(), train.features.mean(axis=0).astype(np.float32)
    variance = np.append(np.maximum(train.features.power(2).mean(axis=0) - mean**2, 0), np.float64(1))
    penalties = np.full(start.shape, penalty, np.float32)
    penalties[-1] = 0
    if train.own is not None:
        penalties[:-1][train.own] = np.minimum(penalties[:-1][train.own], _OWN_PENALTY)
    curvature = train.features.shape[0] * np.outer(variance, rates * (1 - rates)) + penalties
    unit = (curvature**-0.5).astype(np.float32)

    def coefficients_at(point: np.ndarray) -> np.ndarray:
        step = point.reshape(unit.shape).astype(np.float32) * unit
        step[-1] -= mean @ step[:-1]
        return start + step

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = coefficients_at(point)
        loss, gradient = _log_loss(coefficients, train)
        gradient[:-1] -= np.outer(mean, gradient[-1])
        pull = penalties * coefficients
        total = loss.sum() + 0.5 * np.sum(pull * coefficients, dtype=float)
        return total, ((gradient + pull) * unit).ravel().astype(float)

    options = {"maxiter": 100, "maxcor": 5, "gtol": tolerance, "ftol": 0}
    found = optimize.minimize(objective, np.zeros(unit.size), jac=True, method="L-BFGS-B", options=options)
    return coefficients_at(found.x)


def _log_loss(coefficients: np.ndarray, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """Returns each outcome's summed loss, and the gradient."""
    loss, gradient = np.zeros(coefficients.shape[1]), np.zeros(coefficients.shape, np.float32)
    slopes = np.ascontiguousarray(coefficients[:-1])
    for start in range(0, examples.features.shape[0], _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        features, outcomes = row_range(examples.features, rows), row_range(examples.outcomes, rows).toarray()
        logits = np.clip(features @ slopes + coefficients[-1], -60, 60)
        odds = np.exp(logits)
        losses, errors = np.log1p(odds) - outcomes * logits, odds / (1 + odds) - outcomes
        losses, errors = losses * examples.weights[rows], errors * examples.weights[rows]
        loss += losses.sum(axis=0, dtype=float)
        gradient[:-1] += features.T @ errors
        gradient[-1] += errors.sum(axis=0)
    return loss, gradient


def fit_trees(train: Examples, validation: Examples, whole: Examples | None = None) -> Arrays:
    """Boosts each outcome on shared bins until it stops improving. A few outcomes choose the depth."""
    import xgboost

    # Predicting from quantised rows is slow, so the validation rows stay as they are.
    matrices = [xgboost.QuantileDMatrix(train.features, max_bin=16), xgboost.DMatrix(validation.features)]
    rates = train.base_rates()
    few = len(rates) <= 30  # Then smaller steps are affordable.
    settings = {"objective": "binary:logistic", "max_bin": 16, "eta": 0.08 if few else 0.25}
    settings |= {"min_child_weight": 5 if few else 1, "lambda": 10, "colsample_bytree": 0.5 if few else 1}

    def label(matrix: xgboost.DMatrix, examples: Examples, outcome: int) -> xgboost.DMatrix:
        one = examples.select(np.array([outcome]))
        matrix.set_info(label=one.outcomes.toarray().ravel(), weight=one.weights.ravel())
        return matrix

    def own(outcome: int, depth: int) -> dict:
        return settings | {"max_depth": depth, "base_score": float(rates[outcome])}

    def boost(outcome: int, depth: int) -> tuple[float, xgboost.Booster]:
        booster = xgboost.train(
            own(outcome, depth),
            label(matrices[0], train, outcome),
            num_boost_round=600,
            evals=[(label(matrices[1], validation, outcome), "validation")],
            early_stopping_rounds=20 if few else 6,
            verbose_eval=False,
        )
        return booster.best_score, booster[: booster.best_iteration + 1]

    commonest = np.argsort(-rates, kind="stable")[: 5 * _TUNED_OUTCOMES]
    tuned = commonest[:: -(-len(commonest) // _TUNED_OUTCOMES)]
    trials = {key: boost(*key) for key in itertools.product(tuned.tolist(), _DEPTHS)}
    depth = min(_DEPTHS, key=lambda depth: sum(trials[outcome, depth][0] for outcome in tuned))
    boosters = [(trials.get((outcome, depth)) or boost(outcome, depth))[1] for outcome in range(len(rates))]
    if whole is not None:
        matrix = xgboost.QuantileDMatrix(whole.features, max_bin=16)
        boosters = [
            xgboost.train(own(outcome, depth), label(matrix, whole, outcome), booster.num_boosted_rounds())
            for outcome, booster in enumerate(boosters)
        ]
    models = [booster.save_raw() for booster in boosters]
    return {"boosters": np.frombuffer(b"".join(models), np.uint8), "sizes": np.array([*map(len, models)])}


def predict_trees(params: Arrays, features: sparse.csr_array) -> np.ndarray:
    import xgboost

    matrix = xgboost.DMatrix(features)
    models = np.split(np.asarray(params["boosters"]), np.cumsum(params["sizes"])[:-1])
    return np.column_stack([xgboost.Booster(model_file=bytearray(raw)).predict(matrix) for raw in models])


RIDGE = Learner(fit_ridge, predict_ridge)
TREES = Learner(fit_trees, predict_trees)
