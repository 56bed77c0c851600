"""Compares MEDCAS with its baselines and ablations on one split, and writes the paper's tables and figures.
With no data it runs on a simulated hospital.

  compare_medcas --data=visits.csv --out=runs/comparison
  compare_medcas --models=medcas,retain,repeat --trials=1
"""

from collections.abc import Sequence

from absl import flags

import medcas_jax
from medcas_jax import runtime
from medcas_jax.commands import cli, data_flags, train_medcas


def define_flags(values: flags.FlagValues) -> None:
    cli.define_output_flags(values, "the results")
    flags.DEFINE_list("models", [], "Models by name. Default: those of --study.", flag_values=values)
    flags.DEFINE_list(
        "study",
        [],
        "Any of baselines (or its halves, codes and time), ablations, cold_start, sweeps (or any of alpha, "
        "beta, marker_dim and time_dim), and all. A bare --study means all. Default: baselines,ablations.",
        flag_values=values,
        boolean=True,
    )
    flags.DEFINE_integer(
        "trials",
        None,
        "Settings that each method tries, up to 9; 1 for no tuning. Default: 5.",
        1,
        flag_values=values,
    )
    flags.DEFINE_integer("seeds", 1, "How often each network is trained.", 1, 100, flag_values=values)
    flags.DEFINE_integer(
        "jobs", None, "Methods fitted at once. Default: one a core, up to 8.", 1, flag_values=values
    )
    train_medcas.define_training_flags(values)
    data_flags.define_data_flags(values)
    data_flags.define_rule_flags(values)


def compare_from_flags(values: flags.FlagValues) -> None:
    runtime.keep_freed_memory()
    given = cli.given(values, "models", "trials", "seeds", "jobs")
    study = ["all" if name == "true" else name for name in values.study]
    found = medcas_jax.compare(
        study=study, out=values.out or True, **given, **train_medcas.training_options(values)
    )
    summary, folder = found.attrs["summary"], found.attrs["folder"]
    print(f"{summary}\n\nResults: {folder / 'results.csv'}\nReport:  {folder / 'report.html'}")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, compare_from_flags, argv)
