"""Runs a study's tasks on this machine's cores or on a Dask cluster, keeping each result as it arrives."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path

import joblib
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from medcas_jax.errors import UserError
from medcas_jax.storage import workers
from medcas_jax.storage.arrays import Arrays, read_arrays, write_arrays
from notes_baseline.install_gensim import require_gensim
from notes_baseline.settings import Cell

Task = Callable[[], Arrays]

_DASK_WAIT_SECONDS = 600


@dataclasses.dataclass(frozen=True)
class Workers:
    """Where tasks run. The results are the same wherever that is.

    Attributes:
        jobs: How many processes on this machine; `None` for one a core.
        dask: The address of a Dask scheduler to use in their place. Its workers need no shared folder.
        scratch: A folder that keeps finished tasks by name, for an interrupted study to resume from.
        modules: What the tasks import. This machine's workers share one import of each.
    """

    jobs: int | None = None
    dask: str | None = None
    scratch: Path | None = None
    modules: Sequence[str] = ()

    @classmethod
    def started_for(cls, cells: Sequence[Cell], jobs: int | None, dask: str | None) -> Workers:
        """Has this machine's workers get ready while the caller goes on."""
        modules = ["notes_baseline.models.search"]
        if not dask and any("lda" in cell.blocks for cell in cells):
            require_gensim()
            modules.append("gensim.models")
        modules += ["xgboost"] * any(cell.model == "xgb" for cell in cells)
        ready = cls(jobs, dask, modules=modules)
        if not dask and ready._count > 1:
            workers.start_server(modules)
        return ready

    def run(self, title: str, tasks: Mapping[str, Task]) -> dict[str, Arrays]:
        """Returns each task's result by its name."""
        paths = {name: self.scratch / f"{name}.npz" for name in tasks} if self.scratch else {}
        results = {}
        for name, path in paths.items():
            with contextlib.suppress(FileNotFoundError, UserError):  # Not done yet, or damaged: do it again.
                results[name] = read_arrays(path)
        left = {name: task for name, task in tasks.items() if name not in results}
        if not left:
            return results
        finished = _on_dask(self.dask, left) if self.dask else _on_cores(self._count, left, self.modules)
        progress = tqdm(desc=title, total=len(tasks), initial=len(results), disable=None, leave=False)
        with progress, contextlib.closing(finished):
            for name, result in finished:
                if paths:
                    write_arrays(paths[name], result)
                results[name] = result
                progress.update()
        return results

    def remembered(self, name: str, task: Task) -> Arrays:
        """Runs one task in this process, unless its result is kept."""
        return dataclasses.replace(self, jobs=1, dask=None).run(name, {name: task})[name]

    @property
    def _count(self) -> int:
        return self.jobs or joblib.cpu_count()


def _on_cores(count: int, tasks: Mapping[str, Task], modules: Sequence[str]) -> Generator[tuple[str, Arrays]]:
    jobs = [workers.Job(name, task) for name, task in tasks.items()]
    with contextlib.closing(workers.run_jobs(jobs, count, modules)) as answers:
        for job, answer in answers:
            if isinstance(answer, workers.Crash):
                raise UserError(
                    "A worker was killed twice, most likely for lack of memory. "
                    "Free some, and give the same command again."
                )
            yield job.name, answer


def _on_dask(address: str, tasks: Mapping[str, Task]) -> Generator[tuple[str, Arrays]]:
    try:
        from distributed import Client
    except ImportError as error:
        raise UserError("--dask needs Dask: pip install 'medcas[dask]'.") from error
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise UserError(
            f"No Dask scheduler answers at --dask={address}. Give its address as tcp://HOST:PORT."
        ) from error
    with client, joblib.parallel_config("dask", n_jobs=-1, wait_for_workers_timeout=_DASK_WAIT_SECONDS):
        calls = [joblib.delayed(_perform)(name, task) for name, task in tasks.items()]
        yield from joblib.Parallel(return_as="generator_unordered", batch_size=1)(calls)


def _perform(name: str, task: Task) -> tuple[str, Arrays]:
    threadpool_limits(1)  # The number of threads changes the order of sums. Other tasks rely on it staying.
    return name, task()
