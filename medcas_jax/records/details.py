"""Reads what a row says of its visit: sex, age, death in hospital and the user's covariates."""

import re

import numpy as np
import pandas as pd

from medcas_jax.records import dates
from medcas_jax.records.columns import Column, Table, least
from medcas_jax.records.flow import Ledger

# The long numbers are OMOP's concepts.
_SEXES = {"F": r"f|female|woman|w|2|8532", "M": r"m|male|man|1|8507"}


def died(table: Table, rows: np.ndarray, size: int) -> np.ndarray:
    """Whether the source flags each visit as ending in death."""
    flagged = np.zeros(size, bool)
    if "died" in table:
        is_yes = table["died"].matches(r"^(1(\.0)?|y|yes|t|true)$")
        is_no = table["died"].matches(r"^(0(\.0)?|n|no|f|false)$")
        table.refuse("died", table["died"].known & ~is_yes & ~is_no, "{} is not 0 or 1.")
        flagged[rows[is_yes]] = True
    return flagged


def tidy_text(table: Table, name: str) -> Column:
    """Spells sex as `F` or `M`. 1 and 2 follow ISO 5218. Columns of 0 and 1, or H and M, do not say."""
    column = table[name]
    if name != "sex":
        return column
    spellings = {value.lower().removesuffix(".0") for value in column.values.to_pylist()}
    if ({"0", "1"} <= spellings and "2" not in spellings) or ({"h", "m"} <= spellings):
        table.refuse(name, column.matches("^[01hm]"), "{} could be either sex. Write F and M.")
    return column.map(
        lambda value: next(
            (sex for sex, ways in _SEXES.items() if re.fullmatch(ways, value.lower().removesuffix(".0"))),
            None,
        )
    )


def with_capped_ages(table: Table) -> Table:
    """Spells `>89` and `90+`, as de-identified extracts have them, as 90."""
    capped = table["age"].map(lambda text: "90" if re.fullmatch(r"> ?89|90 ?\+|>= ?90", text) else text)
    return table.assign(age=capped)


def ages(table: Table, rows: np.ndarray, birth: np.ndarray, admit: np.ndarray, ledger: Ledger) -> np.ndarray:
    """Each visit's age at admission: as given, or else from the date of birth."""
    age = dates.completed_years(birth, admit)
    if "age" in table:
        given = least(with_capped_ages(table).numbers("age"), rows, len(admit))
        age = np.where(np.isnan(given), age, given)
    masked = (age >= 290) & (age <= 320)
    impossible = ~masked & ((age < 0) | (age > 125))
    ledger.visits("changed", "Age near 300, which stands for 90 or over: 90", np.flatnonzero(masked))
    ledger.visits("changed", "Impossible age: unknown", np.flatnonzero(impossible))
    return np.where(masked, 90.0, np.where(impossible, np.nan, age))


def covariate(table: Table, name: str, group: np.ndarray, size: int, *, constant: bool = False) -> Column:
    """A user's column as written. Of a group's several values, the greatest number, or else the last word."""
    column = table[name].sorted()
    numbers = pd.to_numeric(column.values.to_pandas().str.replace(",", "."), errors="coerce")
    order = np.argsort(numbers.fillna(-np.inf).to_numpy(float), kind="stable")
    rank, best = column.spread(np.argsort(order), -1), np.full(size, -1)
    np.maximum.at(best, group, rank)
    if constant:
        complaint = "this patient has several values, and no date tells which was known at a visit. Give one."
        table.refuse(name, column.known & (rank != best[group]), complaint)
    return Column(column.values.take(order), best.astype(np.int32))
