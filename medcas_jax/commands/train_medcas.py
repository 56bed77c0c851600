"""Trains a model of when each discharged patient will be back and with what, and scores it on held-out
patients. With no data it runs on a simulated hospital.

  train_medcas --data=visits.csv --out=runs/first
  train_medcas --dataset=mimic --data=path/to/mimic
"""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from absl import flags

from medcas_jax import cli
from medcas_jax.commands import data_flags, device_flags

_log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    cli.define_output_flags(values, "the run")
    flags.DEFINE_string("model", "medcas", "MEDCAS, an ablation or a baseline, by name.", flag_values=values)
    define_training_flags(values)
    data_flags.define_data_flags(values)
    data_flags.define_rule_flags(values)
    device_flags.define_device_flags(values)


def define_training_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_enum(
        "preset",
        "default",
        ["default", "paper"],
        "paper: the published model and protocol.",
        flag_values=values,
    )
    flags.DEFINE_integer("seed", 0, "Of the split and the training.", 0, 2**31 - 1, flag_values=values)
    flags.DEFINE_integer("epochs", None, "Default: set by the data's size.", 1, flag_values=values)
    flags.DEFINE_integer("batch_patients", None, "Default: set by the data's size.", 1, flag_values=values)
    flags.DEFINE_float("learning_rate", None, "Default: the preset's.", 0, flag_values=values)


def training_from_flags(values: flags.FlagValues) -> dict[str, Any]:
    """The fields of `Training` that the user set."""
    given = {name: values[name].value for name in ("epochs", "batch_patients", "learning_rate")}
    return {name: value for name, value in given.items() if value is not None}


def train_from_flags(values: flags.FlagValues) -> None:
    device_flags.start_jax(values)
    from medcas_jax import methods, output, runs, scoring
    from medcas_jax.method import split_rows
    from medcas_jax.records.locations import lasting_options
    from medcas_jax.records.splits import Split, split_cohort

    method = methods.with_training(
        methods.get_method(values.model, values.preset), training_from_flags(values)
    )
    destination = device_flags.shared_destination(values, [*output.RUN, *output.SCORES])
    cohort = data_flags.cohort_from_flags(values, data_flags.rules_from_flags(values, values.preset))
    cohort, split = split_cohort(cohort, values.seed, values.split_date)
    job = {
        "data": [cohort.fingerprint, dataclasses.asdict(cohort.rules)],
        "settings": [values.model, dataclasses.asdict(method)],
        "seed": values.seed,
    }
    origin = {"options": lasting_options(data_flags.data_options(values)), "split_date": values.split_date}
    with device_flags.shared_output(destination, "train_medcas", job) as out:
        _log.info(
            "Training %s on %s stays of %s patients.",
            values.model,
            f"{len(cohort.stays):,}",
            f"{len(split):,}",
        )
        run = runs.fit_run(
            values.model, method, cohort, split, values.seed, out and out.scratch / "training", origin
        )
        forecasts = scoring.forecast_with_references(run, cohort, split_rows(cohort, split, Split.TEST))
        if out is None:
            return
        runs.write_run(run, out.results)
        table = scoring.write_scores(out.results, run, cohort, forecasts, split)
    print(f"{table}\n\nRun:    {out.folder}\nReport: {out.folder / 'report.html'}")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, train_from_flags, argv)
