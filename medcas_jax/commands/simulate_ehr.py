"""Writes a simulated hospital's records in the plain format. Every patient is invented.

simulate_ehr --out=hospital.csv --num_patients=10000
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from medcas_jax import cli
from medcas_jax.errors import UserError


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "The .csv or .parquet file to write.", flag_values=values)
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
    path = Path(values.out or "").expanduser()
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise UserError("Give --out a file name that ends in .csv or .parquet, such as --out=hospital.csv.")
    if values.notes and values.shape:
        raise UserError("The shapes have no notes. Give --notes or --shape, not both.")

    from medcas_jax import files, ownership

    ownership.require_free_file(path, (), values.overwrite)
    size = {"num_patients": values.num_patients} if values.num_patients else {}
    if values.notes:
        from medcas_jax.simulation.psychiatric import simulate_psychiatric_unit

        records = simulate_psychiatric_unit(**size, seed=values.seed)
    else:
        from medcas_jax.simulation.hospital import simulate_hospital

        records = simulate_hospital(**size, shape=values.shape, seed=values.seed)
    if path.suffix.lower() == ".csv":
        files.write_csv(path, records)
    else:
        with files.atomic_write(path) as file:
            records.to_parquet(file, index=False)
    ownership.record_file(path)
    visits = records[["patient_id", "visit_id"]].drop_duplicates()
    print(f"Wrote {len(visits):,} visits of {visits['patient_id'].nunique():,} simulated patients to {path}.")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, simulate_from_flags, argv)
