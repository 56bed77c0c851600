"""Timing a Python program from start to exit."""

import contextlib
import os
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil

ROOT = Path(__file__).resolve().parents[1]

_POLL_SECONDS = 0.05


class Cost(NamedTuple):
    """Of a program and all of its processes. Memory is the peak of their summed resident sizes."""

    seconds: float
    cpu_seconds: float
    gigabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} s of CPU, {self.gigabytes:.2f} GB"

    @property
    def last_line(self) -> str:
        return self.output.splitlines()[-1]


def run_python(folder: Path, *arguments: Any, cache: str = "", check: bool = True) -> Cost:
    """Runs Python in `folder`, which also keeps each named `cache` of compiled programs."""
    environment = {**os.environ, "XDG_CACHE_HOME": str(folder / "cache" / cache), "PYTHONPATH": str(ROOT)}
    cpu_seconds: dict[int, float] = {}
    peak, started = 0, time.perf_counter()
    with (folder / "output").open("w") as output, (folder / "errors").open("w") as errors:
        process = psutil.Popen(
            [sys.executable, *arguments], cwd=folder, env=environment, stdout=output, stderr=errors
        )
        while process.poll() is None:
            resident = 0
            with contextlib.suppress(psutil.NoSuchProcess):
                for member in [process, *process.children(recursive=True)]:
                    cpu_seconds[member.pid] = sum(member.cpu_times()[:2])
                    resident += member.memory_info().rss
            peak = max(peak, resident)
            time.sleep(_POLL_SECONDS)
    seconds = round(time.perf_counter() - started, 2)
    if process.returncode and check:
        raise RuntimeError((folder / "errors").read_text())
    return Cost(seconds, sum(cpu_seconds.values()), round(peak / 1e9, 2), (folder / "output").read_text())
