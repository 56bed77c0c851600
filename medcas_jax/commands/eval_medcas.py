"""Scores a saved model: on its own held-out patients, or on the patients of other data that it did not
learn from. For another site it reports unseen codes and calibration drift, and can recalibrate.

  eval_medcas --run=runs/first
  eval_medcas --run=runs/first --data=other_site.csv --recalibrate --out=runs/other_site
"""

from collections.abc import Sequence

from absl import flags

from medcas_jax.commands import cli, run_flags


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
    run_flags.define_run_flags(values)


def evaluate_from_flags(values: flags.FlagValues) -> None:
    model, options = run_flags.model_from_flags(values), run_flags.reading_options(values)
    options |= {"same_ids": values.same_ids, "out": values.out or True, "overwrite": values.overwrite}
    if values.recalibrate:
        corrected = model.recalibrate(**options)
        summary, folder = corrected.summary, corrected.folder
    else:
        about = model.evaluate(**options).attrs
        summary, folder = about.get("summary"), about.get("folder")
    if folder:
        run = f"Run:    {folder}\n" * values.recalibrate
        print(f"{summary}\n\n{run}Report: {folder / 'report.html'}")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, evaluate_from_flags, argv)
