"""Where the options of `load_cohort` point: on disk, or in a database."""

import dataclasses
import glob
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medcas_jax.errors import UserError
from medcas_jax.records.options import CohortRules, ReadOptions, flag_fields
from medcas_jax.tables import urls
from medcas_jax.tables.database import Database

_PATHS = [name for name, field in flag_fields(ReadOptions).items() if field.metadata.get("is_path")]
# With a database as `data`, the plain format's other paths name its tables.
_TABLES = [name for name in _PATHS if flag_fields(ReadOptions)[name].metadata.get("layout") == "csv"]


def open_database(options: ReadOptions) -> Database:
    schemas = options.schema.split(",") if isinstance(options.schema, str) else options.schema
    return Database(options.data, schemas or ())


def with_tables(options: ReadOptions) -> ReadOptions:
    """The options of the plain format, with the database's tables in place of its URL and their names."""
    urls.parse(options.data)
    if not isinstance(options.visits, str):
        raise UserError(
            "--data is a database. Name its table of visits as --visits, or add --dataset=omop or mimic."
        )
    database = open_database(options)
    names = {"data": options.visits} | {name: getattr(options, name) for name in _TABLES}
    tables: dict[str, Any] = {name: database.open(one) for name, one in names.items() if isinstance(one, str)}
    return dataclasses.replace(options, **tables)


def origin_of(data: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """As `options`, how to read the data again from any folder; nothing if some of it is only in memory.

    A database's password is left out.
    """
    given = {name: value for name, value in {"data": data, **options}.items() if value is not None}
    if any(not isinstance(given[name], str | Path) for name in _PATHS if name in given):
        return {}
    in_the_run = {"rules", "preset", "text_encoder", *flag_fields(CohortRules)}
    kept = {name: given[name] for name in given.keys() - in_the_run}
    kept |= {name: str(kept[name]) for name in ("as_of", "followup_end") if name in kept}
    kept |= _absolute(kept)
    if urls.is_url(data):
        kept["data"] = urls.parse(data).to_save
    return {"options": json.loads(json.dumps(kept, default=str))}


def input_paths(options: Mapping[str, Any]) -> list[Path]:
    """The files and folders that the options name, with globs expanded."""
    if options.get("dataset") == "mimic":
        options = {**options, "data": options.get("data") or os.environ.get("MIMIC_DIR") or "data/mimic"}
    given = _absolute(options).values()
    paths = [Path(found) for pattern in given for found in (pattern, *glob.glob(pattern))]  # noqa: PTH207
    return [path for path in paths if path.exists()]


def _absolute(options: Mapping[str, Any]) -> dict[str, str]:
    paths = {name: options[name] for name in _PATHS if isinstance(options.get(name), str | Path)}
    if urls.is_url(paths.get("data")):
        paths = {name: path for name, path in paths.items() if name not in _TABLES or isinstance(path, Path)}
        paths["data"] = urls.parse(paths["data"]).file
    return {name: str(Path(path).expanduser().absolute()) for name, path in paths.items() if path}
