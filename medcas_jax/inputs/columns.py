"""One column of any table as features: its type, and all that reading it needs, are learned once.

After that each cell is read by itself, so its features never depend on what else the column holds.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from medcas_jax.inputs import cells as reading
from medcas_jax.inputs.scale import Scale
from medcas_jax.inputs.shared_text import patients_with
from medcas_jax.privacy import FEWEST_PATIENTS

COVARIATE = "covariate:"
"""Starts the name of a user's own column, which may otherwise be the name of one of ours."""

_MOST_LEVELS = 50


@dataclasses.dataclass(frozen=True)
class Number:
    """A column of numbers. Its features are the score, 0 where unknown, and whether it is unknown.

    Attributes:
        name: Of the column.
        scale: From numbers to scores.
        flags_unknown: Whether training had enough unknown values to learn what they mean.
        decimal_comma: Whether `1,250` is 1.25, if training showed.
        units: Those that were written in training.
        filled: The share of patients with a number, by each one's latest cell.
        outside: The share of those numbers that lay beyond the scale's ends.
        quartiles: Of the sizes of those numbers that were not zero, if any.
    """

    name: str
    scale: Scale
    flags_unknown: bool
    decimal_comma: bool | None
    units: list[str]
    filled: float
    outside: float
    quartiles: list[float]

    @classmethod
    def learn(cls, name: str, cells: pd.Series, patient: np.ndarray) -> Self | None:
        """Gives `None` if there is no number.

        Raises:
            UserError: If units are mixed, or a comma is unclear.
        """
        decimal_comma = reading.comma_is_decimal(cells)
        read = reading.read_numbers(label(name), cells, decimal_comma)
        reading.require_one_scale(label(name), read)
        numbers = read["number"].to_numpy()
        if not (is_known := ~np.isnan(numbers)).any():
            return None
        scale = Scale.learn(numbers[is_known], patient[is_known], trusted=not name.startswith(COVARIATE))
        latest, units = numbers[is_latest(patient)], patients_with(read["unit"], patient)
        sizes = np.abs(latest[(np.abs(latest) > 0) & ~scale.is_unbelievable(latest)])
        return cls(
            name=name,
            scale=scale,
            flags_unknown=len(np.unique(patient[np.isnan(scale.apply(numbers))])) >= FEWEST_PATIENTS,
            decimal_comma=decimal_comma,
            units=[unit for unit in units.index[units >= FEWEST_PATIENTS] if unit],
            filled=float(np.mean(~np.isnan(latest))),
            outside=float(scale.is_outside(latest).sum() / max(1, np.sum(~np.isnan(latest)))),
            quartiles=np.quantile(sizes, [0.25, 0.5, 0.75]).tolist() if len(sizes) >= FEWEST_PATIENTS else [],
        )

    @property
    def width(self) -> int:
        return 2

    def read(self, cells: pd.Series) -> pd.DataFrame:
        return reading.read_numbers(label(self.name), cells, self.decimal_comma)

    def features(self, cells: pd.Series, deviation: float = 1.0) -> list[np.ndarray]:
        scores = self.scale.apply(self.read(cells)["number"].to_numpy())
        return [deviation * np.nan_to_num(scores), np.isnan(scores) & self.flags_unknown]


@dataclasses.dataclass(frozen=True)
class Category:
    """A column of words or codes. Its features say which level a cell has; an empty cell has none.

    Attributes:
        name: Of the column.
        levels: The commonest values that enough patients share.
        pools: Whether all other values have a feature together.
        filled: The share of patients with a value, by each one's latest cell.
        shares: Of those values, the share of each level and then of all others.
        ignores_case: Whether `ICU` is `icu`.
    """

    name: str
    levels: list[str]
    pools: bool
    filled: float
    shares: list[float]
    ignores_case: bool = True

    @classmethod
    def learn(cls, name: str, cells: pd.Series, patient: np.ndarray) -> Self | None:
        """Gives `None` if too few patients have a value."""
        index, words = _words(cells, ignores_case=True)
        counts = patients_with(pd.Series(pd.Categorical(words).take(index, allow_fill=True)), patient)
        levels = sorted(counts[counts >= FEWEST_PATIENTS].nlargest(_MOST_LEVELS).index)
        place = _places(index, words, levels)
        pools = len(np.unique(patient[place == len(levels)])) >= FEWEST_PATIENTS
        if not levels and not pools:
            return None
        latest = place[is_latest(patient)]
        shares = np.bincount(latest[latest >= 0], minlength=len(levels) + 1) / max(1, np.sum(latest >= 0))
        return cls(name, levels, pools, float(np.mean(latest >= 0)), shares.tolist())

    @property
    def width(self) -> int:
        return len(self.levels) + self.pools

    def places(self, cells: pd.Series) -> np.ndarray:
        """Each cell's place in `levels`: one past them for any other value, and -1 if empty."""
        return _places(*_words(cells, self.ignores_case), self.levels)

    def features(self, cells: pd.Series) -> list[np.ndarray]:
        place = self.places(cells)
        return [place == level for level in range(self.width)]


Input = Number | Category


def learn_inputs(table: pd.DataFrame, patient: np.ndarray) -> list[Input]:
    """Types and learns the columns that hold anything: the numbers first, then the categories.

    Args:
        table: In order of patient and time. Only a covariate's text may be numbers.
        patient: Whose each row is.
    """
    learned = []
    for name in table:
        cells = table[name]
        may_be_numbers = str(name).startswith(COVARIATE) or pd.api.types.is_numeric_dtype(cells)
        kind = Number if may_be_numbers and reading.holds_numbers(cells) else Category
        learned.append(kind.learn(str(name), cells, patient))
    return sorted((one for one in learned if one), key=lambda one: isinstance(one, Category))


def features(inputs: Sequence[Input], table: pd.DataFrame, number_sd: float = 1.0) -> np.ndarray:
    """Rows by features. A column that the table lacks is empty. Scores are multiplied by `number_sd`."""
    table, columns = table.reindex(columns=[one.name for one in inputs]), []
    for one in inputs:
        cells = table[one.name]
        columns += one.features(cells, number_sd) if isinstance(one, Number) else one.features(cells)
    return np.array(columns, np.float32).reshape(len(columns), len(table)).T.copy()


def restore(saved: Mapping[str, Any]) -> Input:
    """The input that `dataclasses.asdict` gave this of."""
    return Number(**{**saved, "scale": Scale(**saved["scale"])}) if "scale" in saved else Category(**saved)


def label(name: str) -> str:
    """What the user calls an input."""
    return name.removeprefix(COVARIATE)


def is_latest(patient: np.ndarray) -> np.ndarray:
    """Each patient's last row. Going by these, one patient with many rows counts once."""
    return np.diff(patient, append=-1) != 0


def _words(cells: pd.Series, ignores_case: bool) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the distinct ones, or -1 if empty, and those as words."""
    index, distinct = pd.factorize(cells.array)
    words = [f"{value:.15g}" if isinstance(value, float) else str(value).strip() for value in distinct]
    return index, [word.casefold() for word in words] if ignores_case else words


def _places(index: np.ndarray, words: list[str], levels: list[str]) -> np.ndarray:
    place = {level: at for at, level in enumerate(levels)}
    return np.array([*(place.get(word, len(levels)) for word in words), -1])[index]
