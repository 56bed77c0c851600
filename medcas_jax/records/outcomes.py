"""What ends the wait after each stay, and what came before it."""

import datetime

import polars as pl

from medcas_jax.records.followup import END
from medcas_jax.records.schema import Outcome
from medcas_jax.records.stays import TRANSFER_TIME
from medcas_jax.records.visits import ADMIT, timeline
from medcas_jax.tables import dates
from medcas_jax.tables.dates import day

_HALF_YEAR = datetime.timedelta(days=183)
_PATIENT, _DEATH = pl.col("patient"), pl.col("death_time")


def next_admission() -> pl.Expr:
    """Over stays, when the patient's next one begins."""
    return pl.when(_PATIENT.shift(-1) == _PATIENT).then(ADMIT.shift(-1))


def with_outcomes(stays: pl.DataFrame, counts: pl.Expr) -> pl.DataFrame:
    """Adds `outcome`, `days`, `next_stay` (the next that `counts` as a readmission, or -1) and `gap_days`."""
    following = pl.when(counts).then(pl.col("stay").cast(pl.Int64)).shift(-1).backward_fill()
    back = ADMIT.gather(following)
    is_back = ((_PATIENT.gather(following) == _PATIENT) & (day(back) <= day(END))).fill_null(False)
    has_died = (day(_DEATH) <= day(END)).fill_null(False)
    start = pl.col("left").fill_null(ADMIT)
    stop = pl.when(has_died).then(_DEATH).otherwise(END)
    ended = pl.when(has_died).then(Outcome.DIED.value).otherwise(Outcome.CENSORED.value)
    days = (
        pl.when(is_back)
        .then(dates.days_between(start, back))
        .otherwise(dates.in_days(stop - pl.coalesce("discharge_time", ADMIT)))
    )
    return stays.with_columns(
        outcome=pl.when(is_back).then(Outcome.READMITTED.value).otherwise(ended),
        days=days.clip(0),
        next_stay=pl.when(is_back).then(following).otherwise(-1),
        gap_days=dates.days_between(start, next_admission()).shift().fill_null(0),
    )


def with_paper_outcomes(stays: pl.DataFrame, counts: pl.Expr) -> pl.DataFrame:
    """As `with_outcomes`, from admission to admission, with neither death nor censoring."""
    following = pl.when(counts).then(pl.col("stay").cast(pl.Int64)).shift(-1).backward_fill()
    is_back = (_PATIENT.gather(following) == _PATIENT).fill_null(False)
    return stays.with_columns(
        outcome=pl.when(is_back).then(Outcome.READMITTED.value).otherwise(Outcome.CENSORED.value),
        days=pl.when(is_back).then(dates.in_days(ADMIT.gather(following) - ADMIT)).otherwise(0),
        next_stay=pl.when(is_back).then(following).otherwise(-1),
        gap_days=dates.in_days(next_admission() - ADMIT).shift().fill_null(0),
    )


def count_emergencies(stays: pl.DataFrame, emergencies: pl.DataFrame) -> pl.Series:
    """Counts the `patient`, `time` of emergencies that ended in the half year before each stay."""
    ended = pl.lit(emergencies.select(timeline(pl.col("time")).drop_nulls().unique().sort()).to_series())
    latest, earliest = (
        ended.search_sorted(timeline(ADMIT - span), "left") for span in (TRANSFER_TIME, _HALF_YEAR)
    )
    return stays.select(latest - earliest).to_series()
