"""`compare_medcas` as a user runs it, and as a machine stops it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

from medcas_jax.commands.compare_medcas import main
from tests.methods.planted import planted_records

SCRIPT = Path(__file__).resolve().parents[2] / "bin" / "compare_medcas"
MODELS = ["t-lstm", "med2vec", "xgboost:codes", "hawkes", "repeat"]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    planted_records(200).to_csv(folder / "visits.csv", index=False)

    def start(out, *flags):
        command = [sys.executable, SCRIPT, f"--data={folder / 'visits.csv'}", f"--out={out}"]
        command += [f"--models={','.join(MODELS)}", "--trials=3", "--seeds=2", "--epochs=20", *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, start_new_session=True, **pipes)

    return start


@pytest.fixture(scope="module")
def finished(start, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    process = start(out, "--jobs=1")
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    return out


def test_results_have_a_row_a_model_and_are_empty_where_it_gives_nothing(finished):
    results = pd.read_csv(finished / "results.csv", index_col="model")
    assert list(results.index) == MODELS
    given = results[["rmse_log_days", "recall_at_10", "auc_micro", "auc_30d", "brier_180d"]].notna()
    assert given.loc["t-lstm"].tolist() == [False, True, True, False, False]
    assert given.loc["hawkes"].tolist() == [True, False, False, True, True]
    assert (finished / "split.csv").stat().st_mode & 0o077 == 0


def test_each_tuned_method_tries_as_many_settings_and_keeps_its_best(finished):
    tuning = pd.read_csv(finished / "tuning.csv")
    assert tuning.groupby("model").size().to_dict() == dict.fromkeys(MODELS[:3], 3)
    assert (
        sorted(tuning.groupby("model")["validation_loss"].idxmin()) == tuning.index[tuning["chosen"]].tolist()
    )
    spread = pd.read_csv(finished / "intervals.csv").groupby("model")["seed_sd"].max()
    assert spread["t-lstm"] > 0 and pd.isna(spread["hawkes"])


def test_a_comparison_stopped_in_any_way_resumes_to_the_same_files(start, finished, tmp_path):
    def fits():
        return len(list(tmp_path.glob(".unfinished/scratch/*/fit-*")))

    stops = [(os.kill, signal.SIGKILL), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
    for send, number in stops:
        before, process = fits(), start(tmp_path, "--jobs=2")
        while fits() == before:
            assert process.poll() is None, process.communicate()
            time.sleep(0.002)
        workers = psutil.Process(process.pid).children(recursive=True)
        send(process.pid, number)
        _, errors = process.communicate(timeout=60)  # Returns only once the workers have let go of the pipes.
        assert workers and "Traceback" not in errors
        assert process.returncode == (-number if number == signal.SIGKILL else 130)
        assert not (tmp_path / "results.csv").exists()
    other = start(tmp_path, "--trials=2")
    assert "unfinished job with other trials" in other.communicate()[1]
    next(tmp_path.glob(".unfinished/scratch/*/fit-*/index.json")).write_text("damaged")
    process = start(tmp_path, "--jobs=2")
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    for path in (*finished.glob("*.*[vl]"), *finished.glob("tables/*")):
        assert (tmp_path / path.relative_to(finished)).read_bytes() == path.read_bytes(), path.name


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--models=retian", "no model 'retian'"),
        ("--study=speed", "no study 'speed'"),
        ("--trials=10", "has 9"),
    ],
)
def test_a_mistaken_flag_is_named_before_any_data_is_read(flag, message, capsys, monkeypatch):
    monkeypatch.setattr("medcas_jax.runtime.keep_freed_memory", lambda: None)
    assert main([flag, "--data=absent.csv"]) == 2
    assert message in capsys.readouterr().err
