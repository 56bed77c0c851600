"""What a forecast says of the next stay: what it will be for, and which of its groups would be new."""

import numpy as np
import pandas as pd
from scipy import sparse

from medcas_jax.codes.background import is_background, is_history
from medcas_jax.codes.groups import regroup
from medcas_jax.forecast import Forecast
from medcas_jax.methods.registry import ReferenceMethod
from medcas_jax.prediction.cascade import largest
from medcas_jax.records import histories
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.run import Run

_CANDIDATES = 4


def likely_reasons(run: Run, cohort: Cohort, forecast: Forecast) -> np.ndarray:
    """(N,) the group that the next stay is likeliest to be for, or -1.

    Without a forecast of the principal diagnosis, it is the group that is both likely and likelier than for
    other patients, by p log(1 + p / typical), unless that is background or a past illness.
    """
    if forecast.principal_probs is not None:
        return forecast.principal_probs.argmax(axis=1)
    if (chances := forecast.group_probs) is None:
        return np.full(len(forecast.rows), -1)
    typical = ReferenceMethod("frequent").forecast(
        run.references["frequent"], run.vocabulary, cohort, forecast.rows[:1], forecast.times_days
    )
    scores = chances * np.log1p(chances / typical.group_probs) * ~is_background(forecast.group_names)
    groups = largest(scores, _CANDIDATES)
    fits = (np.take_along_axis(scores, groups, axis=1) > 0) & ~are_past(run, cohort, forecast.rows, groups)
    return np.where(fits.any(axis=1), groups[np.arange(len(groups)), fits.argmax(axis=1)], -1)


def are_new(run: Run, cohort: Cohort, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Whether none of the stays up to each of `rows` had each of its (N, top) groups of the vocabulary."""
    return ~_had(run, cohort, cohort.groups, rows, groups)


def are_past(run: Run, cohort: Cohort, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """As `are_new`, whether those stays had the group only by codes for a history of it."""
    size, is_past = len(cohort.group_names), is_history(cohort.code_names)
    is_doubtful = np.isin(cohort.code_groups, cohort.code_groups[is_past])
    past, present = (
        _had(run, cohort, regroup(cohort.codes[:, codes], cohort.code_groups[codes], size), rows, groups)
        for codes in (np.flatnonzero(is_past), np.flatnonzero(is_doubtful & ~is_past))
    )
    return past & ~present


def _had(
    run: Run, cohort: Cohort, matrix: sparse.csr_array, rows: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    own = pd.Index(cohort.group_names).get_indexer(pd.Index(run.vocabulary.group_names))[groups]
    keys, stays = histories.first_records(cohort, matrix)
    asked = cohort.stays["patient"].to_numpy()[rows, None] * matrix.shape[1] + own
    place = np.searchsorted(keys, asked)
    return (own >= 0) & (np.append(keys, -1)[place] == asked) & (np.append(stays, 0)[place] <= rows[:, None])
