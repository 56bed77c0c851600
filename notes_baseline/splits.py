"""The split, 70/30 or by date, and the cross-validation folds, both by patient.

Patients who have a copy of one note count as one: see `copies.Copies.groups`.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.errors import UserError
from notes_baseline.data.dataset import NotesDataset
from notes_baseline.demographics import adjusted_charlson, category

TEST_SHARE = 0.3

_CANDIDATES = 1000
_OUTCOME_WEIGHT = 3
_MIN_PATIENTS = 4
_MOST_MOVED_SHARE = 0.05


class NoteSplit(NamedTuple):
    """Positions in `NotesDataset.notes`, in order."""

    train: np.ndarray
    test: np.ndarray


def split_notes(dataset: NotesDataset, seed: int = 0) -> NoteSplit:
    """Holds out the patients of 30% of the notes, or the later notes if they were loaded with a `split_date`.

    Of many random splits it keeps the one whose two sides are most alike in outcome, sex, age, Charlson index
    and prior admissions. It reads the text only to keep the copies of a note together.

    Raises:
        UserError: If too few patients have one of the outcomes.
    """
    labels, groups = dataset.labels, dataset.copies.groups
    _require_both_outcomes(groups, labels, _MIN_PATIENTS, "patients", "Bring more notes of both kinds.")
    is_test = _drawn(dataset, seed) if dataset.is_later is None else dataset.is_later
    _require_both_outcomes(groups[is_test], labels[is_test], 1, "test patients", "Bring more notes.")
    return NoteSplit(np.flatnonzero(~is_test), np.flatnonzero(is_test))


def _drawn(dataset: NotesDataset, seed: int) -> np.ndarray:
    traits, groups = _standard_traits(dataset), dataset.copies.groups
    # A few copies join the test side and move nobody else, so cases that people have rated stay test notes.
    is_drawn = _balanced_draw(traits, pd.factorize(dataset.notes["patient_id"], sort=True)[0], seed)
    is_test = np.isin(groups, groups[is_drawn])
    if is_test.mean() - is_drawn.mean() > _MOST_MOVED_SHARE:
        return _balanced_draw(traits, groups, seed)
    return is_test


def _standard_traits(dataset: NotesDataset) -> pd.DataFrame:
    notes = dataset.notes
    traits = pd.DataFrame(
        {
            "readmitted": dataset.labels,
            "female": (category(notes, "sex") == "female").astype(float),
            "age": notes["age"],
            "charlson": adjusted_charlson(notes),
            "prior_admissions": notes["prior_admissions"],
        }
    )
    standard = ((traits - traits.mean()) / traits.std().replace(0, 1)).fillna(0)
    standard["readmitted"] *= _OUTCOME_WEIGHT
    return standard


def _balanced_draw(traits: pd.DataFrame, groups: np.ndarray, seed: int) -> np.ndarray:
    """Returns whether each note is among the whole groups that are drawn for the test."""
    sums, sizes = traits.groupby(groups).sum().to_numpy(), np.bincount(groups)
    rng = np.random.default_rng([seed, 0])
    best, least = np.empty(0, int), np.inf
    for _ in range(_CANDIDATES):
        order = rng.permutation(len(sizes))
        held = np.cumsum(sizes[order])
        last = np.abs(held - TEST_SHARE * len(groups)).argmin()
        imbalance = np.sum((sums[order[: last + 1]].sum(axis=0) / held[last]) ** 2)
        imbalance += (held[last] / len(groups) - TEST_SHARE) ** 2
        if imbalance < least:
            best, least = order[: last + 1], imbalance
    return np.isin(groups, best)


def assign_folds(groups: np.ndarray, labels: np.ndarray, num_folds: int, seed: int) -> np.ndarray:
    """Returns each note's fold. A group's notes share one, and every fold has both outcomes.

    Groups with like numbers of notes and of readmissions are dealt in turn. `StratifiedGroupKFold` weighs
    each in a Python loop, which is slow, and may leave a fold with one outcome.

    Raises:
        UserError: If there are too few patients for that.
    """
    patient, _ = pd.factorize(groups, sort=True)
    remedy = f"That is too few for {num_folds} folds: lower --folds, or bring more notes."
    _require_both_outcomes(patient, labels, num_folds, "training patients", remedy)
    sizes, cases = np.bincount(patient), np.bincount(patient, labels)
    # The patients with either outcome follow one another, so dealing them in turn reaches every fold.
    kinds = np.sign(cases) + (cases == sizes)
    order = np.lexsort((np.random.default_rng([seed, 1]).random(len(sizes)), cases, sizes, kinds))
    return order.argsort()[patient] % num_folds


def split_table(dataset: NotesDataset, split: NoteSplit) -> pd.DataFrame:
    """Returns the rows of `split.csv`."""
    table = dataset.notes[["patient_id"]].assign(split="train")
    table.loc[split.test, "split"] = "test"
    return table.drop_duplicates()


def _require_both_outcomes(
    patient: np.ndarray, labels: np.ndarray, least: int, who: str, remedy: str
) -> None:
    for label, outcome in ((1, "with"), (0, "without")):
        count = len(np.unique(patient[labels == label]))
        if count < least:
            raise UserError(
                f"Only {count} {who} have a note {outcome} a readmission, counting those with copies of one "
                f"note as one.\n{remedy}"
            )
