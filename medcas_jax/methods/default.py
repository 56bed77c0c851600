"""The default MEDCAS: the network, blended with a wide path as far as validation patients bear it out."""

import contextlib
import dataclasses
import functools
import importlib
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import threadpoolctl
from scipy import special
from tqdm import tqdm

from medcas_jax.inputs import encoding
from medcas_jax.inputs.encoding import EncodedStays
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.methods.contract import Fitted, Params, Problem
from medcas_jax.methods.neural.network_method import NetworkMethod
from medcas_jax.methods.wide import design
from medcas_jax.methods.wide.fitting import fit_path
from medcas_jax.methods.wide.path import Views, WidePath
from medcas_jax.model.network import Outputs
from medcas_jax.records.schema import Cohort
from medcas_jax.storage import threads

_log = logging.getLogger(__name__)

_WIDE = "wide/"
_PREFIXES = {True: f"{_WIDE}coded/", False: f"{_WIDE}uncoded/"}
_ROWS_AT_ONCE = 8_000
_LEAST_CHANCE = 1e-7


@dataclasses.dataclass(frozen=True)
class DefaultMethod(NetworkMethod):
    """With `wide` off, the network forecasts alone."""

    wide: bool = True
    memory: design.Memory = dataclasses.field(default_factory=design.Memory)

    def fit(self, problem: Problem, scratch: Path | None = None, name: str = "") -> Fitted:
        if not self.wide:
            return super().fit(problem, scratch, name)
        stays = problem.encoded()
        validation = problem.validation_rows[stays.has_wait[problem.validation_rows]]
        with _beside_training(problem, self.memory) as finish:
            params, history = super().fit(problem, scratch, name)
            outputs = super().outputs(params, problem.vocabulary, problem.cohort, validation, (), stays)
            network = Views(_log_rates(outputs), _logits(outputs.group_probs))
            (uncoded, _), (path, trials) = finish()
        shares = np.append([trial.share(trial.pick(network)) for trial in trials], path.shares[-1])
        paths = {True: path._replace(shares=shares), False: uncoded}
        _log.info(
            "%s: the network's share of the blend is %s in readmission, %s in death and %s in groups. "
            "Trees have %s of the rest in readmission.",
            name,
            *(f"{share:.0%}" for share in shares),
        )
        wide = {
            _PREFIXES[coded] + key: values
            for coded, path in paths.items()
            for key, values in path.arrays().items()
        }
        return Fitted(params | wide, history)

    def outputs(
        self,
        params: Params,
        vocabulary: Vocabulary,
        cohort: Cohort,
        rows: np.ndarray,
        internals: Sequence[str] = (),
        visits: EncodedStays | None = None,
        with_groups: bool = True,
    ) -> Any:
        stays = encoding.encode(cohort, vocabulary) if visits is None else visits
        own = {name: values for name, values in params.items() if not name.startswith(_WIDE)}
        outputs = super().outputs(own, vocabulary, cohort, rows, internals, stays, with_groups)
        if not self.wide:
            return outputs
        log_rates, probs = _log_rates(outputs), outputs.group_probs
        is_coded, blocks = np.diff(cohort.codes.indptr)[rows] > 0, vocabulary.feature_blocks()
        paths = {coded: WidePath.restore(params, prefix) for coded, prefix in _PREFIXES.items()}
        principal = np.zeros_like(probs) if with_groups and paths[True].principal is not None else None

        def blend(part: np.ndarray) -> None:
            path = paths[is_coded[part[0]]]
            record = design.read(stays, rows[part], blocks, self.memory, is_coded[part[0]])
            columns = path.design.matrix(record)
            log_rates[part] = path.blend_hazards(columns, log_rates[part])
            if with_groups:
                logits = path.blend_groups(record, columns, _logits(probs[part]))
                probs[part] = special.expit(logits).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
            if principal is not None:
                principal[part] = path.principal_probs(record, columns, probs[part])

        parts = [
            chosen[first : first + _ROWS_AT_ONCE]
            for chosen in (np.flatnonzero(is_coded), np.flatnonzero(~is_coded))
            for first in range(0, len(chosen), _ROWS_AT_ONCE)
        ]
        list(threads.side_by_side(blend, parts))
        slope = np.diff(log_rates) / np.diff(outputs.hazard.knots)[:, None]
        hazard = outputs.hazard._replace(log_rate=log_rates[..., :-1], slope=slope)
        return outputs._replace(hazard=hazard, group_probs=probs, principal_probs=principal)


@contextlib.contextmanager
def _beside_training(problem: Problem, memory: design.Memory) -> Iterator[Callable[[], list]]:
    """Fits both paths, and does the chore, on the cores that the network leaves idle and then on all."""
    importlib.import_module("xgboost")  # Two threads that import one package can each find it half loaded.
    stopped, blas = threading.Event(), threadpoolctl.ThreadpoolController().select(user_api="blas")
    half = max([2, *(library["num_threads"] for library in blas.info())]) // 2

    def advance() -> None:
        if stopped.is_set():
            raise CancelledError

    def fitted(coded: bool) -> tuple:
        return problem.once((memory, coded), lambda: fit_path(problem, memory, coded, advance))

    def chore() -> None:
        advance()
        if problem.chore:
            problem.chore()

    with blas.limit(limits=half), ThreadPoolExecutor(1) as pool:
        jobs = (functools.partial(fitted, True), functools.partial(fitted, False), chore)
        begun = [(job, pool.submit(job)) for job in jobs]

        def finish() -> list:
            """Takes over, from the last, what has not begun, and waits for the rest."""
            steps = tqdm(begun[::-1], "Fitting the wide path", leave=False, disable=None)
            return [job() if future.cancel() else future.result() for job, future in steps][1:]

        try:
            yield finish
        finally:
            stopped.set()


def _log_rates(outputs: Outputs) -> np.ndarray:
    """(N, 2, knots), the last knot included."""
    hazard: Any = outputs.hazard
    last = hazard.log_rate[..., -1:] + hazard.slope[..., -1:] * np.diff(hazard.knots)[:, None, -1:]
    return np.concatenate([hazard.log_rate, last], axis=-1)


def _logits(probs: np.ndarray) -> np.ndarray:
    return special.logit(probs.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))
