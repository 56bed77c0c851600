"""Trains a model of when each discharged patient will be back and with what, and scores it on held-out
patients. With no data it runs on a simulated hospital.

  train_medcas --data=visits.csv --out=runs/first
  train_medcas --dataset=mimic --data=path/to/mimic
"""

from collections.abc import Sequence
from typing import Any

from absl import flags

import medcas_jax
from medcas_jax.commands import cli, data_flags, device_flags


def define_flags(values: flags.FlagValues) -> None:
    cli.define_output_flags(values, "the run")
    flags.DEFINE_string("model", "medcas", "MEDCAS, an ablation or a baseline, by name.", flag_values=values)
    flags.DEFINE_integer(
        "folds", None, "Score every patient out of fold, and forecast from all the folds.", flag_values=values
    )
    flags.DEFINE_string("as_of", None, "Use only what was known on this date.", flag_values=values)
    define_training_flags(values)
    data_flags.define_data_flags(values)
    data_flags.define_rule_flags(values)
    device_flags.define_device_flags(values)


def define_training_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("seed", 0, "Of the split and the training.", 0, 2**31 - 1, flag_values=values)
    flags.DEFINE_integer("epochs", None, "Default: set by the data's size.", 1, flag_values=values)
    flags.DEFINE_integer("batch_patients", None, "Default: set by the data's size.", 1, flag_values=values)
    flags.DEFINE_float("learning_rate", None, "Default: the preset's.", 0, flag_values=values)


def training_options(values: flags.FlagValues) -> dict[str, Any]:
    """The flags that `fit` and `compare` share, as their keywords."""
    names = ("seed", "epochs", "batch_patients", "learning_rate", "overwrite")
    return data_flags.cohort_options(values) | {name: values[name].value for name in names}


def train_from_flags(values: flags.FlagValues) -> None:
    device_flags.start_jax(values)
    options = training_options(values) | cli.given(values, "as_of", "folds")
    model = medcas_jax.fit(model=values.model, out=values.out or True, **options)
    if model.folder:
        print(f"{model.summary}\n\nRun:    {model.folder}\nReport: {model.folder / 'report.html'}")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, train_from_flags, argv)
