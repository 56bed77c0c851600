"""How close the default comes to the truth on random hospitals, beside a good analyst's models.

python -m benchmarks.accuracy                         # The 30 hospitals that are reported.
python -m benchmarks.accuracy --first=0 --count=24    # Those that the model was developed on.
python -m benchmarks.accuracy --whole_record --first=3000 --count=10

The figure is the log loss above the best possible, in nats a discharge. It is the mean divergence from the
true probabilities, so it has none of the noise of which outcomes happened.
"""

import dataclasses
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from absl import flags
from scipy import special

from benchmarks import analyst
from benchmarks.hospitals.laws import draw_laws
from benchmarks.hospitals.patients import TIMES_DAYS, Truth, draw_hospital
from medcas_jax import runtime
from medcas_jax.commands import cli
from medcas_jax.forecast import Forecast
from medcas_jax.methods import registry
from medcas_jax.methods.contract import Problem, split_rows
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import Split
from medcas_jax.records.weights import stay_weights

OUTCOMES = ["groups", "30d", "180d"]
_TEST_PATIENTS = 2500  # In place of the usual 15%, so that a small hospital's figures are as exact.
_LEAST_PROB, _UNKNOWN_GROUP = 1e-7, 1e-4


def truth_for(truth: Truth, cohort: Cohort, rows: np.ndarray) -> Truth:
    """Returns the truth at `rows` of the cohort's stays, in that order."""
    wanted = pd.MultiIndex.from_frame(cohort.stays.iloc[rows][["patient_id", "visit_id"]])
    index = pd.MultiIndex.from_frame(truth.ids).get_indexer(wanted)
    if (index < 0).any():
        raise ValueError("These rows are not all live discharges of this hospital.")
    return Truth(truth.ids.iloc[index], truth.group_names, *(part[index] for part in truth[2:]))


def excess_log_loss(truth: Truth, cohort: Cohort, forecast: Forecast) -> dict[str, float]:
    """The mean divergence for each of `OUTCOMES`. The forecast's times must include 30 and 180 days."""
    truth, weights = truth_for(truth, cohort, forecast.rows), stay_weights(cohort)[forecast.rows]
    named = pd.DataFrame(forecast.group_probs, columns=forecast.group_names)
    probs = named.reindex(columns=truth.group_names, fill_value=_UNKNOWN_GROUP).to_numpy()
    groups = np.average(_divergence(truth.group_probs, probs).sum(axis=1), weights=weights * truth.has_next)
    risks = np.asarray(forecast.readmitted)[:, np.isin(forecast.times_days, TIMES_DAYS)]
    return dict(
        zip(OUTCOMES, [groups, *np.average(_divergence(truth.readmitted, risks), 0, weights)], strict=True)
    )


def _divergence(true: np.ndarray, forecast: np.ndarray) -> np.ndarray:
    true, forecast = (
        np.asarray(true, float).clip(0, 1),
        np.asarray(forecast, float).clip(_LEAST_PROB, 1 - _LEAST_PROB),
    )
    return special.rel_entr(true, forecast) + special.rel_entr(1 - true, 1 - forecast)


def measure(seed: int, whole_record: bool) -> dict[str, Any]:
    """One hospital's size, and the default's share of the better baseline's excess for each outcome."""
    size = draw_laws(seed).num_patients
    split = np.repeat(list(Split), [round(0.75 * size), round(0.1 * size), _TEST_PATIENTS])
    hospital = draw_hospital(seed, len(split), whole_record)
    cohort = load_cohort(hospital.records, covariates=hospital.covariates, events=hospital.events)
    problem, rows = Problem.of(cohort, split, 0), split_rows(cohort, split, Split.TEST)
    method, started = registry.get_method("medcas", "default"), time.process_time()
    ours = method.forecast(method.fit(problem).params, problem.vocabulary, cohort, rows, TIMES_DAYS)
    seconds = round(time.process_time() - started)
    if whole_record:  # Its charts bear on the risks alone, and a model for every group would take hours.
        problem = problem._replace(vocabulary=dataclasses.replace(problem.vocabulary, num_targets=1))
    theirs = (analyst.forecast(learner, problem, rows, TIMES_DAYS) for learner in analyst.LEARNERS.values())
    excess = pd.DataFrame([excess_log_loss(hospital.truth, cohort, one) for one in (ours, *theirs)])
    return {
        "seed": seed,
        "patients": size,
        **(excess.iloc[0] / excess.iloc[1:].min())[OUTCOMES[whole_record:]].round(3),
        "cpu_seconds": seconds,
    }


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("first", 4000, "The seed of the first hospital.", 0, flag_values=values)
    flags.DEFINE_integer("count", 30, "How many hospitals.", 1, flag_values=values)
    flags.DEFINE_bool("whole_record", False, "Whether risks follow events and notes too.", flag_values=values)


def benchmark_from_flags(values: flags.FlagValues) -> None:
    runtime.keep_freed_memory()
    rows = []
    for seed in range(values.first, values.first + values.count):
        rows.append(measure(seed, values.whole_record))
        print("; ".join(f"{name} {value}" for name, value in rows[-1].items()), flush=True)
    print(pd.DataFrame(rows).filter(OUTCOMES).agg(["median", "max"]))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, benchmark_from_flags, argv)


if __name__ == "__main__":
    sys.exit(main())
