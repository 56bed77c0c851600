"""Fits one notes model, calibrates it, scores it on held-out patients, and saves it for predict_notes.

train_notes --data=notes.csv --out=runs/notes
"""

import dataclasses
from collections.abc import Sequence

from absl import flags

from medcas_jax import cli
from medcas_jax.commands import output_flags
from notes_baseline.commands import notes_flags, search_flags
from notes_baseline.settings import ALL_FEATURES, CLASSIFIERS, Cell, feature_set


def define_flags(values: flags.FlagValues) -> None:
    notes_flags.define_notes_flags(values)
    cli.define_output_flags(values, "the model and its report")
    flags.DEFINE_enum("model", "lr", CLASSIFIERS, "The classifier.", flag_values=values)
    flags.DEFINE_string("features", ALL_FEATURES, "Any of these, joined with '+'.", flag_values=values)
    search_flags.define_search_flags(values)


def train_from_flags(values: flags.FlagValues) -> None:
    cell = Cell(feature_set(values.features), values.model)

    from medcas_jax.output import NOTES_RUN, SCORES, output_folder
    from medcas_jax.report.small_counts import SMALLEST_SHOWN
    from notes_baseline import results
    from notes_baseline.search import Search
    from notes_baseline.splits import split_notes

    # The model keeps its words, and one that few patients share may be a name.
    settings = dataclasses.replace(search_flags.settings_from_flags(values), min_patients=SMALLEST_SHOWN)
    destination = output_flags.destination(values, [*NOTES_RUN, *SCORES])
    dataset = notes_flags.dataset_from_flags(values)
    split = split_notes(dataset, settings.seed)
    identity = {**cell._asdict(), **results.identity(dataset, settings)}
    with output_folder(destination, "train_notes", identity) as output:
        search = Search(dataset, split, settings, search_flags.workers_from_flags(values, output.scratch))
        summary = results.write_trained(output.results, search, cell)
    print(f"{summary}\nModel: {output.folder}\nReport: {output.folder / 'report.html'}")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, train_from_flags, argv)
