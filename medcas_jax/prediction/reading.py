"""Reading records under a run's own rules, and choosing the discharges to forecast from."""

import dataclasses
import logging
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from medcas_jax import runtime
from medcas_jax.errors import UserError
from medcas_jax.records import dates
from medcas_jax.records.loading import last_moment, load_cohort
from medcas_jax.records.schema import Cohort
from medcas_jax.records.source import Date
from medcas_jax.runs import Run

_log = logging.getLogger(__name__)
_DAY = np.timedelta64(1, "D")
_STALE_DAYS = 7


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
    def notes(self) -> list[str]:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
        return [f"Patients left out: {counts}."] if counts else []


def read_cohort(run: Run, data: Any = None, **options: Any) -> Cohort:
    """Loads records as the run's were loaded. `options` go to `load_cohort`.

    Raises:
        UserError: If the records cannot be read, or are a `Cohort` that was made in another way.
    """
    runtime.refuse_after_fork()
    if not isinstance(data, Cohort):
        saved: dict[str, Any] = {"rules": run.rules, "custom_groups": run.custom_groups}
        if data is not None and options.get("dataset") in (None, "csv"):
            saved["code_system"] = _own_system(run)
        return load_cohort(data, **{**saved, **options})
    if unused := [name for name, value in options.items() if name != "predicting" and value is not None]:
        raise UserError(f"{unused[0]} cannot change a Cohort. Give the DataFrame or the path instead.")
    if data.rules != run.rules:
        raise UserError("This Cohort has other rules than the model. Give the DataFrame or the path instead.")
    return data


def read_records(run: Run, data: Any = None, as_of: Date | None = None, **options: Any) -> Records:
    """Loads records to forecast from, as they stood at `as_of`."""
    cohort = whole = read_cohort(run, data, as_of=as_of, predicting=True, **options)
    if run.rules.protocol == "paper" and cohort is not data:
        rules = dataclasses.replace(run.rules, protocol="default")
        whole = read_cohort(run, data, as_of=as_of, predicting=True, rules=rules, **options)
    moment = None if as_of is None else np.datetime64(int(last_moment(as_of, options.get("date_order"))), "s")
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
        _warn_of_calendar(cohort, records.as_of, records_end)
        is_lost = (records_end - end >= _DAY) & ((end - left) / _DAY < cohort.rules.horizon_days)
        reasons["no longer followed"] = is_lost
    is_kept = np.ones(len(rows), bool)
    for reason, mask in reasons.items():
        left_out[reason] = int(np.sum(is_kept & mask))
        is_kept &= ~mask
    elapsed_days = None if records.as_of is None else (records.as_of - left[is_kept]) / _DAY
    return Choice(rows[is_kept], elapsed_days, {why: count for why, count in left_out.items() if count})


def unseen_codes(run: Run, cohort: Cohort) -> list[str]:
    """A sentence on the codes that the model never saw, if there are any."""
    distinct, occurrences = run.unseen_codes(cohort)
    if not distinct:
        return []
    return [
        f"Unseen codes: the model never saw {distinct:,} of this data's {len(cohort.code_names):,} codes "
        f"({occurrences / cohort.codes.nnz:.1%} of its entries). Each counts through its group, if known."
    ]


def absent_inputs(run: Run, cohort: Cohort) -> list[str]:
    """A sentence on the inputs that training had and this data lacks, if there are any."""
    absent = run.vocabulary.absent_inputs(cohort)
    text = f"This data lacks, or words otherwise, the model's inputs {', '.join(absent)}. Risks may be off."
    return [text] if absent else []


def _own_system(run: Run) -> str | None:
    """The system of all the run's codes, unless it is ICD, which the reader can tell from the codes."""
    system = run.vocabulary.code_names[0].partition(":")[0]
    is_own = not system.startswith("icd") and all(
        name.startswith(f"{system}:") for name in run.vocabulary.code_names
    )
    return system if is_own else None


def _last_stays(stays: pd.DataFrame) -> np.ndarray:
    return np.flatnonzero(np.append(stays["position"].to_numpy()[1:] == 0, True))


def _warn_of_calendar(cohort: Cohort, as_of: np.datetime64, records_end: np.datetime64) -> None:
    if cohort.shifted_dates:
        _log.warning("Each patient's dates are shifted, so one date is not the same day for all of them.")
    elif as_of - records_end > _STALE_DAYS * _DAY:
        _log.warning(
            "The records end on %s, %.0f days before --as_of. Anyone back since then counts as at home.",
            dates.show(float(dates.to_seconds(np.asarray(records_end))))[:10],
            (as_of - records_end) / _DAY,
        )
