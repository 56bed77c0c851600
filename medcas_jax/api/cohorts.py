"""Checking records, and inventing them. Neither needs JAX."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.records import listing, splits
from medcas_jax.records.loading import Data, as_cohort
from medcas_jax.records.locations import input_paths
from medcas_jax.records.options import Date
from medcas_jax.records.schema import Cohort
from medcas_jax.storage import files, output, ownership
from medcas_jax.storage.output import Out

_COHORT_FILES = ("cohort.csv", "flow.csv", "unmapped_codes.csv", "table1.csv", "report.html")


class BuiltCohort(NamedTuple):
    """A cohort, the rows of its `cohort.csv`, and the folder that it was written to, if any."""

    cohort: Cohort
    table: pd.DataFrame
    folder: Path | None


def build_cohort(
    data: Data | None = None,
    *,
    split_date: Date | None = None,
    out: Out = None,
    overwrite: bool = False,
    **options: Any,
) -> BuiltCohort:
    """Reads and checks records, and writes `cohort.csv`, the flow, Table 1 and a report.

    Args:
        data: The records. With none, a simulated hospital.
        split_date: Splits the patients as training would, and writes `split.csv` too.
        out: A folder to write to, or `True` for a new one in `runs/`.
        overwrite: Whether to replace an earlier result there.
        **options: For `load_cohort`.
    """
    names = [*_COHORT_FILES, *["split.csv"] * bool(split_date)]
    destination = output.destination(out, names, input_paths({"data": data, **options}), overwrite)
    if destination:
        output.check(destination)
    cohort = whole = as_cohort(data, options)
    division = None if split_date is None else splits.divide(whole, split_date=split_date)
    if division is not None:
        cohort = division.cohort
    table = listing.cohort_table(cohort)
    if destination is None:
        return BuiltCohort(cohort, table, None)
    from medcas_jax.report.cohort import write_cohort_report  # Slow to import.

    job = {"data": cohort.fingerprint, "rules": dataclasses.asdict(cohort.rules), "date": str(split_date)}
    with output.output_folder(destination, "build_cohort", job) as written:
        files.write_csv(written.results / "cohort.csv", table)
        files.write_csv(written.results / "unmapped_codes.csv", listing.unlisted_table(whole))
        if division is not None:
            files.write_csv(written.results / "split.csv", splits.split_table(cohort, division.split))
        write_cohort_report(written.results, whole, cohort, division and division.parts)
    return BuiltCohort(cohort, table, written.folder)


def simulate(
    num_patients: int | None = None,
    *,
    shape: str | None = None,
    seed: int = 0,
    notes: bool = False,
    out: str | Path | None = None,
    events: str | Path | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Invents a hospital's records, in the plain format, with short discharge notes.

    Args:
        num_patients: By default 3,000, or the shape's own number.
        shape: `mimic`, `hf` or `cl`: sizes from the MEDCAS paper's Table II.
        seed: The same seed gives the same records.
        notes: A psychiatric unit with discharge notes instead.
        out: A `.csv` or `.parquet` file to write.
        events: Another, for the results, drugs and other visits.
        overwrite: Whether to replace an earlier file of ours.
    """
    from medcas_jax.simulation.discharge_notes import with_notes
    from medcas_jax.simulation.events import simulate_events
    from medcas_jax.simulation.hospital import simulate_hospital
    from medcas_jax.simulation.psychiatric import simulate_psychiatric_unit

    paths = {
        name: Path(one).expanduser() for name, one in (("out", out), ("events", events)) if one is not None
    }
    if notes and shape:
        raise UserError("The shapes have no notes. Give --notes or --shape, not both.")
    if "events" in paths and (notes or shape):
        raise UserError("Only the general hospital has events. Drop --events, or --notes and --shape.")
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise UserError("--out and --events are the same file. Give each its own.")
    for name, path in paths.items():
        if path.suffix.lower() not in (".csv", ".parquet"):
            raise UserError(
                f"Give --{name} a file name that ends in .csv or .parquet, such as --{name}=hospital.csv."
            )
        ownership.require_free_file(path, (), overwrite)
    given: dict[str, Any] = {"seed": seed} | ({"num_patients": num_patients} if num_patients else {})
    records = simulate_psychiatric_unit(**given) if notes else simulate_hospital(**given, shape=shape)
    records = records if notes or shape else with_notes(records, seed)
    for name, path in paths.items():
        table = records if name == "out" else simulate_events(records, seed)
        if path.suffix.lower() == ".csv":
            files.write_csv(path, table)
        else:
            with files.atomic_write(path) as file:
                table.to_parquet(file, index=False)
        ownership.record_file(path)
    return records
