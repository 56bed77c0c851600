"""What a run already knows of some records: whose they are, and which discharges it learned from."""

from typing import NamedTuple

import numpy as np

from medcas_jax.privacy import format_size
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import end_times
from medcas_jax.runs.own_data import is_in, own_ids, was_seen
from medcas_jax.runs.run import Run
from medcas_jax.runs.window import SECOND, day_of, midnight_after

_SAME_IDS_SHARE = 0.01  # By chance, a stay's id and both days match for far fewer patients than this.
_LATER = np.timedelta64(7, "D")  # An extract that reaches less far past the run's is the same one again.
# The share of returning patients without an earlier stay that is more than corrections to the records.
_LOST_SHARE, _FEWEST_LOST = 0.05, 3
# With no stay in common, ids may recur by chance. Then only records that lack the run's years are suspect.
_LOST_SHARE_UNMATCHED = 0.95


class Acquaintance(NamedTuple):
    """How some records stand to a run.

    Attributes:
        is_learned: For each stay, whether the run may have learned from what followed it.
        end: When what the run learned from ended, if these are the same people's and that can be told.
        since: If the records go on after the run's own, when those ended. Else its split date, if any.
        notes: Sentences on what was assumed.
    """

    is_learned: np.ndarray
    end: np.datetime64 | None
    since: np.datetime64 | None
    notes: list[str]


def acquaintance(run: Run, cohort: Cohort, same_ids: bool | None = None) -> Acquaintance:
    """Compares records with the run's own. `same_ids` is by default whether they have stays in common."""
    patient, admitted = cohort.stays["patient"].to_numpy(), cohort.stays["admit_time"].to_numpy()
    is_known, is_shared, is_learned = _known(run, cohort)
    nothing = np.zeros(len(patient), bool)
    if run.split is None and run.stays is None and not same_ids:
        note = "The run has no list of its patients, so any that it learned from are scored as new."
        return Acquaintance(nothing, None, None, [note])
    if same_ids is None and not _has_same_ids(run, cohort, is_known, is_shared):
        note = (
            "Some ids are also those of patients that the model learned from, but the stays differ, so they "
            "are scored as other people. If they are the same people, export their earlier stays too, or add "
            "--same_ids."
        )
        return Acquaintance(nothing, None, None, [note] * bool(is_learned.any()))
    if same_ids is False or not (same_ids or is_shared.any()):
        return Acquaintance(nothing, None, None, [])
    end = None if cohort.shifted_dates else run.data_end
    if end is None and is_known.any() and not cohort.shifted_dates:  # Format 1 kept no date.
        end = midnight_after(admitted[is_known].max())
    if end is None:
        return Acquaintance(is_learned, None, None, [])
    is_learned = is_learned & (end_times(cohort) < end)
    if run.correction is not None and run.split is not None and run.trained_end is not None:
        # It may have been recalibrated at a site whose records end sooner than those it was trained on.
        is_learned |= (
            is_known & ~is_in(cohort, own_ids(run, run.split)) & (end_times(cohort) < run.trained_end)
        )
    records_end = max(end, np.datetime64(run.origin.get("records_end") or end))
    if admitted.max() >= records_end + _LATER:
        return Acquaintance(is_learned, end, records_end, [])
    is_dated = run.origin.get("split_date") and admitted.max() >= end
    return Acquaintance(is_learned, end, end if is_dated else None, [])


def lost_histories(run: Run, cohort: Cohort, same_ids: bool | None = None) -> str:
    """A sentence, if patients of the run come back in the records without the stays that it knew."""
    if run.split is None or cohort.shifted_dates or same_ids is False:
        return ""
    patient, ids = cohort.stays["patient"].to_numpy(), own_ids(run, run.split[run.split["split"] != "test"])
    is_own, found = is_in(cohort, ids), acquaintance(run, cohort, same_ids)
    end = run.data_end if found.end is None else found.end
    if end is None:
        return ""
    if found.end is not None:
        is_before = cohort.stays["admit_time"].to_numpy() < end
        back, share = np.unique(patient[is_own & ~is_before]), _LOST_SHARE
    else:
        is_before = end_times(cohort) < end
        back, share = np.unique(patient[is_own]), _LOST_SHARE_UNMATCHED
    lost = len(np.setdiff1d(back, patient[is_before]))
    if lost < max(_FEWEST_LOST, share * len(back)):
        return ""
    return (
        f"{cohort.source} lacks the stays up to {day_of(end - SECOND)} of {format_size(lost, 'patients')} "
        "whom the model knows, so their risks come out wrong. Export each patient's whole history, as far "
        "back as for training, and not the new months alone."
    )


def _known(run: Run, cohort: Cohort) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Marks the stays that the run had, those with an id that it had, and those with one it learned from."""
    patient = cohort.stays["patient"].to_numpy()
    is_known = was_seen(run, cohort)
    if run.split is None:
        is_shared = np.isin(patient, patient[is_known])
        return is_known, is_shared, is_shared
    ids = run.split["patient_id"]
    return is_known, is_in(cohort, ids), is_in(cohort, ids[run.split["split"] != "test"])


def _has_same_ids(run: Run, cohort: Cohort, is_known: np.ndarray, is_shared: np.ndarray) -> bool:
    known, shared = (cohort.stays["patient"][mask].nunique() for mask in (is_known, is_shared))
    return run.stays is None or known >= _SAME_IDS_SHARE * shared
