"""What holds for a whole process: memory, compiled programs and forks. Importing medcas changes nothing."""

import atexit
import contextlib
import ctypes
import functools
import gc
import mmap
import os
import platform
import re
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from medcas_jax.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MADV_HUGEPAGE = 14
_HEAP_BYTES, _OBJECTS_A_COLLECTION = 1 << 29, 50_000
_CACHE_FOLDER = "jax_compilation_cache_dir"
# Every program is kept, without its source's paths, which are slow to gather.
_CACHE_SETTINGS = {"jax_persistent_cache_min_compile_time_secs": 0, "jax_traceback_in_locations_limit": 0}
_CACHE_FAULT = r"Error (reading|writing) persistent compilation cache entry for '(?P<program>[^']+)'"


def keep_freed_memory() -> None:
    """Tells glibc to reuse freed memory, and Python to look for cycles less often.

    Otherwise each step faults in its temporary buffers afresh, and a sixth of tracing is spent collecting.
    """
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)  # Nor at the exit, which frees everything anyhow.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _HEAP_BYTES)
        libc.mallopt(_M_MMAP_THRESHOLD, _HEAP_BYTES + mmap.PAGESIZE)
        libc.mallopt(_M_ARENA_MAX, 1)
        # The next stretch of the heap gets huge pages, which spare the embedding tables many TLB misses.
        libc.malloc.restype = ctypes.c_size_t
        block = libc.malloc(_HEAP_BYTES)
        libc.madvise(ctypes.c_void_p(block - block % mmap.PAGESIZE), _HEAP_BYTES, _MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))


def return_freed_memory() -> None:
    """Has glibc give back what many small objects took. Otherwise large arrays come on top of it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def cache_compilations() -> None:
    """Keeps compiled programs between commands. They hold shapes and settings, and no patient's data."""
    import jax

    if jax.config.values[_CACHE_FOLDER] is None:
        try:
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "medcas", "jax")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError, RuntimeError:
            return  # A home that is read-only or absent costs time, not results.
        jax.config.update(_CACHE_FOLDER, str(folder))
    for name, value in _CACHE_SETTINGS.items():
        jax.config.update(name, value)
    _drop_damaged_programs(Path(jax.config.values[_CACHE_FOLDER]))


class _Shared(contextlib.ContextDecorator):
    """Holds a change of the process's settings while anyone is inside. It may be nested or in threads."""

    def __init__(self, change: Callable[[contextlib.ExitStack], None]) -> None:
        """`change` makes it, and tells the stack how to undo it."""
        self._change, self._lock, self._users = change, threading.Lock(), 0
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._change(self._undo)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@_Shared
def collecting_seldom(undo: contextlib.ExitStack) -> None:
    """Importing and tracing make many objects that stay, which Python would search again and again."""
    if 0 < gc.get_threshold()[0] < _OBJECTS_A_COLLECTION:
        undo.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_OBJECTS_A_COLLECTION)


@_Shared
def caching_compilations(undo: contextlib.ExitStack) -> None:
    """Has medcas's own work use the cache, and then puts JAX's settings back.

    The cache is not left on, since a program of the user's own may hold patients' data as a constant.
    """
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    undo.enter_context(collecting_seldom)
    if jax.config.values[_CACHE_FOLDER] is None:
        undo.callback(reset_cache)
        undo.enter_context(warnings.catch_warnings())
        for name in (_CACHE_FOLDER, *_CACHE_SETTINGS):
            undo.callback(jax.config.update, name, jax.config.values[name])
        cache_compilations()
        reset_cache()


def refuse_after_fork() -> None:
    """Call before any work that uses a library's threads, which a forked process would wait for for ever.

    Raises:
        UserError: If this process was forked from one that had begun such work.
    """
    if _first_process() != os.getpid():
        raise UserError(
            "This process was forked from one that had used medcas, and would hang. Start workers with "
            'multiprocessing.get_context("spawn"), and load the model in each.'
        )


@functools.cache
def _first_process() -> int:
    return os.getpid()


def _drop_damaged_programs(folder: Path) -> None:
    """JAX warns of an entry that it cannot read or write, and leaves it. Once removed, it is written anew."""
    show = warnings.showwarning

    def drop_or_show(message: Warning | str, *details: Any, **named: Any) -> None:
        if fault := re.match(_CACHE_FAULT, str(message)):
            for path in folder.glob(f"{fault['program']}-*-cache"):
                with contextlib.suppress(OSError):
                    path.unlink()
        else:
            show(message, *details, **named)

    warnings.filterwarnings("always", _CACHE_FAULT)
    warnings.showwarning = drop_or_show
