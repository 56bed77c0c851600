"""Runs the notes study: do discharge notes predict readmission better than what is already coded?

eval_notes                                    a simulated psychiatric unit
eval_notes --data=notes.csv --preset=paper    the full study on your notes
eval_notes --run=RUN [--data=other.csv]       score a model that train_notes saved
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from medcas_jax import cli
from medcas_jax.commands import data_flags, output_flags
from medcas_jax.errors import UserError
from notes_baseline.commands import notes_flags, search_flags
from notes_baseline.settings import CLASSIFIERS, PAPER_FEATURES, SEQUENCE_MODELS, feature_set

_QUICK_REPEATS, _PAPER_REPEATS = 10, 100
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
        "Feature sets, each joining demographics, tfidf, lda and prpa with '+'. Default: the paper's seven.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "repeats", None, f"Random searches a cell. Default: {_QUICK_REPEATS}.", 1, 10_000, flag_values=values
    )
    flags.DEFINE_integer("draws", 10, "Settings in each search, of 30.", 1, 30, flag_values=values)
    flags.DEFINE_bool(
        "topic_sweep",
        False,
        "Try 25 to 100 topics, and use the best unless --topics is given.",
        flag_values=values,
    )
    flags.DEFINE_string("ratings", None, "Add the human-rater study from these ratings.", flag_values=values)
    search_flags.define_search_flags(values)


def evaluate_from_flags(values: flags.FlagValues) -> None:
    if values.run:
        _score_saved_model(values)
    else:
        _run_study(values)


def _run_study(values: flags.FlagValues) -> None:
    models = [name.strip().lower() for name in values.models]
    if not models or not set(models) <= {*CLASSIFIERS, *SEQUENCE_MODELS}:
        raise UserError(
            f"--models={','.join(models)}: choose from {', '.join(CLASSIFIERS + SEQUENCE_MODELS)}."
        )
    feature_sets = [feature_set(name) for name in values.features or PAPER_FEATURES]
    is_paper = values.preset == "paper"
    repeats = values.repeats or (_PAPER_REPEATS if is_paper else _QUICK_REPEATS)
    settings = search_flags.settings_from_flags(values)

    from medcas_jax.output import SCORES, output_folder
    from notes_baseline import results
    from notes_baseline.raters.ratings import read_ratings
    from notes_baseline.raters.scoring import compare
    from notes_baseline.report import pages, people, performance
    from notes_baseline.search import Search
    from notes_baseline.splits import split_notes
    from notes_baseline.study import cells_of, run_study
    from notes_baseline.sweep import sweep_topics

    cells = cells_of(feature_sets, models)
    sweeps = (values.topic_sweep or is_paper) and any("lda" in cell.blocks for cell in cells)
    picks_topics = sweeps and values.topic_sweep and not values.topics
    names = ["results.csv", "split.csv", *SCORES]
    destination = output_flags.destination(values, [*names, "raters.csv"] if values.ratings else names)
    dataset = notes_flags.dataset_from_flags(values)
    split = split_notes(dataset, settings.seed)
    ratings = (
        read_ratings(Path(values.ratings).expanduser(), dataset.notes.iloc[split.test])
        if values.ratings
        else None
    )
    identity = {
        "cells": cells,
        "repeats": repeats,
        "draws": values.draws,
        "topic_sweep": [sweeps, picks_topics],
    }
    identity |= results.identity(dataset, settings)
    with output_folder(destination, "eval_notes", identity) as output:
        search = Search(dataset, split, settings, search_flags.workers_from_flags(values, output.scratch))
        sweep = sweep_topics(search) if sweeps else None
        if sweep is not None and picks_topics:
            settings = dataclasses.replace(settings, topics=int(sweep.mean(axis=1).idxmax()))
            search = Search(dataset, split, settings, search.workers)
        study = run_study(search, cells, repeats, values.draws)
        raters = compare(search, ratings) if ratings else None
        sections = pages.study_sections(study, sweep=sweep, between_repeats=is_paper, raters=raters)
        table = results.write_study(output.results, study, sweep, between_repeats=is_paper)
        pages.write_report(output.results, sections, dataset.source, dataset.simulated)

    aucs = table.pivot_table("auc", "features", "model", sort=False).rename_axis(index=None, columns=None)
    print(f"Test AUC{' on simulated notes' if dataset.simulated else ''}:")
    print(aucs.to_string(float_format="%.3f", na_rep=""), performance.verdict(study), sep="\n\n")
    if raters:
        print(f"\n{people.verdict(raters)}")
    if not is_paper and repeats < _PAPER_REPEATS:
        print("For the full study add --repeats=100 --folds=10 --topic_sweep, or --preset=paper.")
    print(f"Report: {output.folder / 'report.html'}")


def _score_saved_model(values: flags.FlagValues) -> None:
    if given := [name for name in _STUDY_FLAGS if values[name].present]:
        raise UserError(
            f"--{given[0]} belongs to a study, and --run scores a model as it was saved. Drop one."
        )

    from medcas_jax.output import SCORES, output_folder
    from notes_baseline import results
    from notes_baseline.runs import load_run

    run = load_run(values.run)
    folder = Path(values.run).expanduser().resolve()
    if values.out and Path(values.out).expanduser().resolve() == folder:
        raise UserError("--out is the model's own folder. Choose another.")
    destination = output_flags.destination(values, ["results.csv", *SCORES])
    dataset = notes_flags.dataset_from_flags(values, run.rules) if data_flags.has_data_flags(values) else None
    identity = {
        "run": folder,
        "data": dataset and dataset.fingerprint,
        "seed": values.seed,
    }
    with output_folder(destination, "eval_notes", identity) as output:
        summary = results.write_scores(output.results, run, dataset, values.seed)
    print(f"{summary}\nReport: {output.folder / 'report.html'}")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, evaluate_from_flags, argv)
