"""No command replaces or removes a file of the user's."""

import json
import shutil
from pathlib import Path

import pytest

import medcas_jax
from medcas_jax.commands import (
    build_cohort,
    compare_medcas,
    eval_medcas,
    predict_medcas,
    simulate_ehr,
    train_medcas,
)
from medcas_jax.errors import UserError
from medcas_jax.storage import files, output, ownership
from notes_baseline.commands import eval_notes, predict_notes, train_notes

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUN, NOTES_RUN = FIXTURES / "medcas_format_1/default", FIXTURES / "notes_format_1/lr"
MINE = "the user's"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(name, text=MINE):
    files.write_text(Path(name), text)


def contents():
    return {name: Path(name).read_bytes() for name in ownership.names_in(Path())}


def job(*names, inputs=(), overwrite=True):
    destination = output.Destination(".", [name.partition("/")[0] for name in names], inputs, overwrite)
    with output.output_folder(destination, "job", {}) as out:
        for name in names:
            put(out.results / name, "ours")


@pytest.mark.parametrize("overwrite", ["--overwrite", "--nooverwrite"])
@pytest.mark.parametrize(
    ("command", "mine", "flags"),
    [
        (train_medcas, "model/visits.csv", ["--data=model/visits.csv", "--out=."]),
        (build_cohort, "cohort.csv", ["--data=*.csv", "--out=."]),
        (compare_medcas, "tables/mine.tex", ["--data=absent.csv", "--out=."]),
        (eval_medcas, "report.html", [f"--run={RUN}", "--data=absent.csv", "--out=."]),
        (eval_notes, "results.csv", ["--data=results.csv", "--out=."]),
        (eval_notes, "metrics.json", [f"--run={NOTES_RUN}", "--data=absent.csv", "--out=."]),
        (train_notes, "model.json", ["--data=absent.csv", "--out=."]),
        (simulate_ehr, "visits.csv", ["--out=visits.csv"]),
        (predict_notes, "risks.csv", [f"--run={NOTES_RUN}", "--data=absent.csv", "--out=risks.csv"]),
        (predict_medcas, "a_weeks.csv", [f"--run={RUN}", "--as_of=2020-01-01", "--out=a.csv"]),
    ],
)
def test_a_file_in_the_way_is_refused_before_any_data_is_read(command, mine, flags, overwrite, capsys):
    put(mine)
    assert command.main([*flags, overwrite]) == 2
    message = capsys.readouterr().err
    assert mine.partition("/")[0] in message and "--out" in message and "--overwrite" not in message
    assert contents() == {mine: MINE.encode()}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(
            ("job.json", text)
            for text in ("{}", "[]", "", '{"files": ["mine.csv"]}', '{"job": 1, "files": 2}')
        ),
        *(
            (name, "{}")
            for name in (".unfinished", ".unfinished/job.json", ".unfinished/results/a", ".ready/a")
        ),
    ],
)
def test_a_strangers_file_is_not_taken_for_our_record(name, text):
    put(name, text)
    put("mine.csv")
    before = contents()
    with pytest.raises(UserError, match="in the way"):
        job("a.csv")
    assert contents() == before


def test_a_users_files_survive_beside_ours_and_inside_our_folders():
    job("model/0/a", "tables/b.csv")
    mine = (".lock", "model/0/mine", "tables/mine.csv")
    for name in mine:
        put(name)
    job("model/0/c")
    assert {Path(name).read_text() for name in mine} == {MINE}
    assert ownership.names_in(Path(), ["model", "tables"]) == ["model/0/c", *mine[1:]]


def test_a_result_that_was_edited_or_is_an_input_is_kept_and_a_damaged_one_is_replaced():
    job("a.csv", "weights.npz")
    Path("link.csv").symlink_to("a.csv")
    with pytest.raises(UserError, match="is an input"):
        job("b.csv", inputs=[Path("link.csv")])
    put("weights.npz", "damaged")
    job("a.csv", "weights.npz", inputs=[Path()])
    put("a.csv")
    with pytest.raises(UserError, match="has changed"):
        job("b.csv")
    assert (Path("a.csv").read_text(), Path("weights.npz").read_text()) == (MINE, "ours")


def test_a_link_in_place_of_our_folder_is_not_followed():
    job("model/a")
    Path("model").rename("kept")
    Path("model").symlink_to("kept")
    with pytest.raises(UserError, match="in the way"):
        job("model/a")
    job("other")
    assert Path("model/a").exists()


def test_a_folder_of_the_first_release_is_replaced_around_the_users_files():
    shutil.copytree(RUN, "run")
    put("run/job.json", json.dumps({"job": {"command": "train_medcas"}, "files": output.RUN}))
    put("run/model/mine.csv")
    assert ownership.names_in(RUN) == list(ownership.recorded_files(Path("run")))
    medcas_jax.load("run").save("run", overwrite=True)
    assert medcas_jax.load("run").run.name == "medcas"
    assert Path("run/model/mine.csv").read_text() == MINE


def test_a_single_file_is_replaced_only_while_it_is_as_we_wrote_it(capsys):
    flags = ["--out=a.csv", "--num_patients=2", "--overwrite"]
    assert [simulate_ehr.main(flags) for _ in range(2)] == [0, 0]
    with pytest.raises(UserError, match="is an input"):
        ownership.require_free_file(Path("a.csv"), [Path("a.csv")], overwrite=True)
    put("a.csv")
    assert simulate_ehr.main(flags) == 2
    assert "has changed" in capsys.readouterr().err


@pytest.mark.parametrize("forecasts", [RUN.with_suffix(".csv"), NOTES_RUN / "risks.csv"])
def test_forecasts_of_the_first_release_are_known_by_their_header(forecasts):
    with pytest.raises(UserError, match="add --overwrite"):
        ownership.require_free_file(Path(shutil.copy(forecasts, "a.csv")), (), overwrite=False)
