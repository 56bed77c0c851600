"""Our Doctor AI and RETAIN against PyHealth's RNN and RETAIN, in next visits learned a second.

Both sides learn the next visit's groups from the same simulated training patients, with the same widths,
cores and batch size. Ours are timed over whole epochs with batch building, and without compiling. PyHealth
takes each prefix of a history as a sample, and an epoch of long histories would take it hours, so it is timed
on a random sample of batches that are built beforehand.

PyHealth 2.1 needs Python 3.12 and an environment of its own: pip install 'pyhealth==2.1.*'

python -m benchmarks.pyhealth_peer --pyhealth_python=/path/to/its/bin/python
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from absl import flags

from medcas_jax import runtime
from medcas_jax.commands import cli
from medcas_jax.errors import UserError
from medcas_jax.inputs import encoding
from medcas_jax.methods import registry
from medcas_jax.methods.contract import Problem
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules
from medcas_jax.records.splits import split_patients
from medcas_jax.simulation.hospital import simulate_hospital

MODELS = ("doctor-ai", "retain")
# PyHealth pads a batch to its longest history and the fullest visit: 128 of the long ones take over 5 GB.
BATCH_VISITS = {"mimic": 128, "hf": 32, "cl": 32}


def our_speed(
    problem: Problem, model: str, dim: int, batch_visits: int, seconds: float
) -> tuple[float, float]:
    """Trains for whole epochs until `seconds` have passed. Returns next visits a second, and a batch.

    A history is never cut, so one that is longer than `batch_visits` makes its batch larger.
    """
    patients = len(np.unique(problem.cohort.stays["patient"].to_numpy()[problem.train_rows]))
    batch_patients = max(1, round(batch_visits * patients / len(problem.train_rows)))
    settings = {"network": {"dim": dim}, "training": {"batch_patients": batch_patients}}
    course, state, _ = registry.get_method(model, "paper", settings).prepare(problem)
    for lot in {lot.shape: lot for lot in course.lots(0)}.values():
        state = jax.block_until_ready(course.step(lot, state))
    epochs, started = 0, time.perf_counter()
    while not epochs or time.perf_counter() - started < seconds:
        for lot in course.lots(epochs):
            state = course.step(lot, state)
        jax.block_until_ready(state)
        epochs += 1
    size = len(problem.train_rows)
    return epochs * size / (time.perf_counter() - started), size / len(course.lots(0))


def their_speed(
    problem: Problem, model: str, dim: int, batch_visits: int, seconds: float, python: str
) -> dict:
    """Runs `pyhealth_side.py`, and returns its `speed` and how many `batches` it timed."""
    visits, vocabulary = encoding.encode(problem.cohort, problem.vocabulary), problem.vocabulary
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "visits.npz")
        np.savez(
            path,
            codes=visits.codes.indices,
            starts=visits.codes.indptr,
            position=visits.position,
            groups=np.unpackbits(visits.groups, axis=1, count=vocabulary.num_targets),
            rows=problem.train_rows,
        )
        script = Path(__file__).with_name("pyhealth_side.py")
        arguments = map(str, (python, "-I", script, path, model, dim, batch_visits, seconds))
        done = subprocess.run(list(arguments), capture_output=True, text=True, check=False)
    if done.returncode:
        raise UserError(f"PyHealth failed under {python}: {done.stderr.strip().rpartition(chr(10))[2]}")
    return json.loads(done.stdout.splitlines()[-1])


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("pyhealth_python", None, "Without it, only ours are timed.", flag_values=values)
    flags.DEFINE_list("shapes", ["mimic", "hf"], "Of mimic, hf and cl.", flag_values=values)
    flags.DEFINE_list("models", list(MODELS), "Which of ours, each with its peer.", flag_values=values)
    flags.DEFINE_integer("num_patients", None, "Default: the shape's own.", 100, flag_values=values)
    flags.DEFINE_integer("dim", 128, "Of the embeddings and the recurrent states.", 1, flag_values=values)
    flags.DEFINE_integer(
        "batch", None, "Next visits in a batch. Default: by the shape.", 1, flag_values=values
    )
    flags.DEFINE_float("seconds", 8.0, "The least time for each side.", 0, flag_values=values)


def benchmark_from_flags(values: flags.FlagValues) -> None:
    if unknown := (set(values.shapes) - set(BATCH_VISITS)) | (set(values.models) - set(MODELS)):
        raise UserError(f"Unknown name {min(unknown)!r}. Choose from {', '.join([*BATCH_VISITS, *MODELS])}.")
    runtime.keep_freed_memory()
    runtime.cache_compilations()
    for shape in values.shapes:
        cohort = load_cohort(simulate_hospital(values.num_patients, shape), rules=CohortRules("paper"))
        problem = Problem.of(cohort, split_patients(cohort), 0)
        has_next = cohort.stays["next_stay"].to_numpy()[problem.train_rows] >= 0
        problem = problem._replace(train_rows=problem.train_rows[has_next])
        batch = values.batch or BATCH_VISITS[shape]
        print(f"{shape}: {len(problem.train_rows):,} simulated next visits, {batch} asked for in a batch")
        for model in values.models:
            job = (problem, model, values.dim, batch, values.seconds)
            ours, mean_batch = our_speed(*job)
            line = f"  {model}: {ours:,.0f} a second, in batches of {mean_batch:.0f} on average"
            if values.pyhealth_python:
                theirs = their_speed(*job, values.pyhealth_python)
                line += f"; PyHealth {theirs['speed']:,.0f} on {theirs['batches']} random batches"
                line += f"; {ours / theirs['speed']:.1f} times"
            print(line, flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, benchmark_from_flags, argv)


if __name__ == "__main__":
    sys.exit(main())
