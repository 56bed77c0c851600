"""The tables and views of a database, as sheets that stream like those of files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from medcas_jax.errors import UserError
from medcas_jax.tables import headers, urls
from medcas_jax.tables.engines import ENGINES, literal, quoted
from medcas_jax.tables.formats import Batches, Sheet

_BATCH_BYTES = 32 << 20
_MOST_LISTED = 12


class Rows(NamedTuple):
    """The rows of a table that are worth fetching. More may come, so this saves work and decides nothing.

    Attributes:
        holding: Columns and lower-case words, of which a row must have one in its column.
        among: A column of ids, another table that has it too, and the rows there whose ids are needed.
    """

    holding: Mapping[str, Sequence[str]] = {}
    among: tuple[str, str, Rows] | None = None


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

    def find(self, name: str, rows: Rows | None = None) -> Sheet | None:
        """The table or view of a name, or of `schema.name`. In any letter case, if only one fits."""
        place = self._place(name)
        return place and self._sheet(*place, rows or Rows())

    def _place(self, name: str) -> tuple[str, str] | None:
        schema, dot, rest = name.partition(".")
        places = [(one, name) for one in self._schemas]
        if dot and (named := self._spelled(schema, list(self._tables))):
            places.append((named, rest))
        for schema, wanted in places:
            if table := self._spelled(wanted, self._tables[schema]):
                return schema, table
        return None

    def open(self, name: str, rows: Rows | None = None) -> Sheet:
        """As `find`, but raises a `UserError` that says where else the table is, or what there is."""
        if sheet := self.find(name, rows):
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

    def _sheet(self, schema: str, table: str, rows: Rows) -> Sheet:
        name, fields = self._name(schema, table), self._fields(schema, table)

        def batches(positions: Sequence[int]) -> Batches:
            wanted = [fields[position] for position in positions]
            columns = ", ".join(quoted(field.name) for field in wanted)
            chosen = (
                f"(SELECT {columns} FROM {quoted(schema, table)} WHERE {self._test(fields, rows)}) AS chosen"
            )
            with self._cursor(name, is_reading_rows=True) as cursor:
                yield from _enlarged(self._engine.select(cursor, chosen, wanted))

        return Sheet(name, fields.names, 1, batches)

    def _name(self, schema: str, table: str) -> str:
        return f"{self._engine.title} table {table if schema == 'main' else f'{schema}.{table}'}"

    def _fields(self, schema: str, table: str) -> pa.Schema:
        with self._cursor(self._name(schema, table)) as cursor:
            cursor.execute(self._engine.header.format(quoted(schema, table)))
            return cursor.fetch_arrow_table().schema

    def _test(self, fields: pa.Schema, rows: Rows) -> str:
        """The SQL for `rows`. It leaves out whatever could lose a row that is needed."""
        likes = [
            f"lower(CAST({quoted(column)} AS TEXT)) LIKE {literal(f'%{word}%')}"
            for name, words in rows.holding.items()
            for column in headers.fitting(fields.names, name)
            for word in words
        ]
        test = f"({' OR '.join(likes) or 'TRUE'})"
        # Only whole numbers compare there as ids do here, and in SQLite a column may hold anything.
        if rows.among and self._url.engine != urls.SQLITE and (place := self._place(rows.among[1])):
            (name, _, needed), others = rows.among, self._fields(*place)
            if (ours := _whole_numbers(fields, name)) and (theirs := _whole_numbers(others, name)):
                ids = f"SELECT {theirs} FROM {quoted(*place)} WHERE {self._test(others, needed)}"
                test += f" AND {ours} IN ({ids})"
        return test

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


def _whole_numbers(fields: pa.Schema, name: str) -> str | None:
    """The quoted column of a name, if it has a type of whole numbers."""
    columns = [field for field in fields if headers.fitting([field.name], name)]
    return next((quoted(field.name) for field in columns if pa.types.is_integer(field.type)), None)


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
