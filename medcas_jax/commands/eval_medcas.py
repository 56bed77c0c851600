"""Scores a saved model: on its own held-out patients, or on the patients of other data that it did not
learn from. For another site it reports unseen codes and calibration drift, and can recalibrate.

  eval_medcas --run=runs/first
  eval_medcas --run=runs/first --data=other_site.csv --recalibrate --out=runs/other_site
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from medcas_jax import cli
from medcas_jax.commands import data_flags, device_flags, run_flags
from medcas_jax.errors import UserError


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
    folder = run_flags.run_folder(values)
    if values.out and Path(values.out).expanduser().resolve() == folder:
        raise UserError(f"--out would replace the run in {values.run}. Choose another folder.")
    device_flags.start_jax(values)
    from medcas_jax import output, runs
    from medcas_jax.inputs.stays import odd_cells
    from medcas_jax.prediction import assessment, reading
    from medcas_jax.records.locations import input_paths, lasting_options

    run, options, origin = runs.load_run(values.run), run_flags.reading_options(values), {}
    names = [*output.RUN, *output.SCORES] if values.recalibrate else output.SCORES
    destination = device_flags.shared_destination(values, names, input_paths(run.origin.get("options", {})))
    if data_flags.has_data_flags(values):
        sample = assessment.sample_of(run, reading.read_cohort(run, **options), values.same_ids)
        origin = {"options": lasting_options(options)}
    else:
        sample = assessment.own_sample(run, **options)
    job = {
        "run": [run.name, run.seed, run.origin["fingerprint"]],
        "data": [sample.cohort.fingerprint, len(sample.rows)],
        "recalibrate": values.recalibrate,
    }
    with device_flags.shared_output(destination, "eval_medcas", job) as out:
        found = assessment.assess(run, sample, values.recalibrate, origin)
        if out is None:
            return
        table = found.write(out.results, with_run=values.recalibrate)
    notes = [*found.notes, *odd_cells(run.inputs, sample.cohort)]
    if sample.split is None:
        notes = [*reading.unseen_codes(run, sample.cohort), *assessment.drift(found), *notes]
    print("\n".join([table, *([""] if notes else []), *notes, ""]))
    if values.recalibrate:
        print(f"Run:    {out.folder}")
    print(f"Report: {out.folder / 'report.html'}")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, evaluate_from_flags, argv)
