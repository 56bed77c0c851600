import pytest

from notes_baseline.raters.study import RaterStudy, choose_cases
from tests.raters.scripted import invented_notes


@pytest.fixture
def notes():
    return invented_notes()


@pytest.fixture
def study(tmp_path, notes):
    return RaterStudy(tmp_path, choose_cases(notes, 0))
