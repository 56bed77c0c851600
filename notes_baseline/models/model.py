"""One tuned and calibrated model: from notes to probabilities, and to what moved them."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import FeatureUnion, Pipeline
from threadpoolctl import threadpool_limits

from notes_baseline.models import features
from notes_baseline.models.classifiers import FAMILIES, for_all_folds
from notes_baseline.models.estimator import NoteClassifier
from notes_baseline.models.features import Inputs
from notes_baseline.models.scorers import Calibration, Scorer
from notes_baseline.models.search import Search
from notes_baseline.settings import Cell

_BATCH_NOTES = 512
_REASONS = {"tfidf": ("words", 5), "lda": ("topics", 2)}
_LEAST_SHARE = 0.01


@dataclasses.dataclass(frozen=True, eq=False)
class NotesModel:
    """A fitted model.

    Attributes:
        cell: Its features and classifier.
        pipeline: From a table of notes to probabilities: a `FeatureUnion` of blocks, and a `NoteClassifier`.
        typical: The value of each column against which effects are measured: the training mean, or for a word
            its absence.
    """

    cell: Cell
    pipeline: Pipeline
    typical: np.ndarray

    @classmethod
    def of(
        cls, cell: Cell, transformers: Mapping[str, Any], classifier: NoteClassifier, typical: np.ndarray
    ) -> NotesModel:
        union = FeatureUnion(list(transformers.items()))
        return cls(cell, Pipeline([("features", union), ("classifier", classifier)]), typical)

    @property
    def transformers(self) -> Mapping[str, Any]:
        """By block, in the order of the columns."""
        return dict(self.pipeline["features"].transformer_list)

    @property
    def classifier(self) -> NoteClassifier:
        return self.pipeline["classifier"]

    @property
    def scorer(self) -> Scorer:
        return self.classifier.scorer_

    def known_words(self, inputs: Inputs) -> np.ndarray | None:
        """Counts the words of each note that the model knows, if it reads any."""
        readers = [fitted for block, fitted in self.transformers.items() if block in _REASONS]
        return inputs.counts.over(readers[0].vocabulary_).sum(axis=1) if readers else None

    def columns(self) -> pd.DataFrame:
        """Returns the `block` and `name` of each feature. A topic's name has its three likeliest words."""
        names = {block: list(fitted.get_feature_names_out()) for block, fitted in self.transformers.items()}
        if "lda" in names:
            words = self.transformers["lda"].top_words(3)
            names["lda"] = [
                f"{name} ({' '.join(top)})" for name, top in zip(names["lda"], words, strict=True)
            ]
        return pd.DataFrame(
            [(block, name) for block in names for name in names[block]], columns=["block", "name"]
        )

    def probabilities(self, inputs: Inputs) -> np.ndarray:
        """Returns each note's chance of a readmission within the horizon."""
        return self._probabilities(self._features(inputs))

    def predict(self, inputs: Inputs) -> pd.DataFrame:
        """Returns a row a note: `p_readmit`, and the words and topics that move it most."""
        matrix, columns = self._features(inputs), self.columns()
        starts = range(0, matrix.shape[0], _BATCH_NOTES)
        effects = np.concatenate(
            [self.scorer.effects(matrix[start : start + _BATCH_NOTES], self.typical) for start in starts]
        )
        table = pd.DataFrame({"p_readmit": self._probabilities(matrix)})
        names = columns["name"].to_numpy(object)
        for block, (noun, count) in _REASONS.items():
            is_reason = (columns["block"] == block).to_numpy()[matrix.indices]
            if block == "lda" and block in self.transformers:
                # A note with no known word has an even share of every topic, and is about none of them.
                is_reason &= matrix.data > 1 / len(self.transformers[block].alpha_) + _LEAST_SHARE
            for direction, sign in (("raising", 1), ("lowering", -1)):
                table[f"{noun}_{direction}"] = _strongest(matrix, sign * effects * is_reason, names, count)
        return table

    def _features(self, inputs: Inputs) -> sparse.csr_array:
        """What the first step of the pipeline gives, from words that are counted only once."""

        def of_rows(rows: np.ndarray) -> sparse.csr_array:
            some = inputs[rows]
            return features.join(
                fitted.transform(some.for_block(block)) for block, fitted in self.transformers.items()
            )

        return features.in_parts(of_rows, np.arange(len(inputs.coded)))

    def _probabilities(self, matrix: sparse.csr_array) -> np.ndarray:
        return self.classifier.predict_proba(matrix)[:, 1]


def fit_model(search: Search, cell: Cell) -> NotesModel:
    """Fits a cell's best setting to all training notes, and calibrates it on out-of-fold scores."""
    trials, train = search.trials([cell])[cell], search.split.train
    topics, shares = search.final_topics() if "lda" in cell.blocks else (None, None)
    blocks = features.Blocks(cell.blocks, search.inputs, train, search.settings, shares)
    transformers: dict[str, Any] = {block: blocks.transformers.get(block, topics) for block in cell.blocks}
    setting = for_all_folds(FAMILIES[cell.model].settings[trials.best], search.settings.folds)
    classifier = NoteClassifier(cell.model, setting, search.settings.seed)
    with threadpool_limits(1):  # As in the search. More threads only wait for one another here.
        scorer = classifier.fit_scorer(blocks.matrix(cell.blocks, train), search.train_labels)
    typical = [
        np.zeros(len(fitted.vocabulary_)) if block == "tfidf" else blocks.dense[block][train].mean(axis=0)
        for block, fitted in transformers.items()
    ]
    calibration = Calibration.fit(*search.out_of_fold(cell))
    return NotesModel.of(cell, transformers, classifier.restore(scorer, calibration), np.concatenate(typical))


def _strongest(matrix: sparse.csr_array, effects: np.ndarray, names: np.ndarray, count: int) -> list[str]:
    """Lists, for each row, the columns with the largest positive effects."""
    reasons = []
    for start, stop in itertools.pairwise(matrix.indptr):
        entries = start + np.flatnonzero(effects[start:stop] > 0)
        entries = entries[np.argsort(-effects[entries], kind="stable")[:count]]
        reasons.append("; ".join(names[matrix.indices[entries]]))
    return reasons
