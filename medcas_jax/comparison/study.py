"""Carries out a plan, and gathers what it found."""

import contextlib
import functools
import logging
from collections.abc import Sequence
from pathlib import Path

import jax
import joblib
from tqdm import tqdm

from medcas_jax.comparison.findings import MAIN, ComparisonFindings
from medcas_jax.comparison.fitting import Bench
from medcas_jax.comparison.plan import Entry, Plan
from medcas_jax.errors import UserError
from medcas_jax.records.splits import Division
from medcas_jax.storage import workers

_log = logging.getLogger(__name__)

_MOST_WORKERS = 8  # Each holds the cohort and its own compiled programs.
_MODULES = ("medcas_jax.comparison.fitting", "orbax.checkpoint", "xgboost")


def compare(division: Division, plan: Plan, scratch: Path, jobs: int | None = None) -> ComparisonFindings:
    """Trains and scores everything in the plan. What `scratch` holds from an earlier try is not done again.

    Args:
        division: What is learned from, and what is tested.
        plan: What to compare.
        scratch: Where finished work is kept. It must be empty, or be that of the same comparison.
        jobs: How many methods to fit at once; by default one a core. It does not change the results. With an
            accelerator there is one at a time.

    Raises:
        UserError: If every method fails.
    """
    bench = Bench(division, plan, scratch)
    left = [entry for entry in plan.entries if bench.result(entry.name) is None]
    if len(left) < len(plan.entries):
        _log.info("Resuming: %d of %d are finished.", len(plan.entries) - len(left), len(plan.entries))
    count = (jobs or min(joblib.cpu_count(), _MOST_WORKERS)) if jax.default_backend() == "cpu" else 1
    failures = _fit(bench, left, count)
    results = {entry.name: result for entry in plan.entries if (result := bench.result(entry.name))}
    failures = {entry.name: failures[entry.name] for entry in plan.entries if entry.name not in results}
    if not any(name in results for name in plan.models):
        raise UserError(f"No method could be fitted. {plan.models[0]}: {failures[plan.models[0]]}")
    sweeps: dict[str, dict[float, str]] = {}
    settings = plan.describe()["settings"]
    for entry in plan.entries:
        if entry.sweep:
            setting, value = entry.sweep
            sweeps.setdefault(setting, {settings[MAIN]["network"][setting]: MAIN})[value] = entry.name
    sweeps = {setting: dict(sorted(points.items())) for setting, points in sweeps.items()}
    return ComparisonFindings(division, plan.models, results, failures, sweeps, settings, plan.seeds)


def _fit(bench: Bench, entries: Sequence[Entry], count: int) -> dict[str, str]:
    """Finishes the entries on `count` workers, and returns why any failed."""
    groups: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=_urgency):
        # One pass of MEDCAS gives the embeddings for all of a learner's regressions.
        groups.setdefault(entry.name.partition(":")[0] if entry.needs_main else entry.name, []).append(entry)
    jobs = [
        workers.Job(name, functools.partial(bench.run, group), MAIN if group[0].needs_main else None)
        for name, group in groups.items()
    ]
    failures: dict[str, str] = {}
    bar = tqdm(desc="Comparing", total=len(entries), unit="method", leave=False, disable=None)
    with bar, contextlib.closing(workers.run_jobs(jobs, count, _MODULES)) as answers:
        for job, answer in answers:
            if isinstance(answer, workers.Crash):
                reason = f"Its process ended twice with code {answer.exit_code}, perhaps for lack of memory."
                answer = {entry.name: reason for entry in groups[job.name]}
            failures |= answer
            with tqdm.external_write_mode():
                for entry in groups[job.name]:
                    _log.info(
                        "%s %s.", "Could not finish" if entry.name in answer else "Finished", entry.name
                    )
            bar.update(len(groups[job.name]))
    return failures


def _urgency(entry: Entry) -> tuple[bool, ...]:
    """MEDCAS first, since others wait for it; then the slow methods, so that the workers end together."""
    return entry.name != MAIN, not entry.name.startswith("counts"), not hasattr(entry.method, "training")
