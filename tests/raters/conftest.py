import contextlib
import io

import numpy as np
import pandas as pd
import pytest

from notes_baseline.commands import eval_notes
from notes_baseline.loading import load_notes
from notes_baseline.raters.study import RaterStudy, choose_cases
from notes_baseline.splits import split_notes
from tests.notes.corpus import few_settings
from tests.raters.scripted import invented_notes, rate_as_a_panel

QUICK = ["--models=lr,svm", "--features=tfidf,lda", "--folds=2", "--topics=3", "--repeats=1", "--jobs=1"]


@pytest.fixture
def notes():
    return invented_notes()


@pytest.fixture
def study(tmp_path, notes):
    return RaterStudy(tmp_path, choose_cases(notes, 0))


@pytest.fixture(scope="package")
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


@pytest.fixture(scope="package")
def scored(data, tmp_path_factory):
    """The folders of an unfinished study and of its report, and what eval_notes printed."""
    study, out = tmp_path_factory.mktemp("study"), tmp_path_factory.mktemp("scored")
    dataset = load_notes(data)
    rate_as_a_panel(RaterStudy(study, choose_cases(dataset.notes.iloc[split_notes(dataset).test], 0)))
    with few_settings(), contextlib.redirect_stdout(io.StringIO()) as printed:
        assert eval_notes.main([f"--data={data}", f"--ratings={study}", f"--out={out}", *QUICK]) == 0
    return study, out, printed.getvalue()
