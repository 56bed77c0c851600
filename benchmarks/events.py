"""Times reading events into a cohort, and making features of them, on a hospital of about MIMIC-IV's density.

python -m benchmarks.events --folder=/some/scratch --num_events=150000000
"""

import resource
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from absl import flags

import medcas_jax
from medcas_jax.commands import cli
from medcas_jax.inputs.events import event_features, learn_events

EVENTS_A_STAY, STAYS_A_PATIENT, CODES = 270, 2, 2_000
STAYS_A_FILE = 2_000


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("folder", None, "An empty folder for the records.", required=True, flag_values=values)
    flags.DEFINE_integer("num_events", 10_000_000, "How many events.", 10_000, flag_values=values)
    flags.DEFINE_enum("format", "parquet", ["parquet", "csv"], "Of the events.", flag_values=values)


def write_records(folder: Path, num_events: int, suffix: str) -> pl.DataFrame:
    """Writes events in parts, and returns the visits. Dates are shifted over a century, as MIMIC's are."""
    rng, stay = np.random.default_rng(0), np.arange(num_events // EVENTS_A_STAY)
    patient, day = stay // STAYS_A_PATIENT, np.timedelta64(1, "D")
    start = rng.integers(36_500, size=len(stay))[patient] + 40 * (stay % STAYS_A_PATIENT)
    admit = np.datetime64("2110-01-01T09:00", "ms") + start * day
    for number, stays in enumerate(np.array_split(stay, len(stay) // STAYS_A_FILE + 1)):
        rows = np.repeat(stays, EVENTS_A_STAY)
        code = (rng.pareto(1.5, len(rows)) * 20).astype(int) % CODES
        events = pl.DataFrame(
            {
                "patient_id": patient[rows],
                "time": admit[rows] + rng.integers(-1440, 5 * 1440, len(rows)) * np.timedelta64(1, "m"),
                "code": code,
                "value": np.where(code % 4, rng.normal(100, 10, len(rows)).round(1), np.nan),
            }
        )
        path = folder / f"{number}.{suffix}"
        events.write_csv(path, datetime_format="%F %T") if suffix == "csv" else events.write_parquet(path)
    times = {"admit_time": admit, "discharge_time": admit + 5 * day}
    return pl.DataFrame({"patient_id": patient, **times}).with_columns(code=pl.lit("I50.9"))


def run(values: flags.FlagValues) -> None:
    visits = write_records(Path(values.folder), values.num_events, values.format)
    clock = [time.process_time()]

    def report(step: str) -> None:
        clock.append(time.process_time())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{step}: {clock[-1] - clock[-2]:.1f} s of CPU, peak {peak:.2f} GB")

    report(f"{len(visits):,} stays")
    cohort = medcas_jax.load_cohort(visits, events=values.folder)
    report(f"Read into {len(cohort.events.rows):,} summaries")
    features = event_features(learn_events(cohort, np.arange(len(visits))), cohort)
    report(f"Learned and made {features.shape[1]} features")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, run, argv)


if __name__ == "__main__":
    raise SystemExit(main())
