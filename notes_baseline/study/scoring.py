"""Scores of one model's probabilities, with intervals from resampling patients."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.evaluation.bootstrap import Interval, interval, ratio, resample
from notes_baseline.data.dataset import NotesDataset


class Predictions(NamedTuple):
    """For each of N notes: its patient as a number, its label, and its probability of a readmission."""

    patient: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def of(cls, dataset: NotesDataset, rows: np.ndarray, probabilities: np.ndarray) -> Predictions:
        patient, _ = pd.factorize(dataset.notes["patient_id"].iloc[rows], sort=True)
        return cls(patient, dataset.labels[rows], probabilities)


def score(predictions: Predictions, seed: int) -> dict[str, Interval]:
    """Returns `auc`, `brier` and `observed_to_expected`."""
    patient, labels, probabilities = predictions
    resamples = resample(patient, seed=seed)
    return {
        "auc": interval(resamples.auc(probabilities, labels)),
        "brier": interval(resamples.mean((probabilities - labels) ** 2)),
        "observed_to_expected": interval(ratio(*resamples.sums(labels, probabilities))),
    }


def flat(scores: dict[str, Interval]) -> dict[str, float]:
    """Gives each interval three keys, such as `auc`, `auc_low` and `auc_high`."""
    ends = ("", "_low", "_high")
    return {name + end: value for name in scores for end, value in zip(ends, scores[name], strict=True)}
