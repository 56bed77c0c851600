"""The rules that turn visits into stays and outcomes. Every source passes through them."""

import re
from typing import NamedTuple

import numpy as np

from medcas_jax.errors import UserError
from medcas_jax.records.columns import Column, greatest, least
from medcas_jax.records.dates import DAY, HOUR, day_of
from medcas_jax.records.flow import Ledger
from medcas_jax.records.schema import CohortRules, Outcome
from medcas_jax.records.visits import Visits, chain_starts, timeline

TRANSFER_SECONDS = 6 * HOUR
_HALF_YEAR = 183 * DAY
# 3 is an elective admission on US claims.
_PLANNED = re.compile(
    r"(?<!non.)(?<!not.)(?<!\bun.)(?<![a-z])(elect(?!r)|planned|scheduled)|same.day|^3$", re.IGNORECASE
)


class Stays(NamedTuple):
    """Stays in order of patient and admission. Times are in seconds.

    Attributes:
        visits: The visits that were kept, in order.
        stay_of: For each of `visits`, its stay.
        first: For each stay, its first visit.
        patient: For each stay, its place in `Visits.patient_ids`.
        discharge: NaN for a stay that has not ended.
        length_days: NaN where it has no length.
        ends_in_death: By the date of death or the source's flag.
        death: For each stay, its patient's.
        followup_end: For each stay, its patient's.
        is_known: For each of `visits`, whether its codes and notes were known at `as_of`.
    """

    visits: np.ndarray
    stay_of: np.ndarray
    first: np.ndarray
    patient: np.ndarray
    admit: np.ndarray
    discharge: np.ndarray
    length_days: np.ndarray
    ends_in_death: np.ndarray
    death: np.ndarray
    followup_end: np.ndarray
    is_known: np.ndarray


class Outcomes(NamedTuple):
    """For each stay: what ended the wait after it, when, with which stay, and the wait before it."""

    outcome: np.ndarray
    days: np.ndarray
    next_stay: np.ndarray
    gap_days: np.ndarray


def make_stays(
    visits: Visits,
    end: np.ndarray,
    as_of: float,
    rules: CohortRules,
    ledger: Ledger,
    *,
    has_lengths: bool,
    predicting: bool,
) -> Stays:
    """Orders visits, drops those that cannot count, and merges transfers.

    Args:
        visits: The visits.
        end: Each patient's end of follow-up, or NaN to set it from the last discharge.
        as_of: The time after which nothing is known, or infinity.
        rules: The protocol and the horizon.
        ledger: Takes every visit that is dropped or changed.
        has_lengths: Whether the source has discharges.
        predicting: Whether the paper's protocol keeps patients with one visit.
    """
    num_patients, patient, admit = len(end), visits.patient, visits.admit
    is_backwards = visits.discharge < admit
    discharge = np.where(is_backwards, admit, visits.discharge)
    in_progress = discharge > as_of
    flagged = least(np.where(visits.died, np.fmax(admit, discharge), np.nan), patient, num_patients)
    death = np.where(np.isnan(visits.death), flagged, visits.death)
    death[death > as_of] = np.nan
    kept = _in_order(visits, discharge)

    def drop(reason: str, mask: np.ndarray) -> None:
        nonlocal kept
        ledger.visits("dropped", reason, kept[mask[kept]])
        kept = kept[~mask[kept]]

    drop("Begins after --as_of", admit > as_of)
    if rules.protocol == "paper":
        drop("No codes", (np.diff(visits.codes.matrix.indptr) == 0) | in_progress)
        if not predicting:
            drop(
                "The patient's only coded visit",
                np.bincount(patient[kept], minlength=num_patients)[patient] < 2,
            )
    else:
        drop("Begins after the day of death", day_of(admit) > day_of(death)[patient])
        drop("Begins after the end of follow-up", day_of(admit) > day_of(end)[patient])
    if not len(kept):
        reason = ledger.steps[-1].reason.lower()
        raise UserError(f"No visit is left; the last were dropped as: {reason}. Check the dates and flags.")
    ledger.visits("changed", "Ends before it begins: no length", kept[is_backwards[kept]])
    ledger.visits("changed", "Not over at --as_of: no codes yet", kept[in_progress[kept]])
    # An empty discharge does not swallow later visits: they show that the patient left.
    reach = np.fmax(admit, np.minimum(discharge, as_of))[kept]
    starts = np.ones(len(kept), bool)
    if rules.protocol != "paper":
        starts = chain_starts(patient[kept], admit[kept], reach, TRANSFER_SECONDS)
    ledger.visits("dropped", "Merged into a stay that it overlaps or follows within 6 hours", kept[~starts])
    bounds, first = np.flatnonzero(starts), kept[starts]
    ledger.count("kept", "Stays", len(first), "visits", len(np.unique(patient[first])))
    left = np.maximum.reduceat(np.where(in_progress, np.nan, discharge)[kept], bounds)
    no_length = np.logical_and.reduceat(is_backwards[kept], bounds) | (not has_lengths)
    owner = patient[first]
    last_seen = greatest(reach, patient[kept], num_patients)
    end = np.minimum(np.where(np.isnan(end), last_seen + wait_after_last_discharge(rules) * DAY, end), as_of)
    ends_in_death = np.logical_or.reduceat((visits.died & ~in_progress)[kept], bounds)
    ends_in_death |= day_of(death[owner]) <= day_of(np.fmax(left, admit[first]))
    return Stays(
        visits=kept,
        stay_of=np.cumsum(starts) - 1,
        first=first,
        patient=owner,
        admit=admit[first],
        discharge=left,
        length_days=np.where(no_length, np.nan, (left - admit[first]) / DAY),
        ends_in_death=ends_in_death,
        death=death[owner],
        followup_end=end[owner],
        is_known=~in_progress[kept],
    )


def wait_after_last_discharge(rules: CohortRules) -> float:
    """How many days follow-up lasts where the source has no usable end."""
    return max(365.0, rules.horizon_days)


def find_outcomes(stays: Stays, counts: np.ndarray, protocol: str) -> Outcomes:
    """Times the wait after each stay, to the next one that `counts` as a readmission."""
    size = len(counts)
    start = stays.admit if protocol == "paper" else np.fmax(stays.discharge, stays.admit)
    upcoming = np.minimum.accumulate(np.where(counts, np.arange(size), size)[::-1])[::-1]
    following = np.append(upcoming[1:], size)
    is_back = np.append(stays.patient, -1)[following] == stays.patient
    next_stay = np.where(is_back, following, -1)
    has_died = day_of(stays.death) <= day_of(stays.followup_end)
    stop = np.where(has_died, stays.death, stays.followup_end)
    if protocol == "paper":
        has_died, stop = np.zeros(size, bool), start
    outcome = np.where(is_back, Outcome.READMITTED, np.where(has_died, Outcome.DIED, Outcome.CENSORED))
    days = np.maximum(np.where(is_back, stays.admit[next_stay], stop) - start, 0) / DAY
    gap_days = np.zeros(size)
    gap_days[1:] = np.where(stays.patient[1:] == stays.patient[:-1], (stays.admit[1:] - start[:-1]) / DAY, 0)
    return Outcomes(outcome.astype(np.int8), days, next_stay, gap_days)


def is_planned(admission_type: Column, rules: CohortRules) -> np.ndarray:
    """Marks planned admissions. One of unknown type is not."""
    named = {name.strip().lower() for name in rules.planned_types}
    values = admission_type.values.to_pylist()
    planned = [value.lower() in named if named else bool(_PLANNED.search(value)) for value in values]
    return admission_type.spread(np.array(planned, bool), False)


def count_emergencies(stays: Stays, patient: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Counts the emergency visits that ended in the half year before each stay, but not its own."""
    ended = np.unique(timeline(patient, seconds))
    latest = np.searchsorted(ended, timeline(stays.patient, stays.admit - TRANSFER_SECONDS))
    return latest - np.searchsorted(ended, timeline(stays.patient, stays.admit - _HALF_YEAR))


def _in_order(visits: Visits, discharge: np.ndarray) -> np.ndarray:
    """By patient and admission. Of visits that begin together the longest leads, then the lowest id."""
    key = timeline(visits.patient, visits.admit)
    order = np.argsort(key)
    same = key[order][1:] == key[order][:-1]
    if same.any():
        places = np.flatnonzero(np.append(same, False) | np.append(False, same))
        tied = order[places]
        order[places] = tied[
            np.lexsort((visits.visit_id.take(tied).sorted().index, -discharge[tied], key[tied]))
        ]
    return order
