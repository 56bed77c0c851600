"""How far the patients of new data have moved from training's, input by input.

`changes` finds what would make a forecast wrong, such as another unit. A drift may be harmless: a model that
knows age is still right when patients get older.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.inputs.columns import Category, Input, Number, is_latest, label
from medcas_jax.inputs.stays import stay_table
from medcas_jax.inputs.vocabulary import POOLED_GROUP, Vocabulary
from medcas_jax.privacy import FEWEST_PATIENTS
from medcas_jax.records.schema import Cohort

SMALLEST_DRIFT = 0.2
"""In standard deviations: Cohen's small effect."""

_SURE_ERRORS = 4.0  # Hundreds of code groups are looked at.
_AS_WRITTEN = {"length_of_stay": np.expm1, "visits_so_far": np.expm1}


class Drift(NamedTuple):
    """One thing that has moved.

    Attributes:
        name: The input, one of its values, or a group of codes.
        before: Its share or typical value in training.
        now: The same in the new data.
        size: The change in standard deviations. For a share, that is Cohen's h.
        is_share: Whether `before` and `now` are shares.
        fewest: How many patients stand behind `now`. For a share, those on its rarer side.
    """

    name: str
    before: float
    now: float
    size: float
    is_share: bool
    fewest: int


def group_shares(vocabulary: Vocabulary, cohort: Cohort, rows: np.ndarray) -> dict[str, float]:
    """The share of these stays with each group that the model names; 0 or 1 in place of a small count."""
    counts = pd.Series(cohort.groups[rows].sum(axis=0), cohort.group_names)
    names = [name for name in vocabulary.group_names if name != POOLED_GROUP]
    counts = counts.reindex(names, fill_value=0)
    shares = (counts / len(rows)).round(4).mask(len(rows) - counts < FEWEST_PATIENTS, 1.0)
    return shares.mask(counts < FEWEST_PATIENTS, 0.0).to_dict()


def find_drift(
    vocabulary: Vocabulary,
    inputs: Sequence[Input],
    usual_groups: Mapping[str, float],
    cohort: Cohort,
    rows: np.ndarray,
    trained_patients: float,
) -> list[Drift]:
    """What has moved in these stays by `SMALLEST_DRIFT` or more, and beyond chance. The largest is first.

    Args:
        vocabulary: The model's.
        inputs: Those that it reads.
        usual_groups: Training's `group_shares`.
        cohort: The new data.
        rows: Its stays to look at, in order.
        trained_patients: How many patients training's own figures rest on.
    """
    table, patient = stay_table(cohort).iloc[rows], cohort.stays["patient"].to_numpy()[rows]
    found = list(_groups(vocabulary, usual_groups, cohort, rows, (FEWEST_PATIENTS - 1) / trained_patients))
    for one in (one for one in inputs if one.name in table):
        cells = table[one.name]
        found += _numbers(one, cells, patient) if isinstance(one, Number) else _words(one, cells, patient)

    def is_sure(drift: Drift) -> bool:
        patients = is_latest(patient).sum() if drift.is_share else drift.fewest
        error = np.sqrt(1 / patients + 1 / trained_patients)
        return bool(abs(drift.size) >= max(SMALLEST_DRIFT, _SURE_ERRORS * error))

    return sorted(filter(is_sure, found), key=lambda drift: -abs(drift.size))


def _numbers(one: Number, cells: pd.Series, patient: np.ndarray) -> Iterator[Drift]:
    """Training's scores had a mean of 0 and a deviation of 1, so the mean score is the drift."""
    numbers = one.read(cells)["number"].to_numpy()
    scores = one.scale.apply(numbers)
    if (is_known := ~np.isnan(scores)).any():
        size = float(scores[is_known].mean())
        typical = np.interp([0, size], one.scale.scores, one.scale.knots)
        before, now = _AS_WRITTEN.get(one.name, np.asarray)(typical).tolist()
        yield Drift(label(one.name), before, now, size, False, len(np.unique(patient[is_known])))
    if one.quartiles:  # Else the run is of format 1, which kept no shares.
        yield _share(f"{label(one.name)} is empty", 1 - one.filled, np.isnan(numbers)[is_latest(patient)])


def _words(one: Category, cells: pd.Series, patient: np.ndarray) -> Iterator[Drift]:
    if not any(one.shares[:-1]):  # As in format 1.
        return
    name, place = label(one.name), one.places(cells)[is_latest(patient)]
    yield _share(f"{name} is empty", 1 - one.filled, place < 0)
    if np.mean(place >= 0) >= 0.5 * one.filled:
        for at, (level, usual) in enumerate(zip([*one.levels, "rare or new"], one.shares, strict=True)):
            yield _share(f"{name} is {level}", usual, place[place >= 0] == at)


def _groups(
    vocabulary: Vocabulary, usual: Mapping[str, float], cohort: Cohort, rows: np.ndarray, rare: float
) -> Iterator[Drift]:
    """A usual share of 0 or 1 may be off by `rare`, and is taken as near to the new one as that allows."""
    labels = dict(zip(vocabulary.group_names, vocabulary.group_labels, strict=True))
    stay, group = cohort.groups[rows].nonzero()
    patient = pd.Series(cohort.stays["patient"].to_numpy()[rows])
    seen = patient.iloc[stay].groupby(cohort.group_names[group]).agg(["size", "nunique"])
    for name, (stays, patients) in seen.reindex(list(usual), fill_value=0).iterrows():
        before, now = usual[str(name)], stays / len(rows)
        if before in (0, 1):
            before = float(np.clip(now, before - rare, before + rare))
        fewest = int(min(patients, len(rows) - stays))
        yield Drift(f"{labels[str(name)]} ({name})", before, now, _cohens_h(before, now), True, fewest)


def _share(name: str, before: float, has: np.ndarray) -> Drift:
    now = float(has.mean())
    return Drift(name, before, now, _cohens_h(before, now), True, int(min(has.sum(), (~has).sum())))


def _cohens_h(before: float, now: float) -> float:
    return float(2 * (np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(before))))
