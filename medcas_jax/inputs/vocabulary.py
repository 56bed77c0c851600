"""What a model knows of its inputs and outputs, learned without the test patients."""

import dataclasses
import enum
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from medcas_jax.errors import UserError
from medcas_jax.inputs import columns, shared_text
from medcas_jax.inputs.events import LEVEL, EventInput, learn_events
from medcas_jax.inputs.notes import NoteInput
from medcas_jax.inputs.stays import stay_table
from medcas_jax.numerics.rounding import round_up
from medcas_jax.privacy import FEWEST_PATIENTS
from medcas_jax.records.schema import Cohort, Outcome

_log = logging.getLogger(__name__)

MAX_GROUPS = 5_000
POOLED_GROUP = "(pooled)"
"""Stands for all of the user's own groups that too few patients share for a run to name them."""

_POOLED_LABEL = f"Local codes of fewer than {FEWEST_PATIENTS} patients"


class Block(enum.IntEnum):
    """The kinds of feature, which may deserve different shrinkage."""

    OWN = 0
    LEVELS = 1
    EVENTS = 2
    NOTES = 3


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """What a model knows of its inputs and outputs. It holds no text that is one patient's own.

    Attributes:
        code_names: The codes seen, commonest first.
        num_codes: How many of them have an embedding.
        group_names: The groups seen, up to `MAX_GROUPS` of them, those that are forecast first, and then
            perhaps `POOLED_GROUP`. That is forecast only if no other is.
        group_labels: Their readable labels.
        num_targets: How many groups are forecast.
        inputs: The inputs other than codes and gaps, as live discharges had them.
        deaths: The column that training's deaths came from, `death_time` or `died`, if it had any.
        coded: The share of training's patients who had a code.
        unnamed: The share of those whose codes are mostly unknown here, even by their group.
        events: The events that are inputs. `None` if training read none.
        event_tables: The tables that they came from.
        notes: How a discharge note is read. `None` if training read none.
    """

    code_names: list[str]
    num_codes: int
    group_names: list[str]
    group_labels: list[str]
    num_targets: int
    inputs: list[columns.Input]
    deaths: str | None
    coded: float
    unnamed: float
    events: list[EventInput] | None = None
    event_tables: Sequence[str] = ()
    notes: NoteInput | None = None

    @classmethod
    def learn(cls, cohort: Cohort, stays: np.ndarray) -> Self:
        """Learns the vocabulary from the given stays alone.

        Raises:
            UserError: If they have nothing to forecast, or a covariate cannot be read.
        """
        _require_readmissions(cohort, stays)
        counts = np.bincount(cohort.codes[stays].indices, minlength=len(cohort.code_names))
        seen = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        codes = seen[shared_text.shareable_codes(cohort, stays)[seen]]
        groups, has_pool = _choose_groups(cohort, stays, counts)
        fewest = cohort.rules.traits.fewest_code_stays
        has_deaths = cohort.stays["death_time"].iloc[stays].notna().any()
        sources = [name for name in ("death_time", "died") if name in cohort.recorded and has_deaths]
        patient = cohort.stays["patient"].to_numpy()[stays]
        is_live = cohort.stays["is_live"].to_numpy()[stays]
        has_notes = "text" in cohort.stays and "notes" not in cohort.rules.unread
        vocabulary = cls(
            code_names=cohort.code_names[codes].tolist(),
            num_codes=max(1, min(len(codes), round_up(np.sum(counts[codes] >= fewest), 4))),
            group_names=[*cohort.group_names[groups].tolist(), *[POOLED_GROUP] * has_pool],
            group_labels=[*cohort.group_labels[groups].tolist(), *[_POOLED_LABEL] * has_pool],
            num_targets=max(1, int(cohort.is_target[groups].sum())),
            inputs=columns.learn_inputs(stay_table(cohort).iloc[stays[is_live]], patient[is_live]),
            deaths=next(iter(sources), None),
            coded=1.0,
            unnamed=0.0,
            events=None if cohort.events is None else learn_events(cohort, stays[is_live]),
            event_tables=[] if cohort.events is None else list(cohort.events.tables),
            notes=NoteInput.learn(cohort, stays[is_live]) if has_notes else None,
        )
        unknown = vocabulary.unknown_shares(cohort, stays)
        coded = len(unknown) / len(np.unique(patient))
        return dataclasses.replace(vocabulary, coded=coded, unnamed=float(np.mean(unknown > 0.5)))

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> Self:
        """The vocabulary that `dataclasses.asdict` gave this of."""
        inputs, events = [columns.restore(one) for one in saved["inputs"]], saved.get("events")
        events = events and list(map(EventInput.restore, events))
        notes = saved.get("notes") and NoteInput(**saved["notes"])
        return cls(**{**saved, "inputs": inputs, "events": events, "notes": notes})

    def feature_blocks(self) -> np.ndarray:
        """(F,) the `Block` of each column of `EncodedStays.features`, under a protocol that reads inputs."""
        own = [Block.OWN] * sum(one.width for one in self.inputs)
        summaries = [name for one in self.events or [] for name in one.summaries]
        events = [Block.LEVELS if name == LEVEL else Block.EVENTS for name in summaries]
        return np.array(own + events + [Block.NOTES] * (self.notes.width if self.notes else 0), np.int32)

    @cached_property
    def target_names(self) -> np.ndarray:
        return np.array(self.group_names[: self.num_targets], dtype=object)

    @property
    def names_targets(self) -> bool:
        """False if only the pool is forecast, whose chance says nothing."""
        return self.group_names[0] != POOLED_GROUP

    def code_ids(self, cohort: Cohort) -> np.ndarray:
        """For each of the cohort's codes, its place in `code_names`; -1 if it has none."""
        return np.array([self._code_index.get(name, -1) for name in cohort.code_names], np.int32)

    def group_ids(self, cohort: Cohort) -> np.ndarray:
        """For each of the cohort's groups, its place in `group_names` or the pool's; -1 if it has neither."""
        ids = self._named_group_ids(cohort)
        if (pool := self._group_index.get(POOLED_GROUP)) is not None:
            ids[ids < 0] = [
                -1 if shared_text.is_published(name) else pool for name in cohort.group_names[ids < 0]
            ]
        return ids

    def unknown_shares(self, cohort: Cohort, stays: np.ndarray) -> np.ndarray:
        """For each patient with a code in these stays, the share that is unknown even by its group."""
        is_unknown = (self.code_ids(cohort) < 0) & (self._named_group_ids(cohort)[cohort.code_groups] < 0)
        codes, patient = cohort.codes[stays], cohort.stays["patient"].to_numpy()[stays]
        entries = np.bincount(patient, np.diff(codes.indptr))
        return np.bincount(patient, codes @ is_unknown.astype(float))[entries > 0] / entries[entries > 0]

    def _named_group_ids(self, cohort: Cohort) -> np.ndarray:
        return np.array([self._group_index.get(name, -1) for name in cohort.group_names], np.int32)

    @cached_property
    def _code_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.code_names)}

    @cached_property
    def _group_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.group_names)}


def _require_readmissions(cohort: Cohort, stays: np.ndarray) -> None:
    outcome, days = (cohort.stays[name].to_numpy()[stays] for name in ("outcome", "days"))
    if not np.any((outcome == Outcome.READMITTED) & (days <= cohort.rules.longest_wait_days)):
        raise UserError(
            f"{cohort.source} has no readmissions to learn from, within the horizon. Give all of each "
            "patient's stays, under one patient_id."
        )


def _choose_groups(cohort: Cohort, stays: np.ndarray, code_counts: np.ndarray) -> tuple[np.ndarray, bool]:
    """The groups to name, those that are forecast first, and whether others are pooled."""
    counts = np.bincount(cohort.code_groups, code_counts, len(cohort.group_names))
    if not cohort.is_target[counts > 0].any():
        raise UserError(
            f"{cohort.source} has no diagnosis codes to forecast. Check the code column, "
            "or add --targets=all to forecast procedures."
        )
    is_named = (counts > 0) & shared_text.shareable_groups(cohort, stays)
    is_named &= cohort.is_target[is_named].any()  # Else the pool is forecast, and so must come first.
    groups = np.flatnonzero(is_named)
    groups = groups[np.argsort(~cohort.is_target[groups], kind="stable")]
    if len(groups) > MAX_GROUPS:
        # Codes of a system with no map, such as OMOP's concepts, are each a group.
        _log.warning("Of %s groups, the commonest %s are used.", f"{len(groups):,}", f"{MAX_GROUPS:,}")
        groups = groups[np.sort(np.argsort(-counts[groups], kind="stable")[:MAX_GROUPS])]
    if pooled := int(np.count_nonzero(counts[~is_named])):
        _log.warning("%s are pooled, and are not forecast: %s groups.", _POOLED_LABEL, f"{pooled:,}")
    return groups, pooled > 0
