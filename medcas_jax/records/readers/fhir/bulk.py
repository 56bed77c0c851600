"""The NDJSON files of a bulk export: the resources of each type, and tables that know their lines."""

import array
import collections
import functools
import gzip
import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from medcas_jax.errors import UserError
from medcas_jax.records.flow import Ledger
from medcas_jax.records.readers.fhir.resources import Head, Resource
from medcas_jax.tables import limits
from medcas_jax.tables.table import ROW, Part, Table

_SUFFIXES = (".ndjson", ".ndjson.gz", ".jsonl", ".jsonl.gz")
_BATCH_ROWS = 50_000


class Bulk:
    """An export. Files' names say nothing sure, so each is read once to find the lines of each type.

    Attributes:
        ledger: Takes what the reader leaves out.
        counts: How many resources there are of each type.

    Raises:
        UserError: If there is no file, or a line is not JSON.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.ledger = folder, Ledger()
        self._counted: set[type] = set()
        paths = sorted(
            path
            for path in folder.rglob("*")
            if path.name.lower().endswith(_SUFFIXES)
            and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        )
        if not paths:
            raise UserError(f"{folder} has no .ndjson or .ndjson.gz file. Give the folder of a bulk export.")
        # For each type, every resource's row, a hash of its id, and when it was last updated.
        found: dict[str, array.array] = collections.defaultdict(functools.partial(array.array, "q"))
        decoder, parts, row = msgspec.json.Decoder(Head), [], 0
        for path in paths:
            parts.append(Part(row, str(path), 1))
            for number, line in enumerate(_lines(path), 1):
                if not line.isspace():
                    head = _decoded(decoder, line, path, number)
                    updated = int(head.meta.last_updated.timestamp() * 1000) if head.meta.last_updated else 0
                    found[head.resource_type].extend((row, hash(head.id or row), updated))
                if (row := row + 1) > limits.JSON_LINES:
                    raise UserError(
                        f"{folder}: over {limits.JSON_LINES:,} lines, the limit. Export fewer types."
                    )
        self._parts, self._end = tuple(parts), row
        self._rows = {name: _latest(seen) for name, seen in found.items() if name}
        self.counts = {name: len(rows) for name, rows in sorted(self._rows.items())}
        repeats = sum(len(found[name]) // 3 - count for name, count in self.counts.items())
        self.ledger.count("dropped", "Repeat or earlier version of a resource", repeats, "resources")

    def each[Kind: Resource](self, kind: type[Kind]) -> Iterator[tuple[int, Kind]]:
        """The row and content of each resource of a type, but those that stand for nothing that happened."""
        is_wanted, decoder, voids = np.zeros(self._end, bool), msgspec.json.Decoder(kind), 0
        is_wanted[self._rows.get(kind.__name__, [])] = True
        for part, end in zip(self._parts, [*(one.start for one in self._parts[1:]), self._end], strict=True):
            if not (marks := is_wanted[part.start : end]).any():
                continue
            for place, line in itertools.compress(enumerate(_lines(Path(part.name))), marks.data):
                resource = _decoded(decoder, line, part.name, place + 1)
                if resource.is_void:
                    voids += 1
                else:
                    yield part.start + place, resource
        if kind not in self._counted:
            self._counted.add(kind)
            self.ledger.count(
                "dropped", f"{kind.__name__} in error, or that did not happen", voids, "resources"
            )

    def batches(self, rows: Iterable[tuple[Any, ...]], columns: Mapping[str, Any]) -> Iterator[Table]:
        """One or more tables of tuples that begin with a resource's row. `columns` types the rest."""
        schema, rest = {ROW: pl.UInt32, **columns}, iter(rows)
        while True:
            frame = pl.DataFrame(list(itertools.islice(rest, _BATCH_ROWS)), schema, orient="row")
            yield Table(str(self.folder), frame, self._parts, {})
            if len(frame) < _BATCH_ROWS:
                return

    def table(self, rows: Iterable[tuple[Any, ...]], columns: Mapping[str, Any]) -> Table:
        tables = list(self.batches(rows, columns))
        return tables[0].holding(pl.concat(table.frame for table in tables))


def _latest(seen: array.array) -> np.ndarray:
    """The row of each resource's latest version."""
    frame = pl.DataFrame(np.frombuffer(seen, np.int64).reshape(-1, 3), ["row", "id", "updated"], orient="row")
    return frame.sort("updated", "row").unique("id", keep="last")["row"].cast(pl.UInt32).to_numpy()


def _lines(path: Path) -> Iterator[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            while line := file.readline(limits.JSON_LINE_CHARACTERS):
                if len(line) == limits.JSON_LINE_CHARACTERS:
                    raise UserError(f"{path} has a line over 64 MiB, the limit. Export one resource a line.")
                yield line
    except UnicodeError:
        raise UserError(f"{path} is not text in UTF-8, as FHIR's JSON must be. Export it again.") from None
    except gzip.BadGzipFile, EOFError, zlib.error:
        raise UserError(f"{path} is cut off or damaged. Download it again.") from None


def _decoded[Line](decoder: msgspec.json.Decoder[Line], line: str, path: Path | str, number: int) -> Line:
    try:
        return decoder.decode(line)
    except msgspec.ValidationError as error:  # It names the element and the types, never a value.
        raise UserError(f"{path}, line {number}: not FHIR R4. {error}. Export it as R4.") from None
    except msgspec.DecodeError, RecursionError:
        raise UserError(
            f"{path}, line {number}: not one whole resource in JSON. Is the file cut off, or indented?"
        ) from None
