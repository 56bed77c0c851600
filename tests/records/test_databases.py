"""Records in PostgreSQL, SQLite and DuckDB give what the same files give, and a password goes nowhere."""

import datetime
import sqlite3
import sys
import traceback
from contextlib import closing

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import csv

import notes_baseline
from medcas_jax.commands import build_cohort, eval_medcas, predict_medcas, train_medcas
from medcas_jax.errors import UserError
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.locations import input_paths, origin_of
from medcas_jax.tables import reading, urls
from medcas_jax.tables.database import Database
from tests.databases import PASSWORD, to_postgresql
from tests.records.invented import flow, hospital, write_tables
from tests.records.test_sources import MIMIC3, OMOP

SECRET = PASSWORD[:10]  # These letters are the same when percent-encoded.


def typed(path):
    """A file as a database would hold it: numbers and times are typed, and codes are text."""
    names = pl.read_csv(path, n_rows=0).columns
    text = {name: pa.string() for name in names if name.lower().endswith(("_code", "source_value"))}
    converting = csv.ConvertOptions(column_types=text, strings_can_be_null=True)
    table = csv.read_csv(
        path, parse_options=csv.ParseOptions(newlines_in_values=True), convert_options=converting
    )
    return pl.from_arrow(table).cast({pl.Null: pl.String})


def cells(url, name, *columns):
    table = reading.read_table(Database(url).open(name), {one: one for one in columns})
    return table.frame.select(columns).to_dict(as_series=False)


@pytest.mark.parametrize(("dataset", "tables"), [("omop", OMOP), ("mimic", MIMIC3)])
def test_a_layout_gives_the_cohort_of_its_files(store, tmp_path, dataset, tables):
    folder = write_tables(tmp_path / "files", **tables)
    options = store(**{path.stem: typed(path) for path in folder.iterdir()})
    found, expected = (load_cohort(**one, dataset=dataset, notes=True) for one in (options, {"data": folder}))
    assert (found.fingerprint, found.flow) == (expected.fingerprint, expected.flow)


def test_only_summaries_and_the_events_of_the_admitted_are_fetched(store):
    """A cell that would be refused shows whether its row was fetched."""
    people, day = {"person_id": [1, 2]}, datetime.date(2020, 1, 1)
    visits = {"visit_occurrence_id": [1, 2], "visit_concept_id": [9201, 9202]}
    results = {"measurement_concept_id": 7, "measurement_date": ["2020-01-01", "never"]}
    notes = {"person_id": 1, "visit_occurrence_id": 1, "note_title": ["DISCHARGE Summary", "Progress"]}
    tables = {
        "person": people | {"year_of_birth": 1950},
        "visit_occurrence": people | visits | {"visit_start_date": day, "visit_end_date": day.replace(day=3)},
        "condition_occurrence": {"person_id": 1, "visit_occurrence_id": 1, "condition_concept_id": 5},
        "measurement": people | results,
        "note": notes | {"note_text": ["Calm.", "Other."], "note_source_value": ["", "x" * 2000]},
    }
    options = store(**{name: pl.DataFrame(columns) for name, columns in tables.items()}) | {"dataset": "omop"}
    is_sqlite = options["data"].startswith("sqlite")
    cohort = load_cohort(**options, inputs="codes,notes" if is_sqlite else ())
    assert cohort.stays["text"].tolist() == ["Calm."]
    assert is_sqlite or flow(cohort)["Events in measurement"] == 1


def test_the_mimic_demo_in_postgresql_is_as_its_files(server, shared):
    folder = shared("data/mimic4-demo/hosp")
    names = ("admissions", "patients", "diagnoses_icd", "procedures_icd", "services", "transfers")
    names += ("labevents", "d_labitems", "prescriptions")
    options = to_postgresql(server, {name: typed(folder / f"{name}.csv.gz") for name in names})
    found, expected = load_cohort(**options, dataset="mimic"), load_cohort(folder, dataset="mimic")
    assert found.stays.equals(expected.stays)
    assert found.events.rows.equals(expected.events.rows)
    assert found.fingerprint == expected.fingerprint


def test_plain_tables_whose_names_need_quotes(store):
    whole = pl.from_pandas(hospital(9)).with_columns(ward=pl.lit("03"), sodium=pl.int_range(pl.len()) / 3)
    odd = 'Stays"; --'
    options = store(
        **{odd: whole.drop("code", "code_system", "sex").rename({"patient_id": 'The "MRN"'})},
        dx=whole.select("patient_id", "visit_id", "code", "code_system"),
        people=whole.select("patient_id", "sex").unique(),
        labs=(labs := whole.select("patient_id", time="admit_time", code=pl.lit("na"), value="sodium")),
    )
    options |= {
        "visits": odd,
        "codes": "DX",
        "patients": "people",
        "events": "labs",
        "covariates": "ward,sodium",
    }
    found = load_cohort(**options, columns={"patient_id": ['The "MRN"', "patient_id"]})
    assert found.fingerprint == load_cohort(whole, events=labs, covariates="ward,sodium").fingerprint
    assert found.events.rows["last"][3] == 1
    assert (found.covariates["ward"][0], found.covariates["sodium"][1]) == ("03", 1 / 3)
    with pytest.raises(UserError, match=r"no table or view diagnoses\. .* It has: .*dx, labs, people"):
        load_cohort(**options | {"codes": "diagnoses"})
    with pytest.raises(UserError, match="--visits"):
        load_cohort(options["data"])


def test_labelled_notes_come_from_a_table(store):
    notes = pl.DataFrame({"patient_id": [1], "visit_id": [1], "text": ["Low\nmood."], "readmitted": [True]})
    found = notes_baseline.load_notes(**store(notes=notes), visits="notes").notes
    assert found[["text", "readmitted"]].values.tolist() == [["Low\nmood.", 1]]


def test_postgresql_types(server):
    server.run(
        """CREATE TYPE mood AS ENUM ('low');
        CREATE MATERIALIZED VIEW kinds AS SELECT 9007199254740993::numeric AS a_id, 1e20::numeric AS b_id,
        '00000000-0000-0000-0000-00000000000a'::uuid AS c_id, 1.50::numeric(4, 2) AS level, 'low'::mood,
        '03'::char(5) AS ward, '2020-07-01 02:00Z'::timestamptz AS zoned, 'infinity'::date AS never,
        interval '36 hours' AS length, ARRAY['I50', 'J18'] AS codes, point(1, 2) AS unread"""
    )
    expected = {
        "a_id": "9007199254740993",
        "b_id": "1" + 20 * "0",
        "c_id": "00000000-0000-0000-0000-00000000000a",
        "level": 1.5,
        "mood": "low",
        "ward": "03",
        "zoned": datetime.datetime(2020, 6, 30, 22),
        "never": None,
        "length": 1.5,
        "codes": "I50|J18",
    }
    assert cells(server.url(), "kinds", *expected) == {name: [cell] for name, cell in expected.items()}


def test_postgresql_is_only_read_and_only_where_needed(server):
    server.run(
        """CREATE SCHEMA cdm; CREATE TABLE cdm.death AS SELECT 1 AS person_id, 'Ann Smith' AS name;
        CREATE ROLE guest LOGIN PASSWORD 'guest'; GRANT USAGE ON SCHEMA cdm TO guest;
        CREATE SEQUENCE counter; CREATE VIEW writing AS SELECT nextval('counter') AS number;
        CREATE VIEW failing AS SELECT person_id, name::int AS number FROM cdm.death"""
    )
    with pytest.raises(UserError, match="read-only"):
        cells(server.url(), "writing", "number")
    assert cells(server.url(), "failing", "person_id") == {"person_id": ["1"]}
    with pytest.raises(UserError, match="invalid input syntax") as caught:
        cells(server.url(), "failing", "number")
    assert "Smith" not in str(caught.value)
    with pytest.raises(UserError, match="permission denied"):  # It must not pass for a table that is absent.
        cells(server.url("guest", "guest"), "cdm.death", "person_id")
    server.run("GRANT SELECT (person_id) ON cdm.death TO guest")
    assert cells(server.url("guest", "guest"), "cdm.death", "person_id") == {"person_id": ["1"]}
    with pytest.raises(UserError, match=r"has the table death in .*cdm.*Add its schema to --schema"):
        Database(server.url()).open("death")


def test_sqlite_columns_whose_type_shows_late(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a b?.db")) as connection, connection:
        connection.execute("CREATE TABLE late (code INTEGER, level, time)")
        connection.executemany("INSERT INTO late VALUES (?, ?, ?)", [(486, "", None)] * 3000)
        connection.execute("INSERT INTO late VALUES ('V45', 0.1 + 0.2, '2020-01-01')")
    found = cells(f"sqlite://{tmp_path}/a b?.db", "late", "code", "level", "time")
    assert [column[-2:] for column in found.values()] == [
        ["486", "V45"],
        [None, 0.1 + 0.2],
        [None, "2020-01-01"],
    ]
    assert len(found["code"]) == 3001


def test_duckdb_writes_and_installs_nothing(tmp_path):
    with duckdb.connect(tmp_path / "a.db") as connection:
        names = {"mode": "access_mode", "installs": "autoinstall_known_extensions"}
        columns = ", ".join(f"current_setting('{setting}') AS {name}" for name, setting in names.items())
        connection.execute(f"CREATE VIEW settings AS SELECT {columns}")
    assert cells(f"duckdb://{tmp_path}/a.db", "settings", *names) == {
        "mode": ["read_only"],
        "installs": [False],
    }


def test_a_file_is_found_again_from_any_folder_and_never_created(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for engine in ("sqlite", "duckdb"):
        with pytest.raises(UserError, match="No database is at"):
            load_cohort(f"{engine}:///a.db", dataset="omop")
    (tmp_path / "a.db").write_text("patient_id\n" * 100)
    for url in ("sqlite:///a.db", "sqlite://a.db", f"sqlite://{tmp_path}/a.db"):
        options = {"data": f"sqlite:///{tmp_path}/a.db", "visits": "v", "codes": "c"}
        assert origin_of(url, {"visits": "v", "codes": "c"}) == {"options": options}
        assert input_paths({"data": url})[0] == tmp_path / "a.db"
    with pytest.raises(UserError, match="not a database"):
        load_cohort("sqlite:///a.db", dataset="omop")
    monkeypatch.setitem(sys.modules, "adbc_driver_sqlite", None)
    with pytest.raises(UserError, match=r"medcas\[databases\]"):
        load_cohort("sqlite:///a.db", dataset="omop")


@pytest.mark.parametrize(
    ("given", "saved"),
    [
        (f"postgresql://ann:{PASSWORD}@host:5432/cdm", "postgresql://ann@host:5432/cdm"),
        (
            "postgresql+psycopg://ann@corp:Xs3cretWord%40t%2FPw%23%25zq@[::1]/cdm",
            "postgresql://ann%40corp@[::1]/cdm",
        ),
        (
            f"postgres://a:1,b:2/cdm?password={PASSWORD}&user=ann@corp",
            "postgresql://a:1,b:2/cdm?user=ann@corp",
        ),
    ],
)
def test_a_url_is_saved_without_its_password(given, saved):
    url = urls.parse(given)
    assert (url.to_save, url.secrets) == (saved, {"password": PASSWORD})
    assert SECRET not in f"{url} {url!r}"


def test_no_mistake_shows_a_password(server, tmp_path, capsys):
    url, wrong = server.url(), server.url(password=f"{SECRET}-wrong")
    mistakes = [
        ({"data": wrong, "dataset": "omop"}, "PGPASSWORD"),
        ({"data": url.replace(server.folder, str(tmp_path)), "dataset": "omop"}, "cannot be read"),
        ({"data": f"{url}&password=a&{SECRET}=b", "dataset": "omop"}, "not a URL like"),
        ({"data": url.replace("/postgres?", "/absent?"), "dataset": "omop"}, "does not exist"),
        ({"data": url.replace("postgresql", "mysql"), "dataset": "omop"}, "Give postgresql://"),
        ({"data": url.replace("://", ":/")}, "No file"),
        ({"data": f"user=ann password={SECRET}"}, "No file"),
        ({"data": url, "dataset": "meds"}, "reads a folder"),
        ({"data": url, "dataset": "omop", "schema": "absent"}, "Give --schema"),
        ({"data": url, "visits": url}, "no table"),
        ({"dataset": url}, "dataset"),
    ]
    for options, words in mistakes:
        with pytest.raises(UserError, match=words) as caught:
            load_cohort(**options)
        flags = [f"--{name}={value}" for name, value in options.items()]
        assert build_cohort.main([*flags, f"--out={tmp_path}/out"]) == 2
        assert SECRET not in "".join([*traceback.format_exception(caught.value), *capsys.readouterr()])
    assert build_cohort.main([url]) == 2
    assert SECRET not in capsys.readouterr().err


def test_a_run_keeps_no_password_and_finds_its_data_again(server, tmp_path, monkeypatch, capsys):
    options = to_postgresql(server, {"visits": pl.from_pandas(hospital(120))})
    flags = [f"--data={options['data']}", f"--schema={options['schema']}", "--visits=visits"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PGPASSWORD", raising=False)
    assert train_medcas.main([*flags, "--model=lace", "--out=run"]) == 0
    assert predict_medcas.main([*flags, "--run=run", "--out=forecasts.csv"]) == 0
    assert eval_medcas.main(["--run=run", "--out=scores"]) == 2
    said = "".join(capsys.readouterr())
    assert "Set PGPASSWORD" in said
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert eval_medcas.main(["--run=run", "--out=scores"]) == 0
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"postgresql://analyst@/postgres" in written
    assert SECRET not in written.decode("latin-1") + said + "".join(capsys.readouterr())
