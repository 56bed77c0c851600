"""The tables that a reader gives back. Readers translate, and apply no rule."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from medcas_jax.records.schema import FlowStep
from medcas_jax.tables.table import Table

KEYS = ["patient_id", "visit_id"]
PATIENT_TIMES = ("birth_time", "death_time", "followup_end")
PATIENT_TEXTS = ("sex", "race", "insurance")
COVARIATE = "covariate:"


class EventTable(NamedTuple):
    """Results, drugs and the like, in or between stays. They are too many to hold, so they come in batches.

    Attributes:
        name: For reports, with no folder: `labevents`.
        batches: A generator, which is run once, or never if events are not wanted. Each batch has
            `patient_id`, `time` (when the event became known), `code` (like `lab:50912`), and perhaps a
            `value` and its `unit`. Rows may come in any order, and be repeated.
        labels: Readable words for those codes that have any.
        is_users: Whether the user named it, and so may have given one with other ids.
    """

    name: str
    batches: Iterable[Table]
    labels: Mapping[str, str] = {}
    is_users: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A source's tables under the names of the plain format. Any row may be repeated.

    Attributes:
        description: For reports, with no patient's id and no folder.
        visits: `KEYS`, `admit_time`, and any other column of the plain format but those of codes and
            notes. A covariate is named `covariate:NAME`. `label` names a visit's kind in the flow.
        codes: Tables of `visit_id` and `code`, and perhaps `patient_id`, `code_system`, `code_group`,
            `code_rank` and `code_time`.
        patients: Tables of `patient_id`, and perhaps `PATIENT_TIMES`, `PATIENT_TEXTS` and covariates.
        periods: `patient_id`, `start` and `end` of the periods in which a patient is on record.
        services: `patient_id`, `visit_id`, `service`, where a visit has several.
        notes: `patient_id`, `visit_id`, `text` and perhaps `text_time`, in the order in which they are read.
        emergencies: `patient_id`, `time` of leaving the emergency department, where that is no visit.
        events: What else happened. The `visits` that are no admissions become events by themselves.
        splits: Patient id to `train`, `validation` or `test`.
        shifted_dates: Whether the source is known to have no common calendar.
        knows_deaths_for_a_year: Whether deaths are known only for a year after the last discharge.
        hand_saved: Whether the user can answer for a doubtful code with a flag or a column.
        simulated: Whether the patients are invented.
        flow: What the reader left out, in units other than visits.
        assumptions: What a report must say about the reading.
    """

    description: str
    visits: Table
    codes: Sequence[Table] = ()
    patients: Sequence[Table] = ()
    periods: Table | None = None
    services: Table | None = None
    notes: Table | None = None
    emergencies: Table | None = None
    events: Sequence[EventTable] = ()
    splits: Mapping[str, str] = dataclasses.field(default_factory=dict)
    shifted_dates: bool = False
    knows_deaths_for_a_year: bool = False
    hand_saved: bool = False
    simulated: bool = False
    flow: Sequence[FlowStep] = ()
    assumptions: Sequence[str] = ()

    @property
    def has_lengths(self) -> bool:
        return "discharge_time" in self.visits or "length_of_stay" in self.visits


def covariate_columns(names: Sequence[str]) -> dict[str, str]:
    """The renaming that sets the user's columns apart from ours."""
    return {COVARIATE + name: name for name in names}
