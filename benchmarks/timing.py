"""Timing a Python program from start to exit."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


def run_python(folder: Path, *arguments: Any, cache: str = "", check: bool = True) -> dict[str, float]:
    """Returns the wall time and peak memory. The output, and each named `cache`, are kept in `folder`."""
    environment = {**os.environ, "XDG_CACHE_HOME": str(folder / "cache" / cache), "PYTHONPATH": str(ROOT)}
    started = time.perf_counter()
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status and check:
        raise RuntimeError((folder / "log").read_text())
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    return {"seconds": round(time.perf_counter() - started, 2), "GB": round(gigabytes, 2)}
