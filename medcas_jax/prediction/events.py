"""Results, drugs and other visits as reasons: who has which, the record without one, and words for it."""

import dataclasses

import numpy as np
import pandas as pd
import polars as pl

from medcas_jax.inputs.events import EventInput, known
from medcas_jax.numerics.ragged import ranges
from medcas_jax.prediction.typical import compared, typical_value, written
from medcas_jax.records import histories
from medcas_jax.records.schema import Cohort


def recorded(cohort: Cohort, inputs: list[EventInput], stays: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each entry of one of the `inputs` in these stays, its place in `stays`, `inputs` and the rows."""
    if cohort.events is None or not inputs:
        return (np.zeros(0, int),) * 3
    own = cohort.stays["event_stay"].to_numpy()[stays]
    counts = np.diff(cohort.events.starts)[own]
    entries = ranges(cohort.events.starts[own], counts)
    places = pd.Index([one.name for one in inputs], object).get_indexer(pd.Index(cohort.events.names, object))
    place = places[cohort.events.rows["code"].gather(entries).to_numpy()]
    return np.repeat(np.arange(len(stays)), counts)[place >= 0], place[place >= 0], entries[place >= 0]


def without_events(cohort: Cohort, inputs: list[EventInput], which: np.ndarray) -> Cohort:
    """The cohort with one of the `inputs`, or none at -1, taken out of each stay.

    A result stays, but each patient's latest values of it become typical.
    """
    if cohort.events is None or not np.any(which >= 0):
        return cohort
    stay, place, entries = recorded(cohort, inputs, np.arange(len(which)))
    typical = [typical_value(one.values) if one.values else np.nan for one in inputs]
    rows = cohort.events.rows[entries].with_columns(
        stay=stay,
        patient=cohort.stays["patient"].to_numpy()[stay],
        is_cause=place == which[stay],
        typical=np.array(typical, np.float32)[place],
    )
    valued = pl.when("is_cause", pl.col("last").is_not_null()).then("stay")
    is_latest = valued == valued.max().over("patient")
    rows = rows.filter(~pl.col("is_cause") | pl.col("typical").is_not_nan()).with_columns(
        pl.when(is_latest, pl.col(name).is_not_null()).then("typical").otherwise(name).alias(name)
        for name in ("first", "last")
    )
    events = dataclasses.replace(
        cohort.events,
        rows=rows.select(cohort.events.rows.columns),
        starts=np.searchsorted(rows["stay"].to_numpy(), np.arange(len(which) + 1)),
        moments=cohort.events.moments[cohort.stays["event_stay"].to_numpy()],
    )
    return dataclasses.replace(
        cohort, events=events, stays=cohort.stays.assign(event_stay=np.arange(len(which)))
    )


def event_words(cohort: Cohort, one: EventInput, rows: np.ndarray) -> list[str]:
    """Such as `Sodium: 128, from 135 (typical: 138)`, by the latest values up to each of `rows`."""
    if one.values is None:
        return [one.label] * len(rows)
    own, ends = histories.cut(cohort, rows)
    values = known(own, [one.name], np.arange(len(own.stays)))
    first, last = values.first[0].astype(float), values.last[0].astype(float)
    latest = np.maximum.accumulate(np.where(np.isnan(last), 0, np.arange(len(last))))[ends]
    words = []
    for before, now in zip(first[latest], last[latest], strict=True):
        has_moved = not np.isnan(before) and written(before) != written(now)
        value = f"{written(now)}, from {written(before)}" if has_moved else written(now)
        words.append(compared(one.label, value, typical_value(one.values)))
    return words
