"""Putting together the forecasts of several folds, which need not know the same groups."""

from collections.abc import Sequence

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
    values = _values(forecasts, first.group_names)
    return first._replace(**{name: parts and sum(parts) / len(parts) for name, parts in values.items()})


def joined(forecasts: Sequence[Forecast]) -> Forecast:
    """Forecasts for different rows as one, in rising order of rows, over the groups that any knows."""
    names = pd.unique(np.concatenate([one.group_names for one in forecasts]))
    values = {name: parts and np.concatenate(parts) for name, parts in _values(forecasts, names).items()}
    rows = np.concatenate([one.rows for one in forecasts])
    return Forecast(rows, forecasts[0].times_days, names, **values).take(np.argsort(rows))


def _values(forecasts: Sequence[Forecast], group_names: np.ndarray) -> dict:
    """By field, each forecast's array, or `None` if any lacks it. A group that it does not know has 0."""

    def value(forecast: Forecast, name: str) -> np.ndarray:
        array = np.asarray(getattr(forecast, name))
        if name not in _BY_GROUP:
            return array
        columns = pd.Index(forecast.group_names).get_indexer(pd.Index(group_names))
        return np.take(array, columns, axis=1) * (columns >= 0)

    return {
        name: None
        if any(getattr(one, name) is None for one in forecasts)
        else [value(one, name) for one in forecasts]
        for name in _BY_ROW
    }
