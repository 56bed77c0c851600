"""Invented test notes, and scripted raters."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from notes_baseline.data.dataset import standard_notes
from notes_baseline.raters.study import Answer

FIXTURES = Path(__file__).parents[1] / "fixtures"


def invented_notes(num_patients=200):
    """Two notes a patient. Every third note is followed by a readmission."""
    number = np.arange(2 * num_patients)
    table = {
        "patient_id": [f"{n // 2:04d}" for n in number],
        "visit_id": [f"stay-{n}" for n in number],
        "text": [f"Summary {n}.\nMood <b>improved</b> & settled." for n in number],
        "readmitted": number % 3 == 0,
        "age": 20 + number % 50,
        "sex": "F",
        "prior_admissions": np.where(number % 4 == 0, 4321, 0),
    }
    return standard_notes(pd.DataFrame(table))


def rate(study, name, group, wrong_every, count=75):
    """Gives the right answer with confidence 5, but on every `wrong_every`-th case the wrong one, with 1.

    Each answer rewrites the files, so all but the last are only put in the rater's record.
    """
    index, answers = study.add(name, group), []
    for number, outcome in enumerate(study.cases["readmitted"][:count], 1):
        wrong = number % wrong_every == 0
        answers.append((bool(outcome) != wrong, 1 if wrong else 5))
    earlier = tuple(Answer(*answer, "2020-01-01T00:00:00+00:00") for answer in answers[:-1])
    study.raters[index] = dataclasses.replace(study.raters[index], answers=earlier)
    if answers:
        study.answer(index, count, *answers[-1])


def rate_as_a_panel(study):
    rate(study, "scripted 1", "MD", 5)
    rate(study, "scripted 2", "MD", 2)
    rate(study, "=scripted <b>3</b>", "non-MD", 10)
    rate(study, "scripted 4", "non-MD", 3, count=30)
