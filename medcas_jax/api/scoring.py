"""Scoring a model on the discharges that were asked for, and writing its scores and report."""

import dataclasses
import logging
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from medcas_jax.api import outputs
from medcas_jax.errors import UserError
from medcas_jax.evaluation import results
from medcas_jax.evaluation.findings import AGAINST, RunFindings
from medcas_jax.evaluation.scores import Scores
from medcas_jax.records.loading import Data
from medcas_jax.records.locations import input_paths, origin_of
from medcas_jax.records.schema import Cohort
from medcas_jax.runs import assessment, reading, samples, saving
from medcas_jax.runs.assessment import Assessment
from medcas_jax.runs.checkup import check_up
from medcas_jax.runs.run import Run
from medcas_jax.runs.window import Window
from medcas_jax.storage import output
from medcas_jax.storage.output import Out

_log = logging.getLogger(__name__)


class Asked(NamedTuple):
    """Whom to score, by the arguments of `Model.evaluate`."""

    data: Data | None
    same_ids: bool | None
    window: Window
    options: dict[str, Any]

    @property
    def names_data(self) -> bool:
        return self.data is not None or self.options.get("dataset") is not None


class Held(NamedTuple):
    """A run, with its folder if it has one, and its own records if it was made in this process."""

    run: Run
    folder: Path | None
    cohort: Cohort | None

    def inputs(self, data: Data | None, options: dict[str, Any]) -> list[Path]:
        """The files that using it on this data reads, which no output may replace."""
        own = [self.folder / name for name in output.RUN] if self.folder else []
        return [*filter(Path.exists, own), *input_paths({"data": data, **options})]

    def sample(self, asked: Asked) -> samples.Sample:
        run, (data, same_ids, window, options) = self.run, asked
        if not asked.names_data:
            if self.cohort is None:
                return samples.own_sample(run, window, **options)
            # Any changes in it were allowed when the model was made.
            data, options = self.cohort, {"allow_changes": reading.changeable(run), **options}
        return samples.sample_of(run, reading.read_cohort(run, data, **options), same_ids, window)


class Assessed(NamedTuple):
    """An assessment and its scores, and if they were written, where, with a table for the terminal."""

    assessment: Assessment
    findings: RunFindings
    folder: Path | None
    summary: str | None


def evaluate(held: Held, asked: Asked, other: Held | None, out: Out, overwrite: bool) -> pd.DataFrame:
    """What `Model.evaluate` returns."""
    found, findings, folder, summary = assess(held, asked, out, overwrite, other=other)
    own = findings.scores[findings.model]
    scores = _as_table(own)
    if other:
        theirs = findings.scores[AGAINST]
        scores[AGAINST] = _as_table(theirs)["estimate"]
        scores[["difference", "difference_low", "difference_high"]] = _as_table(own - theirs)
    scores.attrs |= results.of_inputs(findings) | ({"folder": folder, "summary": summary} if folder else {})
    if monitoring := check_up(found):
        scores.attrs |= {"verdict": monitoring.verdict.action, "monitoring": monitoring.as_json()}
    return scores


def assess(
    held: Held, asked: Asked, out: Out, overwrite: bool, recalibrate: bool = False, other: Held | None = None
) -> Assessed:
    """Scores a run, perhaps recalibrated or beside another, and writes to `out` if that names a folder."""
    run, summary = held.run, None
    inputs = input_paths(run.origin.get("options", {}))
    for one in filter(None, (held, other)):
        assessment.require_same_outcome(run, one.run)
        inputs += one.inputs(asked.data, asked.options)
        if (
            one.folder
            and isinstance(out, str | Path)
            and Path(out).expanduser().resolve() == one.folder.resolve()
        ):
            raise UserError(f"--out would replace the run in {one.folder}. Choose another folder.")
    destination = output.destination(out, [*output.SCORES, *output.RUN * recalibrate], inputs, overwrite)
    outputs.check(destination)
    sample, rival = held.sample(asked), None
    if other:
        read = (
            {"data": asked.data} if asked.names_data else run.origin.get("options", {"data": sample.cohort})
        )
        cohort = reading.read_cohort(other.run, **{**read, **asked.options})
        theirs = samples.sample_of(other.run, cohort, asked.same_ids, asked.window)
        sample, theirs = samples.in_common(sample, theirs)
        rival = assessment.assess(other.run, theirs)
    job = {
        "run": [run.name, run.seed, run.origin["fingerprint"]],
        "data": [sample.cohort.fingerprint, len(sample.rows), sample.window.describe()],
        "recalibrate": recalibrate,
    }
    with outputs.claim(destination, "eval_medcas", job) as written:
        origin = origin_of(asked.data, asked.options) if asked.names_data else {}
        found = assessment.assess(run, sample, recalibrate, origin)
        found = assessment.beside(found, rival) if rival else found
        findings = found.findings()
        if written:
            parts = (
                write_assessment(written.results, found, findings, recalibrate),
                "\n".join(found.remarks()),
            )
            summary = "\n\n".join(part for part in parts if part)
    for note in () if destination else found.remarks(with_drift=False):
        _log.warning(note)
    return Assessed(found, findings, written and written.folder, summary)


def save(held: Held, folder: str | Path, overwrite: bool) -> Path:
    """Writes the run, with its scores and report if its records are at hand."""
    run = held.run
    job = {"data": run.origin["fingerprint"], "settings": [run.name, dataclasses.asdict(run.method)]}
    names = output.RUN if held.cohort is None else (*output.RUN, *output.SCORES)
    inputs = input_paths(run.origin.get("options", {}))
    with output.output_folder(output.Destination(folder, names, inputs, overwrite), "save", job) as out:
        if held.cohort is None:
            saving.write_run(run, out.results)
        else:
            found = assessment.assess(run, held.sample(Asked(None, None, Window(), {})))
            write_assessment(out.results, found, found.findings(), with_run=True)
    return out.folder


def write_assessment(folder: Path, found: Assessment, findings: RunFindings, with_run: bool) -> str:
    """Writes `metrics.json`, `report.html` and if asked the run. Returns a short table for the terminal."""
    from medcas_jax.report.run.assembly import write_report  # Spares those who only score from matplotlib.

    monitoring = check_up(found)
    if with_run:
        saving.write_run(found.run, folder)
    results.write_metrics(folder / "metrics.json", findings, monitoring)
    write_report(folder / "report.html", findings, found.sample.split, monitoring)
    return results.summary(findings) + (f"\n\n{monitoring.summary()}" if monitoring else "")


def _as_table(scores: Scores) -> pd.DataFrame:
    return pd.DataFrame(list(scores.intervals.values()), pd.Index(scores.intervals, name="metric"))
