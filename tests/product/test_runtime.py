"""A damaged cache, a missing home, a full disk and a fork give a result or a message."""

import functools
import gc
import os
import pwd
import resource
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

import medcas_jax
from medcas_jax import runtime
from medcas_jax.commands import simulate_ehr
from medcas_jax.errors import UserError
from medcas_jax.methods.neural import programs, waits
from medcas_jax.model.point_process import Hazard
from medcas_jax.storage import checkpoint

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "medcas_format_1"


@pytest.fixture
def no_cache_yet():
    shared = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", None)
    compilation_cache.reset_cache()
    yield
    jax.config.update("jax_compilation_cache_dir", shared)
    compilation_cache.reset_cache()


@pytest.mark.parametrize("kept_bytes", [0, 100])
def test_a_damaged_compiled_program_is_replaced_without_a_warning(
    no_cache_yet, tmp_path, monkeypatch, kept_bytes
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with warnings.catch_warnings(record=True) as shown:
        runtime.cache_compilations()
        jax.jit(lambda x: x + 1)(1)
        (entry,) = tmp_path.rglob("*-cache")
        entry.write_bytes(entry.read_bytes()[:kept_bytes])
        assert jax.jit(lambda x: x + 1)(1) == 2
    assert not shown and entry.stat().st_size > 100


def test_with_no_home_there_is_no_cache_and_a_tilde_is_named(no_cache_yet, monkeypatch, capsys):
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    runtime.cache_compilations()
    assert jax.config.values["jax_compilation_cache_dir"] is None
    assert simulate_ehr.main(["--out=~/visits.csv"]) == 2
    assert "no such home folder" in capsys.readouterr().err


def test_weights_that_do_not_fit_are_refused_before_any_is_written(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            checkpoint.save(tmp_path, {"weights": np.arange(5000.0)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not any(tmp_path.iterdir())


def test_a_forked_process_is_refused_and_does_not_hang(monkeypatch):
    model, child = medcas_jax.load(FORMAT_1 / "default"), os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: child)
    for use in (
        lambda: model.predict(FORMAT_1 / "visits.csv"),
        lambda: medcas_jax.load(FORMAT_1 / "default"),
    ):
        with pytest.raises(UserError, match="spawn"):
            use()


def test_python_caches_our_programs_unasked_and_never_the_users_own(no_cache_yet, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    programs.summarise_waits.cache_clear()
    settings, flat = dict(jax.config.values), np.zeros((1, 1, 1), np.float32)
    waits.summarise(Hazard(np.float32([[0, 1]]), flat, flat), np.ones(1), None)
    assert len(list(tmp_path.rglob("*-cache"))) == 1
    assert jax.jit(lambda age: age + 87)(1) == 88
    assert len(list(tmp_path.rglob("*-cache"))) == 1
    assert jax.config.values == settings


def test_the_users_own_threshold_of_collection_is_put_back(request):
    request.addfinalizer(functools.partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(700)
    with runtime.collecting_seldom:
        with runtime.caching_compilations:
            pass
        assert gc.get_threshold()[0] > 700
    assert gc.get_threshold()[0] == 700
