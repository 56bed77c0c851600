"""The same result on one core, on several, on a Dask cluster, and after a kill."""

import functools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from medcas_jax.errors import UserError
from notes_baseline.commands import eval_notes
from notes_baseline.settings import feature_set
from notes_baseline.study.workers import Workers
from tests.notes.corpus import data_flag, labelled_notes

EVAL_NOTES = Path(__file__).parents[2] / "bin" / "eval_notes"
STUDY = ["--features=tfidf+lda", "--folds=2", "--topics=3", "--min_df=3"]


def contents(folder):
    return [
        (folder / name).read_text() for name in ("results.csv", "split.csv", "metrics.json", "report.html")
    ]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    flags = [data_flag(folder, labelled_notes(160)), *STUDY]
    assert eval_notes.main([*flags, f"--out={folder / 'out'}", "--jobs=1"]) == 0
    return flags, contents(folder / "out")


def test_a_study_that_is_stopped_and_then_killed_resumes_to_the_same_result(reference, tmp_path, capsys):
    flags = [*reference[0], f"--out={tmp_path}"]
    for stop, jobs, saved, code in ((signal.SIGTERM, 1, "topics-*", 130), (signal.SIGKILL, 2, "svm-*", -9)):
        command = [sys.executable, EVAL_NOTES, *flags, f"--jobs={jobs}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while not any(tmp_path.glob(f".unfinished/scratch/{saved}")):
                assert process.poll() is None
                time.sleep(0.01)
            workers = psutil.Process(process.pid).children()
            process.send_signal(stop)
            errors = process.communicate(timeout=60)[1]
        assert process.returncode == code
        assert "Traceback" not in errors
        assert bool(workers) == (jobs > 1)
        assert not (tmp_path / "results.csv").exists()
    assert eval_notes.main([*flags, "--seed=1"]) == 2
    assert "unfinished job with other seed" in capsys.readouterr().err
    assert eval_notes.main([*flags, "--jobs=1"]) == 0
    assert contents(tmp_path) == reference[1]


def test_a_dask_cluster_gives_the_same_result(reference, tmp_path):
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, processes=True, **local) as cluster:
        assert (
            eval_notes.main([*reference[0], f"--out={tmp_path}", f"--dask={cluster.scheduler_address}"]) == 0
        )
        assert cluster.scheduler.n_tasks >= 15
    assert contents(tmp_path) == reference[1]


def test_a_kept_result_is_not_made_again_and_a_damaged_one_is(tmp_path):
    workers = Workers(jobs=1, scratch=tmp_path)
    workers.run("", {"task": lambda: {"value": np.ones(1)}})
    again = {"task": lambda: {"value": np.zeros(1)}}
    assert workers.run("", again)["task"]["value"] == 1
    (tmp_path / "task.npz").write_bytes((tmp_path / "task.npz").read_bytes()[:100])
    assert workers.run("", again)["task"]["value"] == 0


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (functools.partial(os._exit, 1), "lack of memory"),
        (functools.partial(feature_set, "bert"), "Join any"),
    ],
)
def test_a_worker_that_dies_or_refuses_is_named(task, message):
    with pytest.raises(UserError, match=message):
        Workers(jobs=2).run("", {"task": task, "other": dict})


def test_a_wrong_dask_address_is_named():
    pytest.importorskip("distributed")
    with pytest.raises(UserError, match="No Dask scheduler"):
        Workers(dask="nonsense://127.0.0.1:0").run("", {"task": dict})
