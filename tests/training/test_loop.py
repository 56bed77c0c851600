import dataclasses
import os
import signal

import jax
import numpy as np
import pytest

from medcas_jax.errors import UserError
from medcas_jax.methods import registry
from medcas_jax.methods.contract import Problem
from medcas_jax.model.paper import Medcas, PaperConfig
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules
from medcas_jax.records.splits import split_patients
from medcas_jax.simulation.hospital import simulate_hospital
from medcas_jax.storage import checkpoint
from medcas_jax.training import devices, loop

TRACED = []


class Counted(Medcas):
    def __call__(self, batch, base, seed=None):
        if seed is not None:
            TRACED.append(batch.position.shape)
        return super().__call__(batch, base, seed)


class CountedConfig(PaperConfig):
    def build(self, sizes):
        return Counted(self, sizes)


@pytest.fixture(scope="module")
def prepared():
    cohort = load_cohort(simulate_hospital(200), rules=CohortRules(protocol="paper"))
    method = registry.get_method("medcas", "paper", {"training": {"epochs": 4, "batch_patients": 16}})
    method = dataclasses.replace(method, network=CountedConfig(8, 4, 8, 4))
    course, state, _ = method.prepare(Problem.of(cohort, split_patients(cohort), 0), "medcas")
    start = jax.tree.map(np.array, state)
    return course, lambda: devices.replicate(jax.tree.map(np.array, start))


def test_the_step_is_traced_once_for_each_shape(prepared):
    course, start = prepared
    _, history = loop.train(course, start())
    assert history.steps == 4 * len(course.lots(0))
    assert len(TRACED) == len({lot.shape for lot in course.lots(3)})


@pytest.mark.parametrize(("tolerance", "kept"), [(0, 2), (2, 3)])
def test_the_epoch_that_is_best_on_validation_is_kept(prepared, caplog, tolerance, kept):
    caplog.set_level("INFO", "medcas_jax")
    course, start = prepared
    seen, losses = [], iter([9, 5, 3, 4, 6])

    def validate(params):
        seen.append(jax.tree.map(np.array, params))
        return np.array([next(losses), 0.0])

    params, history = loop.train(course._replace(validate=validate, tolerance=tolerance), start())
    assert (history.epochs, history.best_epoch) == (4, kept)
    np.testing.assert_equal(params, seen[kept])
    assert f"Epoch {kept} of 4 was kept" in caplog.text and "WARNING" not in caplog.text


def test_each_head_keeps_its_own_best_epoch(prepared, caplog):
    caplog.set_level("INFO", "medcas_jax")
    course, start = prepared
    seen, losses = [], iter([(9, 9), (8, 2), (7, 4), (6, 7), (5, 9)])

    def validate(params):
        seen.append(jax.tree.map(np.array, params))
        return np.array(next(losses), float)

    params, history = loop.train(course._replace(validate=validate, apart=True), start())
    assert (history.best_epoch, history.time_epoch) == (4, 1)
    np.testing.assert_equal(params, {**seen[4], loop.FOR_TIME: seen[1]})
    assert "For the wait, epoch 1 of 4" in caplog.text and "WARNING" not in caplog.text


@pytest.mark.parametrize(("start_loss", "said"), [(9, "never fell after epoch 1"), (1, "No epoch beat")])
def test_a_validation_loss_that_only_rose_is_a_warning(prepared, caplog, start_loss, said):
    course, start = prepared
    losses = iter([start_loss, 3, 4, 5, 6])
    loop.train(course._replace(validate=lambda _: np.array([next(losses), 0.0])), start())
    assert said in caplog.text and "WARNING" in caplog.text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("epochs_in", [1, 1.5])
def test_a_stopped_training_resumes_to_the_same_result(prepared, tmp_path, number, epochs_in):
    course, start = prepared
    taken, stop_at = [], int(epochs_in * len(course.lots(0)))

    def step(lot, state):
        taken.append(lot)
        if len(taken) == stop_at:
            os.kill(os.getpid(), number)
        return course.step(lot, state)

    with pytest.raises(KeyboardInterrupt):
        loop.train(course._replace(step=step), start(), tmp_path)
    params, history = loop.train(course._replace(step=step), start(), tmp_path)
    expected_params, expected_history = loop.train(course, start())
    np.testing.assert_equal(params, expected_params)
    assert history == expected_history
    assert len(taken) == history.steps


def test_a_loss_that_turns_nan_is_named_and_never_checkpointed(prepared, tmp_path, monkeypatch):
    course, start = prepared
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    broken = start()
    broken.params["visit_bias"] *= np.nan
    with pytest.raises(UserError, match=r"stopped being a number.*--learning_rate"):
        loop.train(course, broken, tmp_path)
    assert not checkpoint.exists(tmp_path)


def test_arrays_come_back_whole_and_damage_to_any_file_is_named(tmp_path):
    arrays = {
        "a/b.c": np.random.default_rng(0).random(5000),
        "empty": np.zeros((0, 3), np.int8),
        "one": np.float32(2),
    }
    checkpoint.save(tmp_path, {"earlier": np.ones(2)})
    checkpoint.save(tmp_path, arrays, {"note": 1})
    np.testing.assert_equal(checkpoint.load(tmp_path, ""), (arrays, {"note": 1}))
    for path in [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]:
        whole = path.read_bytes()
        middle = len(whole) // 2
        for damaged in (whole[:middle], whole[:middle] + b"XXXX" + whole[middle + 4 :]):
            path.write_bytes(damaged)
            with pytest.raises(UserError, match=r"damaged.*Redo it"):
                checkpoint.load(tmp_path, "Redo it.")
        path.write_bytes(whole)
