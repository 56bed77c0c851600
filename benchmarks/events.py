"""Times reading events into a cohort, and making features of them, on a hospital of about MIMIC-IV's density.

python -m benchmarks.events --folder=/some/scratch --num_events=150000000
"""

import resource
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from absl import flags

import medcas_jax
from medcas_jax.commands import cli
from medcas_jax.inputs.encoding import encode
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.simulation.hospital import simulate_hospital
from medcas_jax.simulation.plain import END

EVENTS_A_STAY, STAYS_A_PATIENT, CODES = 273, 2.2, 2_000
STAYS_A_FILE = 2_000
VISITS, EVENTS = "visits.parquet", "events"


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "folder", None, "For the records. Any that it has are used again.", required=True, flag_values=values
    )
    flags.DEFINE_integer("num_events", 10_000_000, "How many events.", 10_000, flag_values=values)
    flags.DEFINE_enum("format", "parquet", ["parquet", "csv"], "Of the events.", flag_values=values)


def write_records(folder: Path, num_events: int, suffix: str) -> None:
    """Writes the simulated hospital's visits, and random events from the day before each to its end."""
    rng, num_stays = np.random.default_rng(0), -(-num_events // EVENTS_A_STAY)
    records = pl.from_pandas(simulate_hospital(int(num_stays / STAYS_A_PATIENT)))
    records = records.filter(pl.struct("patient_id", "visit_id").rle_id() < num_stays)
    visits = records.unique(["patient_id", "visit_id"], maintain_order=True).select(
        "patient_id",
        start=pl.col("admit_time") - pl.duration(days=1),
        end=pl.col("discharge_time").fill_null(END),
    )
    (folder / EVENTS).mkdir(parents=True)
    for number, stays in enumerate(visits.iter_slices(STAYS_A_FILE)):
        rows = stays[np.repeat(np.arange(len(stays)), EVENTS_A_STAY)]
        code = (rng.pareto(1.5, len(rows)) * 20).astype(int) % CODES
        events = rows.select(
            "patient_id",
            time=(pl.col("start") + (pl.col("end") - pl.col("start")) * rng.random(len(rows))).dt.round("1m"),
            code=code,
            value=np.where(code % 4, rng.normal(100, 10, len(rows)).round(1), np.nan),
        ).fill_nan(None)
        path = folder / EVENTS / f"{number}.{suffix}"
        events.write_csv(path, datetime_format="%F %T") if suffix == "csv" else events.write_parquet(path)
    records.write_parquet(folder / VISITS)


def run(values: flags.FlagValues) -> None:
    folder = Path(values.folder)
    if not (folder / VISITS).exists():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # So that its memory is not counted.
            pool.submit(write_records, folder, values.num_events, values.format).result()
    clock = [(time.perf_counter(), time.process_time())]

    def report(step: str) -> None:
        clock.append((time.perf_counter(), time.process_time()))
        wall, cpu = np.subtract(clock[-1], clock[-2])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{step}: {wall:.1f} s, {cpu:.1f} s of CPU, peak {peak:.2f} GB", flush=True)

    cohort = medcas_jax.load_cohort(folder / VISITS, events=folder / EVENTS)
    num_events = sum(step.number for step in cohort.flow if step.unit == "events" and step.effect == "read")
    report(
        f"Read {num_events:,} events of {len(cohort.stays):,} stays into {len(cohort.events.rows):,} pairs"
    )
    vocabulary = Vocabulary.learn(cohort, np.arange(len(cohort.stays)))
    report(f"Chose {len(vocabulary.events)} events")
    report(f"Encoded {encode(cohort, vocabulary).features.shape[1]} features")
    print(f"To train on them: train_medcas --data={folder / VISITS} --events={folder / EVENTS}")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, run, argv)


if __name__ == "__main__":
    raise SystemExit(main())
