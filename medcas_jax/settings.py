"""Holding settings to their annotations, which state both the type and the range.

A field may be a `bool`, `str`, `Literal`, number, tuple of one kind or dataclass, or a union of those and
`None`. A number takes a range as `Annotated[float, Range(...)]`.
"""

import dataclasses
import math
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from medcas_jax.errors import UserError


class Range(NamedTuple):
    """The numbers from `low` to `high` inclusive, and the words that finish "Give a number ..."."""

    low: float
    high: float
    words: str


Count = Annotated[int, Range(1, 2**31 - 1, "from 1 to 2,147,483,647")]
Seed = Annotated[int, Range(0, 2**31 - 1, "from 0 to 2,147,483,647")]
Few = Annotated[int, Range(1, 100, "from 1 to 100")]
Units = Annotated[int, Range(1, 8192, "from 1 to 8,192")]
Positive = Annotated[float, Range(math.ulp(0), math.inf, "above 0")]
NonNegative = Annotated[float, Range(0, math.inf, "of 0 or more")]
Chance = Annotated[float, Range(0, math.nextafter(1, 0), "of 0 or more, and under 1")]


class _MisfitError(Exception):
    """Its message says what would fit."""


def validated[Settings](settings: Settings, prefix: str = "") -> Settings:
    """A copy of a dataclass in which every field, nested ones too, has been through `checked`."""
    kinds = typing.get_type_hints(type(settings), include_extras=True)
    own: Any = settings
    names = [field.name for field in dataclasses.fields(own)]
    return dataclasses.replace(own, **{n: checked(prefix + n, getattr(own, n), kinds[n]) for n in names})


def checked(name: str, value: Any, kind: Any) -> Any:
    """The value of one setting in plain Python: NumPy's numbers become Python's, and lists become tuples.

    Raises:
        UserError: If it is not of the `kind`, an annotation.
    """
    try:
        return _as_kind(name, value, kind)
    except _MisfitError as wanted:
        raise UserError(f"The setting {name} is {value!r:.60}. Give {wanted}.") from None


def _as_kind(name: str, value: Any, kind: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return _as_any_of(name, value, parts)
    if origin is Annotated:
        return _as_number(value, *parts)
    if kind in (int, float):
        return _as_number(value, kind, Range(-math.inf, math.inf, ""))
    if origin is Literal:
        _require(isinstance(value, str) and value in parts, f"one of {', '.join(map(repr, parts))}")
    elif origin is tuple:
        _require(isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping), "a list")
        items = tuple(value)
        _require(parts[-1] is ... or len(items) == len(parts), f"a list of {len(parts)}")
        return tuple(checked(f"{name}[{index}]", item, parts[0]) for index, item in enumerate(items))
    elif words := {bool: "True or False", str: "text", types.NoneType: "None"}.get(kind):
        _require(isinstance(value, kind), words)
    else:
        _require(dataclasses.is_dataclass(value), f"a {kind.__name__}")
        return validated(value, f"{name}.")
    return value


def _as_any_of(name: str, value: Any, kinds: tuple) -> Any:
    wanted = []
    for kind in kinds:
        try:
            return _as_kind(name, value, kind)
        except _MisfitError as misfit:
            wanted.append(str(misfit))
    raise _MisfitError(", or ".join(wanted))


def _as_number(value: Any, kind: type, within: Range) -> Any:
    words = f"a {'whole ' * (kind is int)}number {within.words}".strip()
    _require(isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf, words)
    _require(within.low <= value <= within.high and (kind is float or value == int(value)), words)
    return int(value) if kind is int else value


def _require(fits: bool, wanted: str) -> None:
    if not fits:
        raise _MisfitError(wanted)
