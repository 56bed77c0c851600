"""Columns of text, made without a Python string for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

_TEXT = pd.StringDtype("pyarrow", na_value=np.nan)


def words(items: Sequence[str] | np.ndarray) -> pa.Array:
    return pa.array(items, pa.large_string())


def texts(items: pa.Array, places: np.ndarray) -> Any:
    """`items[places]` as a column that is empty at -1."""
    return pd.arrays.ArrowStringArray(items.take(pa.array(places, mask=places < 0)), dtype=_TEXT)
