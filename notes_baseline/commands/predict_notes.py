"""Writes each note's chance of a readmission, with the words and topics that moved it most.

predict_notes --run=runs/notes --data=new_notes.csv --out=risks.csv
"""

from collections.abc import Sequence

from absl import flags

import notes_baseline
from medcas_jax.commands import cli
from medcas_jax.errors import UserError
from notes_baseline.commands import notes_flags


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("run", None, "The folder that train_notes wrote.", flag_values=values)
    flags.DEFINE_string("out", None, "The .csv file to write.", flag_values=values)
    flags.DEFINE_bool("overwrite", False, "Replace an earlier result in --out.", flag_values=values)
    notes_flags.define_notes_flags(values, seed=False)


def predict_from_flags(values: flags.FlagValues) -> None:
    if not values.run:
        raise UserError("Give --run the folder that train_notes wrote.")
    options = notes_flags.notes_options(values)
    table = notes_baseline.predict(values.run, out=values.out or "", overwrite=values.overwrite, **options)
    wrote = f"Wrote each note's {table.attrs['horizon_days']:g}-day risk to {values.out}."
    print(wrote, *table.attrs["caveats"], sep="\n")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, predict_from_flags, argv)
