"""Any method's risks as smooth curves, to be read from any day on."""

import numpy as np

from medcas_jax.forecast import Forecast
from medcas_jax.numerics import quadrature

# A saved recalibration has a value for each interval, so these days are part of the run's format.
_GRID_DAYS: tuple[int, ...] = (1, 2, 4, 7, 10, 14, 21, 30, 45, 60, 90, 120, 150, 180, 240, 300, 365)
_GRID_DAYS += (540, 730, 1095, 1825, 3650)
_NODES = 24
_TINY = 1e-9


def grid_days(horizon_days: float) -> np.ndarray:
    """The days, from 0 to the horizon, at which a method is asked for the risks that `Curves` join."""
    return np.array([0, *(days for days in _GRID_DAYS if days < horizon_days), horizon_days], float)


class Curves:
    """N patients' cumulative risks, joined by cubics in log(1 + days) that never fall."""

    def __init__(self, forecast: Forecast) -> None:
        """Takes a forecast that has risks at `grid_days`."""
        self._forecast = forecast
        self._clock = np.log1p(forecast.times_days)
        self._readmitted = self._join(forecast.readmitted)
        self._died = None if forecast.died is None else self._join(forecast.died)

    def read(self, times_days: np.ndarray, elapsed_days: np.ndarray | float = 0.0) -> Forecast:
        """The forecast for patients who are still at home `elapsed_days` after discharge.

        Its (K,) times and its mean waits count from then. Risks past the horizon are those at the horizon.
        """
        times_days = np.asarray(times_days, float)
        start = np.broadcast_to(np.reshape(elapsed_days, (-1, 1)), (len(self._forecast.rows), 1))
        days = start + np.append(0, times_days)
        readmitted = self._at(self._readmitted, days)
        died = np.zeros_like(readmitted) if self._died is None else self._at(self._died, days)
        at_home = np.maximum(1 - readmitted[:, :1] - died[:, :1], _TINY)
        readmitted = np.clip((readmitted[:, 1:] - readmitted[:, :1]) / at_home, 0, 1)
        died = np.clip((died[:, 1:] - died[:, :1]) / at_home, 0, 1 - readmitted)
        forecast = self._forecast._replace(
            times_days=times_days, readmitted=readmitted, died=None if self._died is None else died
        )
        if forecast.expected_days is None:
            return forecast
        expected_days, mean_log_days = self._mean_waits(start)
        return forecast._replace(expected_days=expected_days, mean_log_days=mean_log_days)

    def _mean_waits(self, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A mean is the integral of the share of readmissions still to come, here over log(1 + wait)."""
        nodes, _, weights = quadrature.gauss_legendre(_NODES)
        span = np.log1p(np.maximum(self._forecast.times_days[-1] - start, 0))
        waits = np.expm1(span * np.concatenate([[0], nodes, [1]]))
        risks = self._at(self._readmitted, start + waits)
        to_come = (risks[:, -1:] - risks[:, 1:-1]) / np.maximum(risks[:, -1:] - risks[:, :1], _TINY)
        parts = to_come * span * weights
        return (parts * (1 + waits[:, 1:-1])).sum(axis=1), parts.sum(axis=1)

    def _join(self, risks: np.ndarray | None) -> np.ndarray:
        """A cubic spline's slopes, limited so that no piece overshoots (Hyman's filter)."""
        from scipy import interpolate  # Slow to import, and most forecasts do without.

        clock, values = self._clock, np.asarray(risks, float).T
        slopes = interpolate.CubicSpline(clock, np.eye(len(clock)))(clock, 1) @ values
        rises = np.pad(np.diff(values, axis=0) / np.diff(clock)[:, None], ((1, 1), (0, 0)), "edge")
        limits = 3 * np.minimum(rises[:-1], rises[1:]).clip(0)
        return interpolate.CubicHermiteSpline(clock, values, slopes.clip(0, limits)).c

    def _at(self, cubics: np.ndarray, days: np.ndarray) -> np.ndarray:
        """Each patient's curve at that patient's own (N, K) days."""
        clock = np.minimum(np.log1p(days), self._clock[-1])
        piece = np.searchsorted(self._clock[1:-1], clock, "right")
        offset, values = clock - self._clock[piece], np.zeros(days.shape)
        for coefficients in cubics:
            values = values * offset + coefficients[piece, np.arange(len(days))[:, None]]
        return values
