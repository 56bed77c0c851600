"""A study's cases and answers, and the folder that keeps them."""

import dataclasses
import datetime
import hashlib
import logging
import secrets
import threading
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.storage import files
from notes_baseline.raters.names import name_key

FORMAT = 2  # Format 1 had no `removed`.
SAVED = "ratings.json"
GROUPS = ("MD", "non-MD")
CONFIDENCES = {1: "A guess", 2: "Unsure", 3: "Fairly sure", 4: "Sure", 5: "Certain"}
# Cases, and readmissions among them: first without feedback, then with it.
PHASES = ((25, 9), (50, 18))
BLIND_CASES = PHASES[0][0]
NUM_CASES = sum(size for size, _ in PHASES)
MAX_RATERS = 200
MAX_NAME_LENGTH = 80

_log = logging.getLogger(__name__)
_EXPORT = "ratings.csv"
_OTHER_FILES = (_EXPORT, "cases.csv", "token", "lead_token")
_IDS = ["patient_id", "visit_id"]
_COLUMNS = ["rater", "group", "case", "patient_id", "visit_id", "answer", "confidence", "answered_at"]


@dataclasses.dataclass(frozen=True)
class Answer:
    readmit: bool
    confidence: int
    answered_at: str


@dataclasses.dataclass(frozen=True)
class Rater:
    """A person, and their answers to the first cases, in order.

    One who is `removed` is neither exported nor scored. They keep their position, which open tabs refer to.
    """

    name: str
    group: str
    answers: tuple[Answer, ...] = ()
    removed: bool = False


def new_rater(name: str, group: str) -> Rater:
    """Checks what was typed, and tidies its spaces."""
    name = " ".join(name.split())
    if not 0 < len(name) <= MAX_NAME_LENGTH or group not in GROUPS:
        raise UserError(f"Give a name of up to {MAX_NAME_LENGTH} characters, and choose a group.")
    return Rater(name, group)


def has_text(note: str) -> bool:
    return any(map(str.isalnum, note))


def study_cases(folder: Path, test_notes: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Returns the cases that the study in `folder` began with, if they are test notes, or else draws some."""
    if (folder / SAVED).exists():
        rows = rows_of(pd.DataFrame(read_saved(folder / SAVED)[0]), test_notes)
        if (rows >= 0).all():
            return test_notes.iloc[rows].reset_index(drop=True)
    return choose_cases(test_notes, seed)


def rows_of(cases: pd.DataFrame, notes: pd.DataFrame) -> np.ndarray:
    """Returns each case's position among `notes`, by its ids, or -1."""
    return pd.MultiIndex.from_frame(notes[_IDS]).get_indexer(pd.MultiIndex.from_frame(cases[_IDS]))


def choose_cases(test_notes: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Draws the cases, in the order that they are shown.

    Each has text, and is another patient's, since a later note would give away the outcome of an earlier one.

    Args:
        test_notes: The test patients' notes, with `patient_id`, `visit_id`, `text` and `readmitted`.
        seed: Of the draw.

    Raises:
        UserError: If there are too few such patients.
    """
    rng = np.random.default_rng(seed)
    notes = test_notes.sort_values(_IDS).sample(frac=1, random_state=rng)
    notes = notes[notes["text"].map(has_text)]
    back = notes["readmitted"].astype(bool)
    wanted = sum(readmitted for _, readmitted in PHASES)
    cases = notes[back].drop_duplicates("patient_id")[:wanted]
    others = notes[~back & ~notes["patient_id"].isin(cases["patient_id"])].drop_duplicates("patient_id")
    if len(cases) < wanted or len(others) < NUM_CASES - wanted:
        raise UserError(
            f"The study needs {wanted} test patients who were readmitted and {NUM_CASES - wanted} others, "
            f"each with text in a note; these notes give {len(cases)} and {len(others)}. "
            "Give --data with more patients."
        )
    phases = []
    for size, readmitted in PHASES:
        phases.append(
            pd.concat([cases[:readmitted], others[: size - readmitted]]).sample(frac=1, random_state=rng)
        )
        cases, others = cases[readmitted:], others[size - readmitted :]
    return pd.concat(phases, ignore_index=True)


def describe_cases(cases: pd.DataFrame) -> list[dict[str, Any]]:
    """Returns what identifies each case. It holds a digest of the note, and none of its text."""
    return [
        {
            "patient_id": patient_id,
            "visit_id": visit_id,
            "readmitted": bool(readmitted),
            "note_sha256": hashlib.sha256(text.encode()).hexdigest(),
        }
        for patient_id, visit_id, readmitted, text in cases[
            ["patient_id", "visit_id", "readmitted", "text"]
        ].itertuples(index=False)
    ]


def read_saved(path: Path) -> tuple[list[dict[str, Any]], list[Rater]]:
    """Reads a study's cases and raters.

    Raises:
        UserError: If the file is damaged, or of a newer format.
    """
    saved = files.read_json(path)
    try:
        if saved["format"] > FORMAT:
            raise UserError(f"{path} has format {saved['format']}, newer than {FORMAT}. Upgrade medcas.")
        raters = [
            Rater(**rater | {"answers": tuple(Answer(**answer) for answer in rater["answers"])})
            for rater in saved["raters"]
        ]
        keys = ("patient_id", "visit_id", "readmitted", "note_sha256")
        return [{key: saved["cases"][index][key] for key in keys} for index in range(NUM_CASES)], raters
    except (LookupError, TypeError) as error:
        raise UserError(f"{path} is damaged. Restore it from a copy, or use {_EXPORT} beside it.") from error


def answers_table(cases: list[dict[str, Any]], raters: list[Rater]) -> pd.DataFrame:
    """Returns a row an answer, as it is exported and imported. It holds no outcome."""
    rows = [
        (rater.name, rater.group, number, case["patient_id"], case["visit_id"], *vars(answer).values())
        for rater in raters
        if not rater.removed
        for number, (case, answer) in enumerate(zip(cases, rater.answers, strict=False), 1)
    ]
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"answer": int})


class RaterStudy:
    """A study in progress. Every change is on disk before its method returns. Threads may share it.

    Attributes:
        cases: From `study_cases`.
        token: The secret in the raters' address. It outlasts a restart, so that open tabs carry on.
        lead_token: The same for the page of whoever leads the study.
    """

    def __init__(self, folder: Path, cases: pd.DataFrame) -> None:
        """Starts a study in `folder`, or resumes the one there.

        Raises:
            UserError: If the folder holds a study of other cases, or files that would be overwritten.
        """
        self.cases = cases
        self._folder, self._described, self._lock = folder, describe_cases(cases), threading.Lock()
        raters: list[Rater] = []
        if (folder / SAVED).exists():
            described, raters = read_saved(folder / SAVED)
            if described != self._described:
                raise UserError(
                    f"{folder} holds a study of other cases. "
                    "Give the data and --seed that started it, or choose another --out."
                )
        elif taken := [name for name in _OTHER_FILES if (folder / name).exists()]:
            raise UserError(f"{folder / taken[0]} is in the way. Move it, or choose another --out.")
        self._save(raters)
        numbered = cases[_IDS].set_axis(pd.RangeIndex(1, len(cases) + 1, name="case"))
        files.write_csv(folder / "cases.csv", numbered.reset_index())
        self.token, self.lead_token = _kept_token(folder / "token"), _kept_token(folder / "lead_token")

    @property
    def raters(self) -> list[Rater]:
        """Everybody who has started, removed or not. A rater's position never changes."""
        return self._raters

    def progress(self) -> str:
        counts = [len(rater.answers) for rater in self._raters if not rater.removed]
        return f"Raters who have finished: {counts.count(len(self.cases))} of {len(counts)}."

    def add(self, name: str, group: str) -> int:
        """Starts a new rater's record, and returns its position."""
        with self._lock:
            self._admit(len(self._raters), new_rater(name, group))
            return len(self._raters) - 1

    def correct(self, index: int, name: str, group: str) -> None:
        """Changes a rater's name and group, and keeps their answers."""
        with self._lock:
            rater = self._raters[index]
            self._admit(
                index,
                dataclasses.replace(new_rater(name, group), answers=rater.answers, removed=rater.removed),
            )

    def set_removed(self, index: int, removed: bool) -> None:
        with self._lock:
            self._admit(index, dataclasses.replace(self._raters[index], removed=removed))

    def answer(self, index: int, number: int, readmit: bool, confidence: int) -> None:
        """Records a rater's answer to case `number`, from 1. Sending the same one again changes nothing."""
        with self._lock:
            rater = self._raters[index]
            if 1 <= number <= len(rater.answers):
                earlier = rater.answers[number - 1]
                if (earlier.readmit, earlier.confidence) == (readmit, confidence):
                    return
                raise UserError(
                    f"Not saved: case {number} already has the final answer "
                    f"{'Yes' if earlier.readmit else 'No'} ({CONFIDENCES[earlier.confidence]})."
                )
            if number != len(rater.answers) + 1 or number > len(self.cases):
                raise UserError(f"Case {number} is not the next one.")
            now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
            answers = (*rater.answers, Answer(readmit, confidence, now))
            self._put(index, dataclasses.replace(rater, answers=answers))

    def _admit(self, index: int, rater: Rater) -> None:
        others = self._raters[:index] + self._raters[index + 1 :]
        if any(name_key(other.name) == name_key(rater.name) for other in others):
            raise UserError(f"Another rater is called {rater.name}. Give a name that tells the two apart.")
        if sum(not each.removed for each in [rater, *others]) > MAX_RATERS:
            raise UserError(f"This study is full: it has {MAX_RATERS} raters.")
        self._put(index, rater)

    def _put(self, index: int, rater: Rater) -> None:
        self._save([*self._raters[:index], rater, *self._raters[index + 1 :]])

    def _save(self, raters: list[Rater]) -> None:
        plain = [vars(rater) | {"answers": [*map(vars, rater.answers)]} for rater in raters]
        files.write_json(self._folder / SAVED, {"format": FORMAT, "cases": self._described, "raters": plain})
        self._raters = raters
        try:
            files.write_csv(self._folder / _EXPORT, answers_table(self._described, raters))
        except OSError as error:  # A spreadsheet may hold it open. The next answer writes all of it again.
            _log.warning(f"Could not update {error.filename} ({error.strerror}). The answers are in {SAVED}.")


def _kept_token(path: Path) -> str:
    token = path.read_text().strip() if path.exists() else ""
    if not token:
        token = secrets.token_urlsafe(24)
        files.write_text(path, token)
    return token
