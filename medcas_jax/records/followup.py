"""Where follow-up ends, for each patient and each stay."""

import datetime
from typing import NamedTuple

import polars as pl

from medcas_jax.records.flow import Ledger
from medcas_jax.records.options import LAST_VISIT, CohortRules
from medcas_jax.records.source import Source
from medcas_jax.records.visits import ADMIT, DISCHARGE, refuse_visits
from medcas_jax.tables import dates
from medcas_jax.tables.dates import DAY, day

END = pl.col("followup_end")

_YEAR_DAYS = 365.0
# OHDSI advises ending a hospital's periods 60 days after the last contact. Many sites end them with it.
_TRACKING_DAYS = (0, 60)
_SLACK_DAYS = 1
_FEWEST_EXACT, _FEWEST_NEAR = 5, 10


class Clock(NamedTuple):
    """The times that the user gave: `followup_end` (a time, `LAST_VISIT` or nothing) and `as_of`."""

    followup_end: datetime.datetime | str | None
    as_of: datetime.datetime


class FollowUp(NamedTuple):
    """How follow-up ends.

    Attributes:
        stated: Over visits, the patient's stated end; empty where it follows the last discharge.
        wait_days: How long it then lasts.
        data_end: When it ends at the latest, then; nothing if there is no common calendar.
        periods: `patient_id`, `start` and `end` of true periods of enrolment, apart and sorted by `start`.
    """

    stated: pl.Expr
    wait_days: float
    data_end: datetime.datetime | None
    periods: pl.DataFrame | None


def with_periods(
    visits: pl.DataFrame, source: Source, date_order: str | None
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """The visits with the end of each patient's last period, and the periods, joined where they touch."""
    if source.periods is None or not len(source.periods):
        return visits, None
    times = dates.read_times(source.periods, ["start", "end"], date_order)
    start, end = day(pl.col("start")).fill_null(datetime.datetime.min), pl.col("end")
    rows = (
        times.with_columns(source.periods["patient_id"], start=start).drop_nulls().sort("patient_id", "start")
    )
    is_new = (start > day(end.cum_max().shift().over("patient_id")) + DAY).fill_null(True)
    periods = rows.group_by("patient_id", is_new.cum_sum().alias("period")).agg(pl.min("start"), end.max())
    last = periods.group_by("patient_id").agg(followup_end=end.max())
    return visits.drop("followup_end").join(last, on="patient_id", how="left"), periods.drop("period").sort(
        "start"
    )


def has_shifted_dates(source: Source, admissions: pl.DataFrame) -> bool:
    return source.shifted_dates or 2 * (admissions["admit_time"] > _tomorrow()).sum() > len(admissions)


def tracks_last_contact(visits: pl.DataFrame) -> bool:
    """Whether the living patients' own ends merely follow their last contacts.

    They do if a third end exactly as `_TRACKING_DAYS` say. But the last contact is often a result or a drug
    that is no visit, so they also do if far more end soon after a visit than days picked by chance would.
    """
    living = visits.filter(END.is_not_null(), pl.coalesce("death_time", "flagged_death").is_null())
    living = living.select("patient", END, seen=day(pl.max_horizontal(ADMIT, DISCHARGE))).sort(
        "patient", "seen"
    )
    is_last = pl.col("patient").ne_missing(pl.col("patient").shift(-1))
    # The latest end is the day on which the data was taken, for everyone whom it cut short.
    early = living.filter(is_last, day(END) < day(END.max()))
    quiet = early.select(dates.in_days(day(END) - pl.col("seen"))).to_series()
    exact = max(((quiet - days).abs() <= _SLACK_DAYS).sum() for days in _TRACKING_DAYS)
    soon_days = max(_TRACKING_DAYS) + _SLACK_DAYS
    near = quiet.is_between(-_SLACK_DAYS, soon_days).sum()
    gaps = living.select(dates.in_days(-pl.col("seen").diff(-1)).filter(~is_last)).to_series()
    by_chance = float(gaps.clip(upper_bound=soon_days).sum()) / max(float(gaps.sum()), 1)
    is_exact = exact >= _FEWEST_EXACT and 3 * exact > len(quiet)
    return is_exact or (near >= _FEWEST_NEAR and 2 * near > (1 + by_chance) * len(quiet))


def find_followup(
    source: Source,
    admissions: pl.DataFrame,
    periods: pl.DataFrame | None,
    is_tracking: bool,
    clock: Clock,
    rules: CohortRules,
    ledger: Ledger,
) -> FollowUp:
    """Takes the patient's own end, or else the given one, or else the latest admission in the source.

    Raises:
        UserError: If a stray date in the future would be used.
    """
    is_shifted, given = has_shifted_dates(source, admissions), clock.followup_end
    own, why = END, "Dates are shifted for each patient" if is_shifted else None
    if given == LAST_VISIT or is_tracking:
        own, periods = pl.lit(None, dates.TIME), None
        why = "The recorded follow-up merely tracks each patient's last contact"
        why = "As --followup_end asks" if given == LAST_VISIT else why
    stated = own.fill_null(given) if isinstance(given, datetime.datetime) else own
    used = admissions.remove(day(ADMIT) > day(stated))
    for name in () if is_shifted else ("admit_time", "discharge_time"):
        stray = used.filter(pl.col(name) > _tomorrow(), pl.col(name) <= clock.as_of)
        refuse_visits(source.visits, stray, name, "{} lies in the future. Correct the date.")

    data_end = None if is_shifted else used.select(ADMIT.max()).item()
    wait_days = _YEAR_DAYS if source.knows_deaths_for_a_year else max(_YEAR_DAYS, rules.horizon_days)
    lacking = admissions.select(own.is_null()).to_series()
    say, whose = (
        ledger.assumptions.append,
        "follow-up" if lacking.all() else "follow-up without an end of its own",
    )
    if not lacking.all():
        say("Follow-up ends where the records say that it does for each patient.")
    if periods is not None:
        say("A discharge is followed to the end of its observation period. One outside all is only history.")
    elif lacking.any() and isinstance(given, datetime.datetime):
        say(f"As --followup_end says, {whose} ends on {dates.show(given)}.")
    elif lacking.any() and why:
        limit = f", or with the latest admission on record, on {data_end:%Y-%m-%d}" if data_end else ""
        limit += ", since later deaths are not known" * (wait_days < rules.horizon_days)
        say(
            f"{why}, so {whose} is taken to end {wait_days:g} days after the patient's last discharge{limit}."
        )
    elif lacking.any() and data_end:
        stated = own.fill_null(data_end)
        say(f"{whose.capitalize()} is taken to end on {data_end:%Y-%m-%d}, the latest admission on record.")
    return FollowUp(stated, wait_days, data_end, periods)


def follow(stays: pl.DataFrame, followup: FollowUp, as_of: datetime.datetime) -> pl.DataFrame:
    """Gives each stay its `followup_end`, and says whether it `is_enrolled` when it ends."""
    after_last = pl.col("last_seen").max().over("patient") + datetime.timedelta(days=followup.wait_days)
    end = END.fill_null(pl.min_horizontal(after_last, pl.lit(followup.data_end, dates.TIME)))
    is_enrolled = pl.lit(True)
    if followup.periods is not None:
        left = stays.select("stay", "patient_id", "last_seen").sort("last_seen")
        found = left.join_asof(
            followup.periods, left_on="last_seen", right_on="start", by="patient_id", check_sortedness=False
        )
        own_end = pl.lit(found.sort("stay")["end"])
        is_enrolled = (day(pl.col("last_seen")) <= own_end).fill_null(False)
        end = pl.when(is_enrolled).then(own_end).otherwise("last_seen")
    return stays.with_columns(followup_end=end.clip(upper_bound=as_of), is_enrolled=is_enrolled)


def _tomorrow() -> datetime.datetime:
    return datetime.datetime.now() + DAY
