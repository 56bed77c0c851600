"""Named arrays in a file, without pickle."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from medcas_jax.errors import UserError
from medcas_jax.storage import files

Arrays = dict[str, np.ndarray]

_TEXT = ":text"


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes an `.npz` file. Arrays of words go in as JSON, since NumPy would pickle them."""
    plain = {}
    for name, array in arrays.items():
        if array.dtype == object:
            name, array = name + _TEXT, np.frombuffer(json.dumps(array.tolist()).encode(), np.uint8)
        plain[name] = array
    with files.atomic_write(path) as file:
        np.savez(file, allow_pickle=False, **plain)


def read_arrays(path: Path) -> Arrays:
    """Reads what `write_arrays` wrote.

    Raises:
        UserError: If the file is damaged, which its checksums show.
    """
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
            return {
                name.removesuffix(_TEXT): (
                    np.array(json.loads(array.tobytes()), dtype=object) if name.endswith(_TEXT) else array
                )
                for name, array in saved.items()
            }
    except (ValueError, EOFError, zipfile.BadZipFile, NotImplementedError) as error:
        raise UserError(f"{path} is damaged. Restore it from a copy, or make it again.") from error


def nested(groups: Mapping[str, Mapping[str, np.ndarray]]) -> Arrays:
    """Names each array of each group `group/name`."""
    return {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}


def group_of(arrays: Mapping[str, np.ndarray], group: str) -> Arrays:
    """Takes one group back out of `nested` arrays."""
    prefix = f"{group}/"
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
