"""Fits one notes model, calibrates it, scores it on held-out patients, and saves it for predict_notes.

train_notes --data=notes.csv --out=runs/notes
"""

from collections.abc import Sequence

from absl import flags

import notes_baseline
from medcas_jax.commands import cli
from notes_baseline.commands import notes_flags
from notes_baseline.settings import ALL_FEATURES, CLASSIFIERS


def define_flags(values: flags.FlagValues) -> None:
    notes_flags.define_notes_flags(values)
    cli.define_output_flags(values, "the model and its report")
    flags.DEFINE_enum("model", "lr", CLASSIFIERS, "The classifier.", flag_values=values)
    flags.DEFINE_string("features", ALL_FEATURES, "Any of these, joined with '+'.", flag_values=values)
    notes_flags.define_search_flags(values)


def train_from_flags(values: flags.FlagValues) -> None:
    given = cli.given(values, "model", "features", "out", "overwrite", *notes_flags.SEARCH_FLAGS)
    result = notes_baseline.fit(**notes_flags.notes_options(values), **given)
    print(f"{result.summary}\nModel: {result.folder}\nReport: {result.folder / 'report.html'}")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, train_from_flags, argv)
