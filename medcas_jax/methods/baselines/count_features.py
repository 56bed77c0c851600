"""What an analyst would tabulate for each discharge: groups and their counts, demographics, events, notes."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from medcas_jax.inputs import columns
from medcas_jax.inputs.events import EventInput, event_features
from medcas_jax.inputs.notes import NoteInput, note_features
from medcas_jax.inputs.stays import named_groups, stay_table
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.records.schema import Cohort

_MAX_INPUT_GROUPS = 500
_GROUPS_AT_ONCE = 16
# Numbers are scaled to vary about as much as a common group does, so that one penalty suits both.
_NUMBER_SD = 0.5


class Layout(NamedTuple):
    """The columns, as learned from training rows. All values are JSON values.

    Attributes:
        groups: The groups that are inputs.
        inputs: All other inputs, as `columns.restore` takes them.
        events: The events, as `EventInput.restore` takes them.
        notes: The fields of a `NoteInput`, if notes are read.
    """

    groups: list[str]
    inputs: list[dict[str, Any]]
    events: Sequence[dict[str, Any]] = ()
    notes: dict[str, Any] | None = None


def learn_layout(cohort: Cohort, rows: np.ndarray, vocabulary: Vocabulary) -> Layout:
    """The vocabulary's commonest groups and all its inputs, and two more that are worked out from those."""
    counts = cohort.groups[rows].sum(axis=0) * np.isin(cohort.group_names, vocabulary.group_names)
    common = np.argsort(-counts, kind="stable")[: min(_MAX_INPUT_GROUPS, np.count_nonzero(counts))]
    derived = _table(cohort, rows)[["gap", "age_squared"]]
    inputs = [*vocabulary.inputs, *columns.learn_inputs(derived, cohort.stays["patient"].to_numpy()[rows])]
    return Layout(
        cohort.group_names[common].tolist(),
        [dataclasses.asdict(one) for one in inputs],
        [dataclasses.asdict(one) for one in vocabulary.events or []],
        dataclasses.asdict(vocabulary.notes) if vocabulary.notes else None,
    )


def features(layout: Layout, cohort: Cohort, rows: np.ndarray) -> sparse.csr_array:
    """Returns rows by features, as known at each discharge.

    The columns are each group in the last stay, then ever, then its log count, and then all the others.
    """
    groups = named_groups(cohort, np.array(layout.groups, str))
    is_first = cohort.stays["position"].to_numpy()[rows] == 0
    others = columns.features(
        [columns.restore(one) for one in layout.inputs], _table(cohort, rows), _NUMBER_SD
    )
    counts = _log_counts(cohort, groups, rows)
    ever = [block.sign() for block in counts]
    blocks = [groups[rows], *ever, *counts, sparse.csr_array(np.column_stack([is_first, others]))]
    events = event_features([EventInput.restore(one) for one in layout.events], cohort, rows)
    notes = note_features(NoteInput(**layout.notes) if layout.notes else None, cohort, rows)
    return sparse.hstack(
        [*blocks, sparse.csr_array(events) * _NUMBER_SD, sparse.csr_array(notes)],
        format="csr",
        dtype=np.float32,
    )


def own_features(layout: Layout, num_features: int, group_names: np.ndarray) -> np.ndarray:
    """Returns features by `group_names`: which features are that group's own history."""
    own = np.array(layout.groups * 3, str)[:, None] == np.asarray(group_names, str)
    return np.pad(own, ((0, num_features - len(own)), (0, 0)))


def _table(cohort: Cohort, rows: np.ndarray) -> pd.DataFrame:
    """Every method's inputs, and two that a network finds for itself."""
    stays, table = cohort.stays.iloc[rows], stay_table(cohort).iloc[rows]
    gap = np.log1p(stays["gap_days"].where(stays["position"] > 0).astype(float))
    return table.assign(gap=gap, age_squared=(table["age"] - 60) ** 2)


def _log_counts(cohort: Cohort, groups: sparse.csr_array, rows: np.ndarray) -> list[sparse.csr_array]:
    """Returns log(1 + stays so far with each group), in blocks of columns."""
    first = rows - cohort.stays["position"].to_numpy()[rows]
    by_group, blocks = groups.tocsc(), []
    for start in range(0, groups.shape[1], _GROUPS_AT_ONCE):
        present = by_group[:, start : start + _GROUPS_AT_ONCE].toarray()
        running = np.cumsum(present, axis=0)
        counts = sparse.csr_array(running[rows] - running[first] + present[first])
        blocks.append(counts.log1p())
    return blocks
