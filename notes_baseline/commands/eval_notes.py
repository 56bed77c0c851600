"""Runs the notes study: do discharge notes predict readmission better than what is already coded?

eval_notes                                    a simulated psychiatric unit
eval_notes --data=notes.csv --preset=paper    the full study on your notes
eval_notes --run=RUN [--data=other.csv]       score a model that train_notes saved
"""

from collections.abc import Sequence

from absl import flags

import notes_baseline
from medcas_jax.commands import cli
from medcas_jax.errors import UserError
from notes_baseline.commands import notes_flags
from notes_baseline.settings import CLASSIFIERS, DRAWS, PAPER_REPEATS, QUICK_REPEATS

_STUDY_FLAGS = (
    "models",
    "features",
    "repeats",
    "draws",
    "topic_sweep",
    "ratings",
    "preset",
    "folds",
    "topics",
    "min_df",
)


def define_flags(values: flags.FlagValues) -> None:
    notes_flags.define_notes_flags(values)
    cli.define_output_flags(values, "the results and the report")
    flags.DEFINE_string("run", None, "Score this saved model, and run no study.", flag_values=values)
    flags.DEFINE_list("models", list(CLASSIFIERS), "Any of these, and lstm and han.", flag_values=values)
    flags.DEFINE_list(
        "features",
        None,
        "Feature sets, each joining demographics, tfidf, lda, encoder and prpa with '+'. "
        "Default: the paper's seven.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "repeats", None, f"Random searches a cell. Default: {QUICK_REPEATS}.", 1, 10_000, flag_values=values
    )
    flags.DEFINE_integer("draws", DRAWS, "Settings in each search, of 30.", 1, 30, flag_values=values)
    flags.DEFINE_bool(
        "topic_sweep",
        False,
        "Try 25 to 100 topics, and use the best unless --topics is given.",
        flag_values=values,
    )
    flags.DEFINE_string("ratings", None, "Add the human-rater study from these ratings.", flag_values=values)
    notes_flags.define_search_flags(values)


def evaluate_from_flags(values: flags.FlagValues) -> None:
    options = notes_flags.notes_options(values) | cli.given(values, "out", "overwrite")
    if values.run:
        if given := [name for name in _STUDY_FLAGS if values[name].present]:
            raise UserError(
                f"--{given[0]} belongs to a study, and --run scores a model as it was saved. Drop one."
            )
        result = notes_baseline.evaluate(values.run, **options)
        print(result.summary)
    else:
        result = notes_baseline.compare(**options, **cli.given(values, *_STUDY_FLAGS, "jobs", "dask"))
        print(result.summary)
        if not values.preset and (values.repeats or QUICK_REPEATS) < PAPER_REPEATS:
            print("For the full study add --repeats=100 --folds=10 --topic_sweep, or --preset=paper.")
    print(f"Report: {result.folder / 'report.html'}")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, evaluate_from_flags, argv)
