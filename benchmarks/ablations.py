"""The paper's five ablations, under the default and under the paper's preset, over five seeds.

python -m benchmarks.ablations --presets=default,paper --data=../shared/data

Each figure is an ablation's loss on test patients less the whole network's, in thousandths of a nat a
discharge, with the standard error over seeds. Above zero, the idea helps. The default is scored without its
wide path, which no ablation touches. Under the paper's preset the loss on groups is its Eq. 8.
"""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from absl import flags

from benchmarks.hospitals.patients import draw_hospital
from medcas_jax import runtime
from medcas_jax.commands import cli
from medcas_jax.comparison.findings import is_ablation
from medcas_jax.methods import registry
from medcas_jax.methods.contract import Problem, split_rows
from medcas_jax.model import point_process
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import Split
from medcas_jax.records.weights import stay_weights

_HOSPITALS = {"with cascades": 6, "without": 4}  # Seeds that drew about as many groups.
_SPLIT, _PAPER_EPOCHS = (3000, 500, 4000), 30
_MODELS = ["medcas", *filter(is_ablation, registry.METHODS)]


def cohorts(data: Path, preset: str) -> dict[str, Cohort]:
    hospitals = {name: draw_hospital(seed, sum(_SPLIT)) for name, seed in _HOSPITALS.items()}
    found = {name: load_cohort(one.records, preset=preset) for name, one in hospitals.items()}
    visits = pd.read_csv(data / "diabetes130" / "visits.csv.gz", dtype=str)
    stays = visits.groupby("patient_id")["visit_id"].nunique()
    returned = stays[stays > 1].sample(sum(_SPLIT), random_state=0).index
    return found | {"diabetes130": load_cohort(visits[visits["patient_id"].isin(returned)], preset=preset)}


def losses(cohort: Cohort, preset: str, seeds: int) -> np.ndarray:
    """(models, seeds, 2) losses on groups and on the wait."""
    patients = cohort.stays["patient"].max() + 1
    place = np.random.default_rng(0).permutation(patients) * sum(_SPLIT) / patients
    split = np.array(list(Split))[np.searchsorted(np.cumsum(_SPLIT), place, side="right")]
    problem, rows = Problem.of(cohort, split, 0), split_rows(cohort, split, Split.TEST)
    stays = problem.encoded()
    rows = rows[stays.has_wait[rows]]
    weights, has_next = stay_weights(cohort)[rows], stays.next_stay[rows] >= 0
    happened = np.unpackbits(
        stays.groups[stays.next_stay[rows]], axis=1, count=problem.vocabulary.num_targets
    )
    settings = {"training": {"epochs": _PAPER_EPOCHS}} if preset == "paper" else {"wide": False}
    wait_loss = jax.jit(jax.vmap(point_process.negative_log_likelihood))

    def scored(name: str, seed: int) -> list[float]:
        method = registry.get_method(name, preset, settings)
        params = method.fit(problem._replace(seed=seed)).params
        outputs = method.outputs(params, problem.vocabulary, cohort, rows, (), stays)
        chances = np.where(happened, outputs.group_probs, 1 - outputs.group_probs).clip(1e-7)
        on_wait = wait_loss(outputs.hazard, stays.log_days[rows], stays.cause[rows])
        return [
            np.average(-np.log(chances).sum(axis=1), 0, weights * has_next),
            np.average(on_wait, 0, weights),
        ]

    return np.array([[scored(name, seed) for seed in range(seeds)] for name in _MODELS])


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("data", "../shared/data", "The folder that holds diabetes130.", flag_values=values)
    flags.DEFINE_list("presets", ["default", "paper"], "Which presets.", flag_values=values)
    flags.DEFINE_integer("seeds", 5, "Trainings of each model.", 2, flag_values=values)


def benchmark_from_flags(values: flags.FlagValues) -> None:
    runtime.keep_freed_memory()
    runtime.cache_compilations()
    logging.disable(logging.WARNING)
    for preset in values.presets:
        for name, cohort in cohorts(Path(values.data), preset).items():
            found = 1000 * losses(cohort, preset, values.seeds)
            changes = found[1:] - found[0]
            means, errors = changes.mean(axis=1), changes.std(axis=1, ddof=1) / np.sqrt(values.seeds)
            for head, outcome in enumerate(("groups",) if name == "diabetes130" else ("groups", "wait")):
                cells = (f"{m:+.1f} ± {e:.1f}" for m, e in zip(means[:, head], errors[:, head], strict=True))
                print(preset, name, outcome, f"{found[0, :, head].mean():.0f}", *cells, sep=" | ", flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, benchmark_from_flags, argv)


if __name__ == "__main__":
    sys.exit(main())
