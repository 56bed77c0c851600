"""How far forecasts are from the truth, on simulated hospitals whose true probabilities are known.

The figure is the expected log loss above the best possible, in nats a discharge, on test patients: the
Kullback-Leibler divergence from the true probabilities, summed over groups for the next visit's groups.

python -m benchmarks.accuracy --simulators=cascade,stages --num_patients=12000
"""

import hashlib
import inspect
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from absl import flags
from scipy import special

import medcas_jax
from benchmarks.simulators import SIMULATORS
from benchmarks.simulators.truth import TIMES_DAYS, Simulation, Truth
from medcas_jax.commands import cli
from medcas_jax.errors import UserError
from medcas_jax.forecast import Forecast
from medcas_jax.methods.baselines import count_features, count_learners, counts
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import Split, split_patients
from medcas_jax.storage import files

BASELINES = ("counts-logistic", "counts-xgboost")
MODELS = [*BASELINES, "medcas"]

_CACHE = Path(__file__).resolve().parents[1] / "runs" / "accuracy"
_LEAST_PROB = 1e-7


def split_rows(cohort: Cohort, seed: int) -> tuple[np.ndarray, ...]:
    """Returns the training, validation and test rows."""
    split = split_patients(cohort, seed)[cohort.stays["patient"].to_numpy()]
    return tuple(np.flatnonzero(cohort.stays["is_row"] & (split == part)) for part in Split)


def truth_for(truth: Truth, cohort: Cohort, rows: np.ndarray) -> Truth:
    """Returns the truth at `rows` of the cohort's stays, in that order."""
    wanted = pd.MultiIndex.from_frame(cohort.stays.iloc[rows][["patient_id", "visit_id"]])
    index = pd.MultiIndex.from_frame(truth.ids).get_indexer(wanted)
    if (index < 0).any():
        raise ValueError("These rows are not all live discharges of this simulation.")
    return Truth(
        truth.ids.iloc[index],
        truth.group_names,
        truth.group_probs[index],
        truth.readmitted[index],
        truth.has_next[index],
    )


def excess_log_loss(truth: Truth, forecast: Forecast) -> dict[str, float]:
    """Returns the mean divergence for `groups`, `30d` and `180d`; NaN for what is not forecast.

    Args:
        truth: At the forecast's rows, from `truth_for`. Groups count only where there is a next stay.
        forecast: Its times must include 30 and 180 days. A group that it lacks counts as nearly impossible.
    """
    excess = dict.fromkeys(["groups", *(f"{days:.0f}d" for days in TIMES_DAYS)], np.nan)
    if forecast.group_probs is not None:
        named = pd.DataFrame(np.asarray(forecast.group_probs)[truth.has_next], columns=forecast.group_names)
        probs = named.reindex(columns=truth.group_names, fill_value=0).to_numpy(float)
        excess["groups"] = float(_divergence(truth.group_probs[truth.has_next], probs).sum(axis=1).mean())
    if forecast.readmitted is not None:
        for days, risk in zip(TIMES_DAYS, truth.readmitted.T, strict=True):
            column = list(forecast.times_days).index(days)
            excess[f"{days:.0f}d"] = float(_divergence(risk, forecast.readmitted[:, column]).mean())
    return excess


def score(model: str, simulation: Simulation, cohort: Cohort, seed: int) -> dict[str, float]:
    """Fits one model and scores it on test patients. A baseline's figures are kept until its code changes."""
    source = "".join(inspect.getsource(module) for module in (counts, count_features, count_learners))
    test = split_rows(cohort, seed)[-1]
    truth = truth_for(simulation.truth, cohort, test)
    digest = hashlib.sha256(f"{source}{cohort.fingerprint}".encode() + test.tobytes()).hexdigest()[:12]
    cached = _CACHE / f"{model}-{digest}.json"
    if model in BASELINES and cached.exists():
        return files.read_json(cached)
    started = time.process_time()
    forecast = medcas_jax.fit(cohort, model=model, seed=seed).forecast(cohort, test, TIMES_DAYS)
    figures = excess_log_loss(truth, forecast) | {"cpu_seconds": round(time.process_time() - started)}
    if model in BASELINES:
        files.write_json(cached, figures)
    return figures


def _divergence(true: np.ndarray, forecast: np.ndarray) -> np.ndarray:
    true, forecast = (
        np.asarray(true, float),
        np.clip(np.asarray(forecast, float), _LEAST_PROB, 1 - _LEAST_PROB),
    )
    return special.rel_entr(true, forecast) + special.rel_entr(1 - true, 1 - forecast)


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_list("simulators", list(SIMULATORS), "Which simulators.", flag_values=values)
    flags.DEFINE_list("models", MODELS, "Which models.", flag_values=values)
    flags.DEFINE_integer("num_patients", 12_000, "Patients in each simulator.", 100, flag_values=values)
    flags.DEFINE_integer("seed", 0, "For the patients, the split and training.", 0, flag_values=values)


def benchmark_from_flags(values: flags.FlagValues) -> None:
    for chosen, known in ((values.simulators, SIMULATORS), (values.models, MODELS)):
        if unknown := sorted(set(chosen) - set(known)):
            raise UserError(f"Unknown name {unknown[0]!r}. Choose from {', '.join(known)}.")
    for name in values.simulators:
        simulation = SIMULATORS[name](values.num_patients, values.seed)
        cohort = load_cohort(simulation.records)
        table = pd.DataFrame(
            {model: score(model, simulation, cohort, values.seed) for model in values.models}
        ).T
        if "medcas" in table.index and len(table) > 1:
            table.loc["medcas / best baseline"] = table.loc["medcas"] / table.drop("medcas").min()
        print(f"\n{name}: {values.num_patients:,} simulated patients, {len(cohort.stays):,} stays")
        print(table.to_string(float_format="{:.4g}".format), flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, benchmark_from_flags, argv)


if __name__ == "__main__":
    sys.exit(main())
