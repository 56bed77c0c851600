"""Jobs that leave the interpreter free, such as compiled programs and array products, on every core."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

_MOST_THREADS = 8  # More would wait for the interpreter.


def side_by_side(function: Callable[[Any], Any], jobs: Sequence[Any]) -> Iterator[Any]:
    """`map`, in threads. Few jobs are begun ahead of the reader, so results do not pile up."""
    if len(jobs) < 2:
        yield from map(function, jobs)
        return
    begun: collections.deque[Future] = collections.deque()
    with ThreadPoolExecutor(_cores()) as pool:
        for job in jobs:
            begun.append(pool.submit(function, job))
            if len(begun) > 2 * _cores():
                yield begun.popleft().result()
        yield from (future.result() for future in begun)


@functools.cache
def _cores() -> int:
    import joblib  # It knows a container's share of the machine, and is slow to import.

    return min(joblib.cpu_count(), _MOST_THREADS)
