"""Times `build_cohort`, as a command and from Python, on invented records of MIMIC-IV's size.

    python -m benchmarks.cohort --scale=1 --layout=csv
    python -m benchmarks.cohort --layout=postgresql --server=postgresql:///scratch

Scale 1 is 550,000 admissions with 6 million code rows. The records are random: they have the size and the
shape of a hospital's, and no clinical meaning. A server gets the table `medcas_benchmark`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import ROOT, run_python
from medcas_jax.codes import maps

VISITS_A_PART = 55_000
CODES_A_VISIT = 11
TABLE = "medcas_benchmark"
FOLDERS, DATABASES = ("mimic", "omop", "meds", "fhir"), ("sqlite", "duckdb", "postgresql")
LAYOUTS = ("csv", "parquet", *DATABASES, *FOLDERS)


def invent(part: int) -> pl.DataFrame:
    """A tenth of scale 1, in the plain format, with patients of its own."""
    rng = np.random.default_rng(part)
    size, first = VISITS_A_PART, 10_000_000 + part * VISITS_A_PART
    patient = np.sort(rng.integers(0, round(size / 2.2), size))  # Patients who draw no visit are absent.
    minutes = rng.integers(0, 12 * 365 * 1440, size)
    admit = np.datetime64("2008-01-01", "ms") + minutes.astype("timedelta64[m]")
    birth = np.datetime64("1930-01-01") + rng.integers(0, 20_000, size).astype("timedelta64[D]")
    death = np.datetime64("2016-01-01") + rng.integers(0, 10_000, size).astype("timedelta64[D]")
    visits = pl.DataFrame(
        {
            "patient_id": first + patient,
            "visit_id": first + rng.permutation(size),
            "admit_time": admit,
            "discharge_time": admit + rng.exponential(4 * 1440, size).astype("timedelta64[m]"),
            "birth_time": birth[patient],
            "death_time": np.where(death < np.datetime64("2020-01-01"), death, np.datetime64("NaT", "D"))[
                patient
            ],
            "sex": pl.Series(["F", "M"]).gather(patient % 2),
            "admission_type": pl.Series(["emergency", "urgent", "elective"]).gather(rng.integers(0, 3, size)),
        }
    )
    visit = np.repeat(np.arange(size), CODES_A_VISIT)
    vocabulary = [
        np.random.default_rng(0).permutation(sorted(maps.listed_codes(system)))[:14_000]
        for system in maps.DIAGNOSES
    ]
    version = (minutes > 8 * 365 * 1440).astype(int)[visit]
    code = (14_000 * rng.random(len(visit)) ** 3).astype(int) + 14_000 * version
    return visits[visit].with_columns(
        code=pl.Series(np.concatenate(vocabulary)).gather(code),
        code_system=pl.Series(maps.DIAGNOSES).gather(version),
    )


def translate(rows: pl.DataFrame, layout: str) -> dict[str, pl.DataFrame]:
    """The same records as the tables of a layout."""
    visits = rows.gather_every(CODES_A_VISIT)
    people = visits.unique("patient_id", maintain_order=True)
    dead = people.drop_nulls("death_time")
    version = pl.col("code_system").str.extract(r"(\d+)")
    if layout not in FOLDERS:
        return {"visits": rows}
    if layout == "fhir":
        return as_resources(people, visits, rows, version)
    if layout == "mimic":
        keys = {"subject_id": "patient_id", "hadm_id": "visit_id"}
        return {
            "admissions": visits.select(
                "admission_type", **keys, admittime="admit_time", dischtime="discharge_time"
            ),
            "patients": people.select(
                subject_id="patient_id",
                gender="sex",
                dod="death_time",
                anchor_year=2000,
                anchor_age=2000 - pl.col("birth_time").dt.year(),
            ),
            "diagnoses_icd": rows.select(
                **keys,
                seq_num=pl.int_range(pl.len()) % CODES_A_VISIT + 1,
                icd_code="code",
                icd_version=version,
            ),
        }
    if layout == "omop":
        keys = {"person_id": "patient_id", "visit_occurrence_id": "visit_id"}
        return {
            "visit_occurrence": visits.select(
                **keys, visit_concept_id=9201, visit_start_date="admit_time", visit_end_date="discharge_time"
            ),
            "person": people.select(person_id="patient_id", year_of_birth=pl.col("birth_time").dt.year()),
            "death": dead.select(person_id="patient_id", death_date="death_time"),
            "condition_occurrence": rows.select(
                **keys, condition_concept_id=0, condition_type_concept_id=32821, condition_source_value="code"
            ),
        }
    events = [
        (visits, "admit_time", "HOSPITAL_ADMISSION//" + pl.col("admission_type")),
        (visits, "discharge_time", pl.lit("HOSPITAL_DISCHARGE//HOME")),
        (rows, "discharge_time", "DIAGNOSIS//ICD//" + version + "//" + pl.col("code")),
        (people, "birth_time", pl.lit("MEDS_BIRTH")),
        (dead, "death_time", pl.lit("MEDS_DEATH")),
        *[(rows, "admit_time", pl.lit(f"LAB//{number}")) for number in range(3)],
    ]
    shard = pl.concat(
        table.select(
            subject_id="patient_id", time=pl.col(when).cast(pl.Datetime("us")), code=code, hadm_id="visit_id"
        )
        for table, when, code in events
    )
    return {"data": shard.sort("subject_id", "time")}


def as_resources(
    people: pl.DataFrame, visits: pl.DataFrame, rows: pl.DataFrame, version: pl.Expr
) -> dict[str, pl.DataFrame]:
    def link(kind: str, column: str) -> pl.Expr:
        return pl.struct(reference=pl.format(f"{kind}/{{}}", column))

    def when(column: str) -> pl.Expr:
        return pl.col(column).dt.strftime("%Y-%m-%dT%H:%M:%SZ")

    coding = pl.struct("code", system=pl.format("http://hl7.org/fhir/sid/icd-{}-cm", version))
    resources = {
        "Patient": people.select(id="patient_id", birthDate="birth_time", deceasedDateTime="death_time"),
        "Encounter": visits.select(
            pl.struct(code=pl.lit("IMP")).alias("class"),
            id="visit_id",
            subject=link("Patient", "patient_id"),
            period=pl.struct(start=when("admit_time"), end=when("discharge_time")),
        ),
        "Condition": rows.select(
            id=pl.format("{}-{}", "visit_id", pl.int_range(pl.len()) % CODES_A_VISIT),
            subject=link("Patient", "patient_id"),
            encounter=link("Encounter", "visit_id"),
            code=pl.struct(coding=pl.concat_list(coding)),
        ),
    }
    return {
        kind: table.select(pl.lit(kind).alias("resourceType"), pl.all()).cast({"id": pl.String})
        for kind, table in resources.items()
    }


def write_records(folder: Path, layout: str, scale: float, url: str) -> None:
    folder.mkdir(parents=True)
    parts = range(max(1, round(10 * scale)))
    if layout == "parquet":
        pl.concat(map(invent, parts)).write_parquet(folder / "visits.parquet")
    elif layout == "duckdb":
        import duckdb

        with duckdb.connect(folder / "visits.db") as database:
            database.from_arrow(pl.concat(map(invent, parts)).to_arrow()).create(TABLE)
    elif layout in DATABASES:
        pl.concat(map(invent, parts)).write_database(TABLE, url, engine="adbc", if_table_exists="replace")
    else:
        write_tables(folder, layout, parts)


def write_tables(folder: Path, layout: str, parts: range) -> None:
    for part in parts:
        for name, table in translate(invent(part), layout).items():
            if layout == "meds":
                (folder / name).mkdir(exist_ok=True)
                table.write_parquet(folder / name / f"{part}.parquet")
                continue
            if layout == "fhir":
                table.write_ndjson(folder / f"{name}-{part}.ndjson")
                continue
            with (folder / f"{name}.csv").open("ab") as file:
                table.write_csv(file, include_header=not part, datetime_format="%Y-%m-%d %H:%M:%S")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--layout", choices=LAYOUTS, default="csv")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the records between runs")
    parser.add_argument("--server", help="the URL of a PostgreSQL database that may be written to")
    arguments = parser.parse_args()
    layout = arguments.layout
    if (layout == "postgresql") != bool(arguments.server):
        parser.error("--layout=postgresql and --server go together")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve() / f"{layout}-{arguments.scale:g}"
        options = {"data": str(folder / f"visits.{layout}")}
        if layout in FOLDERS:
            options = {"data": str(folder), "dataset": layout}
        elif layout in DATABASES:
            options = {"data": arguments.server or f"{layout}:///{folder / 'visits.db'}", "visits": TABLE}
        if not folder.exists():
            write_records(folder, layout, arguments.scale, options["data"])
        ways = {
            "command": [ROOT / "bin" / "build_cohort", *(f"--{key}={one}" for key, one in options.items())],
            "Python": ["-c", f"import medcas_jax; medcas_jax.build_cohort(**{options}, out='cohort')"],
        }
        for way, program in ways.items():
            print(f"{layout} at scale {arguments.scale:g}, {way}: {run_python(Path(scratch), *program)}")


if __name__ == "__main__":
    main()
