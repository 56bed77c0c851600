"""Waits as time at risk and events, in bins that cut a spline's pieces."""

from typing import NamedTuple

import numpy as np

from medcas_jax.methods.neural import base_rates

_BINS_A_PIECE = 3


class Exposure(NamedTuple):
    """N weighted waits, cut into B bins.

    Attributes:
        basis: (K, B) each knot's share in each bin.
        time: (N, B) the time at risk.
        events: (N, B) where the cause struck.
    """

    basis: np.ndarray
    time: np.ndarray
    events: np.ndarray

    @classmethod
    def of(cls, knots: np.ndarray, times: np.ndarray, happened: np.ndarray, weights: np.ndarray) -> Exposure:
        edges, basis = base_rates.bins(knots, _BINS_A_PIECE)
        time = (times[:, None] - edges[:-1]).clip(0, np.diff(edges))
        events = (np.searchsorted(edges[1:-1], times)[:, None] == np.arange(len(basis))) & happened[:, None]
        return cls(basis.T, time * weights[:, None], events * weights[:, None])

    def only(self, rows: np.ndarray) -> Exposure:
        return Exposure(self.basis, self.time[rows], self.events[rows])

    def log_likelihood(self, log_rates: np.ndarray) -> float:
        """Of (N, K) log hazards at the knots."""
        in_bins = log_rates @ self.basis
        return float(np.sum(self.events * in_bins - self.time * np.exp(in_bins)))
