"""How far the patients of new data have moved from training's, input by input.

`changes` finds what would make a forecast wrong, such as another unit. A drift may be harmless: a model that
knows age is still right when patients get older.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from medcas_jax.inputs.columns import Category, Input, Number, is_latest, label
from medcas_jax.inputs.events import EventInput, known
from medcas_jax.inputs.notes import MOST_NAMED
from medcas_jax.inputs.stays import named_groups, stay_table
from medcas_jax.inputs.vocabulary import POOLED_GROUP, Vocabulary
from medcas_jax.privacy import FEWEST_PATIENTS, count_patients
from medcas_jax.records.schema import Cohort

SMALLEST_DRIFT = 0.2
"""In standard deviations: Cohen's small effect."""

_SURE_ERRORS = 4.0  # Hundreds of code groups are looked at.
_AS_WRITTEN = {"length_of_stay": np.expm1}
_GROWING = "visits_so_far"  # It rises as records grow longer, so a recent stay is watched in its place.
_LATELY_DAYS = 90
_MOST_STAYS, _MOST_NOTES = 50_000, 5_000  # Of more, an even sample's events and notes are read.


class Drift(NamedTuple):
    """One thing that has moved.

    Attributes:
        name: The input, one of its values, a group of codes, an event or a word of notes.
        before: Its share or typical value in training.
        now: The same in the new data.
        size: The change in standard deviations. For a share, that is Cohen's h.
        is_share: Whether `before` and `now` are shares.
        fewest: How many patients stand behind `now`. For a share, those on its rarer side.
        patients: How many were looked at for it.
    """

    name: str
    before: float
    now: float
    size: float
    is_share: bool
    fewest: int
    patients: int


class Marks(NamedTuple):
    """Things that a stay has or lacks: their `names`, `labels` for a reader, and `stays` by them."""

    names: Sequence[str]
    labels: Sequence[str]
    stays: np.ndarray
    has: sparse.csr_array


def usual_shares(vocabulary: Vocabulary, cohort: Cohort, rows: np.ndarray) -> dict[str, float]:
    """The share of these stays with each group, event and word; 0 or 1 in place of a small count."""
    found: dict[str, float] = {}
    for marks in _marks(vocabulary, cohort, rows):
        counts = pd.Series(marks.has.sum(axis=0), marks.names)
        shares = (counts / len(marks.stays)).round(4).mask(len(marks.stays) - counts < FEWEST_PATIENTS, 1.0)
        found |= shares.mask(counts < FEWEST_PATIENTS, 0.0).to_dict()
    return found


def find_drift(
    vocabulary: Vocabulary,
    inputs: Sequence[Input],
    usual: Mapping[str, float],
    cohort: Cohort,
    rows: np.ndarray,
    trained_patients: float,
) -> list[Drift]:
    """What has moved in these stays by `SMALLEST_DRIFT` or more, and beyond chance. The largest is first.

    Args:
        vocabulary: The model's.
        inputs: Those that it reads.
        usual: Training's `usual_shares`.
        cohort: The new data.
        rows: Its stays to look at, in order.
        trained_patients: How many patients training's own figures rest on.
    """
    table, patient = stay_table(cohort).iloc[rows], cohort.stays["patient"].to_numpy()[rows]
    found = list(_results(vocabulary.events or [], cohort, rows))
    for marks in _marks(vocabulary, cohort, rows):
        found += _moved(marks, usual, cohort, trained_patients)
    for one in (one for one in inputs if one.name in table and one.name != _GROWING):
        cells = table[one.name]
        found += _numbers(one, cells, patient) if isinstance(one, Number) else _words(one, cells, patient)

    def is_sure(drift: Drift) -> bool:
        error = np.sqrt(1 / drift.patients + 1 / trained_patients)
        return bool(abs(drift.size) >= max(SMALLEST_DRIFT, _SURE_ERRORS * error))

    return sorted(filter(is_sure, found), key=lambda drift: -abs(drift.size))


def _numbers(one: Number, cells: pd.Series, patient: np.ndarray) -> Iterator[Drift]:
    numbers = one.read(cells)["number"].to_numpy()
    yield from _mean(label(one.name), one, numbers, patient)
    if one.quartiles:  # Else the run is of format 1, which kept no shares.
        yield _share(f"{label(one.name)} is empty", 1 - one.filled, np.isnan(numbers)[is_latest(patient)])


def _results(events: list[EventInput], cohort: Cohort, rows: np.ndarray) -> Iterator[Drift]:
    scales = {one.name: (one.label, one.values) for one in events if one.values}
    if cohort.events is not None:
        rows = _evenly(rows, _MOST_STAYS)
        patient, last = cohort.stays["patient"].to_numpy()[rows], known(cohort, list(scales), rows).last
        for (name, scale), numbers in zip(scales.values(), last, strict=True):
            yield from _mean(name, scale, numbers, patient)


def _mean(name: str, one: Number, numbers: np.ndarray, patient: np.ndarray) -> Iterator[Drift]:
    """Training's scores had a mean of 0 and a deviation of 1, so the mean score is the drift."""
    scores = one.scale.apply(numbers)
    if (is_known := ~np.isnan(scores)).any():
        size, patients = float(scores[is_known].mean()), len(np.unique(patient[is_known]))
        typical = np.interp([0, size], one.scale.scores, one.scale.knots)
        before, now = _AS_WRITTEN.get(one.name, np.asarray)(typical).tolist()
        yield Drift(name, before, now, size, False, patients, patients)


def _words(one: Category, cells: pd.Series, patient: np.ndarray) -> Iterator[Drift]:
    if not any(one.shares[:-1]):  # As in format 1.
        return
    name, place = label(one.name), one.places(cells)[is_latest(patient)]
    yield _share(f"{name} is empty", 1 - one.filled, place < 0)
    if np.mean(place >= 0) >= 0.5 * one.filled:
        for at, (level, usual) in enumerate(zip([*one.levels, "rare or new"], one.shares, strict=True)):
            yield _share(f"{name} is {level}", usual, place[place >= 0] == at)


def _marks(vocabulary: Vocabulary, cohort: Cohort, rows: np.ndarray) -> Iterator[Marks]:
    """A recent stay, the model's groups and events, and the commonest words of notes."""
    stays = cohort.stays.iloc[rows]
    is_back = (stays["position"] > 0) & (stays["gap_days"] <= _LATELY_DAYS)
    yield Marks(
        ["(back)"],
        [f"A stay in the {_LATELY_DAYS} days before"],
        rows,
        sparse.csr_array(is_back.to_numpy()[:, None]),
    )

    labels = dict(zip(vocabulary.group_names, vocabulary.group_labels, strict=True))
    names = [name for name in labels if name != POOLED_GROUP]
    has = named_groups(cohort, np.array(names, str))[rows]
    yield Marks(names, [f"{labels[name]} ({name})" for name in names], rows, has)

    if (events := vocabulary.events) and cohort.events is not None:
        read = _evenly(rows, _MOST_STAYS)
        own = known(cohort, [one.name for one in events], read)
        has = sparse.csr_array(((own.days > 0) | (own.age_days <= _LATELY_DAYS)).T)
        said = [f"{one.label} in the stay, or lately" for one in events]
        yield Marks([f"(event) {one.name}" for one in events], said, read, has)

    if (notes := vocabulary.notes) and notes.words and "text" in stays:
        is_written, words = stays["text"].notna().to_numpy(), notes.words[:MOST_NAMED]
        yield Marks(["(note)"], ["A discharge note"], rows, sparse.csr_array(is_written[:, None]))
        if len(read := _evenly(rows[is_written], _MOST_NOTES)):
            has = notes.marks(cohort.stays["text"].iloc[read])[:, :MOST_NAMED]
            said = [f'"{word}" in a note' for word in words]
            yield Marks([f"(word) {word}" for word in words], said, read, has)


def _moved(
    marks: Marks, usual: Mapping[str, float], cohort: Cohort, trained_patients: float
) -> Iterator[Drift]:
    """A usual share of 0 or 1 hides a small count, and is taken as near to the new one as that allows."""
    patient, size = cohort.stays["patient"].to_numpy()[marks.stays], len(marks.stays)
    stay, mark = marks.has.nonzero()
    counts = np.bincount(mark, minlength=len(marks.names))
    fewest = np.minimum(count_patients(mark, patient[stay], len(marks.names)), size - counts)
    rare, patients = (FEWEST_PATIENTS - 1) / trained_patients, len(np.unique(patient))
    for name, said, now, few in zip(
        marks.names, marks.labels, (counts / size).tolist(), fewest.tolist(), strict=True
    ):
        if (before := usual.get(name)) is not None:
            before = float(np.clip(now, before - rare, before + rare)) if before in (0, 1) else before
            yield Drift(said, before, now, _cohens_h(before, now), True, few, patients)


def _evenly(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: len(rows) // most + 1]


def _share(name: str, before: float, has: np.ndarray) -> Drift:
    now = float(has.mean())
    return Drift(name, before, now, _cohens_h(before, now), True, int(min(has.sum(), (~has).sum())), len(has))


def _cohens_h(before: float, now: float) -> float:
    return float(2 * (np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(before))))
