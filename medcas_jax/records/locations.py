"""Where the options of `load_cohort` point on disk."""

import glob
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medcas_jax.records.options import CohortRules, ReadOptions, flag_fields

_PATHS = [name for name, field in flag_fields(ReadOptions).items() if field.metadata.get("is_path")]


def origin_of(data: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """As `options`, how to read the data again from any folder; nothing if some of it is only in memory."""
    given = {name: value for name, value in {"data": data, **options}.items() if value is not None}
    if any(not isinstance(given[name], str | Path) for name in _PATHS if name in given):
        return {}
    kept = {name: given[name] for name in given.keys() - {"rules", "preset", *flag_fields(CohortRules)}}
    kept |= {name: str(kept[name]) for name in ("as_of", "followup_end") if name in kept}
    return {"options": json.loads(json.dumps(kept | _absolute(kept), default=str))}


def input_paths(options: Mapping[str, Any]) -> list[Path]:
    """The files and folders that the options name, with globs expanded."""
    if options.get("dataset") == "mimic":
        options = {**options, "data": options.get("data") or os.environ.get("MIMIC_DIR") or "data/mimic"}
    given = _absolute(options).values()
    paths = [Path(found) for pattern in given for found in (pattern, *glob.glob(pattern))]  # noqa: PTH207
    return [path for path in paths if path.exists()]


def _absolute(options: Mapping[str, Any]) -> dict[str, str]:
    paths = {name: options[name] for name in _PATHS if isinstance(options.get(name), str | Path)}
    return {name: str(Path(path).expanduser().absolute()) for name, path in paths.items() if path}
