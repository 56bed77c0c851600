"""The files that a study, a training and a scoring leave in their folder."""

import dataclasses
from pathlib import Path
from typing import Any

import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.inputs.text_encoder import open_encoder
from medcas_jax.inputs.words import NoWordsError
from medcas_jax.report.page import Paragraph, Section
from medcas_jax.storage import files
from notes_baseline.data.dataset import NotesDataset
from notes_baseline.models.classifiers import FAMILIES
from notes_baseline.models.model import fit_model
from notes_baseline.models.runs import NotesRun, save_run, training_digests
from notes_baseline.models.search import Search
from notes_baseline.raters.scoring import RaterComparison
from notes_baseline.report import cohort, pages, people, performance, terms
from notes_baseline.settings import COUNTED_BLOCKS, WITHOUT_TEXT, Cell, SearchSettings
from notes_baseline.splits import split_table
from notes_baseline.study.comparison import Study, run_study
from notes_baseline.study.scoring import Predictions, flat, score


def identity(dataset: NotesDataset, settings: SearchSettings) -> dict[str, Any]:
    """Returns what must be the same for a job to resume."""
    job = {**dataclasses.asdict(settings), **dataclasses.asdict(dataset.rules), "data": dataset.fingerprint}
    return job | {"text_encoder": settings.text_encoder and open_encoder(settings.text_encoder).record}


def write_study(
    folder: Path,
    study: Study,
    sweep: pd.DataFrame | None,
    raters: RaterComparison | None,
    *,
    between_repeats: bool,
) -> tuple[pd.DataFrame, str]:
    """Writes `results.csv`, `split.csv`, `metrics.json` and the report. Returns the first, and a summary."""
    dataset, table = study.search.dataset, study.table(between_repeats=between_repeats)
    files.write_csv(folder / "results.csv", table)
    sweep_aucs = None if sweep is None else sweep.T.to_dict("list")
    _write_split_and_metrics(
        folder, study, {"repeats": study.repeats, "draws": study.draws, "topic_sweep": sweep_aucs}
    )
    sections = pages.study_sections(study, sweep=sweep, between_repeats=between_repeats, raters=raters)
    pages.write_report(folder, sections, dataset.source, dataset.simulated)
    aucs = table.pivot_table("auc", "features", "model", sort=False).rename_axis(index=None, columns=None)
    title = f"Test AUC{' on simulated notes' if dataset.simulated else ''}:"
    parts = [f"{title}\n{aucs.to_string(float_format='%.3f', na_rep='')}", performance.verdict(study)]
    return table, "\n\n".join([*parts, people.verdict(raters)] if raters else parts)


def write_trained(folder: Path, search: Search, cell: Cell) -> tuple[pd.DataFrame, str]:
    """Fits and saves one model with its split, scores and report. Returns its scores, and a summary."""
    dataset, (train, test) = search.dataset, search.split
    cell, caveats = _trainable(search, cell)
    study = run_study(search, [cell], repeats=1, draws=len(FAMILIES[cell.model].settings))
    model = fit_model(search, cell)
    inputs = [
        name
        for name in dataset.known_columns
        if ("prpa" if name == "prior_admissions" else "demographics") in cell.blocks
    ]
    held_out = Predictions.of(dataset, test, model.probabilities(search.inputs[test]))
    run = NotesRun(
        model,
        search.settings,
        dataset.rules,
        dataset.source,
        dataset.simulated,
        tuple(inputs),
        training_digests(dataset, train),
        held_out,
    )
    save_run(folder, run)
    scores = score(held_out, search.settings.seed)
    _write_split_and_metrics(
        folder, study, {**cell._asdict(), "setting": model.classifier.setting, "test": flat(scores)}
    )
    lack = "counts no words" if cell.reads_text else "reads no text"
    sections = [Section(f"The model {lack}", [Paragraph(text)]) for text in caveats]
    sections += pages.study_sections(study, predictions=held_out, model=model)
    pages.write_report(folder, sections, dataset.source, dataset.simulated)
    kind = "simulated " if dataset.simulated else ""
    summary = f"AUC on {len(test):,} held-out {kind}notes: {scores['auc']}."
    return _row(cell, scores), "\n".join([summary, *(caveats or [performance.verdict(study)])])


def _trainable(search: Search, cell: Cell) -> tuple[Cell, list[str]]:
    """Takes text out of a cell, and says so, if the patients are too few to share any word."""
    try:
        if cell.counts_words:
            search.require_words()
    except NoWordsError:
        if search.settings.min_df > search.settings.min_patients:
            raise
        others = "+".join(block for block in cell.blocks if block not in COUNTED_BLOCKS)
        cell, settings = cell._replace(features=others or WITHOUT_TEXT), search.settings
        return cell, [
            f"A saved model keeps only words that {settings.min_patients} training patients share, in "
            f"{settings.min_df} notes of each fold. These notes have none, so it reads {cell.features} alone."
        ]
    return cell, []


def write_scores(
    folder: Path, run: NotesRun, dataset: NotesDataset | None, seed: int
) -> tuple[pd.DataFrame, str]:
    """Scores a saved model on its held-out notes, or on the patients of `dataset` that it did not learn from.

    Raises:
        UserError: If there is no such patient.
    """
    predictions, described, left_out = run.held_out, [], ""
    if dataset is not None:
        rows = run.unseen(dataset)
        if not len(rows):
            raise UserError(f"The model learned from every patient in {dataset.source}. Score it on others.")
        if len(rows) < len(dataset.notes):
            left_out = " Patients that the model learned from are left out."
        run.mention_gaps(dataset)
        predictions = Predictions.of(dataset, rows, run.model.probabilities(run.inputs(dataset)[rows]))
        described = [cohort.cohort_section(dataset, {"Scored": rows}), cohort.flow_section(dataset)]
    origin = dataset or run
    scores, name = score(predictions, seed), terms.cell_label(run.model.cell)
    simulated = run.simulated or origin.simulated
    size = {"patients": len(set(predictions.patient)), "visits": len(predictions.labels)}
    files.write_json(folder / "metrics.json", {"simulated": simulated, "cohort": size, "test": flat(scores)})
    table = _row(run.model.cell, scores)
    files.write_csv(folder / "results.csv", table)
    kind = "simulated " if origin.simulated else ""
    summary = f"{name} has an AUC of {scores['auc']} on {size['visits']:,} {kind}notes.{left_out}"
    if run.simulated and not origin.simulated:
        summary += " The model learned from simulated notes. Train on real ones before any use."
    opening = [terms.outcome(origin.rules), f"{summary} It was trained on {run.source}.", terms.AUC]
    sections = [
        Section("Summary", [Paragraph(text) for text in opening]),
        terms.terms_section([run.model.cell]),
        performance.curves_section({name: predictions}, seed),
        *described,
    ]
    pages.write_report(folder, sections, origin.source, origin.simulated)
    return table, summary


def _row(cell: Cell, scores: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame([{**cell._asdict(), **flat({"auc": scores["auc"]})}])


def _write_split_and_metrics(folder: Path, study: Study, more: dict[str, Any]) -> None:
    search, dataset = study.search, study.search.dataset
    files.write_csv(folder / "split.csv", split_table(dataset, search.split))
    comparison: dict[str, Any] | None = None
    if pair := study.main_comparison():
        aucs = {"auc_with_text": study.results[pair[0]].auc, "auc_without_text": study.results[pair[1]].auc}
        comparison = {"with_text": pair[0]._asdict(), "without_text": pair[1]._asdict()}
        comparison |= flat({**aucs, "gain": study.gain(pair[0])})
    size = {"patients": dataset.notes["patient_id"].nunique(), "visits": len(dataset.notes)}
    metrics = {
        "simulated": dataset.simulated,
        "cohort": {**size, "readmitted": dataset.labels.sum()},
        "horizon_days": dataset.rules.horizon_days,
        "settings": dataclasses.asdict(search.settings),
        "comparison": comparison,
    }
    files.write_json(folder / "metrics.json", metrics | more)
