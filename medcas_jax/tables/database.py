"""The tables and views of a database, as sheets that stream like those of files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from medcas_jax.errors import UserError
from medcas_jax.tables import urls
from medcas_jax.tables.engines import ENGINES, quoted
from medcas_jax.tables.formats import Batches, Sheet

_BATCH_BYTES = 32 << 20
_MOST_LISTED = 12


class Database:
    """A database that is only read. Each read has a connection of its own, so nothing is left to close.

    Args:
        url: `postgresql://`, `sqlite://` or `duckdb://`.
        schemas: Where to look for tables, in order. By default, the database's own search path.

    Raises:
        UserError: If it cannot be reached, or lacks one of the schemas.
    """

    def __init__(self, url: str, schemas: Sequence[str] = ()) -> None:
        self._url = urls.parse(url)
        self._engine = ENGINES[self._url.engine]
        if self._url.file and not self._url.file.is_file():
            raise UserError(f"No database is at {self._url.file}. Check --data.")
        with self._cursor(str(self)) as cursor:
            cursor.execute(self._engine.tables)
            listed = cursor.fetchall()
        self._tables: dict[str, list[str]] = {}
        for schema, name, _ in listed:
            self._tables.setdefault(schema, []).append(name)
        on_path = sorted({(place, schema) for schema, _, place in listed if place})
        self._schemas = [self._schema(one.strip()) for one in schemas] or [schema for _, schema in on_path]

    def __str__(self) -> str:
        return str(self._url)

    def find(self, name: str) -> Sheet | None:
        """The table or view of a name, or of `schema.name`. In any letter case, if only one fits."""
        schema, dot, rest = name.partition(".")
        places = [(one, name) for one in self._schemas]
        if dot and (named := self._spelled(schema, list(self._tables))):
            places.append((named, rest))
        for schema, wanted in places:
            if table := self._spelled(wanted, self._tables[schema]):
                return self._sheet(schema, table)
        return None

    def open(self, name: str) -> Sheet:
        """As `find`, but raises a `UserError` that says where else the table is, or what there is."""
        if sheet := self.find(name):
            return sheet
        holders = [schema for schema, tables in self._tables.items() if self._spelled(name, tables)]
        if holders:
            raise UserError(f"{self} has the table {name} in {_listed(holders)}. Add its schema to --schema.")
        present = [table for schema in self._schemas for table in self._tables[schema]]
        raise UserError(f"{self} has no table or view {name}. Check the name. It has: {_listed(present)}.")

    def _schema(self, name: str) -> str:
        if schema := self._spelled(name, list(self._tables)):
            return schema
        raise UserError(
            f"{self} has no tables in {name}. Give --schema one of: {_listed(list(self._tables))}."
        )

    def _spelled(self, name: str, present: Sequence[str]) -> str | None:
        alike = [name] if name in present else [one for one in present if one.lower() == name.lower()]
        if len(alike) > 1:
            raise UserError(f"{self} has {_listed(alike)}, and {name} could be either. Rename one.")
        return alike[0] if alike else None

    def _sheet(self, schema: str, table: str) -> Sheet:
        name = f"{self._engine.title} table {table if schema == 'main' else f'{schema}.{table}'}"
        with self._cursor(name) as cursor:
            cursor.execute(self._engine.header.format(quoted(schema, table)))
            fields = cursor.fetch_arrow_table().schema

        def batches(positions: Sequence[int]) -> Batches:
            with self._cursor(name, is_reading_rows=True) as cursor:
                wanted = [fields[position] for position in positions]
                yield from _enlarged(self._engine.select(cursor, quoted(schema, table), wanted))

        return Sheet(name, fields.names, 1, batches)

    @contextmanager
    def _cursor(self, name: str, is_reading_rows: bool = False) -> Iterator[Any]:
        try:
            from adbc_driver_manager import Error

            try:
                with self._engine.connect(self._url) as connection, connection.cursor() as cursor:
                    yield cursor
            except (Error, pa.ArrowException, OSError) as error:
                raise UserError(self._complaint(name, str(error), is_reading_rows)) from None
        except ImportError:
            raise UserError(
                "Reading a database needs its drivers: pip install 'medcas[databases]'."
            ) from None

    def _complaint(self, name: str, said: str, is_reading_rows: bool) -> str:
        """What the driver said, less any secret, and any cell that a failing view would quote."""
        if re.search(r"\bURI\b|percent-encoded|connection option", said):
            return urls.MALFORMED
        if re.search("no password supplied|password authentication failed", said):
            return f"{name} needs the right password. Set PGPASSWORD, or put it in ~/.pgpass or in --data."
        said = re.sub(r"^.*(ERROR|FATAL): +|^[A-Z_]+: (\[\w+\] )?", "", said.strip().partition("\n")[0])
        if is_reading_rows:
            said = re.split("[\"']", said)[0]
        for secret in filter(None, self._url.secrets.values()):
            said = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", said)
        return f"{name} cannot be read: {said.rstrip('.: ')}. Check --data, and your rights to it."


def _enlarged(batches: Iterator[pa.RecordBatch]) -> Batches:
    """Joins a driver's small batches, and encodes their text so that each distinct value is cleaned once."""
    while True:
        held, size = [], 0
        while size < _BATCH_BYTES and (batch := next(batches, None)) is not None:
            held.append(batch)
            size += batch.nbytes
        if not held:
            return
        columns = pa.concat_batches(held).columns
        yield [cells.dictionary_encode() if pa.types.is_string(cells.type) else cells for cells in columns]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(sorted(names)[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED) or "none"
