"""How good a forecast risk is at one time, under censoring and competing death.

A case is readmitted by that time. Everyone else is a non-case, those who died first too. Functions take the
(N,) `risk`, the `Status` at that time and the `Resamples`, and return draws. The weights for censoring are
estimated once and held fixed over the resamples.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from medcas_jax.evaluation.bootstrap import Resamples, ratio
from medcas_jax.evaluation.censoring import Status

# Probabilities are kept this far from 0 and 1 in logarithms, so that one sure miss costs 13.8, not infinity.
PROBABILITY_FLOOR = 1e-6
RISK_METRICS = (
    "auc",
    "brier",
    "log_loss",
    "observed",
    "predicted",
    "observed_expected",
    "calibration_slope",
    "calibration_intercept",
)


def bounded(probabilities: np.ndarray) -> np.ndarray:
    return np.clip(probabilities, PROBABILITY_FLOOR, 1 - PROBABILITY_FLOOR)


def risk_metrics(risk: np.ndarray, status: Status, resamples: Resamples) -> dict[str, np.ndarray]:
    """Returns draws of each of `RISK_METRICS`.

    `observed` equals the Aalen-Johansen estimate. The calibration slope is that of a logistic regression on
    the risk's logit, and the intercept is that of one with its slope held at 1.
    """
    readmitted, weights = status
    surprise = -np.log(bounded(np.where(readmitted, risk, 1 - risk)))
    known, cases, squared_error, log_loss, expected, rows = resamples.sums(
        weights, weights * readmitted, weights * (risk - readmitted) ** 2, weights * surprise, risk, 1
    )
    observed, predicted = ratio(cases, known), ratio(expected, rows)
    logits, ones = logit(bounded(risk)), np.ones_like(risk)
    slope = _logistic_draws(np.column_stack([ones, logits - logits[:1]]), 0 * ones, status, resamples)[1]
    return {
        "auc": resamples.auc(risk, readmitted, weights),
        "brier": ratio(squared_error, known),
        "log_loss": ratio(log_loss, known),
        "observed": observed,
        "predicted": predicted,
        "observed_expected": ratio(observed, predicted),
        "calibration_slope": slope,
        "calibration_intercept": _logistic_draws(ones[:, None], logits, status, resamples)[0],
    }


def net_benefit(risk: np.ndarray, status: Status, resamples: Resamples, thresholds: np.ndarray) -> np.ndarray:
    """Returns (T, draws) the net benefit of acting on risks at or above each of the rising thresholds.

    It is the true alarms a discharge, less the false ones times the threshold's odds.
    """
    bins, size = np.searchsorted(thresholds, risk, "right"), len(thresholds) + 1
    true, false = (
        np.cumsum(resamples.binned_sums(bins, size, status.weights * kind)[::-1], axis=0)[::-1]
        for kind in (status.readmitted, ~status.readmitted)
    )
    return ratio(true[1:] - false[1:] * (thresholds / (1 - thresholds))[:, None], true[0] + false[0])


def capture(risk: np.ndarray, status: Status, resamples: Resamples, shares: Sequence[float]) -> np.ndarray:
    """Returns (S, draws) the share of readmissions among the riskiest `shares` of discharges.

    Discharges that tie for the last places share them equally, so a constant risk reaches just its share.
    Each resample is ranked afresh.
    """
    if not len(risk) or np.isnan(risk).any():
        return np.full((len(shares), resamples.counts.shape[1]), np.nan)
    # Each cut has a bin to itself, which makes the estimate exact. The grid serves the resamples.
    cuts = np.unique(quantiles(-risk, [*shares, *np.linspace(0, 0.4, 41)], resamples.weights))
    bins = np.searchsorted(cuts, -risk, "left") + np.searchsorted(cuts, -risk, "right")
    rows = resamples.binned_sums(bins, 2 * len(cuts) + 1)
    cases = resamples.binned_sums(bins, 2 * len(cuts) + 1, status.weights * status.readmitted)
    ahead, total = np.cumsum(rows, axis=0) - rows, rows.sum(axis=0)
    taken = (np.clip((share * total - ahead) / np.where(rows > 0, rows, 1), 0, 1) for share in shares)
    return ratio([(part * cases).sum(axis=0) for part in taken], cases.sum(axis=0))


def called(risk: np.ndarray, share: float, weights: np.ndarray) -> np.ndarray:
    """Returns (N,) each discharge's chance of being among the riskiest `share`, with ties drawn by lot."""
    cut = -quantiles(-risk, share, weights)
    above, tied = risk > cut, risk == cut
    return above + tied * (share * weights.sum() - weights @ above) / (weights @ tied)


def quantiles(values: np.ndarray, shares: ArrayLike, weights: np.ndarray) -> np.ndarray:
    """Returns the lowest values at or under which each share of the weight lies."""
    return np.quantile(values, np.asarray(shares), method="inverted_cdf", weights=weights)


def fit_logistic(
    design: np.ndarray, status: Status, offset: np.ndarray | float = 0.0, ridge: float = 0.0
) -> np.ndarray:
    """Fits a logistic regression of readmission, weighted for censoring, by damped Newton steps.

    Args:
        design: (N, C) the predictors, with a column of ones for an intercept.
        status: The outcomes and their weights.
        offset: Added to the linear predictor.
        ridge: The precision of a normal prior on each coefficient.

    Returns:
        (C,) the coefficients; NaN if no finite ones are best, as with a constant predictor or no cases.
    """
    coefficients = np.zeros(design.shape[1])

    def loss(candidate: np.ndarray) -> float:
        logits = design @ candidate + offset
        fit = status.weights @ np.logaddexp(0, np.where(status.readmitted, -logits, logits))
        return float(fit + ridge * candidate @ candidate / 2)

    best = loss(coefficients) if np.isfinite(design).all() and np.isfinite(offset).all() else np.nan
    for _ in range(25 if np.isfinite(best) else 0):
        residuals, curvature = _residuals(design @ coefficients + offset, status)
        hessian = (design.T * curvature) @ design + ridge * np.eye(len(coefficients))
        if np.linalg.eigvalsh(hessian)[0] < 1e-8:
            break
        step = np.linalg.solve(hessian, residuals @ design - ridge * coefficients)
        if np.abs(step).max() < 1e-5:
            return coefficients + step
        while (trial := loss(coefficients + step)) > best:
            step /= 2
        coefficients, best = coefficients + step, trial
    return np.full(len(coefficients), np.nan)


def _residuals(logits: np.ndarray, status: Status) -> tuple[np.ndarray, np.ndarray]:
    fitted = expit(logits)
    return status.weights * (status.readmitted - fitted), status.weights * fitted * (1 - fitted)


def _logistic_draws(
    design: np.ndarray, offset: np.ndarray, status: Status, resamples: Resamples
) -> np.ndarray:
    """Returns (C, draws) coefficients. A resample's are one Newton step from the estimate."""
    coefficients = fit_logistic(design, status.weighted(resamples.weights), offset)
    if np.isnan(coefficients).any():
        return np.full((len(coefficients), resamples.counts.shape[1]), np.nan)
    residuals, curvature = _residuals(design @ coefficients + offset, status)
    influence = np.linalg.solve((design.T * curvature * resamples.weights) @ design, design.T * residuals)
    return coefficients[:, None] + resamples.sums(*influence)
