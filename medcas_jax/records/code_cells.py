"""Cells that hold several codes, or a code and its description."""

import polars as pl

from medcas_jax.codes import systems
from medcas_jax.codes.maps import ICD_SYSTEMS
from medcas_jax.tables.table import Table, as_text, per_value

_ICD_CODE = r"(?i)^([a-z]\d[0-9a-z][\w.!#-]*|\d{3,5}|\d{1,3}\.\d*|[0-9b-hx][0-9a-z]{6})$"
_ONE_SPACED_CODE = r"(?i)^([a-z]\d\w\.?\s+\d{1,3}[a-z]?|\d{1,3}[\s,]+\d{1,2})$"  # `E11 649`, `428,0`.
_WRAPPING = r"""[\[\]{}"']"""
_POSITIONS_A_RANK = 10_000


def one_code_a_row(table: Table, default_system: str) -> Table:
    """Gives each code of a cell its own row. Their order in the cell ranks them."""
    has_several = table.matches("code", r"""[^\s|;,/+†*][\s|;,/+†*]+[^\s|;,/+†*]|[\[{|;]""")
    has_several &= table["code_group"].is_null()
    if not has_several.any():
        return table

    def names_icd(labels: pl.Series) -> pl.Series:
        return pl.Series(
            [systems.systems_named(label)[0] in ICD_SYSTEMS for label in labels], dtype=pl.Boolean
        )

    is_icd = per_value(table["code_system"], names_icd).fill_null(names_icd(pl.Series([default_system]))[0])
    rank = table.numbers("code_rank")
    frame = table.frame.with_columns(as_text(table["code"]).cast(pl.Categorical), code_rank=rank)
    cells = pl.col("code").cast(pl.String)
    several = pl.concat(
        frame.filter(has_several & (is_icd == flag)).with_columns(code=split(cells))
        for flag, split in ((True, _icd_codes), (False, _own_codes))
    )
    place = pl.int_ranges(pl.col("code").list.len()).alias("place")
    several = several.with_columns(place, is_list=pl.col("code").list.len() > 1).explode("code", "place")
    first = pl.col("code_rank") if "code_rank" in table else pl.when("is_list").then(0)
    several = several.with_columns(
        pl.col("code").cast(pl.Categorical), code_rank=first + pl.col("place") / _POSITIONS_A_RANK
    )
    return table.holding(pl.concat([frame.filter(~has_several), several.select(frame.columns)]))


def _icd_codes(cells: pl.Expr) -> pl.Expr:
    cell = cells.str.replace_all(_WRAPPING, " ").str.strip_chars(" |;,")
    words = cell.str.extract_all(r"[^\s|;,/+†*]+")
    num_codes = words.list.filter(pl.element().str.contains(_ICD_CODE)).list.len()
    is_list = (2 * num_codes > words.list.len()) & ~cell.str.contains(_ONE_SPACED_CODE)
    described = pl.element().str.strip_chars().str.replace(r"^(\S*\d\S*?)[\s,:-]+\(?\p{L}{3}.*", "$1")
    pieces = cell.str.extract_all(r"[^|;]*[^|;\s][^|;]*").list.eval(described)
    return pl.when(is_list).then(words).otherwise(pieces)


def _own_codes(cells: pl.Expr) -> pl.Expr:
    """A code of the user's own may be a phrase, so a cell is parted only if it plainly is a list."""
    words = cells.str.replace_all(_WRAPPING, " ").str.extract_all(r"[^\s|;,]+")
    all_have_digits = words.list.eval(pl.element().str.contains(r"\d")).list.all()
    is_list = (all_have_digits | ~cells.str.contains(r"[\s,]")) & (words.list.len() > 0)
    return pl.when(is_list).then(words).otherwise(pl.concat_list(cells))
