"""Column names as people write them: finding the header row, and our columns in it."""

import difflib
import fnmatch
import functools
import re
from collections.abc import Collection, Iterable, Sequence

_VALUE = re.compile(r"\s*[-+]?\d[\d\s.,:/TZ+-]*")  # A number or a date.
_LONGEST_NAME = 40
_MOST_LISTED = 40


@functools.lru_cache(maxsize=4096)
def snake_case(name: str) -> str:
    return re.sub(r"[^\w*]+", "_", name.casefold()).strip("_")


def key(name: str) -> str:
    """What is left of a column's name without letter case, spaces and punctuation."""
    return snake_case(name).replace("_", "")


def fitting(header: Iterable[str], pattern: str) -> list[str]:
    """The names that fit a name or a pattern with `*`, with `dx_2` before `dx_10`."""
    if "*" not in pattern:
        return [name for name in header if key(name) == key(pattern)]
    names = [name for name in header if fnmatch.fnmatchcase(snake_case(name), snake_case(pattern))]
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), snake_case(name)))


def likeness(cells: Sequence[str], wanted: Collection[str]) -> tuple[int, int]:
    """How like a header a row is: by the `wanted` keys in it, then by how many cells it has."""
    names = [cell for cell in cells if cell.strip() and len(cell) < 200]
    return len({key(name) for name in names}.intersection(wanted)), len(names)


def missing_message(
    name: str, header: Sequence[str], missing: Sequence[str], advice: str | None = None
) -> str:
    """Lists a file's columns, with numbered ones folded into a pattern, unless they are a record's cells."""
    lacks = f"{name} has no column {', '.join(missing)}"
    if _count_values([cell for cell in header if not re.fullmatch(r"\d{1,2}", cell)]):
        return f"{lacks}, and its first row holds numbers or dates. Add a header row that names the columns."
    stems = [re.sub(r"\d+$", "*", cell.strip()) for cell in header[:500]]
    shown = [
        stem if stems.count(stem) > 2 else cell.strip() for cell, stem in zip(header, stems, strict=False)
    ]
    shown = [cell if len(cell) <= _LONGEST_NAME and cell.isprintable() else "..." for cell in shown if cell]
    shown = list(dict.fromkeys(shown))
    listed = ", ".join(shown[:_MOST_LISTED]) + (", ..." if len(shown) > _MOST_LISTED else "")
    near = difflib.get_close_matches(missing[0], shown, 1)
    remedy = f"Rename {near[0]} if it is that column." if near else "Check that this is the right file."
    return f"{lacks}. Its columns: {listed}.\n{advice or remedy}"


def _count_values(cells: Sequence[str]) -> int:
    return sum(bool(_VALUE.fullmatch(cell)) for cell in cells)
