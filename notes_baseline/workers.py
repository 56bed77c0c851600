"""Runs a study's tasks on this machine's cores or on a Dask cluster, keeping each result as it arrives."""

import contextlib
import dataclasses
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any

import joblib
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from medcas_jax.errors import UserError
from notes_baseline.storage import Arrays, read_arrays, write_arrays

Task = Callable[[], Arrays]


@dataclasses.dataclass(frozen=True)
class Workers:
    """Where tasks run. The results are the same wherever that is.

    Attributes:
        jobs: How many processes on this machine; `None` for one a core.
        dask: The address of a Dask scheduler to use in their place. Its workers need no shared folder.
        scratch: A folder that keeps finished tasks by name, for an interrupted study to resume from.
    """

    jobs: int | None = None
    dask: str | None = None
    scratch: Path | None = None

    def run(self, title: str, tasks: Mapping[str, Task]) -> dict[str, Arrays]:
        """Returns each task's result by its name."""
        paths = {name: self.scratch / f"{name}.npz" for name in tasks} if self.scratch else {}
        results = {}
        for name, path in paths.items():
            with contextlib.suppress(FileNotFoundError, UserError):  # Not done yet, or damaged: do it again.
                results[name] = read_arrays(path)
        calls = [joblib.delayed(_perform)(name, task) for name, task in tasks.items() if name not in results]
        if not calls:
            return results
        progress = tqdm(desc=title, total=len(tasks), initial=len(results), disable=None, leave=False)
        with progress, threadpool_limits(1), self._backend(), _dispatch(calls) as finished:
            for name, result in finished:
                if paths:
                    write_arrays(paths[name], result)
                results[name] = result
                progress.update()
        return results

    @contextlib.contextmanager
    def starting(self, function: Callable[..., object]) -> Iterator[None]:
        """Has this machine's workers start and import a function's module while the block runs."""
        if self.dask is not None:
            yield
            return
        with self._backend():
            calls = [joblib.delayed(callable)(function)] * joblib.effective_n_jobs(None)
            with _dispatch(calls) as started:
                try:
                    yield
                finally:
                    list(started)

    def remembered(self, name: str, task: Task) -> Arrays:
        """Runs one task in this process, unless its result is kept."""
        return dataclasses.replace(self, jobs=1, dask=None).run(name, {name: task})[name]

    @contextlib.contextmanager
    def _backend(self) -> Iterator[None]:
        if self.dask is None:
            start = {"initializer": _serve, "initargs": (os.getpid(),), "inner_max_num_threads": 1}
            try:
                with joblib.parallel_config("loky", n_jobs=self.jobs or -1, **start):
                    yield
            except BrokenExecutor as error:
                raise UserError(
                    "A worker was killed, most likely for lack of memory. Carry on with fewer --jobs."
                ) from error
            return
        try:
            from distributed import Client
        except ImportError as error:
            raise UserError("--dask needs Dask: pip install 'medcas[dask]'.") from error
        try:
            client = Client(self.dask, timeout=10)
        except (OSError, ValueError) as error:
            raise UserError(
                f"No Dask scheduler answers at --dask={self.dask}. Give its address as tcp://HOST:PORT."
            ) from error
        with client, joblib.parallel_config("dask", n_jobs=-1, wait_for_workers_timeout=600):
            yield


@contextlib.contextmanager
def _dispatch(calls: list[Any]) -> Iterator[Iterator[Any]]:
    # No memory maps: they would put patients' word counts in a temporary folder.
    results = joblib.Parallel(return_as="generator_unordered", batch_size=1, max_nbytes=None)(calls)
    try:
        yield results
    finally:
        with warnings.catch_warnings(action="ignore"):  # After an error, joblib warns of the tasks left over.
            results.close()


def _perform(name: str, task: Task) -> tuple[str, Arrays]:
    threadpool_limits(1)  # The number of threads changes the order of sums. Other tasks rely on it staying.
    return name, task()


def _serve(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and ends this worker if the parent is killed outright."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
