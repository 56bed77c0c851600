"""The whole study through the commands, with scripted answers."""

import contextlib
import io
import re
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest

from notes_baseline.commands import eval_notes, rate_notes
from notes_baseline.loading import load_notes
from notes_baseline.raters.study import RaterStudy, choose_cases
from notes_baseline.splits import split_notes
from tests.browser import each_browser  # noqa: F401
from tests.raters.scripted import rate_as_a_panel
from tests.report.legibility import legibility_faults

QUICK = ["--models=lr,svm", "--features=tfidf,lda", "--folds=2", "--topics=3", "--repeats=1", "--jobs=1"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Notes in which "unsettled" goes with a readmission."""
    rng = np.random.default_rng(0)
    back = rng.random(400) < 0.36
    words = "mood sleep family clinic housing insight appetite therapy plan review".split()  # noqa: SIM905
    texts = [
        " ".join(["unsettled" if own else "calm", *rng.choice(words, rng.integers(10, 40))]) for own in back
    ]
    table = {"patient_id": range(400), "visit_id": 1, "text": texts, "readmitted": back.astype(int)}
    table |= {"age": rng.integers(20, 80, 400), "prior_admissions": rng.poisson(2 + 2 * back)}
    path = tmp_path_factory.mktemp("data") / "notes.csv"
    pd.DataFrame(table).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def scored(data, tmp_path_factory):
    """The folders of an unfinished study and of its report, and what eval_notes printed."""
    study, out = tmp_path_factory.mktemp("study"), tmp_path_factory.mktemp("scored")
    dataset = load_notes(data)
    rate_as_a_panel(RaterStudy(study, choose_cases(dataset.notes.iloc[split_notes(dataset).test], 0)))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert eval_notes.main([f"--data={data}", f"--ratings={study}", f"--out={out}", *QUICK]) == 0
    return study, out, printed.getvalue()


@contextlib.contextmanager
def serving(*arguments):
    """Yields the raters' and the lead's addresses, and ends by killing it without warning."""
    command = [sys.executable, Path(__file__).parents[2] / "bin" / "rate_notes", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield [process.stdout.readline().split()[-1] for _ in range(2)]
        finally:
            process.kill()


def test_a_rater_carries_on_after_the_server_is_killed(each_browser, data, tmp_path, capsys):  # noqa: F811
    flags, page, requested = [f"--data={data}", f"--out={tmp_path}"], each_browser.new_page(), []
    page.on("request", lambda request: requested.append(request.url))
    with serving(*flags, "--port=0") as (address, lead):
        page.goto(address)
        page.get_by_label("Your name").fill("scripted")
        page.get_by_label("MD", exact=True).check()
        for keys in ("\n", "n3\n"):
            with page.expect_navigation():
                page.keyboard.type(keys)
        assert rate_notes.main([*flags, "--port=0"]) == 2
        assert "Another process" in capsys.readouterr().err

    page.keyboard.type("y2\n")
    page.wait_for_selector("#problem:has-text('did not confirm')")
    with serving(*flags, f"--port={urlsplit(address).port}") as again:
        assert again == [address, lead]
        with page.expect_navigation():
            page.keyboard.press("Enter")
        page.goto(lead)
        assert "scripted (MD): 2 of 75 answered" in page.inner_text("main")
    page.close()
    assert pd.read_csv(tmp_path / "ratings.csv")[["answer", "confidence"]].values.tolist() == [[0, 3], [1, 2]]
    assert {urlsplit(url).netloc for url in requested} - {""} == {urlsplit(address).netloc}


def test_ratings_are_scored_on_their_own_split_alone(scored, data, tmp_path, capsys):
    study, out, _ = scored
    table = pd.read_csv(out / "raters.csv").set_index(["cases", "method"])["accuracy"]
    assert (table["with feedback", "Average MD"], table["with feedback", "Always readmit"]) == (0.65, 0.36)
    assert table["whole test set", "SVM (demographics+tfidf)"] > 0.8
    assert sum(cases == "with feedback" and "SVM" in method for cases, method in table.index) == 4
    split = pd.read_csv(out / "split.csv").merge(pd.read_csv(study / "cases.csv"))
    assert split["split"].tolist() == ["test"] * 75
    assert eval_notes.main([f"--data={data}", f"--ratings={study}", f"--out={tmp_path}", "--seed=1"]) == 2
    assert "not test notes of this split" in capsys.readouterr().err


def test_the_report_opens_with_its_conclusion_in_plain_words_and_reads_on_a_phone(each_browser, scored):  # noqa: F811
    _, out, printed = scored
    page = each_browser.new_page()
    page.goto((out / "report.html").as_uri())
    conclusion, unfinished, outcome = page.locator("main p").all_inner_texts()[:3]
    assert conclusion.startswith("People did worse than the support vector machine on demographics, words")
    assert unfinished.startswith("The study is unfinished: 3 of 4 raters")
    assert f"{conclusion} {unfinished}" in printed
    assert outcome.startswith("The outcome is readmission")

    text = page.inner_text("main")
    assert re.findall(r"^Table (\d)\.", text, re.MULTILINE) == list("12345")
    assert re.findall(r".?\b(?:LR|SVM|TF-IDF|LDA|PrPA)\b.?", text) == [
        "(TF-IDF)",
        "(LDA)",
        "(PrPA)",
        "(LR)",
        "(SVM)",
    ]
    assert page.locator("h2").last.inner_text() == "Appendix: the topics"
    assert legibility_faults(page) == []
    page.close()


def test_a_port_in_use_is_named(data, tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert (
            rate_notes.main([f"--data={data}", f"--out={tmp_path}", f"--port={taken.getsockname()[1]}"]) == 2
        )
    assert "another --port" in capsys.readouterr().err
