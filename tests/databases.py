"""Databases to read from: a PostgreSQL server of the tests' own, and SQLite and DuckDB files."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import duckdb
import polars as pl
import pytest
from adbc_driver_postgresql import dbapi as postgresql
from adbc_driver_sqlite import dbapi as sqlite

PASSWORD = "Xs3cretWord@t/Pw#%zq"


class Server(NamedTuple):
    """It listens on a Unix socket in a private folder, and asks for `PASSWORD`."""

    folder: str

    def url(self, user="analyst", password=PASSWORD):
        secret = f":{quote(password, safe='')}" if password else ""
        return f"postgresql://{user}{secret}@/postgres?host={self.folder}"

    def run(self, script):
        with postgresql.connect(self.url(), autocommit=True) as connection, connection.cursor() as cursor:
            for statement in script.split(";"):
                cursor.executescript(statement)


@pytest.fixture(scope="session")
def server():
    found = [*map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))), shutil.which("initdb")]
    if not (initdb := next(filter(None, found), None)):
        pytest.skip("PostgreSQL is not installed; on Debian, apt-get install postgresql")
    user = "nobody" if os.getuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, f"{folder}/password") if user else ():
            shutil.chown(path, user)

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run(
            "initdb",
            "-Uanalyst",
            "--pwfile=password",
            "--auth=password",
            "--no-sync",
            "-EUTF8",
            "--no-locale",
        )
        options = f"-c listen_addresses= -k {folder} -c fsync=off -c timezone=America/New_York"
        run("pg_ctl", "start", "--log=log", f"--options={options}")
        try:
            yield Server(folder)
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture(params=["postgresql", "sqlite", "duckdb"])
def store(request, tmp_path):
    """Puts frames in a database as tables, and gives the options that read them."""
    path = tmp_path / "records.db"

    def in_postgresql(**tables):
        return to_postgresql(request.getfixturevalue("server"), tables)

    def in_sqlite(**tables):
        with sqlite.connect(str(path), autocommit=True) as connection, connection.cursor() as cursor:
            for name, table in tables.items():
                cursor.adbc_ingest(name, table.with_columns(pl.selectors.temporal().cast(str)).to_arrow())
        return {"data": f"sqlite:///{path}"}

    def in_duckdb(**tables):
        with duckdb.connect(path) as connection:
            for name, table in tables.items():
                connection.from_arrow(table.to_arrow()).create('"' + name.replace('"', '""') + '"')
        return {"data": f"duckdb://{path}"}

    return {"postgresql": in_postgresql, "sqlite": in_sqlite, "duckdb": in_duckdb}[request.param]


def to_postgresql(server, tables):
    schema = f"s{uuid.uuid4().hex}"
    server.run(f"CREATE SCHEMA {schema}")
    with postgresql.connect(server.url(), autocommit=True) as connection, connection.cursor() as cursor:
        for name, table in tables.items():
            cursor.adbc_ingest(name, table.to_arrow(), db_schema_name=schema)
    return {"data": server.url(), "schema": schema}
