"""The study's pages as raters and the lead use them, in each browser."""

import contextlib
import re
import threading
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from notes_baseline.raters.server import create_app
from notes_baseline.raters.study import RaterStudy, choose_cases
from tests.browser import each_browser  # noqa: F401
from tests.raters.scripted import rate
from tests.report.legibility import legibility_faults

MARKUP = "<img src=x onerror=\"document.title='ran'\">"
NOTE = "\n".join([MARKUP, *(f"Line {number} of a long note." for number in range(150))])
SCROLLING = ["ArrowDown", "ArrowUp", "ArrowLeft", "ArrowRight", "Space", "Shift+Space", "Control+ArrowDown"]


@pytest.fixture
def study(tmp_path, notes):
    return RaterStudy(tmp_path, choose_cases(notes.assign(text=NOTE), 0))


@pytest.fixture(scope="module")
def page(each_browser):  # noqa: F811
    return each_browser.new_page()


@contextlib.contextmanager
def serving(study, port=0):
    server = make_server("127.0.0.1", port, create_app(study, 180, simulated=True), threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    try:
        yield server.port
    finally:
        server.shutdown()
        server.server_close()


@pytest.fixture
def visit(study, page):
    """Serves the study, and gives a function that opens one of its pages."""

    def visit(path, width=1280, height=720):
        token = study.lead_token if path == "/lead/" else study.token
        page.set_viewport_size({"width": width, "height": height})
        page.goto(f"http://127.0.0.1:{port}{path}?token={token}")

    with serving(study) as port:
        yield visit
        page.goto("about:blank")


def shows(page, text):
    expect(page.locator("body")).to_contain_text(text, timeout=20_000)
    page.wait_for_load_state()


def settle(page):
    """Skips the moment for which a new page takes no press."""
    page.evaluate("document.getAnimations().forEach(animation => animation.finish())")


def press(page, name):
    settle(page)
    with page.expect_navigation():
        page.get_by_role("button", name=name).click()


def chosen(page):
    return page.locator("input:checked").evaluate_all("inputs => inputs.map(input => input.value)")


def last_answer(study):
    answer = study.raters[0].answers[-1]
    return answer.readmit, answer.confidence


def test_an_early_enter_and_the_down_key_change_no_answer(study, page, visit):
    visit(f"/raters/{study.add('scripted', 'MD')}")
    assert page.inner_text("#note").startswith(MARKUP)
    for key in ("Enter", "y", "4", "ArrowDown"):
        page.keyboard.press(key)
    page.wait_for_function("() => scrollY > 0")
    page.keyboard.press("Enter")
    shows(page, "Case 2 of 75")
    assert last_answer(study) == (True, 4)


def test_the_keys_that_scroll_never_choose_wherever_the_focus_is(study, page, visit):
    visit(f"/raters/{study.add('scripted', 'MD')}")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Yes")).to_be_focused()
    for typed, choices in (("", []), ("y4", ["yes", "4"])):
        page.keyboard.type(typed)
        for control in ("[value=yes]", "[value='4']", "button"):
            for key in SCROLLING:
                page.focus(control)
                page.keyboard.press(key)
            assert chosen(page) == choices
    assert page.evaluate("scrollY") > 0
    assert study.raters[0].answers == ()


def test_the_mouse_is_told_what_is_missing(study, page, visit):
    visit(f"/raters/{study.add('scripted', 'MD')}")
    page.get_by_label("Yes").check()
    page.get_by_role("button").click()
    expect(page.get_by_role("alert")).to_have_text("Choose how sure you are.")
    page.get_by_label("A guess").check()
    expect(page.locator("#problem")).to_be_hidden()
    press(page, "Give final answer")
    assert last_answer(study) == (True, 1)


def test_a_double_tap_does_not_skip_the_feedback(study, page, visit):
    rate(study, "scripted", "MD", 2, count=25)
    # Time stands still on each new page, so that a slow machine taps as quickly as a fast one.
    freeze = "document.getAnimations().forEach(animation => animation.pause())"
    with page.add_init_script(f"addEventListener('DOMContentLoaded', () => {freeze})"):
        visit("/raters/0", 390)
        page.keyboard.type("n2\n")
        shows(page, "You said No (Unsure)")
    page.keyboard.press("Enter")
    button = page.locator("#next").bounding_box()
    page.mouse.click(button["x"] + 20, button["y"] + 20)
    page.wait_for_timeout(300)
    expect(page.locator("#feedback")).to_be_in_viewport(ratio=1)
    settle(page)
    page.keyboard.press("Enter")
    shows(page, "Case 27 of 75")


def test_a_server_that_hangs_saves_the_answer_that_the_page_shows(study, page, visit, monkeypatch):
    may_go_on, answer = threading.Event(), study.answer
    monkeypatch.setattr(study, "answer", lambda *given: may_go_on.wait(30) and answer(*given))
    visit(f"/raters/{study.add('scripted', 'MD')}")
    page.keyboard.type("y4\nn1\n")
    shows(page, "has not confirmed this answer yet")
    assert chosen(page) == ["yes", "4"]
    may_go_on.set()
    shows(page, "Case 2 of 75")
    assert last_answer(study) == (True, 4)


def test_a_rater_carries_on_once_a_lost_server_is_back(study, page, tmp_path):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    with serving(study) as port:
        page.goto(f"http://127.0.0.1:{port}/?token={study.token}")
        page.get_by_label("Your name").fill("scripted")
        page.get_by_label("MD", exact=True).check()
        for keys in ("\n", "n3\n"):
            with page.expect_navigation():
                page.keyboard.type(keys)
    page.keyboard.type("y2\n")
    page.wait_for_selector("#problem:has-text('did not confirm')")
    with serving(again := RaterStudy(tmp_path, study.cases), port):
        with page.expect_navigation():
            page.keyboard.press("Enter")
        page.goto(f"http://127.0.0.1:{port}/lead/?token={study.lead_token}")
        assert "scripted (MD): 2 of 75 answered" in page.inner_text("main")
    assert [(one.readmit, one.confidence) for one in again.raters[0].answers] == [(False, 3), (True, 2)]
    assert {urlsplit(url).netloc for url in requested} - {""} == {f"127.0.0.1:{port}"}


def test_the_note_the_choices_and_the_feedback_are_in_sight_at_every_width(study, page, visit):
    rate(study, "scripted", "MD", 2, count=26)
    for path, parts in (
        ("/raters/0", ["[value=yes]", "button"]),
        ("/raters/0/feedback", ["#feedback", "#next"]),
    ):
        visit(path)
        for width, height in ((320, 640), (390, 700), (740, 360), (800, 900), (810, 900), (1000, 700)):
            page.set_viewport_size({"width": width, "height": height})
            for part in parts:
                expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
            assert page.locator("#note").bounding_box()["width"] >= min(0.75 * width, 540)
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_space_scrolls_no_line_past_the_choices_unread(study, page, visit):
    visit(f"/raters/{study.add('scripted', 'MD')}", 390, 700)
    page.keyboard.press("Space")
    page.wait_for_function("() => scrollY > 200")
    page.wait_for_timeout(400)
    assert page.evaluate("scrollY") <= page.locator("aside").bounding_box()["y"]


def test_a_name_like_an_earlier_one_is_asked_about(study, page, visit):
    def give(name, group):
        visit("/")
        settle(page)
        page.get_by_label("Your name").fill(name)
        page.get_by_label(group, exact=True).check()
        press(page, "Start")
        shows(page, "dr smith (MD) has answered 3 of 75")

    rate(study, "dr smith", "MD", 2, count=3)
    give("Dr Smith", "MD")
    press(page, "I am new")
    shows(page, "Another rater is called Dr Smith")
    give("Dr. Smith", "MD")
    press(page, "I am new")
    shows(page, "This is a new record for Dr. Smith")
    give("dr smith", "non-MD")
    page.locator("form").first.get_by_role("button", name="correct my group to non-MD").click()
    shows(page, "Case 4 of 75")
    assert [(rater.name, rater.group) for rater in study.raters] == [
        ("dr smith", "non-MD"),
        ("Dr. Smith", "MD"),
    ]


def test_the_lead_sees_progress_and_corrects_removes_and_restores_a_rater(study, page, visit, tmp_path):
    def open_record():
        settle(page)
        page.click("summary")

    rate(study, MARKUP, "MD", 2, count=3)
    visit("/lead/", 390)
    shows(page, f"{MARKUP} (MD): 3 of 75 answered")
    open_record()
    page.get_by_label("Name").fill("Sam")
    page.get_by_label("Group").select_option("non-MD")
    press(page, "Save")
    for button, rows in (("Remove", 0), ("Restore", 3)):
        open_record()
        press(page, button)
        assert (tmp_path / "ratings.csv").read_text().count("Sam,non-MD") == rows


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
