"""Writes a simulated hospital's records in the plain format, with notes. Every patient is invented.

simulate_ehr --out=hospital.csv --num_patients=10000
"""

from collections.abc import Sequence

from absl import flags

import medcas_jax
from medcas_jax.commands import cli


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "The .csv or .parquet file to write.", flag_values=values)
    flags.DEFINE_string(
        "events", None, "Also write results, drugs and other visits to this file.", flag_values=values
    )
    flags.DEFINE_integer(
        "num_patients", None, "How many. Default: 3,000, or the shape's own number.", 1, flag_values=values
    )
    flags.DEFINE_enum(
        "shape", None, ["mimic", "hf", "cl"], "Sizes from the MEDCAS paper's Table II.", flag_values=values
    )
    flags.DEFINE_integer("seed", 0, "The same seed gives the same records.", 0, flag_values=values)
    flags.DEFINE_bool("notes", False, "A psychiatric unit with discharge notes instead.", flag_values=values)
    flags.DEFINE_bool("overwrite", False, "Replace an earlier result in --out.", flag_values=values)


def simulate_from_flags(values: flags.FlagValues) -> None:
    given = cli.given(values, "shape", "seed", "notes", "events", "overwrite")
    path = values.out or ""
    records = medcas_jax.simulate(values.num_patients, out=path, **given)
    visits = records[["patient_id", "visit_id"]].drop_duplicates()
    print(f"Wrote {len(visits):,} visits of {visits['patient_id'].nunique():,} simulated patients to {path}.")
    if values.events:
        print(f"Wrote their events to {values.events}.")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, simulate_from_flags, argv)
