"""The same result on one core, on several, on a Dask cluster, and after a kill."""

import functools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_limits

from medcas_jax.errors import UserError
from medcas_jax.storage.arrays import write_arrays
from notes_baseline.commands import eval_notes
from notes_baseline.settings import feature_set
from notes_baseline.study.workers import Workers
from tests.notes.corpus import data_flag, few_settings, labelled_notes

EVAL_NOTES = Path(__file__).parents[2] / "bin" / "eval_notes"
STUDY = ["--features=tfidf+lda", "--folds=2", "--topics=3", "--min_df=3"]


def contents(folder):
    return [
        (folder / name).read_text() for name in ("results.csv", "split.csv", "metrics.json", "report.html")
    ]


def study(folder, name, *flags):
    return eval_notes.main([data_flag(folder, labelled_notes(160)), *STUDY, f"--out={folder / name}", *flags])


def test_a_study_that_is_stopped_and_then_killed_resumes_to_the_same_result(tmp_path, capsys):
    def save_and_stop(path, arrays):
        write_arrays(path, arrays)
        signal.raise_signal(signal.SIGTERM)

    models, out = "--models=svm,lr", tmp_path / "out"
    with mock.patch("notes_baseline.study.workers.write_arrays", save_and_stop):
        assert study(tmp_path, "out", models, "--jobs=1") == 130
    assert any(out.glob(".unfinished/scratch/topics-*"))
    assert not (out / "results.csv").exists()
    command = [sys.executable, EVAL_NOTES, f"--data={tmp_path}/notes.csv", *STUDY, f"--out={out}", models]
    with subprocess.Popen([*command, "--jobs=2"], stderr=subprocess.PIPE, text=True) as process:
        while not any(out.glob(".unfinished/scratch/svm-*")):
            assert process.poll() is None
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children()
        process.kill()
        assert workers and "Traceback" not in process.communicate(timeout=60)[1]
    assert not (out / "results.csv").exists()
    assert study(tmp_path, "out", models, "--seed=1", "--jobs=1") == 2
    assert "unfinished job with other seed" in capsys.readouterr().err
    assert study(tmp_path, "out", models, "--jobs=1") == study(tmp_path, "whole", models, "--jobs=1") == 0
    assert contents(out) == contents(tmp_path / "whole")


def test_a_dask_cluster_gives_the_same_result(tmp_path):
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    # Its worker is in this process, and leaves the numbers of threads at one.
    with few_settings(), threadpool_limits(1):
        with distributed.LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **local) as cluster:
            assert study(tmp_path, "dask", f"--dask={cluster.scheduler_address}") == 0
            assert cluster.scheduler.n_tasks >= 15
        assert study(tmp_path, "here", "--jobs=1") == 0
    assert contents(tmp_path / "dask") == contents(tmp_path / "here")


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
