"""Where a job writes: checked before the work starts, and claimed by one process of all that take part."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from medcas_jax.storage import files, output, ownership
from medcas_jax.storage.output import Destination, Output
from medcas_jax.training import devices


def check(destination: Destination | None) -> None:
    """Refuses a destination in every process, if process 0 would."""
    if destination is not None:
        devices.from_first_process(lambda: output.check(destination))


def check_files(paths: Sequence[Path], inputs: Sequence[Path], overwrite: bool) -> None:
    for path in paths:
        devices.from_first_process(functools.partial(ownership.require_free_file, path, inputs, overwrite))


@contextlib.contextmanager
def claim(destination: Destination | None, command: str, job: Mapping[str, Any]) -> Iterator[Output | None]:
    """Claims a destination in process 0. The others, and a job with none, get `None`."""
    devices.require_agreement(files.jsonable(job))
    with contextlib.ExitStack() as stack:
        claimed = []
        if destination is not None:
            opened = output.output_folder(destination, command, job)
            devices.from_first_process(lambda: claimed.append(stack.enter_context(opened)))
        yield claimed[0] if claimed else None
