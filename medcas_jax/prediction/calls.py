"""A call list: who is on it on a date, the riskiest first."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.prediction import demand, table
from medcas_jax.prediction.choice import Choice, Records
from medcas_jax.prediction.removal import SOON_DAYS
from medcas_jax.records import histories
from medcas_jax.records.schema import Cohort
from medcas_jax.records.source import KEYS
from medcas_jax.runs.run import Run
from medcas_jax.settings import Count, NonNegative, checked
from medcas_jax.tables.formats import Frame
from medcas_jax.tables.reading import Tabular, read_table

FIRST_COLUMNS = ("rank", "patient_id", "discharge_time", "days_at_home", "risk", "likely_reason", "as_of")


@dataclasses.dataclass(frozen=True, eq=False)
class CallRules:
    """Who is listed.

    Attributes:
        limit: The most patients.
        within_days: The longest time at home.
        skip: The `patient_id` and `visit_id` of the stays that were already called.
        in_hospital: Whether those not yet discharged are listed too.
    """

    limit: int | None = None
    within_days: float | None = None
    skip: Tabular | None = None
    in_hospital: bool = False

    def __post_init__(self) -> None:
        checked("limit", self.limit, Count | None)
        checked("within_days", self.within_days, NonNegative | None)
        checked("in_hospital", self.in_hospital, bool)
        if not isinstance(self.skip, str | Path | Frame | None):
            raise UserError("Give skip a path or a DataFrame, with patient_id and visit_id.")

    @property
    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None and value is not False]

    @property
    def is_short(self) -> bool:
        """Whether the list is one to work through, and so has only patients with a risk."""
        return self.limit is not None or self.within_days is not None


class CallList(NamedTuple):
    """The listed patients.

    Attributes:
        table: Their forecasts, the riskiest first. Its index has their places in `choice`.
        cohort: Their stays, and perhaps others'.
        choice: Their discharges, in that cohort.
        notes: Sentences on who is not listed, and on what is left empty.
    """

    table: pd.DataFrame
    cohort: Cohort
    choice: Choice
    notes: list[str]


def call_list(
    run: Run, records: Records, choice: Choice, rules: CallRules, contents: table.Contents
) -> CallList:
    """Lists those of the patients at home on `records.as_of` that the rules allow.

    Raises:
        UserError: If `skip` cannot be read, or the list is to be cut by a model that gives no risks.
    """
    cohort, horizon_days = records.cohort, run.rules.horizon_days
    choice, notes = _allowed(cohort, choice, rules, horizon_days)
    if rules.limit is not None and len(choice.rows) > rules.limit:
        risks = _risks(run, cohort, choice, np.array([SOON_DAYS]))
        if risks is None:
            raise no_risks(run)
        notes.append(f"These are the {rules.limit:,} riskiest of {len(risks):,} patients.")
        choice = choice.take(np.sort(np.argsort(-risks[:, 0].round(6), kind="stable")[: rules.limit]))
    if rules.is_short and len(choice.rows):
        cohort, rows = histories.cut(cohort, choice.rows)
        choice = choice._replace(rows=rows)
        contents = contents._replace(reasons="each") if contents.reasons == "auto" else contents
    found, remarks = table.predict(run, cohort, choice, contents)
    found["as_of"] = str(records.as_of).removesuffix("T23:59:59").replace("T", " ")
    if rules.in_hospital:
        found["in_hospital"] = cohort.stays["in_hospital"].to_numpy(np.int8)[choice.rows]
    found = found.sort_values("risk", ascending=False, kind="stable")
    found["rank"] = found["risk"].notna().cumsum().astype("Int64").where(found["risk"].notna())
    if past := int(np.sum(choice.days_at_home >= horizon_days)):
        remarks.append(
            f"{past:,} patients have been at home for longer than the horizon of {horizon_days:g} days. "
            "They come last, with no risk and no rank."
        )
    if found["risk"].isna().sum() > past:
        remarks.append("This model gives no risks, so no ranks or weekly counts.")
    found = found[[*FIRST_COLUMNS, *found.columns.drop(list(FIRST_COLUMNS))]]
    return CallList(found, cohort, choice, notes + remarks)


def coming_weeks(run: Run, records: Records, choice: Choice) -> pd.DataFrame | None:
    """The readmissions to expect in each week of all who are at home, listed or not, if a model says."""
    if records.as_of is None:
        raise UserError("Weeks count from a date. Give as_of.")
    is_in = records.cohort.stays["in_hospital"].to_numpy()[choice.rows]
    at_home = choice.take(np.flatnonzero(~is_in & (choice.days_at_home < run.rules.horizon_days)))
    risks = _risks(run, records.cohort, at_home, demand.WEEK_ENDS_DAYS)
    return None if risks is None else demand.weekly_table(risks, records.as_of)


def no_risks(run: Run) -> UserError:
    return UserError(f"This run of {run.name} gives no risks to rank patients by. Train another --model.")


def _risks(run: Run, cohort: Cohort, choice: Choice, times_days: np.ndarray) -> np.ndarray | None:
    if not len(choice.rows):
        return np.zeros((0, len(times_days)))
    own, rows = histories.cut(cohort, choice.rows)
    return run.look_ahead(own, rows, times_days, choice.elapsed_days, with_groups=False).forecast.readmitted


def _allowed(
    cohort: Cohort, choice: Choice, rules: CallRules, horizon_days: float
) -> tuple[Choice, list[str]]:
    days, reasons = choice.days_at_home, {}
    if rules.within_days is not None:
        reasons[f"at home for over {rules.within_days:g} days"] = days > rules.within_days
    if rules.is_short:
        reasons["at home past the model's horizon"] = days >= horizon_days
    if rules.skip is None:
        return choice.without(reasons), []
    is_called, notes = _called(cohort, rules.skip)
    return choice.without(reasons | {"already called": is_called[choice.rows]}), notes


def _called(cohort: Cohort, skip: Tabular) -> tuple[np.ndarray, list[str]]:
    """Marks the stays that a table names, and counts those of its stays that the records lack."""
    given = read_table(skip, {name: name for name in KEYS})
    for name in KEYS:
        given.refuse(name, given[name].is_null(), "it is empty. Copy both ids from the call list.")
    called = pd.MultiIndex.from_arrays([given.text(name).to_list() for name in KEYS]).unique()
    theirs = cohort.stays[list(KEYS)][cohort.stays["patient_id"].isin(called.levels[0])]
    found = theirs.index[pd.MultiIndex.from_frame(theirs).isin(called)]
    note = (
        f"Stays in --skip that these records lack: {len(called) - len(found):,}. Ids are text: 007 is not 7."
    )
    return cohort.stays.index.isin(found), [note] if len(found) < len(called) else []
