"""How new data differs from training's in ways that would make a forecast wrong.

Shares are of patients, by each one's latest discharge. A difference counts only if it is large and cannot be
chance, so a small file, or another site's mix of patients, is no change.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc

from medcas_jax.errors import UserError
from medcas_jax.inputs import cells as reading
from medcas_jax.inputs.columns import COVARIATE, Category, Input, Number, is_latest, label
from medcas_jax.inputs.events import known
from medcas_jax.inputs.notes import NoteInput
from medcas_jax.inputs.stays import SOURCE_COLUMNS, stay_table
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.records.events import VISIT
from medcas_jax.records.schema import Cohort

DEATHS, CODES, EVENTS, NOTES = "deaths", "codes", "events", "notes"

_CHANCE = 1e-3
_STRAYS = 0.05  # So many more odd values than in training are usual anywhere.
_MOST_OUTSIDE = 0.2
_MOST_NEW_WORDS = 1 / 3
_COMMON = 0.1
_VANISHED = 0.25  # Of its share in training.
_RESCALED = 1.8  # Pounds are 2.2 times kilograms.
_USUAL_EVENT = 0.5
_NOTES_CHECKED = 500
_NEWEST = 30  # Discharges.
_FROM_DATES = ("length_of_stay", "visits_so_far")


def find_changes(vocabulary: Vocabulary, inputs: Sequence[Input], cohort: Cohort) -> dict[str, str]:
    """What has changed, by the name that allows it: of `inputs`, the deaths, codes, events and notes."""
    live = np.flatnonzero(cohort.stays["is_live"])
    latest = live[is_latest(cohort.stays["patient"].to_numpy()[live])]
    table, found = stay_table(cohort), [(DEATHS, _deaths(vocabulary, cohort))]
    for one in inputs:
        name = label(one.name)
        if _is_absent(one.name, table, cohort):
            found.append((name, f"it has no {name}"))
        elif isinstance(one, Number):
            found.append((name, _numbers(one, table[one.name], latest)))
        else:
            found.append((name, _words(one, table[one.name].iloc[latest])))
    found.append((CODES, _codes(vocabulary, cohort, live)))
    found.append((EVENTS, _events(vocabulary, cohort, latest)))
    found.append((NOTES, _notes(vocabulary.notes, cohort, latest)))
    return {name: change for name, change in found if change}


def _is_absent(name: str, table: pd.DataFrame, cohort: Cohort) -> bool:
    if name not in table:
        return True
    return name in SOURCE_COLUMNS and not SOURCE_COLUMNS[name] & cohort.recorded and table[name].isna().all()


def _deaths(vocabulary: Vocabulary, cohort: Cohort) -> str | None:
    if vocabulary.deaths is None or {vocabulary.deaths, "death_time"} & cohort.recorded:
        return None
    return f"it has no deaths ({vocabulary.deaths}, here or in --patients), so the dead would seem at home"


def _numbers(one: Number, cells: pd.Series, latest: np.ndarray) -> str | None:
    name = label(one.name)
    try:
        read = one.read(cells)
        reading.require_one_scale(name, read)
    except UserError as error:
        return str(error).partition(". ")[0]
    numbers = read["number"].to_numpy()[latest]
    if _has_vanished(~np.isnan(numbers), one.filled):
        return f"{name} is mostly empty, or is not numbers"
    if one.name in _FROM_DATES:
        return None
    numbers = numbers[~np.isnan(numbers)]
    is_outside = one.scale.is_outside(numbers)
    if _is_surely_over(is_outside, one.outside + _STRAYS) and is_outside.mean() > one.outside + _MOST_OUTSIDE:
        return f"{name} is on another scale: much of it is far from the values in training"
    if not one.quartiles:
        return None
    low, middle, high = one.quartiles
    if one.units:
        ratios = reading.unit_sizes(read).drop(["", *one.units], errors="ignore") / middle
        if (np.abs(np.log(ratios)) > np.log(reading.UNITS_APART)).any():
            return f"{name} is in another unit than {one.units[0]}"
    sizes = np.abs(numbers[numbers != 0])
    # Ages differ from ward to ward, so only the ends of their scale tell.
    for is_beyond in (sizes < min(low, middle / _RESCALED), sizes > max(high, middle * _RESCALED)):
        if one.name.startswith(COVARIATE) and _is_surely_over(is_beyond, 0.5) and is_beyond.mean() > 0.75:
            return f"{name} is on another scale: its median is {np.median(sizes):.3g}, and was {middle:.3g}"
    return None


def _words(one: Category, cells: pd.Series) -> str | None:
    name, place = label(one.name), one.places(cells)
    if _has_vanished(place >= 0, one.filled):
        return f"{name} is mostly empty"
    new_words = {_bare(str(word)) for word in cells[place == len(one.levels)].unique()}
    place = place[place >= 0]
    if not len(place):
        return None
    is_new, usual = place == len(one.levels), one.shares[-1]
    excess = is_new.mean() - usual if _is_surely_over(is_new, usual + _STRAYS) else 0.0
    for at, (level, share) in enumerate(zip(one.levels, one.shares, strict=False)):
        is_gone = np.mean(place == at) <= _VANISHED * share
        if is_gone and (_bare(level) in new_words or (share >= _COMMON and excess >= share / 2)):
            return f"{name} has {level!r} spelled otherwise"
    return f"{name} has many values that training did not" if excess > _MOST_NEW_WORDS else None


def _codes(vocabulary: Vocabulary, cohort: Cohort, live: np.ndarray) -> str | None:
    unknown = vocabulary.unknown_shares(cohort, live)
    patients = len(np.unique(cohort.stays["patient"].to_numpy()[live]))
    if _has_vanished(np.arange(patients) < len(unknown), vocabulary.coded):
        return "few of its patients have codes"
    is_foreign = unknown > 0.5
    if not len(unknown) or is_foreign.mean() <= (1 + vocabulary.unnamed) / 2:
        return None
    is_new_system = vocabulary.code_names and not _systems(vocabulary.code_names) & _systems(
        cohort.code_names
    )
    if is_new_system or _is_surely_over(is_foreign, max(vocabulary.unnamed, _VANISHED)):
        return "most of its codes are unknown to the model, even by their group"
    return None


def _events(vocabulary: Vocabulary, cohort: Cohort, latest: np.ndarray) -> str | None:
    inputs, tables = vocabulary.events or [], set(cohort.events.tables if cohort.events else ())
    if tables < set(vocabulary.event_tables) and any(not one.name.startswith(VISIT) for one in inputs):
        return f"it has no events from {' or '.join(sorted(set(vocabulary.event_tables) - tables))}"
    if not inputs or not len(latest):
        return None
    own = None if cohort.events is None else known(cohort, [one.name for one in inputs], latest)
    has = np.zeros((len(inputs), len(latest)), bool) if own is None else np.isfinite(own.age_days)
    shares, names = np.array([one.share for one in inputs]), pd.Series([one.name for one in inputs])
    is_visit, is_result = (
        names.str.startswith(VISIT).to_numpy(),
        np.array([bool(one.values) for one in inputs]),
    )
    kinds = {"results": is_result, "other visits": is_visit, "drugs and the like": ~is_result & ~is_visit}
    for kind, which in kinds.items():
        if which.any() and _has_vanished(has[which].any(axis=0), shares[which].max()):
            return f"few of its patients have the {kind} that training had"
    if own is None:
        return None
    newest = np.argsort(cohort.stays["discharge_time"].to_numpy()[latest], kind="stable")[-_NEWEST:]
    in_stay = own.days[~is_visit].any(axis=0)
    if _has_vanished(in_stay[newest], in_stay.mean()):
        return "its events stop before its latest stays"
    for one, had, values in zip(inputs, has, own.last, strict=True):
        if one.share >= _USUAL_EVENT and _has_vanished(had, one.share):
            return f"the event {one.name} has gone, or is spelled otherwise"
        if one.values and not np.isnan(values).all():
            numbers = pd.Series(values[~np.isnan(values)], dtype=float)
            if change := _numbers(one.values, numbers, np.arange(len(numbers))):
                return change
        elif one.values and _has_vanished(~np.isnan(values[had]), _USUAL_EVENT):
            return f"the event {one.name} has no values"
    return None


def _notes(notes: NoteInput | None, cohort: Cohort, latest: np.ndarray) -> str | None:
    if notes is None or not notes.width:
        return None
    if "text" not in cohort.stays:
        return "it has no discharge notes (text)"
    texts = cohort.stays["text"].iloc[latest[:: len(latest) // _NOTES_CHECKED + 1]]
    if _has_vanished(np.diff(notes.marks(texts).indptr) > 0, notes.filled):
        return "few of its patients have a note in words that the model knows"
    return None


def _systems(code_names: Sequence[str] | np.ndarray) -> set[str]:
    """All versions of ICD count as one, since they share their groups."""
    return {"icd" if name.startswith("icd") else name.partition(":")[0] for name in code_names}


def _bare(word: str) -> str:
    """A word without what an export may change: case, punctuation, leading zeros and a last `.0`."""
    return re.sub(r"\.0+$|[\s._/-]", "", word.casefold()).lstrip("0")


def _has_vanished(has: np.ndarray, usual: float) -> bool:
    return bool(
        len(has) and has.mean() < _VANISHED * usual and bdtr(has.sum(), len(has), usual / 2) < _CHANCE
    )


def _is_surely_over(has: np.ndarray, share: float) -> bool:
    return bool(has.any() and share < 1 and bdtrc(has.sum() - 1, len(has), share) < _CHANCE)
