"""Cells as people write them, read as numbers: `138`, `4,1`, `<0.6`, `1,250 U/L`."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from medcas_jax.errors import UserError

UNITS_APART = 1.5
"""Values in two units agree unless the median of one is so many times the other's."""

_CELL = (
    r"^(?P<limit>[<>≤≥]=?)?\s*"
    r"(?P<digits>[+-]?(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d{1,3}(?:\.\d{3})+,\d+|\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)"
    r"\s*(?P<unit>(?:[\pL%°/(\[]|[*\x{d7}]|10[*^e]\d).{0,20})?$"
)
_PLAIN = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[+-]?\d+)?"
_UNIT = r"[/%°]|^(?:[mkµμnp]?g|mcg|lbs?|[cm]m|mmhg|kpa|bpm|[mdf]l|iu|meq|mmol|sec|min|hours?|days?|years?)$"
_UNCLEAR_COMMA = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_THOUSANDS_COMMA = r",.*[,.]"
_MOST_NUMBERED_LEVELS = 15
_MOST_WORDS = 0.1
_FEWEST_PLAIN_CELLS = 10


def holds_numbers(cells: pd.Series) -> bool:
    """Whether a column is numbers, perhaps with units, limits and some words, rather than categories."""
    if _is_plain(cells):
        return True
    index, parts = _split(cells)
    parts = parts.assign(cells=np.bincount(index[index >= 0], minlength=len(parts)))
    found = parts.dropna(subset="digits")
    digits = found["digits"]
    if digits.str.match(r"0\d+$").any() and (
        digits.str.len().nunique() == 1 or digits.nunique() <= _MOST_NUMBERED_LEVELS
    ):
        return False  # Codes, such as ward 03.
    is_measured = (
        digits.nunique() > _MOST_NUMBERED_LEVELS
        or digits.str.contains(r"[.,]\d*[1-9]").any()
        or found["unit"].str.contains(_UNIT).any()
        or (found["limit"] != "").any()
    )
    if is_measured and 2 * len(found) > len(parts):
        return True
    plain = found["cells"][is_measured | (found["unit"] == "")].sum()
    return bool(plain >= (1 - _MOST_WORDS) * parts["cells"].sum())


def comma_is_decimal(cells: pd.Series) -> bool | None:
    """What a column's other cells say of the comma in `1,250`, if they say anything."""
    if _is_plain(cells):
        return False
    digits = _split(cells)[1]["digits"].dropna()
    for_thousands = digits.str.contains(_THOUSANDS_COMMA) | digits.str.contains(r"\.\d*$")
    for_decimals = digits.str.contains(",") & ~for_thousands & ~digits.str.contains(_UNCLEAR_COMMA)
    return None if for_decimals.any() == for_thousands.any() else bool(for_decimals.any())


def read_numbers(name: str, cells: pd.Series, decimal_comma: bool | None) -> pd.DataFrame:
    """Reads each cell by itself, as a `number` (NaN for a word), a `unit` and whether it `is_limit`.

    Raises:
        UserError: If a comma may mark decimals or thousands, and `decimal_comma` does not say.
    """
    if _is_plain(cells):
        numbers = cells.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
        return pd.DataFrame({"number": _finite(numbers), "unit": "", "is_limit": False})
    index, parts = _split(cells)
    digits = parts["digits"].fillna("nan")
    is_unclear = digits.str.contains(_UNCLEAR_COMMA)
    if decimal_comma is None and is_unclear.any():
        raise UserError(f"A comma in {name} may mark decimals or thousands. Write its numbers like 1234.5.")
    for_thousands = digits.str.contains(_THOUSANDS_COMMA) | (is_unclear & (not decimal_comma))
    digits = digits.mask(for_thousands, digits.str.replace(",", ""))
    digits = digits.mask(digits.str.contains(","), digits.str.replace(".", "").str.replace(",", "."))
    return pd.DataFrame(
        {
            "number": np.append(_finite(pa.array(digits).cast(pa.float64()).to_numpy()), np.nan)[index],
            "unit": parts["unit"].array.take(index, allow_fill=True).fillna(""),
            "is_limit": np.append(parts["limit"].fillna("") != "", False)[index],
        }
    )


def unit_sizes(read: pd.DataFrame) -> pd.Series:
    """The median size of the measured values in each unit. Under "" are those with none, if they are many."""
    read = read[~read["is_limit"] & (read["number"].abs() > 0)]
    sizes = read["number"].abs().groupby(read["unit"]).median()
    flags = ["h", "l"] if "h" in sizes and "l" in sizes else []  # High and low, not hours and litres.
    few = [""] if (read["unit"] == "").sum() < _FEWEST_PLAIN_CELLS else []
    return sizes.drop([*flags, *few, "*"], errors="ignore")


def require_one_scale(name: str, read: pd.DataFrame) -> None:
    """Refuses a column whose values differ in size from unit to unit. Two names for one unit are fine.

    Raises:
        UserError: If they do.
    """
    if (read["unit"] == "").all():
        return
    sizes = unit_sizes(read)
    named = sizes.drop("", errors="ignore")
    # A unit may be written only beside the unusual values, so those without one must differ by more.
    if named.max() > UNITS_APART * named.min() or sizes.max() > UNITS_APART**4 * sizes.min():
        units = [unit or "no unit" for unit in sizes.index if not unit or re.search(_UNIT, unit)]
        listed = f" ({', '.join(units[:4])})" if len(units) > 1 else ""
        raise UserError(f"{name} mixes units whose values disagree{listed}. Convert them all to one unit.")


def numbers_if_any(name: str, cells: pd.Series) -> np.ndarray | None:
    """A column as training would read it, or `None` if it holds categories."""
    if not holds_numbers(cells):
        return None
    read = read_numbers(name, cells, comma_is_decimal(cells))
    require_one_scale(name, read)
    return read["number"].to_numpy()


def _is_plain(cells: pd.Series) -> bool:
    """Whether the cells are typed as numbers, or are bare ones, which are far quicker to read."""
    return pd.api.types.is_numeric_dtype(cells) or bool(
        cells.dropna().astype("str").str.fullmatch(_PLAIN).all()
    )


def _split(cells: pd.Series) -> tuple[np.ndarray, pd.DataFrame]:
    """Each cell's place among the distinct ones, or -1, and their `limit`, `digits` and `unit`."""
    index, distinct = cells.factorize()
    text = pc.utf8_lower(pc.utf8_trim_whitespace(pa.array(distinct.astype("str"), pa.string())))
    found = pc.extract_regex(text, _CELL)
    parts = pa.table(found.flatten(), [field.name for field in found.type]).to_pandas().astype("str")
    return index, parts.assign(unit=parts["unit"].str.replace(r"[\s()\[\]]", "", regex=True))


def _finite(numbers: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(numbers), numbers, np.nan)
