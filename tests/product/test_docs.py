"""Runs every `sh` and `python` example in the manual, and watches what they connect to and leave behind."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import pytest

from tests.product.reader import COMMANDS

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


class Watch(NamedTuple):
    """Where the hook is, and a function that gives the connections since it was last called."""

    folder: Path
    news: Callable[[], str]


def examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def watch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watch")
    (folder / "sitecustomize.py").write_text(WATCH)
    (folder / "network.log").touch()
    with (folder / "network.log").open() as log:
        yield Watch(folder, log.read)
        assert not log.read(), "Something connected after the last example, or at the exit."


@pytest.fixture(scope="module")
def reader(watch):
    environment = os.environ | {
        "PYTHONPATH": f"{watch.folder}{os.pathsep}{ROOT}",
        "JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir or str(watch.folder / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "NETWORK_LOG": str(watch.folder / "network.log"),
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-m", "tests.product.reader"], env=environment, **pipes
    ) as process:
        yield process


@pytest.fixture
def run(reader, watch, tmp_path):
    """Follows an example, and gives what it connected to."""

    def run(language, code):
        print(json.dumps([str(tmp_path), language, code]), file=reader.stdin, flush=True)
        assert not (failure := json.loads(reader.stdout.readline())), f"{code}\n{failure}"
        return watch.news()

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run_offline_and_keep_their_files_private(page, run, tmp_path):
    for language, code in examples(page):
        assert not run(language, code)
    for path in tmp_path.rglob("*"):
        if path.suffix in (".csv", ".html", ".json", ".npy", ".npz", ".parquet"):
            assert not path.stat().st_mode & 0o077, path


def test_the_watch_sees_a_connection(run):
    code = (
        "import socket; s = socket.create_server(('127.0.0.1', 0)); socket.socket().connect(s.getsockname())"
    )
    assert "socket.connect" in run("python", code)


@pytest.mark.parametrize("example", [("sh", "build_cohort --mistyped"), ("sh", "false"), ("python", "1 / 0")])
def test_an_example_that_fails_is_noticed(run, example):
    with pytest.raises(AssertionError, match="Traceback"):
        run(*example)


@pytest.mark.parametrize("command", sorted(COMMANDS.names))
def test_each_command_starts_from_a_shell(command):
    done = subprocess.run([Path(sys.executable).with_name(command), "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "Flags:" in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
