"""What each address shows and does. A page is rendered from what is due alone, so no outcome leaks early."""

from typing import Any

import flask
import pandas as pd
from flask.typing import ResponseReturnValue as Reply

from medcas_jax.errors import UserError
from notes_baseline.raters.names import are_alike, name_key
from notes_baseline.raters.study import BLIND_CASES, CONFIDENCES, Rater, RaterStudy, has_text, new_rater

# All that a rater sees beside the note.
_SHOWN = {"age": "Age", "sex": "Sex", "race": "Race", "insurance": "Insurance", "charlson": "Charlson index"}


def joining(study: RaterStudy) -> flask.Blueprint:
    """Starting, or carrying on. Somebody whose name is like an earlier one is asked which they mean."""
    pages = flask.Blueprint("join", __name__)

    @pages.get("/")
    def welcome() -> Reply:
        return flask.render_template("welcome.html")

    @pages.post("/")
    def identify() -> Reply:
        typed = new_rater(*_name_and_group())
        alike = {
            index: rater for index, rater in enumerate(study.raters) if are_alike(rater.name, typed.name)
        }
        if not alike:
            return start()
        is_taken = any(name_key(rater.name) == name_key(typed.name) for rater in alike.values())
        return flask.render_template("identify.html", typed=typed, alike=alike, is_taken=is_taken)

    @pages.post("/start")
    def start() -> Reply:
        return _redirect("rate.current", index=study.add(*_name_and_group()))

    @pages.post("/resume/<int:index>")
    def resume(index: int) -> Reply:
        study.correct(index, _taking_part(study, index).name, flask.request.form.get("group", ""))
        return _redirect("rate.current", index=index)

    @pages.errorhandler(UserError)
    def ask_again(error: UserError) -> Reply:
        return flask.render_template("welcome.html", problem=str(error)), 400

    return pages


def rating(study: RaterStudy) -> flask.Blueprint:
    """One rater's cases, answers and feedback."""
    pages = flask.Blueprint("rate", __name__)
    outcomes = study.cases["readmitted"].astype(bool).tolist()

    def show_case(number: int, **context: Any) -> str:
        case = study.cases.iloc[number - 1]
        note = case["text"] if has_text(case["text"]) else None
        return flask.render_template("case.html", number=number, note=note, facts=_facts(case), **context)

    def feedback_on_last(rater: Rater) -> dict[str, Any] | None:
        if len(rater.answers) <= BLIND_CASES:
            return None
        return {"readmitted": outcomes[len(rater.answers) - 1], "answer": rater.answers[-1]}

    @pages.get("")
    def current(index: int) -> Reply:
        rater = _taking_part(study, index)
        if len(rater.answers) < len(outcomes):
            return show_case(
                len(rater.answers) + 1, index=index, rater=rater, previous=feedback_on_last(rater)
            )
        right = [answer.readmit == outcome for answer, outcome in zip(rater.answers, outcomes, strict=True)]
        return flask.render_template("done.html", rater=rater, right=sum(right[BLIND_CASES:]))

    @pages.post("/cases/<int:number>")
    def answer(index: int, number: int) -> Reply:
        _taking_part(study, index)
        form = flask.request.form
        readmit, confidence = form.get("readmit"), form.get("confidence", 0, type=int)
        if readmit not in ("yes", "no") or confidence not in CONFIDENCES:
            return plain("Choose an answer and a confidence.", 400)
        try:
            study.answer(index, number, readmit == "yes", confidence)
        except UserError as error:
            return plain(f"{error} Reload the page to carry on.", 409)
        return _redirect(".feedback" if number > BLIND_CASES else ".current", index=index)

    @pages.get("/feedback")
    def feedback(index: int) -> Reply:
        rater = _taking_part(study, index)
        if (result := feedback_on_last(rater)) is None:
            return _redirect(".current", index=index)
        return show_case(len(rater.answers), index=index, rater=rater, feedback=result)

    return pages


def leading(study: RaterStudy) -> flask.Blueprint:
    """Progress, and changes to raters. It shows no answer or outcome, since the lead may rate too."""
    pages = flask.Blueprint("lead", __name__)

    @pages.get("/")
    def progress(problem: str = "") -> str:
        return flask.render_template("lead.html", study=study, problem=problem)

    @pages.post("/raters/<int:index>")
    def correct(index: int) -> Reply:
        _find(study, index)
        study.correct(index, *_name_and_group())
        return _redirect(".progress")

    @pages.post("/raters/<int:index>/<any(remove, restore):action>")
    def remove_or_restore(index: int, action: str) -> Reply:
        _find(study, index)
        study.set_removed(index, action == "remove")
        return _redirect(".progress")

    @pages.errorhandler(UserError)
    def refuse(error: UserError) -> Reply:
        return progress(f"Not changed. {error}"), 400

    return pages


def plain(message: str, status: int) -> flask.Response:
    return flask.Response(message, status, mimetype="text/plain")


def _redirect(endpoint: str, **values: Any) -> Reply:
    return flask.redirect(flask.url_for(endpoint, **values), 303)


def _name_and_group() -> tuple[str, str]:
    return flask.request.form.get("name", ""), flask.request.form.get("group", "")


def _find(study: RaterStudy, index: int) -> Rater:
    return study.raters[index] if index < len(study.raters) else flask.abort(404)


def _taking_part(study: RaterStudy, index: int) -> Rater:
    rater = _find(study, index)
    if rater.removed:
        flask.abort(plain("The study's lead has removed this rater. Ask them if that is a mistake.", 410))
    return rater


def _facts(case: pd.Series) -> dict[str, str]:
    known = {label: case[name] for name, label in _SHOWN.items() if pd.notna(case.get(name))}
    return {
        label: value if isinstance(value, str) else str(int(value))
        for label, value in known.items()
        if value != ""
    }
