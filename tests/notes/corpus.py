"""Small invented corpora with a planted signal."""

from unittest import mock

import numpy as np
import pandas as pd

from notes_baseline.data.dataset import NotesDataset, standard_notes
from notes_baseline.models.classifiers import FAMILIES
from notes_baseline.models.search import Search
from notes_baseline.settings import SearchSettings
from notes_baseline.splits import split_notes
from notes_baseline.study.workers import Workers

FILLER = [a + b + c for a in "bdfgklmprt" for b in "aeiou" for c in ("lo", "ni", "ve", "zu", "xa")]
SMALL = SearchSettings(folds=3, topics=4, min_df=3)
SMALL_FLAGS = ["--folds=3", "--topics=4", "--min_df=3"]


def few_settings():
    """Within it, this process tries three settings of each classifier, in place of 30."""
    fewer = {
        name: one._replace(settings=(one.settings[4], one.settings[9], one.settings[24]))
        for name, one in FAMILIES.items()
    }
    return mock.patch.dict(FAMILIES, fewer)


def labelled_notes(num_notes=200, seed=0, notes_per_patient=1, strength=0.8):
    """`relapse` is in a share `strength` of the readmitted notes, and `stable` in that share of the rest."""
    rng = np.random.default_rng(seed)
    labels = rng.random(num_notes) < 0.3
    hints = np.where(labels == (rng.random(num_notes) < strength), "relapse", "stable")
    return pd.DataFrame(
        {
            "patient_id": [f"p{number // notes_per_patient:04d}" for number in range(num_notes)],
            "visit_id": [f"v{number:04d}" for number in range(num_notes)],
            "text": [" ".join([*rng.choice(FILLER, 20), hint, hint]) for hint in hints],
            "readmitted": labels.astype(int),
            "age": rng.integers(18, 90, num_notes),
            "sex": rng.choice(["F", "M"], num_notes),
            "race": rng.choice(["White", "Black", "Asian"], num_notes),
            "insurance": rng.choice(["Private", "Medicaid"], num_notes),
            "charlson": rng.poisson(1, num_notes),
            "prior_admissions": rng.poisson(0.5, num_notes),
        }
    )


def dataset_of(table):
    return NotesDataset(standard_notes(table))


def search_of(table, settings=SMALL):
    dataset = dataset_of(table)
    return Search(dataset, split_notes(dataset, settings.seed), settings, Workers(jobs=1))


def data_flag(folder, table, name="notes.csv"):
    table.to_csv(folder / name, index=False)
    return f"--data={folder / name}"
