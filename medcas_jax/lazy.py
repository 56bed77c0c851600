"""A package's public names, imported when first used, so that `--help` waits for no heavy library."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from medcas_jax import runtime


def exports(
    package: str, homes: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, given the names that each of its modules holds."""
    home_of = {name: home for home, names in homes.items() for name in names}

    def find(name: str) -> Any:
        if name not in home_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with runtime.collecting_seldom:
            return getattr(importlib.import_module(f"{package}.{home_of[name]}"), name)

    return find, lambda: sorted({*vars(sys.modules[package]), *home_of})
