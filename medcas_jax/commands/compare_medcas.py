"""Compares MEDCAS with its baselines and ablations on one split, and writes the paper's tables and figures.
With no data it runs on a simulated hospital.

  compare_medcas --data=visits.csv --out=runs/comparison
  compare_medcas --models=medcas,retain,repeat --trials=1
"""

import dataclasses
import logging
from collections.abc import Sequence

from absl import flags

from medcas_jax import cli, runtime
from medcas_jax.commands import data_flags, output_flags, train_medcas

_log = logging.getLogger(__name__)

_TABLES = ("results", "intervals", "cold_start", "tuning", "split", "sweeps", "failures")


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
    runtime.cache_compilations()
    from medcas_jax import output
    from medcas_jax.comparison import study, tuning
    from medcas_jax.comparison.plan import make_plan
    from medcas_jax.records.splits import split_cohort
    from medcas_jax.report.comparison.export import write_comparison

    plan = make_plan(
        values.preset,
        values.models,
        ["all" if name == "true" else name for name in values.study],
        train_medcas.training_from_flags(values),
        values.trials or tuning.DEFAULT_TRIALS,
        range(values.seed, values.seed + values.seeds),
    )
    names = [*(f"{name}.csv" for name in _TABLES), "flow.csv", "tables", "figures", "report.html"]
    destination = output_flags.destination(values, names)
    cohort = data_flags.cohort_from_flags(values, data_flags.rules_from_flags(values, values.preset))
    cohort, split = split_cohort(cohort, values.seed, values.split_date)
    job = {"data": [cohort.fingerprint, dataclasses.asdict(cohort.rules)], **plan.describe()}
    with output.output_folder(destination, "compare_medcas", job) as out:
        _log.info("Comparing on %s stays of %s patients.", f"{len(cohort.stays):,}", f"{len(split):,}")
        table = write_comparison(out.results, study.compare(cohort, split, plan, out.scratch, values.jobs))
    print(f"{table}\n\nResults: {out.folder / 'results.csv'}\nReport:  {out.folder / 'report.html'}")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, compare_from_flags, argv)
