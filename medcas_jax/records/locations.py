"""Where the options of `load_cohort` point on disk."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medcas_jax.records.options import ReadOptions, flag_fields

_PATHS = [name for name, field in flag_fields(ReadOptions).items() if field.metadata.get("is_path")]


def lasting_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options with absolute paths, so that they find the same data from any folder."""
    paths = {name: str(Path(options[name]).expanduser().absolute()) for name in _PATHS if options.get(name)}
    return {**options, **paths}


def input_paths(options: Mapping[str, Any]) -> list[Path]:
    """The files and folders that the options name, with globs expanded."""
    if options.get("dataset") == "mimic":
        options = {"data": os.environ.get("MIMIC_DIR") or "data/mimic", **options}
    given = [value for name, value in lasting_options(options).items() if name in _PATHS and value]
    paths = [Path(found) for pattern in given for found in (pattern, *glob.glob(pattern))]  # noqa: PTH207
    return [path for path in paths if path.exists()]
