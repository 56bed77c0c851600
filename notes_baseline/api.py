"""The notes commands as functions. Each keyword is the flag of the same name."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.inputs.text_encoder import open_encoder
from medcas_jax.privacy import FEWEST_PATIENTS
from medcas_jax.records.locations import input_paths
from medcas_jax.settings import validated
from medcas_jax.storage import files, output, ownership
from medcas_jax.tables.formats import Frame
from notes_baseline import settings as known
from notes_baseline.data.dataset import NoteRules, NotesDataset
from notes_baseline.loading import load_notes
from notes_baseline.models.runs import NotesRun, load_run
from notes_baseline.settings import Cell, SearchSettings, feature_sets
from notes_baseline.splits import split_notes
from notes_baseline.study.workers import Workers

_log = logging.getLogger(__name__)

type Notes = str | Path | Frame | None
type Folder = str | Path | None

_SEARCH = ("seed", "folds", "topics", "min_df")
_RULES = ("service", "index_diagnoses", "horizon_days")


class NotesResult(NamedTuple):
    """What a job found: a row a model, a few lines to print, and the folder with its report."""

    table: pd.DataFrame
    summary: str
    folder: Path


class RatingPages(NamedTuple):
    """The addresses of a rater study that is being served, and the folder with its answers."""

    for_raters: str
    for_lead: str
    folder: Path


class RatingResult(NamedTuple):
    """How far the raters got, in a few lines to print, and the folder with their answers."""

    summary: str
    folder: Path


def fit(
    data: Notes = None,
    *,
    model: str = "lr",
    features: str = known.ALL_FEATURES,
    preset: str | None = None,
    jobs: int | None = None,
    dask: str | None = None,
    out: Folder = None,
    overwrite: bool = False,
    **options: Any,
) -> NotesResult:
    """`train_notes`: fits, calibrates, scores and saves one model. `load(result.folder)` opens it."""
    from notes_baseline.models.search import Search
    from notes_baseline.study import results

    # The model keeps its words, and one that few patients share may be a name.
    settings = dataclasses.replace(_take_search(data, preset, options), min_patients=FEWEST_PATIENTS)
    features = feature_sets([features], bool(settings.text_encoder))[-1]
    cell = Cell(features, *known.model_names([model], known.CLASSIFIERS))
    destination = _destination(out, [*output.NOTES_RUN, *output.SCORES], _inputs(data, options), overwrite)
    workers = Workers.started_for([cell], jobs, dask)
    dataset = dataset_of(data, options)
    split = split_notes(dataset, settings.seed)
    job = {**cell._asdict(), **results.identity(dataset, settings)}
    with output.output_folder(destination, "train_notes", job) as written:
        search = Search(dataset, split, settings, dataclasses.replace(workers, scratch=written.scratch))
        dataset.forget_text()
        table, summary = results.write_trained(written.results, search, cell)
    return NotesResult(table, summary, written.folder)


def compare(
    data: Notes = None,
    *,
    models: Sequence[str] = known.CLASSIFIERS,
    features: Sequence[str] = known.PAPER_FEATURES,
    repeats: int | None = None,
    draws: int = known.DRAWS,
    topic_sweep: bool = False,
    ratings: str | Path | None = None,
    preset: str | None = None,
    jobs: int | None = None,
    dask: str | None = None,
    out: Folder = None,
    overwrite: bool = False,
    **options: Any,
) -> NotesResult:
    """`eval_notes`: the paper's study of feature sets and classifiers, and of human raters if given."""
    from notes_baseline.models.search import Search
    from notes_baseline.raters import scoring
    from notes_baseline.raters.ratings import read_ratings
    from notes_baseline.study import results
    from notes_baseline.study.comparison import cells_of, run_study
    from notes_baseline.study.sweep import sweep_topics

    names = known.model_names(models, known.CLASSIFIERS + known.SEQUENCE_MODELS)
    cells = cells_of(feature_sets(features, bool(options.get("text_encoder"))), names)
    is_paper = preset == "paper"
    repeats = repeats or (known.PAPER_REPEATS if is_paper else known.QUICK_REPEATS)
    sweeps = (topic_sweep or is_paper) and any("lda" in cell.blocks for cell in cells)
    picks_topics = sweeps and topic_sweep and not options.get("topics")
    settings = _take_search(data, preset, options)
    rated = [Path(ratings).expanduser()] if ratings else []
    written_names = ["results.csv", "split.csv", *output.SCORES, *["raters.csv"] * len(rated)]
    destination = _destination(out, written_names, _inputs(data, options, *rated), overwrite)
    workers = Workers.started_for(cells, jobs, dask)
    dataset = dataset_of(data, options)
    split = split_notes(dataset, settings.seed)
    answers = read_ratings(rated[0], dataset.notes.iloc[split.test]) if rated else None
    job = {"cells": cells, "repeats": repeats, "draws": draws, "topic_sweep": [sweeps, picks_topics]}
    with output.output_folder(
        destination, "eval_notes", job | results.identity(dataset, settings)
    ) as written:
        search = Search(dataset, split, settings, dataclasses.replace(workers, scratch=written.scratch))
        sweep = sweep_topics(search) if sweeps else None
        if sweep is not None and picks_topics:
            settings = dataclasses.replace(settings, topics=int(sweep.mean(axis=1).idxmax()))
            search = Search(dataset, split, settings, search.workers)
        study = run_study(search, cells, repeats, draws)
        raters = scoring.compare(search, answers) if answers else None
        table, summary = results.write_study(written.results, study, sweep, raters, between_repeats=is_paper)
    return NotesResult(table, summary, written.folder)


def evaluate(
    run: str | Path,
    data: Notes = None,
    *,
    seed: int = 0,
    out: Folder = None,
    overwrite: bool = False,
    **options: Any,
) -> NotesResult:
    """`eval_notes --run`: scores a saved model on its held-out notes, or on new patients in `data`."""
    from notes_baseline.study import results

    saved, folder = load_run(run, options.get("text_encoder")), Path(run).expanduser().resolve()
    if out and Path(out).expanduser().resolve() == folder:
        raise UserError("--out is the model's own folder. Choose another.")
    inputs = _inputs(data, options, *(folder / name for name in output.NOTES_RUN))
    destination = _destination(out, ["results.csv", *output.SCORES], inputs, overwrite)
    dataset = dataset_of(data, options, saved.rules) if _names_data(data, options) else None
    job = {"run": folder, "data": dataset and dataset.fingerprint, "seed": seed}
    with output.output_folder(destination, "eval_notes", job) as written:
        table, summary = results.write_scores(written.results, saved, dataset, seed)
    return NotesResult(table, summary, written.folder)


def predict(
    run: str | Path,
    data: Notes = None,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """`predict_notes`: each note's risk and what moved it most. `attrs["caveats"]` qualifies the table."""
    path = None if out is None else Path(out).expanduser()
    if path:
        if path.suffix.lower() != ".csv":
            raise UserError("Give --out a file name that ends in .csv, such as --out=risks.csv.")
        own = (Path(run, name).expanduser() for name in output.NOTES_RUN)
        ownership.require_free_file(path, _inputs(data, options, *own), overwrite)
    saved = load_run(run, options.get("text_encoder"))
    dataset = dataset_of(data, options, saved.rules, predicting=True)
    saved.mention_gaps(dataset)
    table = saved.predict(dataset)
    if path:
        files.write_csv(path, table)
        ownership.record_file(path)
    table.attrs |= {"horizon_days": saved.rules.horizon_days, "caveats": _caveats(saved, table)}
    return table


def rate(
    data: Notes = None,
    *,
    seed: int = 0,
    out: Folder = None,
    port: int = known.RATING_PORT,
    announce: Callable[[RatingPages], None] = print,
    **options: Any,
) -> RatingResult:
    """`rate_notes`: serves the rater study until Ctrl-C. `announce` is called once its pages are open."""
    from notes_baseline.raters import server
    from notes_baseline.raters.study import RaterStudy, study_cases

    if out and Path(out).expanduser().is_file():
        raise UserError(f"{out} is a file. Give --out a folder.")
    dataset = dataset_of(data, options)
    folder = Path(out or f"runs/rate_notes-{dataset.fingerprint[:8]}-{seed}").expanduser()
    cases = study_cases(folder, dataset.notes.iloc[split_notes(dataset, seed).test], seed)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with output.exclusive(folder):
        study = RaterStudy(folder, cases)

        def opened(port: int) -> None:
            site = f"http://127.0.0.1:{port}"
            announce(
                RatingPages(f"{site}/?token={study.token}", f"{site}/lead/?token={study.lead_token}", folder)
            )

        with contextlib.suppress(KeyboardInterrupt):
            server.serve(
                server.create_app(study, dataset.rules.horizon_days, dataset.simulated), port, opened
            )
    return RatingResult(study.progress(), folder)


def dataset_of(
    data: Notes, options: Mapping[str, Any], saved: NoteRules | None = None, *, predicting: bool = False
) -> NotesDataset:
    """`load_notes`, with the rules among the options.

    Args:
        data: The notes.
        options: `service`, `index_diagnoses`, `horizon_days`, and those of `load_notes`.
        saved: A saved model's rules. Another site's `service` or `index_diagnoses` may replace its own.
        predicting: Whether the notes are only to be scored.
    """
    service, diagnoses, horizon_days = (options.get(name) for name in _RULES)
    rules = saved or (NoteRules(float(horizon_days)) if horizon_days else NoteRules())
    if horizon_days not in (None, rules.horizon_days):
        raise UserError(f"The model was trained for --horizon_days={rules.horizon_days:g}. Drop the flag.")
    if saved and options.get("split_date"):
        raise UserError("--split_date is for training. A saved model is scored on all new patients. Drop it.")
    if service or diagnoses:
        rules = dataclasses.replace(rules, services=service or (), diagnoses=diagnoses or ())
    reading = {name: value for name, value in options.items() if name not in (*_RULES, "text_encoder")}
    dataset = load_notes(data, rules=validated(rules), predicting=predicting, **reading)
    for step in dataset.flow:
        if step.effect == "dropped" and step.unit == "visits":
            _log.info("Left out %d: %s.", step.number, step.reason[0].lower() + step.reason[1:])
    _log.info("Notes: %d. Patients: %d.", len(dataset.notes), dataset.notes["patient_id"].nunique())
    return dataset


def _take_search(data: Notes, preset: str | None, options: dict[str, Any]) -> SearchSettings:
    """Takes the fields of `SearchSettings` out of the options."""
    if preset not in (None, "paper"):
        raise UserError(f"There is no preset {preset!r}. Give 'paper', or none.")
    usual: dict[str, Any] = {} if _names_data(data, options) or preset else {"folds": known.DEMO_FOLDS}
    given = {name: value for name in _SEARCH if (value := options.pop(name, None)) is not None}
    if name := options.pop("text_encoder", None):
        given["text_encoder"] = open_encoder(name).record["name"]
    return validated(SearchSettings(**usual | given, paper_stop_list=preset == "paper"))


def _names_data(data: Notes, options: Mapping[str, Any]) -> bool:
    return data is not None or options.get("dataset") is not None


def _inputs(data: Notes, options: Mapping[str, Any], *more: Path) -> list[Path]:
    return [*input_paths({"data": data, **options}), *(path for path in more if path.exists())]


def _destination(
    out: Folder, names: Sequence[str], inputs: list[Path], overwrite: bool
) -> output.Destination:
    output.check(destination := output.Destination(out, names, inputs, overwrite))
    return destination


def _caveats(run: NotesRun, table: pd.DataFrame) -> list[str]:
    found = []
    if learned := table["in_training"].sum():
        found.append(
            f"The model learned from {learned:,} of these notes (in_training), so their risks flatter it."
        )
    if not run.encoder and (unread := (table["known_words"] == 0).sum()):
        found.append(
            f"{unread:,} notes have no known word (known_words), so their risks owe nothing to the text."
        )
    if run.simulated:
        found.append(
            "The model learned from simulated notes, so these risks say nothing about real patients."
        )
    return found
