"""The default on three open sets of real patients, beside a good analyst's models.

python -m benchmarks.real_data --data=../shared/data

The figure is the log loss that a method saves over constant chances, in nats a discharge, on patients that it
did not learn from. The interval is of the default's gain over the better baseline, from resampling patients.
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from absl import flags

from benchmarks import analyst
from medcas_jax import runtime
from medcas_jax.commands import cli
from medcas_jax.evaluation.bootstrap import interval, resample
from medcas_jax.evaluation.censoring import Waits
from medcas_jax.methods import registry
from medcas_jax.methods.baselines.count_features import named_groups
from medcas_jax.methods.contract import Problem, split_rows
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import Split, split_patients
from medcas_jax.records.weights import stay_weights

_OWN_COLUMNS = ["sent_to", "came_from", "num_lab_procedures", "num_procedures", "num_medications"]
_OWN_COLUMNS += ["number_outpatient", "number_emergency", "number_inpatient", "number_diagnoses"]
# How each is read, the days whose risks are scored (none for the groups), and whether it takes folds.
SETS = {
    "diabetes130": ("visits.csv.gz", {}, [], False),
    "diabetes130-30day": ("visits.csv.gz", {"covariates": _OWN_COLUMNS, "horizon_days": 30}, [30.0], False),
    "colorectal-readmission": ("visits.csv", {}, [30.0, 180.0], True),
}
_FOLDS = 5


def splits(cohort: Cohort, by_folds: bool) -> Iterator[np.ndarray]:
    if not by_folds:
        yield split_patients(cohort)
        return
    place = np.random.default_rng(0).permutation(cohort.stays["patient"].max() + 1)
    for fold in range(_FOLDS):
        yield np.select(
            [place % _FOLDS == fold, place // _FOLDS % 8 == 0], [Split.TEST, Split.VALIDATION], Split.TRAIN
        )


def losses(cohort: Cohort, split: np.ndarray, days: list[float]) -> Iterator[pd.DataFrame]:
    """For each outcome, a row a test discharge: its patient and weight, and each method's log loss."""
    problem, rows = Problem.of(cohort, split, 0), split_rows(cohort, split, Split.TEST)
    vocabulary, times, method = (
        problem.vocabulary,
        np.array(days or [30.0]),
        registry.get_method("medcas", "default"),
    )
    forecasts = {"medcas": method.forecast(method.fit(problem).params, vocabulary, cohort, rows, times)}
    forecasts |= {name: analyst.forecast(one, problem, rows, times) for name, one in analyst.LEARNERS.items()}
    flat = registry.get_method("constant" if days else "frequent", "default")
    forecasts["constant"] = flat.forecast(flat.fit(problem).params, vocabulary, cohort, rows, times)
    following = cohort.stays["next_stay"].to_numpy()[rows]
    for column, time in enumerate(times):
        if days:
            happened, weights = Waits.of(cohort, rows).status_at(time)
            happened, probs = (
                happened[:, None],
                {name: one.readmitted[:, [column]] for name, one in forecasts.items()},
            )
        else:
            happened = named_groups(cohort, vocabulary.target_names)[following].toarray() > 0
            weights = (following >= 0) & (cohort.codes.sum(axis=1)[following] > 0)
            probs = {name: one.group_probs for name, one in forecasts.items()}
        table = {
            name: -np.log(np.where(happened, one, 1 - one).clip(1e-7)).sum(axis=1)
            for name, one in probs.items()
        }
        about = {
            "patient": cohort.stays["patient"].to_numpy()[rows],
            "weight": weights * stay_weights(cohort)[rows],
        }
        yield pd.DataFrame(table | about).assign(outcome=f"{time:g} days" if days else "groups")


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("data", "../shared/data", "The folder that holds the sets.", flag_values=values)
    flags.DEFINE_list("sets", list(SETS), "Which sets.", flag_values=values)


def benchmark_from_flags(values: flags.FlagValues) -> None:
    runtime.keep_freed_memory()
    for name in values.sets:
        file, options, days, by_folds = SETS[name]
        cohort = load_cohort(Path(values.data, name, file), **options)
        table = pd.concat(part for split in splits(cohort, by_folds) for part in losses(cohort, split, days))
        for outcome, own in table.groupby("outcome"):
            resamples, weights = resample(own["patient"].to_numpy()), own["weight"].to_numpy()
            saved = {
                method: resamples.mean((own["constant"] - own[method]).to_numpy(), weights)
                for method in ("medcas", *analyst.LEARNERS)
            }
            best = max(analyst.LEARNERS, key=lambda method: saved[method][0])
            figures = "; ".join(f"{method} {draws[0]:.4f}" for method, draws in saved.items())
            gain = interval(saved["medcas"] - saved[best]).format("+.4f")
            print(
                f"{name}, {outcome}: {figures}; ratio {saved['medcas'][0] / saved[best][0]:.2f}; gain {gain}",
                flush=True,
            )


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, benchmark_from_flags, argv)


if __name__ == "__main__":
    sys.exit(main())
