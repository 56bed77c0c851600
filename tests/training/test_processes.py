"""Real processes: kills, several devices, and several hosts on loopback."""

import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from medcas_jax.commands import simulate_ehr
from medcas_jax.runs import saving

ROOT = Path(__file__).resolve().parents[2]
# Saving all the time makes it likely that a kill falls in a save.
TRAIN = """
import sys
from medcas_jax.commands import train_medcas
from medcas_jax.training import loop
loop.CHECKPOINT_SECONDS = 0.01
sys.exit(train_medcas.main())
"""


def start(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=ROOT, text=True, **pipes)


def finish(process, code=0):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == code, err
    assert "Traceback" not in err
    return out, err


def hosts():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    return [
        [f"--coordinator={address}", "--num_processes=2", f"--process_id={n}", "--cpu_devices=1"]
        for n in (0, 1)
    ]


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    data = tmp_path_factory.mktemp("data") / "visits.csv"
    assert not simulate_ehr.main(["--num_patients=150", f"--out={data}"])
    fixed = [f"--data={data}", "--preset=paper", "--epochs=12", "--batch_patients=8", "--cpu_devices=1"]
    fixed.append("--model=doctor-ai")  # The loop knows no model, and this one is the quickest to compile.
    return lambda out, *flags: start("-c", TRAIN, *fixed, f"--out={out}", *flags)


@pytest.fixture(scope="module")
def undisturbed(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    finish(train(out))
    return saving.load_run(out)


def stop(process, out, number):
    """Signals a process that was just started, once it has saved further progress."""
    index = out / ".unfinished" / "scratch" / "training" / "index.json"

    def saved():
        return index.read_bytes() if index.exists() else None

    before = saved()
    while saved() == before:
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)
    time.sleep(0.03)
    process.send_signal(number)
    return finish(process, -number if number == signal.SIGKILL else 130)


def test_a_killed_training_resumes_to_the_same_weights(train, undisturbed, tmp_path):
    stop(train(tmp_path), tmp_path, signal.SIGKILL)
    assert "again" in stop(train(tmp_path), tmp_path, signal.SIGTERM)[1]
    assert not (tmp_path / "run.json").exists()
    assert "other seed" in finish(train(tmp_path, "--seed=1"), 2)[1]
    assert "Resuming" in finish(train(tmp_path))[1]
    resumed = saving.load_run(tmp_path)
    np.testing.assert_equal(resumed.params, undisturbed.params)
    assert resumed.history == undisturbed.history


def test_a_checkpoint_moves_from_two_devices_to_one_to_two_hosts(train, undisturbed, tmp_path):
    out, unused = tmp_path / "run", tmp_path / "unused"
    stop(train(out, "--cpu_devices=2"), out, signal.SIGTERM)
    stop(train(out), out, signal.SIGTERM)

    def on_two_hosts():
        return [train(folder, *flags) for folder, flags in zip((out, unused), hosts(), strict=True)]

    writer, preempted = on_two_hosts()
    stop(preempted, out, signal.SIGTERM)
    finish(writer, 130)
    (first, _), (second, _) = map(finish, on_two_hosts())
    assert "Report:" in first
    assert "Report:" not in second
    assert not unused.exists()
    for name, curve in saving.load_run(out).history.curves.items():
        np.testing.assert_allclose(curve, undisturbed.history.curves[name], rtol=2e-3)


def test_two_devices_and_two_hosts_give_the_loss_and_gradients_of_one(tmp_path):
    results = {}
    for name, processes in {
        "one": [["--cpu_devices=1"]],
        "two": [["--cpu_devices=2"]],
        "hosts": hosts(),
    }.items():
        out = tmp_path / f"{name}.npy"
        for process in [
            start("-m", "tests.training.gradients", f"--out={out}", *flags) for flags in processes
        ]:
            finish(process)
        results[name] = np.load(out)
    assert [result[0] for result in results.values()] == [1, 2, 2]
    for name in ("two", "hosts"):
        np.testing.assert_allclose(results[name][1:], results["one"][1:], rtol=1e-4, atol=1e-5)
