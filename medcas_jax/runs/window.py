"""Which discharges a user asks to have scored, and when records end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.codes import patterns
from medcas_jax.errors import UserError
from medcas_jax.records.loading import last_moment
from medcas_jax.records.options import Date
from medcas_jax.records.schema import Cohort
from medcas_jax.records.selection import stays_with
from medcas_jax.records.splits import end_times
from medcas_jax.tables import dates

SECOND = np.timedelta64(1, "s")


class Window(NamedTuple):
    """Discharges from `since` to `until`, both included, with any of some diagnoses. Empty sets no limit."""

    since: np.datetime64 | None = None
    until: np.datetime64 | None = None
    index_diagnoses: tuple[str, ...] = ()
    principal_diagnoses: tuple[str, ...] = ()

    @classmethod
    def read(
        cls,
        since: Date | None = None,
        until: Date | None = None,
        index_diagnoses: str | Sequence[str] = (),
        principal_diagnoses: str | Sequence[str] = (),
        date_order: str | None = None,
    ) -> Window:
        """Takes them as a user gives them. An `until` without a time is the end of its day."""
        first = None if since is None else np.datetime64(dates.read_time(since, "--since", date_order), "s")
        last = None if until is None else np.datetime64(last_moment(until, date_order, "--until"), "s")
        if first is not None and last is not None and first > last:
            raise UserError("--since is after --until. Swap them.")
        return cls(first, last, _listed(index_diagnoses), _listed(principal_diagnoses))

    @property
    def is_subgroup(self) -> bool:
        return bool(self.index_diagnoses or self.principal_diagnoses)

    def holds(self, cohort: Cohort) -> np.ndarray:
        """Marks the stays in it.

        Raises:
            UserError: If the records cannot tell.
        """
        inside, ended = np.ones(len(cohort.stays), bool), end_times(cohort)
        if cohort.shifted_dates and (self.since, self.until) != (None, None):
            raise UserError(f"{cohort.source} has no calendar that patients share. Drop --since and --until.")
        if self.since is not None:
            inside &= ended >= self.since
        if self.until is not None:
            inside &= ended <= self.until
        if self.principal_diagnoses and not (cohort.stays["primary_code"] >= 0).any():
            raise UserError(
                f"{cohort.source} does not say which diagnosis is listed first. Add a code_rank column, or "
                "drop --principal_diagnoses."
            )
        for flag, wanted in (("index", self.index_diagnoses), ("principal", self.principal_diagnoses)):
            for pattern in wanted:
                if not patterns.could_match(
                    cohort.code_names, cohort.group_names[cohort.code_groups], pattern
                ):
                    raise UserError(f"--{flag}_diagnoses has {pattern!r}. Give groups or codes: dx:108,I50.")
            if wanted:
                inside &= stays_with(cohort, wanted, primary=flag == "principal")
        return inside

    def describe(self) -> str:
        """Words that follow `discharges`, such as ` since 2023-01-01`; none if there is no limit."""
        words = (
            "" if self.since is None else f" {'since' if self.until is None else 'from'} {day_of(self.since)}"
        )
        if self.until is not None:
            words += f" {'up ' * (self.since is None)}to {day_of(self.until)}"
        if self.index_diagnoses:
            words += f" (diagnosis {' or '.join(self.index_diagnoses)})"
        if self.principal_diagnoses:
            words += f" (principal diagnosis {' or '.join(self.principal_diagnoses)})"
        return words


def data_end(cohort: Cohort) -> np.datetime64 | None:
    """The midnight that follows the last day on which the records follow anyone, if they have a calendar."""
    if cohort.shifted_dates:
        return None
    return midnight_after(min(end_times(cohort).max(), cohort.stays["followup_end"].max().to_datetime64()))


def midnight_after(time: np.datetime64) -> np.datetime64:
    return (time.astype("datetime64[D]") + np.timedelta64(1, "D")).astype("datetime64[s]")


def day_of(time: np.datetime64) -> str:
    return f"{pd.Timestamp(time):%Y-%m-%d}"


def _listed(given: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(
        name.strip() for name in (given.split(",") if isinstance(given, str) else given) if name.strip()
    )
