"""Scores of yes-or-no forecasts. Each is draws: the estimate, then one for each resample of the cases."""

import numpy as np
from sklearn.metrics import roc_curve

from medcas_jax.evaluation.bootstrap import Resamples, ratio, resample

MEASURES = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "f1": "F1"}


def decision_scores(
    resamples: Resamples, answers: np.ndarray, labels: np.ndarray, seed: int = 0
) -> np.ndarray:
    """Returns (`MEASURES`, draws): the mean over raters, each weighted by the answers that they gave.

    Args:
        resamples: Of N cases.
        answers: (raters, N), or (N,) for one rater or model: 1 for yes, 0 for no, NaN for no answer.
        labels: (N,) outcomes.
        seed: Of the resamples of the raters.
    """
    back = np.asarray(labels, bool)
    counts = [
        resamples.sums((own == 1) & back, (own == 0) & back, (own == 1) & ~back, (own == 0) & ~back)
        for own in np.atleast_2d(answers)
    ]
    hits, misses, false_alarms, all_clear = np.stack(counts, axis=1)
    readmitted, others = hits + misses, false_alarms + all_clear
    sensitivity = mean_over_raters(ratio(hits, readmitted), readmitted, seed)
    specificity = mean_over_raters(ratio(all_clear, others), others, seed)
    answered = readmitted + others
    return np.stack(
        [
            mean_over_raters(ratio(hits + all_clear, answered), answered, seed),
            (sensitivity + specificity) / 2,
            mean_over_raters(ratio(2 * hits, 2 * hits + misses + false_alarms), answered, seed),
        ]
    )


def mean_over_raters(draws: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
    """Returns the weighted mean of (raters, draws) shares. Each resample of cases also resamples the raters.

    What is resampled is each rater's weighted distance from the mean. With equal weights that is the plain
    bootstrap. With unequal ones, a resample of only somebody who has barely begun stays in proportion.
    """
    counts = resample(np.arange(len(draws)), draws.shape[1] - 1, seed + 1).counts
    weights, draws = np.where(np.isnan(draws), 0, weights), np.nan_to_num(draws)
    shares = ratio(weights, weights.sum(axis=0))
    mean = (shares * draws).sum(axis=0)
    return np.clip(mean + ((counts - 1.0) * shares * (draws - mean)).sum(axis=0), 0, 1)


def agreement(resamples: Resamples, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the share of pairs who agree, and Fleiss' kappa, on the cases that two raters or more answered.

    `answers` is (raters, N): 0, 1 or NaN.
    """
    count, yes = np.isfinite(answers).sum(axis=0), np.nansum(answers, axis=0)
    observed = resamples.mean(1 - ratio(2 * yes * (count - yes), count * (count - 1)), count > 1)
    share = resamples.mean(ratio(yes, count), count > 1)
    by_chance = share**2 + (1 - share) ** 2
    return observed, ratio(observed - by_chance, 1 - by_chance)


def best_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    """Returns the score from which saying yes has the best balanced accuracy on these notes."""
    false_rate, hit_rate, thresholds = roc_curve(labels, scores)
    return float(thresholds[1:][np.argmax((hit_rate - false_rate)[1:])])
