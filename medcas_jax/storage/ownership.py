"""Which files are ours to replace: those that an earlier run recorded, and that nobody has edited since.

A folder's record is its `job.json`. A single file's is a hidden one beside it.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from medcas_jax.errors import UserError
from medcas_jax.storage import files

JOB = "job.json"

# What people open and add to. Any other file of ours that has changed is damaged, and may be made again.
_EDITABLE = (".csv", ".html", ".parquet", ".tex")
# Release 0.1.0 recorded the folders in a result but not their files, and kept no record of a single file.
_UNLISTED_FILES = re.compile(
    r"model/index\.json"
    r"|model/0/(_(CHECKPOINT_)?METADATA|commit_success\.txt)"
    r"|model/0/(ocdbt\.process_0/)?(manifest\.ocdbt|d/[0-9a-f]{32})"
    r"|tables/(table_(2_data|3_time|4_groups|5_ablations)|new_groups|risks"
    r"|sweep_(alpha|beta|marker_dim|time_dim))(_differences\.tex|\.tex|\.csv)"
)
_UNRECORDED_HEADER = re.compile(
    rb"patient_id,visit_id,.*(p_death_365d,expected_days|p_readmit,words_raising)|week,first_day,last_day,expected,low,high"
)


def describe(folder: Path, job: dict[str, Any]) -> dict[str, Any]:
    """Returns the record of a folder that holds a job's results and nothing else."""
    return {"job": job, "files": {name: _digest(folder / name) for name in names_in(folder)}}


def read_record(folder: Path) -> dict[str, Any] | None:
    """Returns a folder's record, unless it has none or its `job.json` is somebody else's."""
    match _read(folder / JOB):
        case {"job": {"command": str()}, "files": list() | dict()} as record:
            return record
    return None


def recorded_files(folder: Path) -> dict[str, str | None]:
    """Returns the files in a folder that its record lists, each with its digest where that is known."""
    record = read_record(folder)
    if record is None:
        return {}
    listed = record["files"]
    if isinstance(listed, dict):
        tops = {name.partition("/")[0] for name in listed}
        return {name: listed[name] for name in names_in(folder, tops) if name in listed}
    return {
        name: None for name in names_in(folder, listed) if name in listed or _UNLISTED_FILES.fullmatch(name)
    }


def names_in(folder: Path, tops: Iterable[str] | None = None) -> list[str]:
    """Lists the plain files in a folder, or under its entries `tops`, following no link."""
    names = []
    for path in sorted(folder.iterdir()):
        if path.is_symlink() or (tops is not None and path.name not in tops):
            continue
        names += [f"{path.name}/{name}" for name in names_in(path)] if path.is_dir() else [path.name]
    return names


def require_replaceable(folder: Path, names: Iterable[str], inputs: Sequence[Path]) -> None:
    """Refuses unless the earlier result in a folder may go, and these names may then be written."""
    recorded = recorded_files(folder) if folder.is_dir() else {}
    inputs = _apart_from(folder, inputs)
    for name, digest in recorded.items():
        _require_no_input(folder / name, inputs)
        _require_unedited(folder / name, digest)
    ours = {
        *recorded,
        *(name.partition("/")[0] for name in recorded),
        *([JOB] if read_record(folder) else []),
    }
    for name in (JOB, *names):
        if name not in ours and os.path.lexists(folder / name):
            _require_no_input(folder / name, inputs)
            raise in_the_way(folder / name)
        for parent in Path(name).parents[:-1]:
            if (folder / parent).is_symlink() or (folder / parent).is_file():
                raise in_the_way(folder / parent)


def require_free_file(path: Path, inputs: Sequence[Path], overwrite: bool) -> None:
    """Refuses to write a single file, unless it is new, or is ours and `overwrite` is given."""
    if os.path.lexists(_record_of(path)) and _recorded_digest(path) is None:
        raise in_the_way(_record_of(path))
    if not os.path.lexists(path):
        return
    digest = _recorded_digest(path)
    is_ours = path.is_file() and not path.is_symlink() and (digest or _has_our_header(path))
    _require_no_input(path, _apart_from(path.parent, inputs) if is_ours else inputs)
    if not is_ours:
        raise in_the_way(path)
    _require_unedited(path, digest)
    if not overwrite:
        raise UserError(f"{path} exists, from an earlier command. Choose another --out, or add --overwrite.")


def record_file(path: Path) -> None:
    """Records a single file that was just written as ours."""
    files.write_json(_record_of(path), {"medcas_sha256": _digest(path)})


def remove_file(path: Path) -> None:
    """Removes a file that `require_free_file` let pass, with its record."""
    path.unlink(missing_ok=True)
    _record_of(path).unlink(missing_ok=True)


def in_the_way(path: Path) -> UserError:
    return UserError(
        f"{path} is in the way, and medcas has no record of it. Choose another --out, or move it."
    )


def _apart_from(folder: Path, inputs: Sequence[Path]) -> list[Path]:
    """Results may be kept in a folder of tables, which does not make them inputs."""
    return [source for source in inputs if not folder.resolve().is_relative_to(source.resolve())]


def _require_no_input(path: Path, inputs: Sequence[Path]) -> None:
    places = [path, *path.resolve().parents] if path.exists() else []
    if any(source.samefile(place) for source in inputs for place in places):
        raise UserError(f"--out would replace {path}, which is an input. Choose another --out.")


def _require_unedited(path: Path, digest: str | None) -> None:
    if digest and path.suffix.lower() in _EDITABLE and digest != _digest(path):
        raise UserError(f"{path} has changed since medcas wrote it. Choose another --out, or move it.")


def _has_our_header(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_UNRECORDED_HEADER.match(file.read(1000)))


def _record_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.medcas")


def _recorded_digest(path: Path) -> str | None:
    record = _read(_record_of(path))
    return record.get("medcas_sha256") if isinstance(record, dict) else None


def _read(path: Path) -> Any:
    try:
        return files.read_json(path) if path.is_file() and not path.is_symlink() else None
    except UserError:
        return None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
