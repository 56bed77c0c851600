"""Putting together the forecasts of several folds, which need not know the same groups."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from medcas_jax.forecast import Forecast

_BY_GROUP = ("group_probs", "principal_probs")
_BY_ROW = ("readmitted", "died", "expected_days", "mean_log_days", *_BY_GROUP)


def mean(forecasts: Sequence[Forecast]) -> Forecast:
    """The mean of forecasts for the same rows, over the groups of the first."""
    first = forecasts[0]
    if len(forecasts) == 1:
        return first
    values = _pooled(forecasts, first.group_names, lambda parts: sum(parts) / len(parts))
    return first._replace(**values)


def joined(forecasts: Sequence[Forecast]) -> Forecast:
    """Forecasts for different rows as one, in rising order of rows, over the groups that any knows."""
    names = pd.unique(np.concatenate([one.group_names for one in forecasts]))
    values = _pooled(forecasts, names, np.concatenate)
    rows = np.concatenate([one.rows for one in forecasts])
    return Forecast(rows, forecasts[0].times_days, names, **values).take(np.argsort(rows))


def _pooled(forecasts: Sequence[Forecast], group_names: np.ndarray, pool: Callable) -> dict[str, Any]:
    """Pools each field, unless a forecast lacks it. A group that a forecast does not know has 0 there."""

    def value(forecast: Forecast, name: str) -> np.ndarray:
        array = np.asarray(getattr(forecast, name))
        if name not in _BY_GROUP:
            return array
        columns = pd.Index(forecast.group_names).get_indexer(pd.Index(group_names))
        return np.take(array, columns, axis=1) * (columns >= 0)

    return {
        name: None
        if any(getattr(one, name) is None for one in forecasts)
        else pool([value(one, name) for one in forecasts])
        for name in _BY_ROW
    }
