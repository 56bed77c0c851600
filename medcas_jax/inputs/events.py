"""Events as features: which are kept and on what scale is learned once, from the training patients."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from tqdm import tqdm

from medcas_jax.inputs import columns
from medcas_jax.inputs.columns import COVARIATE, Number
from medcas_jax.numerics.ragged import ranges
from medcas_jax.privacy import FEWEST_PATIENTS, count_patients
from medcas_jax.records.events import VISIT
from medcas_jax.records.schema import Cohort

MOST_RESULTS, MOST_OTHERS = 60, 100
LEVEL = "level"

_MOST_DETAILED = 30  # Of the results, and of the others.
_YEAR_DAYS, _YEAR_WEEKS = 365.0, 52
_MOST_CORRELATION = 0.99
_STAYS_AT_ONCE = 50_000
# For a result and for any other event: the summaries of all, and the further ones of the commonest.
_OF_RESULT = ((LEVEL, "change", "in_stay"), ("days",))
_OF_OTHER = (("lately",), ("in_stay", "days", "weeks"))


@dataclasses.dataclass(frozen=True)
class EventInput:
    """One code of the events.

    Attributes:
        name: The code.
        label: Readable words for it.
        share: Of the patients, how many had it by their latest discharge and since the one before.
        summaries: Its features. `level` is the score of its last value of the past year; `change` that less
            the score of the stay's first; `in_stay` whether the stay had it, and `days` on how many days;
            `lately` falls from 1 at the discharge to 0 a year before; `weeks` is in how many weeks of that
            year it happened. Each is 0 where there is nothing to tell.
        values: Its scale, if it is a result.
    """

    name: str
    label: str
    share: float
    summaries: list[str]
    values: Number | None

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> Self:
        """The input that `dataclasses.asdict` gave this of."""
        return cls(**{**saved, "values": saved["values"] and columns.restore(saved["values"])})


class Known(NamedTuple):
    """The fields of `Events.rows`, each (K, N) for codes by stays; empty where a stay lacks the code."""

    age_days: np.ndarray
    first: np.ndarray
    last: np.ndarray
    days: np.ndarray
    weeks: np.ndarray


_EMPTY = {"age_days": np.inf, "first": np.nan, "last": np.nan, "days": 0, "weeks": 0}


def learn_events(cohort: Cohort, stays: np.ndarray) -> list[EventInput]:
    """Keeps the codes that most patients have in these live stays, and the summaries of them that vary."""
    assert cohort.events is not None
    patient, names = cohort.stays["patient"].to_numpy()[stays], cohort.events.names
    having, valued, latest = _count_patients(cohort, stays)
    is_visit = np.array([name.startswith(VISIT) for name in names], bool)
    order = np.lexsort((-having, ~is_visit))
    order = order[having[order] >= FEWEST_PATIENTS]
    is_result = (valued >= FEWEST_PATIENTS) & (2 * valued >= having)
    results, others = order[is_result[order]][:MOST_RESULTS], order[~is_result[order]][:MOST_OTHERS]
    scales = {
        code: _scale(names[code], values, patient)
        for code, values in zip(results, known(cohort, names[results].tolist(), stays).last, strict=True)
    }
    shares, candidates = (latest / len(np.unique(patient))).tolist(), []
    for codes, (usual, further) in ((results, _OF_RESULT), (others, _OF_OTHER)):
        for rank, code in enumerate(codes):
            summaries = [*usual, *further * (rank < _MOST_DETAILED)]
            label = cohort.events.labels[code]
            candidates.append(EventInput(names[code], label, shares[code], summaries, scales.get(code)))
    cells = iter(event_features(candidates, cohort, stays).T)
    pruned = [
        dataclasses.replace(
            one, summaries=_telling({name: next(cells).copy() for name in one.summaries}, patient)
        )
        for one in candidates
    ]
    return [one for one in pruned if one.summaries]


def event_features(inputs: list[EventInput], cohort: Cohort, stays: np.ndarray | None = None) -> np.ndarray:
    """Stays by the `summaries` of each input in turn, from what was known at each discharge.

    Args:
        inputs: From `learn_events`.
        cohort: Any records. Events that they lack did not happen.
        stays: Which; by default all.
    """
    stays = np.arange(len(cohort.stays)) if stays is None else stays
    features = np.zeros((len(stays), sum(len(one.summaries) for one in inputs)), np.float32)
    if cohort.events is None or not inputs:
        return features
    position = cohort.stays["position"].to_numpy()
    moments = cohort.events.moments[cohort.stays["event_stay"].to_numpy()]
    parts = np.array_split(np.argsort(stays), len(stays) // _STAYS_AT_ONCE + 1)
    for places in tqdm(parts, "Features of events", leave=False, disable=None, delay=2):
        history = _with_earlier(stays[places], position)
        own = known(cohort, [one.name for one in inputs], history)
        summaries = _summaries(inputs, own, position[history], moments[history])
        features[places] = np.array(list(summaries), np.float32).T[np.searchsorted(history, stays[places])]
    return features


def known(cohort: Cohort, names: list[str], stays: np.ndarray) -> Known:
    """What these stays' own events say of the named codes, without their history."""
    assert cohort.events is not None
    place = pd.Index(names, object).get_indexer(pd.Index(cohort.events.names, object))
    cells = {name: cohort.events.rows[name] for name in _EMPTY}
    found = {
        name: np.full((len(names), len(stays)), empty, cells[name].clear().to_numpy().dtype)
        for name, empty in _EMPTY.items()
    }
    for owner, rows, code in _entries(cohort, stays):
        is_named = place[code] >= 0
        at, rows = (place[code[is_named]], owner[is_named]), rows[is_named]
        for name, values in found.items():
            values[at] = cells[name].gather(rows).to_numpy()
    return Known(**found)


def _entries(cohort: Cohort, stays: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For some whole patients at a time, each entry's place in `stays` and in `Events.rows`, and its code."""
    assert cohort.events is not None
    own, patient = (cohort.stays[name].to_numpy()[stays] for name in ("event_stay", "patient"))
    starts, counts = cohort.events.starts[own], np.diff(cohort.events.starts)[own]
    for places in np.split(np.arange(len(stays)), np.searchsorted(patient, patient[::_STAYS_AT_ONCE])[1:]):
        rows = ranges(starts[places], counts[places])
        yield np.repeat(places, counts[places]), rows, cohort.events.rows["code"].gather(rows).to_numpy()


def _count_patients(cohort: Cohort, stays: np.ndarray) -> np.ndarray:
    """(3, C) how many patients have each code, have a value of it, and have it in their latest stay."""
    assert cohort.events is not None
    patient, size = cohort.stays["patient"].to_numpy()[stays], len(cohort.events.names)
    counts, is_latest = np.zeros((3, size), np.int64), columns.is_latest(patient)
    for owner, rows, code in _entries(cohort, stays):
        has_value = cohort.events.rows["last"].gather(rows).is_not_null().to_numpy()
        for count, which in zip(counts, (np.ones_like(has_value), has_value, is_latest[owner]), strict=True):
            count += count_patients(code[which], patient[owner[which]], size)
    return counts


def _scale(name: str, values: np.ndarray, patient: np.ndarray) -> Number | None:
    """A result is scaled, and guarded against sentinels, as a user's own column is."""
    has = ~np.isnan(values)
    return Number.learn(COVARIATE + name, pd.Series(values[has], dtype=float), patient[has])


def _telling(summaries: dict[str, np.ndarray], patient: np.ndarray) -> list[str]:
    """The summaries in which enough patients differ from the median, less those that repeat another."""
    starts, kept = np.flatnonzero(np.diff(patient, prepend=-1)), list[str]()
    for name, cells in summaries.items():
        differs = cells != np.quantile(cells, 0.5, method="lower")
        if np.logical_or.reduceat(differs, starts).sum() >= FEWEST_PATIENTS and all(
            abs(np.corrcoef(cells, summaries[other])[0, 1]) < _MOST_CORRELATION for other in kept
        ):
            kept.append(name)
    return kept


def _with_earlier(stays: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Sorted stays, with all the earlier ones of their patients."""
    last = stays[columns.is_latest(stays - position[stays])]
    return ranges(last - position[last], position[last] + 1)


def _summaries(
    inputs: list[EventInput], own: Known, position: np.ndarray, moments: np.ndarray
) -> Iterator[np.ndarray]:
    """Each feature of N stays, which are whole histories in order."""
    first, last = (
        np.array(
            [
                one.values.scale.apply(row) if one.values else row
                for one, row in zip(inputs, values, strict=True)
            ]
        )
        for values in (own.first, own.last)
    )
    level, level_age = last.copy(), np.where(np.isnan(last), np.inf, own.age_days)
    age, weeks = own.age_days.copy(), own.weeks.copy()
    order = np.argsort(position, kind="stable")
    for now in np.split(order, np.flatnonzero(np.diff(position[order])) + 1)[1:]:
        gap_days, is_carried = moments[now] - moments[now - 1], np.isnan(last[:, now])
        level[:, now] = np.where(is_carried, level[:, now - 1], last[:, now])
        level_age[:, now] = np.where(is_carried, level_age[:, now - 1] + gap_days, level_age[:, now])
        age[:, now] = np.minimum(age[:, now], age[:, now - 1] + gap_days)
        weeks[:, now] |= weeks[:, now - 1] << np.rint(gap_days / 7).clip(0, 63).astype(np.uint64)
    for code, one in enumerate(inputs):
        found = {
            LEVEL: np.where(level_age[code] <= _YEAR_DAYS, level[code], 0),
            "change": np.nan_to_num(last[code] - first[code]),
            "in_stay": own.days[code] > 0,
            "days": np.log2(np.maximum(own.days[code], 1), dtype=np.float32) / 2,
            "lately": (1 - np.log1p(age[code]) / np.log1p(_YEAR_DAYS)).clip(0),
            "weeks": np.log1p(np.bitwise_count(weeks[code] % 2**_YEAR_WEEKS), dtype=np.float32),
        }
        yield from (found[name] for name in one.summaries)
