import errno
import os
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medcas_jax.commands import cli
from medcas_jax.errors import UserError
from medcas_jax.storage import files, output


def job(folder, text, fail=None, overwrite=False, **identity):
    with output.output_folder(
        output.Destination(folder, ["a.txt", "b"], (), overwrite), "job", identity
    ) as out:
        resumed = (out.scratch / "progress").exists()
        files.write_text(out.scratch / "progress", "half")
        for name in ("a.txt", "b/c.txt"):
            files.write_text(out.results / name, text)
        if fail:
            raise fail
    return out.folder, resumed


def results(folder):
    output.require_whole(folder)
    return {(folder / name).read_text() for name in ("a.txt", "b/c.txt")}


def test_a_finished_result_is_kept_until_its_replacement_is_whole(tmp_path):
    (tmp_path / "mine.txt").write_text("the user's")
    job(tmp_path, "first")
    with pytest.raises(UserError, match="--overwrite"):
        job(tmp_path, "second")
    with pytest.raises(RuntimeError):
        job(tmp_path, "second", RuntimeError(), overwrite=True)
    assert results(tmp_path) == {"first"}
    assert job(tmp_path, "second", overwrite=True)[1]
    assert results(tmp_path) == {"second"}
    assert (tmp_path / "mine.txt").read_text() == "the user's"


def test_a_failed_overwrite_does_not_open_the_result_to_a_plain_command(tmp_path):
    job(tmp_path, "first")
    with pytest.raises(KeyboardInterrupt):
        job(tmp_path, "second", KeyboardInterrupt(), overwrite=True)
    with pytest.raises(UserError, match="finished result"):
        job(tmp_path, "third")


def test_a_file_of_the_users_is_not_replaced(tmp_path):
    (tmp_path / "a.txt").write_text("the user's")
    with pytest.raises(UserError, match="in the way"):
        job(tmp_path, "result")
    assert (tmp_path / "a.txt").read_text() == "the user's"


def test_other_settings_and_a_second_process_are_refused(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        job(tmp_path, "first", KeyboardInterrupt(), seed=0)
    with pytest.raises(UserError, match="other seed"):
        job(tmp_path, "first", seed=1)
    with pytest.raises(UserError, match="not finished"):
        results(tmp_path)
    with output.exclusive(tmp_path), pytest.raises(UserError, match="Another process"):
        job(tmp_path, "first", seed=0)


def test_the_default_folder_resumes_and_then_moves_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        job(None, "first", KeyboardInterrupt())
    (first, resumed), (second, resumed_again) = job(None, "first"), job(None, "second")
    assert (resumed, resumed_again) == (True, False)
    assert (results(first), results(second)) == ({"first"}, {"second"})


@pytest.mark.parametrize("renames", range(4))
def test_a_kill_while_publishing_never_shows_a_mixed_result(tmp_path, monkeypatch, renames):
    job(tmp_path, "old")
    rename, left = Path.rename, iter(range(renames))

    def dying(path, target):
        if next(left, None) is None:
            raise SystemExit
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "rename", dying)
        job(tmp_path, "new", overwrite=True)
    if renames:
        with pytest.raises(UserError, match="not finished"):
            results(tmp_path)
    else:
        assert results(tmp_path) == {"old"}
    assert job(tmp_path, "new", overwrite=True)[1]
    assert results(tmp_path) == {"new"}


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_is_named_and_harms_nothing(tmp_path, monkeypatch, capsys, number):
    path = tmp_path / "out.csv"
    files.write_text(path, "earlier")

    def refuse(_descriptor):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", refuse)
    assert cli.run("", lambda _: None, lambda _: files.write_csv(path, pd.DataFrame({"a": [1]})), []) == 1
    assert f"{path}: {os.strerror(number)}" in capsys.readouterr().err
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.csv", "earlier")]


@given(ids=st.lists(st.text("='+-@\t \"1a,\n", min_size=1, max_size=4), min_size=1))
def test_text_is_never_a_formula_and_reads_back_unchanged(tmp_path_factory, ids):
    path = tmp_path_factory.mktemp("csv") / "ids.csv"
    files.write_csv(path, pd.DataFrame({"id": ids, "n": 1}))
    cells = pd.read_csv(path, dtype=str, keep_default_na=False)["id"]
    assert not any(cell.strip().startswith(tuple("=+-@")) and not cell[1:].isdigit() for cell in cells)
    assert files.unescape_formulas(pl.Series(cells.tolist())).to_list() == ids
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert job("~/run", "result")[0] == tmp_path / "run"
