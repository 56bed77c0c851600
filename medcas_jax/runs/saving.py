"""A run's folder on disk."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from medcas_jax.errors import UserError
from medcas_jax.evaluation.profile import Profile
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.methods.contract import Params, configure
from medcas_jax.methods.registry import get_method
from medcas_jax.records.options import CohortRules
from medcas_jax.records.splits import Split, fold_names
from medcas_jax.runs import format_1
from medcas_jax.runs.run import RECALIBRATION, Fold, Run
from medcas_jax.settings import validated
from medcas_jax.storage import checkpoint, files, output
from medcas_jax.training.loop import History

FORMAT_VERSION = 2
_DESCRIPTION, _WEIGHTS = "run.json", "model"
_SPLIT, _STAYS, _SOURCE = "split.csv", "stays.npy", "source.json"  # A run is shared without these.
_PRIVATE_ORIGIN = ("source", "options")
_UNNAMED_SOURCE = "records that are not named"
_OWN, _CORRECTION = "model", "correction"
_FOLDS = "vocabularies_of_other_folds"


def write_run(run: Run, folder: Path) -> None:
    """Writes a run into an empty folder, such as the results of `output.output_folder`."""
    owners = {_OWN: run.params, _CORRECTION: run.correction or {}, **run.references}
    for name, fold in zip(fold_names(len(run.members))[1:], run.other_folds, strict=True):
        owners |= {f"{name}:{owner}": own for owner, own in {_OWN: fold.params, **fold.references}.items()}
    arrays = {
        f"{owner}/{key}": np.asarray(value) for owner, own in owners.items() for key, value in own.items()
    }
    if run.split is not None:
        files.write_csv(folder / _SPLIT, run.split)
    if run.stays is not None:
        with files.atomic_write(folder / _STAYS) as file:
            np.save(file, run.stays)
    files.write_json(folder / _SOURCE, {"origin": run.origin, "custom_groups": run.private_groups})
    description = {
        "format_version": FORMAT_VERSION,
        "model": run.name,
        "settings": dataclasses.asdict(run.method),
        "seed": run.seed,
        "origin": _public(run.origin),
        "split_digest": None if run.split is None else _split_digest(run.split),
        **{name: dataclasses.asdict(getattr(run, name)) for name in ("rules", "history", "vocabulary")},
        "custom_groups": run.custom_groups,
        _FOLDS: [dataclasses.asdict(fold.vocabulary) for fold in run.other_folds],
        "profile": dataclasses.asdict(run.profile),
    }
    files.write_json(folder / _DESCRIPTION, description)
    checkpoint.save(folder / _WEIGHTS, arrays, _meaning(files.jsonable(description)))


def load_run(folder: str | Path) -> Run:
    """Opens a saved run.

    Raises:
        UserError: If it is not a run, is unfinished or damaged, or comes from a newer release.
    """
    folder = Path(folder).expanduser()
    output.require_whole(folder)
    if not (folder / _DESCRIPTION).is_file():
        raise UserError(f"{folder} has no {_DESCRIPTION}. Give --run a folder that train_medcas wrote.")
    saved = files.read_json(folder / _DESCRIPTION)
    try:
        if saved["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{folder} is in format {saved['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade medcas."
            )
        owners: dict[str, Params] = {_OWN: {}}
        arrays, meaning = checkpoint.load(folder / _WEIGHTS, "Restore the run, or train it again.")
        if meaning != _meaning(saved):
            raise ValueError(f"{_DESCRIPTION} does not belong to these weights")
        if saved["format_version"] == 1:
            saved, arrays = format_1.migrate(saved, arrays)
        rules = validated(configure(CohortRules(), saved["rules"]))
        method = format_1.method_for(get_method(saved["model"], rules.protocol), saved["settings"])
        method = configure(method, saved["settings"])
        for key, value in arrays.items():
            owner, _, name = key.partition("/")
            owners.setdefault(owner, {})[name] = value
        other_folds = _take_folds(owners, saved.get(_FOLDS, []))
        split = _read_split(folder / _SPLIT, saved["split_digest"], _CORRECTION in owners)
        source = _read_source(folder / _SOURCE, saved["origin"])
        return Run(
            name=saved["model"],
            method=method,
            params=owners.pop(_OWN),
            correction=owners.pop(_CORRECTION, None),
            references=owners,
            vocabulary=Vocabulary.restore(saved["vocabulary"]),
            rules=rules,
            custom_groups=_pairs(saved["custom_groups"]),
            private_groups=_pairs(source["custom_groups"]),
            history=History(**saved["history"]),
            profile=Profile(**saved.get("profile", {})),
            seed=saved["seed"],
            origin={"source": _UNNAMED_SOURCE, **source["origin"]},
            split=split,
            other_folds=other_folds,
            stays=np.load(folder / _STAYS) if (folder / _STAYS).exists() else None,
        )
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, EOFError) as error:
        raise UserError(
            f"{folder} is damaged, or is not a MEDCAS run ({type(error).__name__}: {error}). "
            "Give --run a whole folder that train_medcas wrote."
        ) from error


def _take_folds(owners: dict[str, Params], vocabularies: list[dict[str, Any]]) -> tuple[Fold, ...]:
    """Takes the weights of every fold but the first out of `owners`."""
    folds = []
    for name, vocabulary in zip(fold_names(len(vocabularies) + 1)[1:], vocabularies, strict=True):
        own = {key.partition(":")[2]: owners.pop(key) for key in list(owners) if key.startswith(f"{name}:")}
        folds.append(Fold(own.pop(_OWN, {}), own, Vocabulary.restore(vocabulary)))
    return tuple(folds)


def _meaning(description: Mapping[str, Any]) -> str:
    """A digest of what gives the weights their meaning, so that they are never read with another's."""
    parts = [description[name] for name in ("model", "settings", "rules", "vocabulary")]
    parts += description.get(_FOLDS, [])
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _public(origin: Mapping[str, Any]) -> dict[str, Any]:
    """The origin without paths and names of files, which may hold a person's name."""
    kept = {name: value for name, value in origin.items() if name not in _PRIVATE_ORIGIN}
    return kept | ({"trained_on": _public(kept["trained_on"])} if "trained_on" in kept else {})


def _read_source(path: Path, origin: Mapping[str, Any]) -> dict[str, Any]:
    if not path.exists():
        return {"origin": origin, "custom_groups": {}}
    source = files.read_json(path)
    if _public(source["origin"]) != origin:
        raise ValueError(f"{_SOURCE} is another run's")
    return source


def _pairs(groups: Mapping[str, list[str]]) -> dict[str, tuple[str, str]]:
    return {code: (group, label) for code, (group, label) in groups.items()}


def _split_digest(table: pd.DataFrame) -> str:
    """Of the rows in any order, so that a copy with other line ends, or a sorted one, is still whole."""
    rows = sorted(table["patient_id"] + "," + table["split"])
    return hashlib.sha256("\n".join(rows).encode()).hexdigest()


def _read_split(path: Path, digest: str | None, is_recalibrated: bool) -> pd.DataFrame | None:
    if not path.exists():
        return None
    table = pd.read_csv(path, dtype=str, keep_default_na=False, usecols=["patient_id", "split"])
    table = table.assign(
        patient_id=files.unescape_formulas(pl.Series(table["patient_id"], dtype=pl.String)).to_pandas()
    )
    parts, found = {part.name.lower() for part in Split}, set(table["split"])
    needed = {RECALIBRATION} if is_recalibrated else parts
    # Format 1 kept no digest.
    if not (digest == _split_digest(table) if digest else needed <= found <= parts | needed):
        raise UserError(f"{path} is not as the run wrote it, as if half copied. Restore it, or delete it.")
    return table
