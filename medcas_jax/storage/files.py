"""Writing files whole or not at all, for their owner alone, and safe to open in a spreadsheet."""

import json
import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from medcas_jax.errors import UserError

# A spreadsheet runs a cell that starts like this, unless it is a plain number such as a negative id.
_FORMULA = r"'*\s*[=+\-@]"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Opens a binary file, mode 0600, that takes the place of `path` only once it is whole and on disk."""
    temporary = None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp")
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        Path(temporary).replace(path)
        sync(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        if temporary:
            Path(temporary).unlink(missing_ok=True)


def require_room(folder: Path, size: int) -> None:
    """Raises `OSError` unless `size` bytes fit in a folder. Only writing them shows a quota."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(size))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from error


def sync(path: Path) -> None:
    """Waits until a file's content, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    """Writes strict JSON: NumPy values become plain ones, and NaN and infinities `null`."""
    write_text(path, json.dumps(jsonable(value), indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Reads a JSON file that medcas wrote.

    Raises:
        UserError: If it is damaged.
    """
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy, or make it again.") from error


def jsonable(value: Any) -> Any:
    """Returns `value` as it would read back from `write_json`."""
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(value.tolist())
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path | pd.Timestamp) else value


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Writes a table without its index. Text that a spreadsheet would run gets a leading apostrophe."""
    header = _escaped(pl.Series([str(name) for name in table], dtype=pl.String))
    columns = (
        pl.Series(name, pa.array(cells, from_pandas=True))
        for name, (_, cells) in zip(header, table.items(), strict=True)
    )
    frame = pl.DataFrame(
        [
            _escaped(one.cast(pl.String)) if one.dtype in (pl.String, pl.Categorical) else one
            for one in columns
        ]
    )
    with atomic_write(path) as file:
        frame.write_csv(file, datetime_format="%Y-%m-%d %H:%M:%S")


def unescape_formulas(text: pl.Series) -> pl.Series:
    """Takes off the apostrophe that `write_csv` put before text."""
    return text.str.replace(f"^'({_FORMULA})", "$1")


def _escaped(text: pl.Series) -> pl.Series:
    is_formula = text.str.contains(f"^{_FORMULA}")
    if is_formula.any():
        text = ("'" + text).zip_with(is_formula & ~text.str.contains(_NUMBER), text).alias(text.name)
    return text.replace("", None)
