"""The rules that turn visits into stays. Every source passes through them."""

import datetime

import polars as pl

from medcas_jax.errors import UserError
from medcas_jax.records import details
from medcas_jax.records.flow import Ledger
from medcas_jax.records.followup import END
from medcas_jax.records.source import COVARIATE, PATIENT_TEXTS
from medcas_jax.records.visits import ADMIT, DISCHARGE, collapse, joined_services, last_status, timeline
from medcas_jax.tables import dates
from medcas_jax.tables.dates import DAY, day, end_of_day, is_date
from medcas_jax.tables.table import ROW

TRANSFER_TIME = datetime.timedelta(hours=6)
_LONGEST_OPEN = datetime.timedelta(days=365)  # An older open stay has only lost its discharge.

_CLASS, _STATUS, _DEATH = pl.col("visit_class"), pl.col("discharge_status"), pl.col("death_time")


def keep_admissions(visits: pl.DataFrame, as_of: datetime.datetime, ledger: Ledger) -> pl.DataFrame:
    """Drops the visits that are no admissions, counting them by their `label` or else their class."""
    surely_lasted = DISCHARGE.clip(upper_bound=as_of) - dates.latest(ADMIT) >= DAY
    is_short = _CLASS.is_in([details.EMERGENCY, details.OBSERVATION]) & ~surely_lasted.fill_null(False)
    kind = pl.col("label").cast(pl.String).fill_null(pl.format("An {} visit", _CLASS.cast(pl.String)))
    why = pl.when(is_short).then(pl.lit("under 24 hours")).otherwise(pl.lit("not an admission"))
    is_other = (_CLASS == details.OUTPATIENT) | is_short
    others = visits.filter(is_other).with_columns(reason=pl.format("{}: {}", kind, why))
    for text in others["reason"].unique().sort():
        ledger.note("dropped", text, others, pl.col("reason") == text)
    return (visits.remove(is_other) if len(others) else visits).drop("label")


def known_at(visits: pl.DataFrame, as_of: datetime.datetime) -> pl.DataFrame:
    """The visits as they stood at `as_of`.

    Adds whether each is `in_progress` then, whether it `is_backwards`, and when it was `last_seen`.
    """
    in_progress = (pl.max_horizontal(ADMIT, DISCHARGE) > as_of) & DISCHARGE.is_not_null()
    return visits.with_columns(
        in_progress=in_progress,
        is_backwards=(dates.latest(DISCHARGE) < ADMIT).fill_null(False),
        last_seen=pl.max_horizontal(ADMIT, DISCHARGE.clip(upper_bound=as_of)),
        death_time=pl.coalesce(
            pl.when(pl.col(name) <= as_of).then(name) for name in ("death_time", "flagged_death")
        ),
        died=pl.col("died") & ~in_progress,
        **{
            name: pl.when(~in_progress).then(name)
            for name in visits.columns
            if name in ("discharge_time", "discharge_status", "service") or name.startswith(COVARIATE)
        },
    )


def drop_uncounted(visits: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    visits = ledger.drop("Begins after the day of death", visits, day(ADMIT) > day(_DEATH))
    return ledger.drop("Begins after the end of follow-up", visits, day(ADMIT) > day(END))


def drop_for_the_paper(
    visits: pl.DataFrame, has_codes: pl.Expr, predicting: bool, ledger: Ledger
) -> pl.DataFrame:
    visits = ledger.drop("No codes", visits, ~has_codes | pl.col("in_progress"))
    if predicting:
        return visits
    return ledger.drop("The patient's only coded visit", visits, pl.len().over("patient") < 2)


def number_stays(visits: pl.DataFrame, merge: bool, ledger: Ledger) -> pl.DataFrame:
    """Orders the visits, and gives each the number of its `stay`.

    Of visits that begin together the longest leads, then the lowest id.

    Raises:
        UserError: If there are none.
    """
    if visits.is_empty():
        reason = ledger.steps[-1].reason.lower()
        raise UserError(f"No visit is left; the last were dropped as: {reason}. Check the dates and flags.")
    ledger.note("changed", "Ends before it begins: no length", visits, pl.col("is_backwards"))
    ledger.note("changed", "Not over at --as_of: no codes yet", visits, pl.col("in_progress"))
    length = pl.when(DISCHARGE.is_not_null() | pl.col("in_progress")).then("last_seen")
    name = pl.when(timeline(ADMIT).is_duplicated()).then(pl.col("visit_id").cast(pl.String))
    order = visits.select(timeline(ADMIT), length=length, name=name.rank("min"))
    visits = visits[
        order.select(
            pl.arg_sort_by(order.columns, descending=[False, True, False], nulls_last=True)
        ).to_series()
    ]
    if not merge:
        return visits.with_row_index("stay")

    def begins_by(limit: pl.Expr) -> pl.Expr:
        return (timeline(ADMIT) <= timeline(limit).cum_max().shift()).fill_null(False)

    # An empty discharge does not swallow later visits: they show that the patient left.
    seen = pl.col("last_seen")
    has_no_clock = is_date(DISCHARGE.fill_null(seen)) & ~pl.col("is_backwards") | is_date(seen)
    hours_later = pl.when(has_no_clock).then(end_of_day(seen)).otherwise(seen + TRANSFER_TIME)
    goes_on = _STATUS.is_in([details.TRANSFERRED, details.STILL_IN])
    visits = visits.with_columns(
        follows=pl.when(is_date(ADMIT)).then(begins_by(seen)).otherwise(begins_by(hours_later)),
        continues=begins_by(pl.when(goes_on).then(end_of_day(seen) + DAY).otherwise(seen)),
    )
    follows, continues = pl.col("follows"), pl.col("continues")
    reason = "Merged into a stay that it overlaps, or follows within 6 hours or on the same date"
    ledger.note("dropped", reason, visits, follows)
    reason = "Merged into a stay that had ended in a transfer, or not at all, by the day before"
    ledger.note("dropped", reason, visits, continues & ~follows)
    return visits.with_columns(stay=(~follows & ~continues).cum_sum() - 1)


def join_visits(visits: pl.DataFrame, has_lengths: bool, ledger: Ledger) -> pl.DataFrame:
    """One row a stay, in order, from what `number_stays` gave.

    A stay has the columns of its visits, `length_days`, and whether it `ends_in_death`.
    """
    is_open = DISCHARGE.is_null()
    visits = visits.with_columns(
        opened=pl.when(is_open).then(ADMIT),
        closed=pl.when(~is_open).then(dates.latest(ADMIT)),
        final=pl.when("is_backwards").then(ADMIT).otherwise(DISCHARGE),
    )
    covariates = [name for name in visits.columns if name.startswith(COVARIATE)]
    firsts = ["patient_id", "visit_id", "patient", ROW, "admit_time", "death_time", "followup_end"]
    merged = [
        pl.col(firsts).first(),
        pl.col("age", "admission_type", *PATIENT_TEXTS, *covariates).drop_nulls().first(),
        pl.col("last_seen", "opened", "closed", "final", "died", "in_progress").max(),
        pl.col("is_backwards").all(),
        joined_services(),
        last_status(),
    ]
    stays = collapse(visits, ["stay"], merged).sort("stay")
    ledger.total("kept", "Stays", stays)
    was_closed = pl.col("closed") >= pl.col("opened").fill_null(pl.col("closed"))
    has_ended = (was_closed & ~pl.col("in_progress") & _STATUS.ne_missing(details.STILL_IN)).fill_null(False)
    reason = "Has an open visit, which ends with a later one"
    ledger.note("changed", reason, stays, has_ended & pl.col("opened").is_not_null(), "stays")
    # A discharge with only a date may stand before an admission later that day.
    end = pl.when(day(pl.col("final")) == day(pl.col("last_seen"))).then("final")
    stays = stays.with_columns(left=pl.when(has_ended).then(end.otherwise("last_seen")))
    left = pl.col("left")
    stays = stays.with_columns(
        discharge_time=pl.when(has_ended).then("last_seen"),
        discharge_status=pl.when(has_ended).then(_STATUS),
        length_days=pl.when(has_lengths, ~pl.col("is_backwards")).then(
            dates.days_between(ADMIT, left).clip(0)
        ),
        ends_in_death=pl.col("died") | (day(_DEATH) <= day(left.fill_null(ADMIT))).fill_null(False),
    )
    return stays.drop("opened", "closed", "final", "died", "in_progress", "is_backwards")


def discharged_at(stays: pl.DataFrame, as_of: datetime.datetime) -> pl.DataFrame:
    """Ends the stay of each living patient who is `in_hospital` at `as_of`."""
    now, is_last = pl.lit(as_of, dates.TIME), pl.col("patient").ne_missing(pl.col("patient").shift(-1))
    is_in = is_last & DISCHARGE.is_null() & ~pl.col("ends_in_death") & _DEATH.is_null()
    is_in &= now - ADMIT <= _LONGEST_OPEN
    ended = {"discharge_time": now, "left": now, "length_days": dates.days_between(ADMIT, now)}
    return stays.with_columns(
        in_hospital=is_in, **{name: pl.when(is_in).then(new).otherwise(name) for name, new in ended.items()}
    )
