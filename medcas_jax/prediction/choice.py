"""The records as they stood on a date, and the discharges to forecast from."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.records.loading import last_moment
from medcas_jax.records.options import Date
from medcas_jax.records.schema import Cohort
from medcas_jax.runs import reading
from medcas_jax.runs.run import Run

_log = logging.getLogger(__name__)

_DAY = np.timedelta64(1, "D")
_STALE_DAYS, _LONG_AFTER_DAYS = 7, 31
_MISSED_ADMISSIONS = 10  # So many would have been admitted since, that having none is not chance.


class Records(NamedTuple):
    """What is known of some patients.

    Attributes:
        cohort: What the model reads.
        stays: All their stays. The paper's protocol drops some from the cohort, such as those not yet over.
        as_of: The last moment that is known, if one was asked for.
    """

    cohort: Cohort
    stays: pd.DataFrame
    as_of: np.datetime64 | None = None


class Choice(NamedTuple):
    """The discharges to forecast from.

    Attributes:
        rows: (N,) rising positions in `Cohort.stays`.
        elapsed_days: (N,) the days since each, if risks are to count from a date and not from discharge.
        left_out: By reason, how many patients have no forecast.
    """

    rows: np.ndarray
    elapsed_days: np.ndarray | None
    left_out: dict[str, int]

    @property
    def days_at_home(self) -> np.ndarray:
        return np.zeros(len(self.rows)) if self.elapsed_days is None else self.elapsed_days

    def take(self, places: np.ndarray) -> Choice:
        elapsed_days = None if self.elapsed_days is None else self.elapsed_days[places]
        return Choice(self.rows[places], elapsed_days, self.left_out)

    def without(self, reasons: Mapping[str, np.ndarray]) -> Choice:
        """Leaves out the discharges that any (N,) mask marks, and counts each under its first reason."""
        is_kept, left_out = np.ones(len(self.rows), bool), dict(self.left_out)
        for reason, mask in reasons.items():
            left_out[reason] = int(np.sum(is_kept & mask))
            is_kept &= ~mask
        counts = {reason: count for reason, count in left_out.items() if count}
        return self.take(np.flatnonzero(is_kept))._replace(left_out=counts)

    @property
    def notes(self) -> list[str]:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
        return [f"Patients left out: {counts}."] if counts else []


def read_records(
    run: Run,
    data: Any = None,
    as_of: Date | None = None,
    allow_changes: str | Sequence[str] = (),
    **options: Any,
) -> Records:
    """Loads records to forecast from, as they stood at `as_of`. See `reading.read_cohort`."""
    options |= {"as_of": as_of, "predicting": True}
    cohort = whole = reading.read_cohort(run, data, allow_changes, **options)
    if not run.rules.traits.follows_discharges and cohort is not data:
        rules = dataclasses.replace(run.rules, protocol="default", covariates=())
        whole = reading.load_records(run, data, [], {**options, "rules": rules})
    if as_of is None:
        return Records(cohort, whole.stays)
    moment = np.datetime64(last_moment(as_of, options.get("date_order")), "s")
    _require_covered(whole, moment)
    return Records(cohort, whole.stays, moment)


def choose(records: Records, all_visits: bool = False, patient: str | None = None) -> Choice:
    """Chooses every live discharge, or else the last of each patient who is alive and at home.

    Raises:
        UserError: If there is no such `patient`.
    """
    cohort, stays = records.cohort, records.cohort.stays
    is_open = stays["is_row"].to_numpy() & stays["is_live"].to_numpy()
    is_asked = np.ones(len(stays), bool)
    if patient is not None:
        is_asked = (stays["patient_id"] == patient).to_numpy()
        if not is_asked.any():
            when = "" if records.as_of is None else " by the date of --as_of"
            raise UserError(f"{cohort.source} has no patient {patient!r}{when}. Ids are text: 007 is not 7.")
    if all_visits:
        return Choice(np.flatnonzero(is_open & is_asked), None, {})
    rows = _last_stays(stays)
    rows = rows[is_asked[rows]]
    latest, left_out = rows, {}
    if records.stays is not stays:
        latest = _last_stays(records.stays)
        ids = pd.Index(records.stays["patient_id"].iloc[latest])
        found = ids.get_indexer(stays["patient_id"].iloc[rows])
        rows, latest = rows[found >= 0], latest[found[found >= 0]]
        left_out["without a coded visit"] = len(ids) - len(rows) if patient is None else 0
    left, death, end, is_live = (
        records.stays[name].to_numpy()[latest]
        for name in ("discharge_time", "death_time", "followup_end", "is_live")
    )
    reasons = {
        "dead": ~np.isnat(death) | (~is_live & ~np.isnat(left)),
        "still in hospital": np.isnat(left),
        "outside the model's rules on age or diagnoses": ~is_open[rows],
    }
    if records.as_of is not None:
        records_end = records.stays["followup_end"].to_numpy().max()
        is_lost = (records_end - end >= _DAY) & ((end - left) / _DAY < cohort.rules.horizon_days)
        reasons["no longer followed"] = is_lost
    elapsed_days = None if records.as_of is None else (records.as_of - left) / _DAY
    return Choice(rows, elapsed_days, left_out).without(reasons)


def _last_stays(stays: pd.DataFrame) -> np.ndarray:
    return np.flatnonzero(np.append(stays["position"].to_numpy()[1:] == 0, True))


def _require_covered(cohort: Cohort, as_of: np.datetime64) -> None:
    """Refuses a date that the records say nothing of. A few patients may well have no stay for months."""
    if cohort.shifted_dates:
        raise UserError(
            f"{cohort.source} shifts each patient's dates, so no date is the same day for all. Drop --as_of."
        )
    stays = cohort.stays
    admitted = stays["admit_time"].to_numpy()
    latest = admitted.max() if cohort.records_end is None else cohort.records_end
    followed = stays["followup_end"][stays["death_time"].isna() & (stays["position"] == 0)].median()
    end = max(latest, followed.to_datetime64()) if pd.notna(followed) else latest
    days, day = (as_of - end) / _DAY, str(end)[:10]
    missed = np.sum(admitted > latest - 365 * _DAY) * days / 365
    if days > _LONG_AFTER_DAYS and (
        end > latest or missed > _MISSED_ADMISSIONS or days > cohort.rules.horizon_days
    ):
        raise UserError(
            f"{cohort.source} ends on {day}, {days:.0f} days before --as_of, so anyone back since would seem "
            "at home. Give newer records, an earlier --as_of, or --followup_end if they do reach that far."
        )
    if days > _STALE_DAYS:
        _log.warning(
            "The records end on %s, %.0f days before --as_of. Anyone back since then counts as at home.",
            day,
            days,
        )
