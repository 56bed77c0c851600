"""Tuning, training and scoring entries. Each finished piece is kept on disk, and is never done twice."""

import dataclasses
import functools
import hashlib
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from medcas_jax.comparison import tuning
from medcas_jax.comparison.findings import LENGTH_BINS, MAIN, Result, length_bins
from medcas_jax.comparison.plan import Entry, Plan
from medcas_jax.errors import UserError
from medcas_jax.evaluation import scores
from medcas_jax.evaluation.bootstrap import Resamples
from medcas_jax.evaluation.epochs import Kept
from medcas_jax.forecast import Forecast
from medcas_jax.methods.baselines import regression
from medcas_jax.methods.contract import Params, Problem
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import Division
from medcas_jax.storage import checkpoint


@dataclasses.dataclass(eq=False)
class Bench:
    """One division of a cohort, on which a plan's entries are fitted. Their work is kept under `folder`."""

    division: Division
    plan: Plan
    folder: Path

    @property
    def cohort(self) -> Cohort:
        """The records that are tested on."""
        return self.division.cohort

    def run(self, entries: Sequence[Entry]) -> dict[str, str]:
        """Finishes each entry, and returns why any failed, by name.

        Raises:
            OSError: If work cannot be kept, which is no fault of the method.
        """
        failures = {}
        for entry in entries:
            try:
                if self.result(entry.name) is None:
                    self._finish(entry)
            except OSError:
                raise
            except Exception as error:
                kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
                failures[entry.name] = kind + str(error).partition("\n")[0]
        return failures

    def result(self, name: str) -> Result | None:
        """The named entry's result, if it is finished."""
        kept = _kept(self._place(name, "result"))
        if kept is None:
            return None
        arrays, notes = kept
        return Result(arrays["draws"], notes["metrics"], notes["trials"], notes["chosen"])

    @functools.cached_property
    def _problem(self) -> Problem:
        return Problem.of(self.division.known, self.division.split, self.plan.seeds[0])

    @functools.cached_property
    def _test_rows(self) -> np.ndarray:
        return self.division.test_rows

    @functools.cached_property
    def _resamples(self) -> Resamples:
        return scores.resample_rows(self.cohort, self._test_rows)

    @functools.cached_property
    def _inputs(self) -> dict[int, list[regression.Inputs]]:
        return {}

    def _finish(self, entry: Entry) -> None:
        trials = tuning.trials(entry.method, self.plan.trials)
        if entry.sweep:
            trials = [trials[self._main_choice()]]
        first_seed, *others = self.plan.seeds
        losses: list[float] = []
        errors, best = [], None
        for number, trial in enumerate(trials):
            try:
                params, loss = self._fit(entry, trial.method, number, first_seed)
            except UserError as error:  # Such as a learning rate at which the loss diverges.
                errors.append(error)
                loss = math.inf
            if loss < min(losses, default=math.inf):
                best = number, params
            losses.append(loss)
        if best is None:
            raise errors[0] if errors else UserError("Its loss on validation patients is not a number.")
        chosen, params = best
        method = trials[chosen].method
        by_seed = [self._score(self._forecast(entry, method, params, first_seed))]
        for seed in others if entry.needs_main or hasattr(method, "training") else ():
            params, _ = self._fit(entry, method, chosen, seed)
            by_seed.append(self._score(self._forecast(entry, method, params, seed)))
        tried = [
            {"settings": trial.settings, "validation_loss": loss}
            for trial, loss in zip(trials, losses, strict=True)
            if trial.settings
        ]
        notes = {"metrics": by_seed[0][0], "trials": tried, "chosen": chosen}
        draws = np.stack([draws for _, draws in by_seed])
        checkpoint.save(self._place(entry.name, "result"), {"draws": draws}, notes)

    def _fit(self, entry: Entry, method: Any, trial: int, seed: int) -> tuple[Params, float]:
        """The weights and their validation loss. Only a network's are worth keeping."""
        problem = self._problem._replace(seed=seed)
        if not hasattr(method, "training"):
            shared = self._embeddings(seed)[:2] if entry.needs_main else None
            params, history = method.fit_on(problem, *shared) if shared else method.fit(problem)
            return params, Kept.of(history).loss
        weights, training = (
            self._place(entry.name, f"{kind}-{trial}-{seed}") for kind in ("fit", "training")
        )
        if kept := _kept(weights):
            return kept
        _kept(training)
        params, history = method.fit(problem, training, entry.name)
        loss = Kept.of(history).loss
        checkpoint.save(weights, params, loss)
        return params, loss

    def _forecast(self, entry: Entry, method: Any, params: Params, seed: int) -> Forecast:
        times_days = scores.evaluation_times(self.cohort.rules)
        about = (self._problem.vocabulary, self.cohort, self._test_rows, times_days)
        if entry.needs_main and not entry.sweep:
            return method.forecast_on(params, self._embeddings(seed)[2], *about)
        return method.forecast(params, *about)

    def _embeddings(self, seed: int) -> list[regression.Inputs]:
        """The regressions' training, validation and test inputs, from the comparison's own MEDCAS."""
        if seed not in self._inputs:
            chosen, main = self._main_choice(), next(e for e in self.plan.entries if e.name == MAIN)
            method: Any = tuning.trials(main.method, self.plan.trials)[chosen].method
            weights, _ = self._fit(main, method, chosen, seed)
            gather = functools.partial(regression.gather_inputs, method, weights, self._problem.vocabulary)
            self._inputs[seed] = [
                *gather(self.division.known, regression.learning_rows(self._problem)),
                *gather(self.cohort, [self._test_rows]),
            ]
        return self._inputs[seed]

    def _main_choice(self) -> int:
        main = self.result(MAIN)
        if main is None:
            raise UserError(f"It builds on {MAIN}, which failed.")
        return main.chosen

    def _score(self, forecast: Forecast) -> tuple[list[str], np.ndarray]:
        """The metrics' names, and their draws on all test patients and then on each of the length bins."""
        whole = scores.score_resamples(self.cohort, forecast, self._resamples).draws
        draws = np.full((1 + len(LENGTH_BINS), len(whole), self._resamples.counts.shape[1]), np.nan)
        draws[0] = list(whole.values())
        bins = length_bins(self.cohort, forecast.rows)
        for number in np.unique(bins[bins >= 0]):
            own = bins == number
            # The bins depend on who came back, so a risk within one would mean nothing.
            part = Forecast(
                forecast.rows[own],
                forecast.times_days,
                forecast.group_names,
                group_probs=None if forecast.group_probs is None else forecast.group_probs[own],
                mean_log_days=None if forecast.mean_log_days is None else forecast.mean_log_days[own],
            )
            within = scores.score_resamples(self.cohort, part, self._resamples.subset(own)).draws
            draws[1 + number] = list(within.values())
        return list(whole), draws

    def _place(self, name: str, piece: str) -> Path:
        # Names hold characters that some file systems refuse.
        return self.folder / hashlib.sha256(name.encode()).hexdigest()[:12] / piece


def _kept(folder: Path) -> tuple[Params, Any] | None:
    """What was saved in `folder`, if anything. What is damaged is deleted, and so is done again."""
    if not checkpoint.exists(folder):
        return None
    try:
        return checkpoint.load(folder, "")
    except UserError:
        shutil.rmtree(folder)
        return None
