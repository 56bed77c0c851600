"""Scores a saved model on discharges that it did not learn from: its own held-out ones, those of a later
extract since its data ended, or another site's. It can recalibrate the model on them.

  eval_medcas --run=runs/first
  eval_medcas --run=runs/first --data=later.csv --since=2024-01-01
  eval_medcas --run=runs/first --data=other_site.csv --recalibrate --out=runs/other_site
"""

from collections.abc import Sequence
from typing import Any

from absl import flags

from medcas_jax.commands import cli, run_flags
from medcas_jax.errors import UserError

_NARROWING = ("index_diagnoses", "principal_diagnoses", "against")


def define_flags(values: flags.FlagValues) -> None:
    cli.define_output_flags(values, "the scores and the report")
    flags.DEFINE_bool(
        "recalibrate", False, "Make --out a run whose risks are corrected for this data.", flag_values=values
    )
    flags.DEFINE_bool(
        "same_ids",
        None,
        "Whether a patient id means the same person as in training. Default: if they have stays in common.",
        flag_values=values,
    )
    for name, text in {
        "since": "The first day of discharge to score. Default: where the run's data ended.",
        "until": "The last day of discharge to score.",
        "against": "Another run, to score beside this one on the discharges that neither learned from.",
    }.items():
        flags.DEFINE_string(name, None, text, flag_values=values)
    for name, text in {
        "index_diagnoses": "Score only stays with one of these groups or code prefixes: dx:108,I50.",
        "principal_diagnoses": "As --index_diagnoses, on the first-listed diagnosis alone.",
    }.items():
        flags.DEFINE_list(name, [], text, flag_values=values)
    run_flags.define_run_flags(values)


def evaluate_from_flags(values: flags.FlagValues) -> None:
    model, options = run_flags.model_from_flags(values), run_flags.reading_options(values)
    options |= {"same_ids": values.same_ids, "out": values.out or True, "overwrite": values.overwrite}
    options |= {"since": values.since, "until": values.until}
    narrowing: dict[str, Any] = {name: values[name].value for name in _NARROWING if values[name].value}
    if values.recalibrate:
        if narrowing:
            raise UserError(
                f"--recalibrate uses every discharge, and one run. Drop --{next(iter(narrowing))}."
            )
        corrected = model.recalibrate(**options)
        summary, folder = corrected.summary, corrected.folder
    else:
        about = model.evaluate(**options | narrowing).attrs
        summary, folder = about.get("summary"), about.get("folder")
    if folder:
        run = f"Run:    {folder}\n" * values.recalibrate
        print(f"{summary}\n\n{run}Report: {folder / 'report.html'}")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, evaluate_from_flags, argv)
