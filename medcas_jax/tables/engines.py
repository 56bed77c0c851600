"""What differs between PostgreSQL, SQLite and DuckDB: connecting read-only, and selecting typed columns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from medcas_jax.tables import urls
from medcas_jax.tables.urls import Url


class Engine(NamedTuple):
    """One kind of database, reached through its ADBC driver.

    Attributes:
        title: For reports.
        connect: Opens a connection that can neither write nor download.
        tables: Lists every table and view: its schema, its name, and its schema's place in the search path.
        header: Selects no row of the table `{}`.
        select: Given a cursor, a quoted table or a subquery, and some of its fields, streams them.
    """

    title: str
    connect: Callable[[Url], Any]
    tables: str
    header: str
    select: Callable[[Any, str, Sequence[pa.Field]], Iterator[pa.RecordBatch]]


def quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _run(cursor: Any, query: str) -> Iterator[pa.RecordBatch]:
    cursor.execute(query)
    return iter(cursor.fetch_record_batch())


def _first_row(cursor: Any, query: str) -> tuple[Any, ...]:
    cursor.execute(query)
    return cursor.fetchall()[0]


def _portable(field: pa.Field) -> str:
    """A column as a number, a time, a truth value or text, in the SQL of both PostgreSQL and DuckDB."""
    name, kind = quoted(field.name), field.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):  # One with a zone takes the session's clock.
        return f"CASE WHEN isfinite({name}) THEN CAST({name} AS TIMESTAMP) END"
    if pa.types.is_interval(kind):
        return f"CAST(extract(epoch FROM {name}) AS FLOAT8) / 86400"
    if pa.types.is_list(kind):
        return f"array_to_string({name}, '|')"
    is_typed = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return name if any(test(kind) for test in is_typed) else f"CAST({name} AS TEXT)"


def _connect_postgresql(url: Url) -> Any:
    from adbc_driver_postgresql import dbapi

    connection = dbapi.connect(url.to_connect, autocommit=True)
    with connection.cursor() as cursor:
        cursor.executescript("BEGIN READ ONLY")
        cursor.executescript("SET LOCAL client_encoding = 'UTF8'")
    return connection


def _select_postgresql(cursor: Any, table: str, fields: Sequence[pa.Field]) -> Iterator[pa.RecordBatch]:
    def column(field: pa.Field) -> str:
        if (field.metadata or {}).get(b"ADBC:postgresql:typname") != b"numeric":
            return _portable(field)
        # The driver gives NUMERIC as text. It may hold ids, which a float would round.
        name, any_row = quoted(field.name), f"EXISTS (SELECT FROM {table} WHERE"
        (kind,) = _first_row(
            cursor,
            f"SELECT CASE WHEN {any_row} {name} <> trunc({name})) THEN 'FLOAT8' "
            f"WHEN {any_row} abs({name}) > 9e18) THEN 'TEXT' ELSE 'INT8' END",
        )
        return f"CAST({name} AS {kind})"

    return _run(cursor, f"SELECT {', '.join(map(column, fields))} FROM {table}")


def _connect_sqlite(url: Url) -> Any:
    from adbc_driver_sqlite import dbapi

    return dbapi.connect(f"{url.file and url.file.as_uri()}?mode=ro")


def _select_sqlite(cursor: Any, table: str, fields: Sequence[pa.Field]) -> Iterator[pa.RecordBatch]:
    """Any cell may have any type, so a column takes the widest of its cells'. An empty text has none."""
    cells = [f"nullif({quoted(field.name)}, '')" for field in fields]
    listings = (f"coalesce(group_concat(DISTINCT typeof({cell})), '')" for cell in cells)
    kinds = [
        "TEXT" if "text" in found or "blob" in found else "REAL" if "real" in found else "INTEGER"
        for found in _first_row(cursor, f"SELECT {', '.join(listings)} FROM {table}")
    ]
    # The driver takes the types from the first rows, which may be empty, so a row of zeros leads.
    zeros = ", ".join(f"CAST(0 AS {kind})" for kind in kinds)
    columns = ", ".join(f"CAST({cell} AS {kind})" for cell, kind in zip(cells, kinds, strict=True))
    batches = _run(cursor, f"SELECT {zeros} UNION ALL SELECT {columns} FROM {table}")
    yield next(batches).slice(1)
    yield from batches


def _connect_duckdb(url: Url) -> Any:
    import adbc_driver_duckdb
    from adbc_driver_manager import dbapi

    settings = {
        "path": url.place,
        "access_mode": "READ_ONLY",
        "autoinstall_known_extensions": "false",
        "autoload_known_extensions": "false",
    }
    return dbapi.connect(
        driver=adbc_driver_duckdb.driver_path(), entrypoint="duckdb_adbc_init", db_kwargs=settings
    )


def _select_duckdb(cursor: Any, table: str, fields: Sequence[pa.Field]) -> Iterator[pa.RecordBatch]:
    return _run(cursor, f"SELECT {', '.join(map(_portable, fields))} FROM {table}")


ENGINES = {
    urls.POSTGRESQL: Engine(
        "PostgreSQL",
        _connect_postgresql,
        # information_schema hides what the user may not read, and a hidden table of deaths must not pass.
        "SELECT nspname::text, relname::text, array_position(current_schemas(false), nspname) "
        "FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
        "WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)'",
        "SELECT (NULL::{}).* LIMIT 0",  # This serves a user who was granted only some columns.
        _select_postgresql,
    ),
    urls.SQLITE: Engine(
        "SQLite",
        _connect_sqlite,
        "SELECT 'main', name, 1 FROM sqlite_master WHERE type IN ('table', 'view')",
        "SELECT * FROM {} LIMIT 0",
        _select_sqlite,
    ),
    urls.DUCKDB: Engine(
        "DuckDB",
        _connect_duckdb,
        "SELECT table_schema, table_name, CASE WHEN table_schema = 'main' THEN 1 END "
        "FROM information_schema.tables WHERE table_catalog = current_database()",
        "SELECT * FROM {} LIMIT 0",
        _select_duckdb,
    ),
}
