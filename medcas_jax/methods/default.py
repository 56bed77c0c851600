"""The default MEDCAS: the network, blended with a wide path as far as validation patients bear it out."""

import contextlib
import dataclasses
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

_log = logging.getLogger(__name__)

_WIDE = "wide/"
_PREFIXES = {True: f"{_WIDE}coded/", False: f"{_WIDE}uncoded/"}
_ROWS_AT_ONCE = 20_000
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
            network = _views(
                super().outputs(params, problem.vocabulary, problem.cohort, validation, (), stays)
            )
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
    ) -> Any:
        stays = encoding.encode(cohort, vocabulary) if visits is None else visits
        own = {name: values for name, values in params.items() if not name.startswith(_WIDE)}
        outputs = super().outputs(own, vocabulary, cohort, rows, internals, stays)
        if not self.wide:
            return outputs
        views, is_coded, blocks = (
            _views(outputs),
            np.diff(cohort.codes.indptr)[rows] > 0,
            vocabulary.feature_blocks(),
        )
        paths = {coded: WidePath.restore(params, prefix) for coded, prefix in _PREFIXES.items()}
        principal = None if paths[True].principal is None else np.zeros_like(views.logits)
        for coded, path in paths.items():
            chosen = np.flatnonzero(is_coded == coded)
            for part in (
                chosen[first : first + _ROWS_AT_ONCE] for first in range(0, len(chosen), _ROWS_AT_ONCE)
            ):
                record = design.read(stays, rows[part], blocks, self.memory, coded)
                (views.log_rates[part], views.logits[part]), chances = path.blend(
                    record, Views(*(view[part] for view in views))
                )
                if principal is not None:
                    principal[part] = chances
        slope = np.diff(views.log_rates) / np.diff(outputs.hazard.knots)[:, None]
        return outputs._replace(
            hazard=outputs.hazard._replace(log_rate=views.log_rates[..., :-1], slope=slope),
            group_probs=special.expit(views.logits).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE),
            principal_probs=principal,
        )


@contextlib.contextmanager
def _beside_training(problem: Problem, memory: design.Memory) -> Iterator[Callable[[], list]]:
    """Fits the coded path on half the cores, which the network leaves idle; and at the finish the uncoded."""
    importlib.import_module("xgboost")  # Two threads that import one package can each find it half loaded.
    stopped, blas = threading.Event(), threadpoolctl.ThreadpoolController().select(user_api="blas")
    threads = max([2, *(library["num_threads"] for library in blas.info())]) // 2

    def advance() -> None:
        if stopped.is_set():
            raise CancelledError

    def fitted(coded: bool) -> tuple:
        return problem.once((memory, coded), lambda: fit_path(problem, memory, coded, advance))

    with blas.limit(limits=threads), ThreadPoolExecutor(1) as pool:
        coded = pool.submit(fitted, True)

        def finish() -> list:
            steps = tqdm(
                (lambda: fitted(False), coded.result), "Fitting the wide path", leave=False, disable=None
            )
            return [step() for step in steps]

        try:
            yield finish
        finally:
            stopped.set()


def _views(outputs: Outputs) -> Views:
    hazard: Any = outputs.hazard
    last = hazard.log_rate[..., -1:] + hazard.slope[..., -1:] * np.diff(hazard.knots)[:, None, -1:]
    logits = special.logit(np.clip(np.asarray(outputs.group_probs), _LEAST_CHANCE, 1 - _LEAST_CHANCE))
    return Views(np.concatenate([hazard.log_rate, last], axis=-1), logits)
