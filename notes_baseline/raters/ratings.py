"""Reading ratings, from a study's folder or from a table, and matching them to the test notes."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.tables.reading import read_table
from notes_baseline.raters import study
from notes_baseline.raters.names import name_key

_NEEDED = ["rater", "group", "case", "patient_id", "visit_id", "answer"]
_IDS = ["patient_id", "visit_id"]
_MAX_CASES = 1000
# Each column's spellings, in lower case and without spaces or hyphens, and what to say of any other.
_SPELLINGS: dict[str, tuple[dict[str, Any], str]] = {
    "group": ({"md": "MD", "nonmd": "non-MD"}, "MD or non-MD"),
    "case": ({str(number): number for number in range(1, _MAX_CASES + 1)}, f"from 1 to {_MAX_CASES}"),
    "answer": (
        dict.fromkeys(["1", "yes", "y", "true"], 1) | dict.fromkeys(["0", "no", "n", "false"], 0),
        "1 or 0, or yes or no",
    ),
    "confidence": ({"": 0} | {str(level): level for level in study.CONFIDENCES}, "from 1 to 5, or empty"),
}


class Ratings(NamedTuple):
    """R raters' answers to N cases, in the order shown.

    Attributes:
        numbers: (N,) each case's number. Those past `BLIND_CASES` had feedback.
        rows: (N,) each case's position among the test notes.
        groups: (R,) `MD` or `non-MD`.
        answers: (R, N) 1 for a readmission, 0 for none, NaN for no answer.
        confidence: (R, N) from 1 to 5, or 0 where none was given.
    """

    numbers: np.ndarray
    rows: np.ndarray
    groups: np.ndarray
    answers: np.ndarray
    confidence: np.ndarray

    def of_cases(self, cases: np.ndarray) -> Ratings:
        """Keeps the cases of an (N,) mask, and the raters who answered any of them."""
        raters = np.isfinite(self.answers[:, cases]).any(axis=1)
        cells = np.ix_(raters, cases)
        return Ratings(
            self.numbers[cases],
            self.rows[cases],
            self.groups[raters],
            self.answers[cells],
            self.confidence[cells],
        )


def read_ratings(path: Path, test_notes: pd.DataFrame) -> Ratings:
    """Reads a folder that `rate_notes` filled, or a table with the columns of its `ratings.csv`.

    Raises:
        UserError: If they are damaged or inconsistent, or their cases are not among `test_notes`.
    """
    if path.is_dir():
        if not (path / study.SAVED).exists():
            raise UserError(f"{path} has no {study.SAVED}. Give --ratings rate_notes' --out, or a CSV file.")
        path /= study.SAVED
    described = None
    if path.suffix == ".json":
        described, raters = study.read_saved(path)
        table = study.answers_table(described, raters)
    else:
        found = read_table(path, {name: name for name in _NEEDED}, {"confidence": "confidence"})
        table = pd.DataFrame({name: found.text(name).to_pandas() for name in found.names})
    table = _checked(table, path)

    cases = table[["case", *_IDS]].drop_duplicates().sort_values("case")
    rows = study.rows_of(cases, test_notes)
    remedy = "Give eval_notes the data, filters and --seed that rate_notes had."
    if (rows < 0).any():
        raise UserError(
            f"{path}: {(rows < 0).sum()} of {len(rows)} rated cases are not test notes of this split, "
            f"case {cases['case'].to_numpy()[rows < 0][0]} first. {remedy}"
        )
    if described is not None:
        for number, now in zip(cases["case"], study.describe_cases(test_notes.iloc[rows]), strict=True):
            if now != described[number - 1]:
                raise UserError(f"{path}: case {number} had another note or outcome when rated. {remedy}")
    answers, confidence = (
        table.pivot(index="rater", columns="case", values=name).to_numpy(float, na_value=missing)
        for name, missing in (("answer", np.nan), ("confidence", 0))
    )
    groups = table.groupby("rater")["group"].first().to_numpy(str)
    return Ratings(cases["case"].to_numpy(int), rows, groups, answers, confidence)


def _checked(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Returns one row for each answer that was given, with its values in one spelling."""
    table = table.reindex(columns=[*_NEEDED, "confidence"]).astype("str").fillna("")
    table = table[table["answer"] != ""]
    if table.empty:
        raise UserError(f"{path} holds no answers yet.")
    for name, (spellings, allowed) in _SPELLINGS.items():
        values = table[name].str.lower().str.replace(r"(?<=[a-z])[\s_-]|\.0$", "", regex=True).map(spellings)
        if values.isna().any():
            raise UserError(
                f"{path}: {name} has {table[name][values.isna()].iloc[0][:20]!r}. It must be {allowed}."
            )
        table[name] = values
    table["rater"] = table["rater"].map(name_key)
    if (table["rater"] == "").any():
        raise UserError(f"{path}: an answer has no rater. Fill the name in on every row.")
    if table["rater"].nunique() > study.MAX_RATERS:
        raise UserError(f"{path} has more than {study.MAX_RATERS} raters. Check its rater column.")
    table = table.drop_duplicates()
    clashes = [
        (["rater"], ["group"], "is in both groups"),
        (["case"], _IDS, "is two different notes"),
        (_IDS, ["case"], "has two case numbers"),
        (["rater", "case"], ["answer", "confidence"], "has two different answers"),
    ]
    for keys, details, problem in clashes:
        distinct = table[keys + details].drop_duplicates()
        if (twice := distinct.duplicated(keys)).any():
            who = ", ".join(f"{key} {distinct[key][twice].tolist()[0]!r}" for key in keys)
            raise UserError(f"{path}: {who} {problem}. Correct the file.")
    return table
