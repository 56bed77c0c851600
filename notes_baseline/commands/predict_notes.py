"""Writes each note's chance of a readmission, with the words and topics that moved it most.

predict_notes --run=runs/notes --data=new_notes.csv --out=risks.csv
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from medcas_jax import cli
from medcas_jax.commands import output_flags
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
    path = Path(values.out or "").expanduser()
    if path.suffix.lower() != ".csv":
        raise UserError("Give --out a file name that ends in .csv, such as --out=risks.csv.")
    output_flags.require_free(values, path)

    from medcas_jax import files, ownership
    from notes_baseline.runs import load_run

    run = load_run(values.run)
    dataset = notes_flags.dataset_from_flags(values, run.rules, predicting=True)
    run.mention_gaps(dataset)
    table = run.predict(dataset)
    files.write_csv(path, table)
    ownership.record_file(path)
    print(f"Wrote each note's {run.rules.horizon_days:g}-day risk to {path}.")
    if learned := table["in_training"].sum():
        print(f"The model learned from {learned:,} of these notes (in_training), so their risks flatter it.")
    if unread := (table["known_words"] == 0).sum():
        print(f"{unread:,} notes have no known word (known_words), so their risks owe nothing to the text.")
    if run.simulated:
        print("The model learned from simulated notes, so these risks say nothing about real patients.")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, predict_from_flags, argv)
