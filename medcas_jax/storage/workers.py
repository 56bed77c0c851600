"""Runs jobs side by side, each in a process of its own, so that a crash or a stop loses only that job's work.

A network's scans keep about one core busy, so several methods at once use a CPU better than one does.
"""

import contextlib
import importlib
import io
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from multiprocessing import connection, forkserver
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from medcas_jax import runtime


class Job(NamedTuple):
    """Work to do, and the name of a job that must end before it starts."""

    name: str
    work: Callable[[], Any]
    after: str | None = None


class Crash(NamedTuple):
    """What a job gives if its process ended without an answer, even with the machine to itself."""

    exit_code: int | None


def run_jobs(jobs: Sequence[Job], workers: int, modules: Sequence[str] = ()) -> Generator[tuple[Job, Any]]:
    """Starts jobs in order, and yields each with its answer as it ends. One worker is this process.

    Closing the iterator stops the workers, which first save any training that is under way.

    Args:
        jobs: What to do. An error that one raises is raised here.
        workers: How many at once.
        modules: See `start_server`.
    """
    if workers == 1 or len(jobs) == 1:
        yield from ((job, _perform(job, modules)) for job in jobs)
        return
    waiting = list(jobs)
    crashed: set[str] = set()
    running: dict[Any, tuple[Job, Any]] = {}
    try:
        while waiting or running:
            for job in list(waiting):
                active = {other.name for other, _ in running.values()}
                blocked = job.after in active | {other.name for other in waiting}
                # The likeliest cause of a crash is a lack of memory, so its second try runs alone.
                room = 1 if crashed & {job.name, *active} else workers
                if not blocked and len(running) < room:
                    waiting.remove(job)
                    _start(job, modules, running)
            for pipe in connection.wait(list(running)):
                job, process = running[pipe]
                answer = _collect(pipe, process)
                del running[pipe]
                if isinstance(answer, BaseException):
                    raise answer
                if isinstance(answer, Crash) and job.name not in crashed:
                    crashed.add(job.name)
                    waiting.append(job)
                else:
                    yield job, answer
    finally:
        for _, process in running.values():
            process.terminate()
        for pipe, (_, process) in running.items():
            process.join()
            pipe.close()


def start_server(modules: Sequence[str]) -> None:
    """Starts the process from which workers are forked, unless it runs, and does not wait for it.

    Args:
        modules: What the jobs need. It imports them once, so none may start a thread or a device.
    """
    forkserver.set_forkserver_preload([f"{__package__}.fork_server", __name__, *modules])
    with _ctrl_c_ignored():  # The server and its workers inherit this, and leave Ctrl-C to this process.
        forkserver.ensure_running()


def _start(job: Job, modules: Sequence[str], running: dict[Any, tuple[Job, Any]]) -> None:
    start_server(modules)
    context = multiprocessing.get_context("forkserver")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(job, modules, writer))
    with writer:
        process.start()
    running[reader] = job, process


def _collect(pipe: Any, process: Any) -> Any:
    answers = []
    with pipe, contextlib.suppress(EOFError):
        answers.append(pipe.recv())
    process.join()
    if answers:
        return answers[0]
    return KeyboardInterrupt() if process.exitcode == -signal.SIGTERM else Crash(process.exitcode)


def _perform(job: Job, modules: Sequence[str]) -> Any:
    for module in modules:
        importlib.import_module(module)
    with threadpool_limits(1):  # The number of threads changes the order of sums, and so the results.
        return job.work()


def _serve(job: Job, modules: Sequence[str], pipe: Any) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    runtime.keep_freed_memory()
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # Several progress bars would garble one another.
            answer = _perform(job, modules)
    except (Exception, KeyboardInterrupt) as error:
        error.add_note(traceback.format_exc())
        answer = error
    with contextlib.suppress(ConnectionError):  # The parent has died.
        pipe.send(answer)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@contextlib.contextmanager
def _ctrl_c_ignored() -> Iterator[None]:
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
