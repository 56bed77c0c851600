"""Runs every `sh` and `python` example in the manual, and watches what they connect to and leave behind."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WATCH = """
import os, socket, sys

def watch(event, arguments):
    talks = event in ("socket.connect", "socket.bind", "socket.sendto")
    talks = talks and arguments[0].family != socket.AF_UNIX
    # urllib3, when imported, binds a loopback socket to learn whether there is IPv6.
    if (talks and arguments[1:] != (("::1", 0),)) or event in ("socket.getaddrinfo", "socket.gethostbyname"):
        with open(os.environ["NETWORK_LOG"], "a") as log:
            print(event, arguments, file=log)

sys.addaudithook(watch)
"""


def examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def run(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WATCH)
    (tmp_path / "work").mkdir()
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}",
        "JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir or str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "NETWORK_LOG": str(tmp_path / "network.log"),
    }

    def run(language, code):
        program = ["bash", "-e"] if language == "sh" else [sys.executable]
        done = subprocess.run(
            [*program, "-c", code], cwd=tmp_path / "work", env=environment, capture_output=True
        )
        assert done.returncode == 0, f"{code}\n{done.stderr.decode()}"

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run_offline_and_keep_their_files_private(page, run, tmp_path):
    for language, code in examples(page):
        run(language, code)
    assert not (tmp_path / "network.log").exists(), (tmp_path / "network.log").read_text()
    for path in (tmp_path / "work").rglob("*"):
        if path.suffix in (".csv", ".html", ".json", ".npy", ".npz", ".parquet"):
            assert not path.stat().st_mode & 0o077, path


def test_the_watch_sees_a_connection(run, tmp_path):
    run(
        "python",
        "import socket; s = socket.create_server(('127.0.0.1', 0)); socket.socket().connect(s.getsockname())",
    )
    assert "socket.connect" in (tmp_path / "network.log").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
