"""A command's output folder: one process at a time, resumable, and never half replaced."""

import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from medcas_jax.errors import UserError
from medcas_jax.storage import files, ownership
from medcas_jax.storage.ownership import JOB

# What results are made of, so that a file in their way is found before the work starts.
SCORES = ("metrics.json", "report.html", "flow.csv")
RUN = ("run.json", "model", "split.csv", "stays.npy", "source.json")
NOTES_RUN = ("model.json", "model.npz", "split.csv")

_UNFINISHED, _RESULTS, _SCRATCH = ".unfinished", "results", "scratch"
_READY = ".ready"
_LOCK = ".medcas.lock"

Out = str | Path | bool | None
"""A folder to write to; `True` for a new one under `runs/`; or `None` to write nothing."""


class Destination(NamedTuple):
    """Where a job's results are to go.

    Attributes:
        out: The folder. `None` picks one under `runs/`: this job's unfinished one, or else a new one.
        names: The files and folders that the job writes there.
        inputs: The files and folders that it reads, which are never replaced.
        overwrite: Whether to replace an earlier result of ours, or another job's unfinished one.
    """

    out: str | Path | None
    names: Sequence[str]
    inputs: Sequence[Path] = ()
    overwrite: bool = False


def destination(
    out: Out, names: Sequence[str], inputs: Sequence[Path], overwrite: bool
) -> Destination | None:
    if out is None or out is False:
        return None
    return Destination(None if out is True else out, names, inputs, overwrite)


class Output(NamedTuple):
    """Where a job writes.

    Attributes:
        folder: Where the results will stand. Name it in messages; do not write to it.
        results: What is written here moves to `folder` when the job ends well.
        scratch: Survives an interruption, for the job to resume from. Removed when the job ends well.
    """

    folder: Path
    results: Path
    scratch: Path


def check(destination: Destination) -> None:
    """Refuses a destination that `output_folder` would refuse for any job. It writes nothing."""
    if destination.out is None:
        return
    folder = Path(destination.out).expanduser()
    if os.path.lexists(folder) and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --out a folder.")
    for name, is_ours in ((_UNFINISHED, _is_our_work), (_READY, _is_our_result)):
        if os.path.lexists(folder / name) and not is_ours(folder / name):
            raise ownership.in_the_way(folder / name)
    if not ownership.read_record(folder / _READY):
        ownership.require_replaceable(folder, destination.names, destination.inputs)
        if not (folder / _READY).exists():
            _require_no_result(folder, destination.overwrite)


@contextmanager
def output_folder(destination: Destination, command: str, identity: Mapping[str, Any]) -> Iterator[Output]:
    """Claims a folder for a job, and publishes the job's results there when the block ends well.

    An earlier result stays whole until then, so a failed `--overwrite` loses nothing.

    Args:
        destination: The folder, and what may be replaced in it.
        command: The command's name.
        identity: The data fingerprint and every setting that changes the result, as JSON values.

    Raises:
        UserError: If another process, another result or a file of the user's is in the way.
    """
    job = files.jsonable({"command": command, **identity})
    folder = _default_folder(job) if destination.out is None else Path(destination.out).expanduser()
    check(destination._replace(out=folder))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with exclusive(folder):
        work = folder / _UNFINISHED
        output = Output(folder, work / _RESULTS, work / _SCRATCH)
        # A job that was killed while moving its results in is finished for it, and may run to its end again.
        was_publishing = (folder / _READY).exists()
        if was_publishing:
            _publish(folder, destination.inputs)
            ownership.require_replaceable(folder, destination.names, destination.inputs)
        _require_no_result(folder, destination.overwrite or (was_publishing and _claimant(work) == job))
        _claim(work, job, destination.overwrite)
        shutil.rmtree(output.results, ignore_errors=True)
        output.results.mkdir(mode=0o700)
        output.scratch.mkdir(mode=0o700, exist_ok=True)
        try:
            yield output
        except Exception:
            if not any(output.scratch.iterdir()):
                _discard(work)  # Nothing to resume, so a corrected command may run.
            raise
        record = ownership.describe(output.results, job)
        ownership.require_replaceable(folder, record["files"], destination.inputs)
        files.write_json(output.results / JOB, record)
        output.results.rename(folder / _READY)
        _publish(folder, destination.inputs)
        _discard(work)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Holds a folder against other processes. The system lets go of it if this process is killed."""
    lock = filelock.FileLock(folder / _LOCK, mode=0o600)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(f"Another process is writing to {folder}. Wait, or choose another --out.") from error
    try:
        yield
    finally:
        lock.release()


def require_whole(folder: Path) -> None:
    """Refuses to read a folder whose results are not all in place."""
    if ownership.read_record(folder / _READY) or (
        _claimant(folder / _UNFINISHED) and not (folder / JOB).exists()
    ):
        raise UserError(f"{folder} is not finished. Give the command that started it again.")


def _require_no_result(folder: Path, overwrite: bool) -> None:
    if not overwrite and (record := ownership.read_record(folder)):
        raise UserError(
            f"{folder} holds a finished result of {record['job']['command']}. "
            "Choose another --out, or add --overwrite to replace that result."
        )


def _claimant(work: Path) -> dict[str, Any] | None:
    """The job that the unfinished work belongs to, if any."""
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, UserError):
        match files.read_json(work / JOB):
            case {"command": str()} as job:
                return job
    return None


def _is_our_work(work: Path) -> bool:
    if work.is_symlink() or not work.is_dir():
        return False
    # A kill may leave the temporary file of the claim.
    names = {path.name for path in work.iterdir() if not path.match(f".{JOB}.*.tmp")}
    return not names or (names <= {JOB, _RESULTS, _SCRATCH} and _claimant(work) is not None)


def _is_our_result(ready: Path) -> bool:
    if ready.is_symlink() or not ready.is_dir():
        return False
    return ownership.read_record(ready) is not None or not any(ready.iterdir())


def _claim(work: Path, job: dict[str, Any], overwrite: bool) -> None:
    earlier = _claimant(work)
    if earlier == job:
        return
    if earlier is not None and not overwrite:
        changed = sorted(key for key in earlier.keys() | job.keys() if earlier.get(key) != job.get(key))
        raise UserError(
            f"{work.parent} holds an unfinished job with other {', '.join(changed)}. "
            "Give its own command to resume it, choose another --out, or add --overwrite."
        )
    _discard(work)
    work.mkdir(mode=0o700)
    files.write_json(work / JOB, job)


def _discard(work: Path) -> None:
    """Removes the claim last, so that what a kill leaves is still known as ours."""
    for path in (work / _RESULTS, work / _SCRATCH, work):
        shutil.rmtree(path, ignore_errors=True)


def _publish(folder: Path, inputs: Sequence[Path]) -> None:
    """Moves ready results in, over the earlier job's files and no others. Safe to repeat after a kill."""
    ready = folder / _READY
    if (ready / JOB).exists():
        names = [name for name in ownership.names_in(ready) if name != JOB]
        ownership.require_replaceable(folder, names, inputs)
        for name in ownership.recorded_files(folder):
            (folder / name).unlink()
            _remove_empty_parents(folder, name)
        (folder / JOB).unlink(missing_ok=True)
        for name in (*names, JOB):
            (folder / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (ready / name).rename(folder / name)
            _remove_empty_parents(ready, name)
    shutil.rmtree(ready)


def _remove_empty_parents(folder: Path, name: str) -> None:
    with suppress(OSError):
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()


def _default_folder(job: dict[str, Any]) -> Path:
    digest = hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()[:8]
    names = (f"{job['command']}-{digest}" + (f"-{n}" if n > 1 else "") for n in itertools.count(1))
    return next(folder for name in names if not ((folder := Path("runs", name)) / JOB).exists())
