"""The record that every method returns, so that evaluation never asks which method it was."""

from typing import NamedTuple

import numpy as np


class Forecast(NamedTuple):
    """Forecasts from N discharges. What a method cannot give is `None`.

    Attributes:
        rows: (N,) positions in `Cohort.stays`.
        times_days: (K,) days since discharge at which the risks are given, none past the horizon.
        group_names: (G,) the groups that the method knows. A next visit may have others.
        group_probs: (N, G) the chance that the next visit has each group.
        readmitted: (N, K) the chance of a readmission by each time, with death competing.
        died: (N, K) the chance of death by each time, without a readmission.
        expected_days: (N,) the mean wait, given a readmission within the horizon.
        mean_log_days: (N,) the mean of log(1 + wait), given the same.
        principal_probs: (N, G) the chance that each group is the next visit's first-listed diagnosis.
    """

    rows: np.ndarray
    times_days: np.ndarray
    group_names: np.ndarray
    group_probs: np.ndarray | None = None
    readmitted: np.ndarray | None = None
    died: np.ndarray | None = None
    expected_days: np.ndarray | None = None
    mean_log_days: np.ndarray | None = None
    principal_probs: np.ndarray | None = None

    def take(self, places: np.ndarray) -> Forecast:
        """The forecasts at some places among the N."""
        rows, times_days, group_names, *values = self
        taken = (None if one is None else one[places] for one in values)
        return Forecast(rows[places], times_days, group_names, *taken)
