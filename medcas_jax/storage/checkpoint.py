"""Named arrays on disk, through orbax: written whole or not at all, and checked when read."""

import contextlib
import errno
import hashlib
import json
import logging
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from medcas_jax import runtime
from medcas_jax.errors import UserError
from medcas_jax.storage import files

_INDEX = "index.json"
_METADATA_BYTES = 1 << 18


def save(folder: Path, arrays: Mapping[str, np.ndarray], notes: Any = None) -> None:
    """Saves arrays and JSON `notes`. What the folder held is replaced only once these are whole on disk.

    Raises:
        OSError: If the disk is full or cannot be written.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    number = files.read_json(folder / _INDEX)["number"] + 1 if (folder / _INDEX).exists() else 0
    names, target = sorted(arrays), folder.resolve() / str(number)
    # Orbax takes no empty arrays, and reads meaning into the characters of a name.
    stored = {str(index): np.asarray(arrays[name]) for index, name in enumerate(names) if arrays[name].size}
    # When one of orbax's writes fails, the others print tracebacks from their threads.
    files.require_room(folder, _METADATA_BYTES + sum(array.nbytes for array in stored.values()))
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save(target, stored, force=True)
    except (ValueError, RuntimeError) as error:  # TensorStore reports the system's errors as these.
        raise OSError(errno.EIO, "The weights could not be written", str(folder)) from error
    for marker in target.glob("commit_success*"):
        marker.write_bytes(b"")  # Orbax puts the folder's full path here, which a shared run should not show.
    index = {
        "number": number,
        "layout": {name: [str(arrays[name].dtype), *arrays[name].shape] for name in names},
        "files": sorted(str(path.relative_to(target)) for path in target.rglob("*") if path.is_file()),
        "notes": files.jsonable(notes),
    }
    files.write_json(folder / _INDEX, {**index, "digest": _digest(target, index)})
    for path in folder.iterdir():
        if path.is_dir() and path.name != target.name:
            shutil.rmtree(path)


def exists(folder: Path) -> bool:
    return (folder / _INDEX).exists()


def load(folder: Path, remedy: str) -> tuple[dict[str, np.ndarray], Any]:
    """Returns what `save` was given.

    Raises:
        UserError: If any of it is missing or changed. The message ends with `remedy`.
    """
    try:
        index = files.read_json(folder / _INDEX)
        target = folder.resolve() / str(int(index["number"]))
        # Checked first, since orbax leaves its other reads running when one of them meets damage.
        if index.pop("digest") != _digest(target, index):
            raise ValueError("The digest differs.")
    except (FileNotFoundError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"The weights in {folder} are damaged or missing. {remedy}") from error
    with _checkpointer() as checkpointer:
        stored = checkpointer.restore(target)
    arrays = {
        name: np.asarray(stored[str(place)] if all(shape) else [], dtype).reshape(shape)
        for place, (name, (dtype, *shape)) in enumerate(index["layout"].items())
    }
    return arrays, index["notes"]


def _digest(target: Path, index: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(index, sort_keys=True).encode())
    for name in index["files"]:
        digest.update((target / name).read_bytes())
    return digest.hexdigest()


@contextlib.contextmanager
def _checkpointer() -> Iterator[Any]:
    """A checkpointer for this process alone, without orbax's chatter."""
    import orbax.checkpoint as ocp  # Slow to import, and not needed until there is something to save.

    runtime.refuse_after_fork()
    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=process, active_processes={process}, barrier_sync_key_prefix=f"process{process}"
    )
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            yield checkpointer
    finally:
        logger.setLevel(level)
