import errno
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from medcas_jax.errors import UserError
from medcas_jax.storage import files
from notes_baseline.raters.names import are_alike
from notes_baseline.raters.server import create_app
from notes_baseline.raters.study import RaterStudy, choose_cases, study_cases
from tests.raters.scripted import FIXTURES, rate, rate_as_a_panel


@pytest.fixture
def call(study):
    client = create_app(study, 180, simulated=True).test_client()

    def call(path, **form):
        return client.open(
            path,
            method="POST" if form else "GET",
            data=form,
            query_string={"token": study.token},
            follow_redirects=True,
        )

    return call


def test_cases_have_the_papers_mix_and_a_patient_each(notes):
    cases = choose_cases(notes, 0)
    assert (len(cases), cases["patient_id"].nunique()) == (75, 75)
    assert (cases["readmitted"][:25].sum(), cases["readmitted"][25:].sum()) == (9, 18)
    assert 0 < cases["readmitted"][:9].sum() < 9
    pd.testing.assert_frame_equal(cases, choose_cases(notes[::-1], 0))


def test_too_few_test_patients_are_counted(notes):
    with pytest.raises(UserError, match=r"needs 27 test patients .* these notes give 20 and 10"):
        choose_cases(notes[:60], 0)


def test_a_restart_keeps_the_token_and_the_answers_in_private_files(study, tmp_path):
    rate_as_a_panel(study)
    again = RaterStudy(tmp_path, study.cases)
    assert (again.token, again.lead_token, again.raters) == (study.token, study.lead_token, study.raters)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    assert not any("Summary" in path.read_text() for path in tmp_path.iterdir())
    assert "\n'=scripted <b>3</b>," in (tmp_path / "ratings.csv").read_text()


def test_other_cases_in_the_same_folder_are_refused(study, tmp_path, notes):
    for cases in (choose_cases(notes, 1), study.cases.assign(text="Changed.")):
        with pytest.raises(UserError, match="other cases"):
            RaterStudy(tmp_path, cases)


def test_somebody_elses_table_is_not_overwritten(tmp_path, notes):
    (tmp_path / "ratings.csv").write_text("mine")
    with pytest.raises(UserError, match="in the way"):
        RaterStudy(tmp_path, choose_cases(notes, 0))
    assert (tmp_path / "ratings.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 3}', "newer"), ('{"format": 1}', "damaged"), ("[", "damaged"), ("3", "damaged")],
)
def test_a_newer_or_damaged_file_is_named(study, tmp_path, text, message):
    (tmp_path / "ratings.json").write_text(text)
    with pytest.raises(UserError, match=message):
        RaterStudy(tmp_path, study.cases)


def test_raters_at_once_lose_no_answer(study, tmp_path):
    def answer(name):
        index = study.add(name, "MD")
        for number in range(1, 16):
            study.answer(index, number, True, 3)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(answer, "abcd"))
    saved = json.loads((tmp_path / "ratings.json").read_text())
    assert [len(rater["answers"]) for rater in saved["raters"]] == [15] * 4


@pytest.mark.parametrize(
    "path", ["/", "/raters/0", "/raters/0/feedback", "/lead/", "/static/study.js", "/elsewhere"]
)
def test_nothing_is_served_without_the_token_or_under_another_host_name(study, path):
    rate(study, "scripted", "MD", 2, count=26)
    client = create_app(study, 180, simulated=True).test_client()
    for query in ({}, {"token": "é"}, {"token": study.token[:-1]}):
        assert client.get(path, query_string=query).status_code == 403
        assert client.post(path, query_string=query).status_code == 403
    for host in ("notes.example", "127.0.0.1.example:8765"):
        assert (
            client.get(path, query_string={"token": study.token}, headers={"Host": host}).status_code == 403
        )


@pytest.mark.parametrize("answered", [0, 24, 25, 40])
def test_pages_are_the_same_whatever_is_not_yet_due(study, answered):
    rate(study, "scripted", "MD", 2, count=answered)

    def pages():
        client = create_app(study, 180, simulated=True).test_client()
        query = {"token": study.token}
        paths = ("/", "/raters/0", "/raters/0/feedback")
        return [client.get(path, query_string=query, follow_redirects=True).text for path in paths]

    before = pages()
    hidden = (study.cases.index < 25) | (study.cases.index >= answered)
    study.cases.loc[hidden, "readmitted"] = 1 - study.cases["readmitted"]
    study.cases = study.cases.assign(prior_admissions=7, patient_id="other", visit_id="other")
    assert pages() == before


def test_an_answer_is_final_and_in_order_but_may_be_sent_twice(study, call):
    rate(study, "scripted", "MD", 2, count=25)
    outcome = "Readmitted" if study.cases["readmitted"][25] else "Not readmitted"
    assert call("/raters/0/cases/27", readmit="yes", confidence="3").status_code == 409
    assert call("/raters/0/cases/26", readmit="yes", confidence="6").status_code == 400
    for _ in range(2):
        assert (
            f"<p>{outcome} within 180 days." in call("/raters/0/cases/26", readmit="yes", confidence="3").text
        )
    assert "final answer Yes (Fairly sure)" in call("/raters/0/cases/26", readmit="no", confidence="3").text
    assert call("/raters/0/cases/26", readmit="yes", confidence="5").status_code == 409
    assert len(study.raters[0].answers) == 26
    assert call("/raters/1").status_code == 404


def test_a_full_disk_is_not_acknowledged_and_gives_no_feedback(study, call, monkeypatch):
    def full(path, _value):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    rate(study, "scripted", "MD", 2, count=25)
    monkeypatch.setattr(files, "write_json", full)
    reply = call("/raters/0/cases/26", readmit="yes", confidence="3")
    assert (reply.status_code, reply.text[:9]) == (507, "Not saved")
    assert "You were" not in call("/raters/0/feedback").text


def test_names_and_notes_stay_text(call):
    page = call("/", name="<i>Sam</i>", group="MD")
    assert "&lt;i&gt;Sam" in page.text
    assert "&lt;b&gt;improved" in page.text
    assert page.headers["Cache-Control"] == "no-store"
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "&lt;i&gt;Sam&lt;/i&gt;</strong> (MD)" in call("/", name="<I>sam</i>", group="non-MD").text
    assert call("/", name=" ", group="MD").status_code == 400


def test_notes_without_text_are_never_cases(notes):
    notes.loc[:199, "text"] = ["", " \n", "--", "\u200b"] * 50
    notes.loc[200:, "text"] = "退院"
    assert set(choose_cases(notes, 0)["text"]) == {"退院"}
    with pytest.raises(UserError, match="each with text in a note; these notes give 0 and 0"):
        choose_cases(notes[:200], 0)


def test_a_study_that_began_with_a_blank_case_keeps_it_and_says_so(tmp_path, notes):
    cases = choose_cases(notes, 0)
    for table in (notes, cases):
        table.loc[table["visit_id"] == cases["visit_id"][0], "text"] = ""
    RaterStudy(tmp_path, cases).add("scripted", "MD")
    again = RaterStudy(tmp_path, study_cases(tmp_path, notes, 0))
    client = create_app(again, 180, simulated=True).test_client()
    assert "This stay has no note" in client.get("/raters/0", query_string={"token": again.token}).text


@pytest.mark.parametrize(("version", "removed"), [(1, []), (2, ["scripted 2"])])
def test_a_study_of_each_format_resumes_whole(tmp_path, notes, version, removed):
    fixture = FIXTURES / f"ratings-format-{version}"
    shutil.copy(fixture / "ratings.json", tmp_path)
    study = RaterStudy(tmp_path, study_cases(tmp_path, notes, 0))
    assert [rater.name for rater in study.raters if rater.removed] == removed
    assert (tmp_path / "ratings.csv").read_text() == (fixture / "ratings.csv").read_text()


@pytest.mark.parametrize(
    "typed",
    ["dr smith", "Dr. Smith", "DrSmith", "Smith, J.", "John Smith", "Dr Smyth", "Ｓｍíｔｈ"],
)
def test_a_name_like_an_earlier_one_starts_nothing_unasked(study, call, typed):
    study.add("Dr Smith", "MD")
    assert "Have you started before?" in call("/", name=typed, group="MD").text
    assert len(study.raters) == 1


@pytest.mark.parametrize(("first", "second"), [("Dr Smith", "Dr. Jones"), ("A Li", "A Wu"), ("?", "!")])
def test_a_shared_title_or_initial_is_no_likeness(first, second):
    assert not are_alike(first, second)


def test_the_raters_address_does_not_open_the_leads_page(study, call):
    study.add("scripted", "MD")
    assert call("/lead/").status_code == call("/lead/raters/0/remove", sure="yes").status_code == 403
    assert study.lead_token not in call("/").text + call("/raters/0").text


def test_removing_a_rater_leaves_the_others_tabs_on_their_own_records(study, call):
    rate(study, "first", "MD", 2, count=2)
    rate(study, "second", "MD", 2, count=2)
    study.set_removed(0, True)
    assert call("/raters/0/cases/3", readmit="yes", confidence="3").status_code == 410
    assert "second (MD)" in call("/raters/1/cases/3", readmit="yes", confidence="3").text
    assert [len(rater.answers) for rater in study.raters] == [2, 3]
    assert "has removed this rater" in call("/", name="First", group="MD").text
