"""Compiles gensim and installs it beside this Python. It needs pip, and a C and C++ compiler.

python -m notes_baseline.install_gensim [FOLDER]    # FOLDER keeps the wheel, for other environments.

gensim has no wheel for Python 3.14 or later, and the generated C in its source release is too old to compile.
Its wheel for 3.13 holds the same files from a newer Cython, so the source release is built with those.
"""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from importlib import util
from pathlib import Path

from medcas_jax.errors import UserError

_RELEASE = "gensim==4.4.0"


def require_gensim() -> None:
    if util.find_spec("gensim") is None:
        raise UserError(
            "Learning topics needs gensim. Install it with python -m notes_baseline.install_gensim, "
            "or give --features without lda."
        )


def build_wheel(scratch: Path) -> Path:
    download = ("download", _RELEASE, "--no-deps", f"--dest={scratch}")
    _pip(*download, "--only-binary=:all:", "--python-version=3.13")
    _pip(*download, "--no-binary=gensim")
    with tarfile.open(next(scratch.glob("*.tar.gz"))) as release:
        release.extractall(scratch / "source")
    (source,) = (scratch / "source").iterdir()
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
        wheel.extractall(source, [name for name in wheel.namelist() if name.endswith((".c", ".cpp"))])
    with (source / "setup.cfg").open("a") as settings:
        print(f"\n[build_ext]\nparallel = {os.process_cpu_count()}", file=settings)
    _pip("wheel", str(source), "--no-deps", f"--wheel-dir={scratch / 'built'}")
    return next((scratch / "built").iterdir())


def _pip(*arguments: str) -> None:
    quick = dict.fromkeys(("CFLAGS", "CXXFLAGS"), "-O1 -g0 -DNDEBUG")
    if subprocess.call([sys.executable, "-m", "pip", "--quiet", *arguments], env=quick | os.environ):
        sys.exit("gensim was not installed. Check that pip reaches its index, and that cc and c++ run.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    folder = parser.parse_args().folder
    print("Compiling gensim, which takes about a minute.", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        wheel = build_wheel(Path(scratch))
        _pip("install", str(wheel))
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            wheel.copy_into(folder)


if __name__ == "__main__":
    main()
