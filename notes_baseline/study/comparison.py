"""The paper's Table 2: repeated random searches, each judged on the test patients."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.evaluation.bootstrap import Interval, Resamples, interval, resample
from notes_baseline.models.scorers import Calibration
from notes_baseline.models.search import Search, Trials
from notes_baseline.settings import (
    ALL_FEATURES,
    BLOCKS,
    CLASSIFIERS,
    SEQUENCE_MODELS,
    WITHOUT_TEXT,
    WORDS,
    Cell,
)
from notes_baseline.study.scoring import Predictions, flat


class CellResult(NamedTuple):
    """One cell, averaged over the repeats.

    Attributes:
        auc_draws: The test AUC, and the same on each resample of the test patients.
        cv_auc: The cross-validated AUC, which chooses between cells.
        repeat_aucs: Each repeat's test AUC.
    """

    auc_draws: np.ndarray
    cv_auc: float
    repeat_aucs: np.ndarray

    @property
    def auc(self) -> Interval:
        return interval(self.auc_draws)

    @property
    def between_repeats(self) -> Interval:
        """The paper's interval. It shows how stable the search is, and nothing about other patients."""
        mean, count = float(self.repeat_aucs.mean()), len(self.repeat_aucs)
        if count < 2:
            return Interval(mean)
        margin = 1.96 * float(self.repeat_aucs.std(ddof=1)) / count**0.5
        return Interval(mean, mean - margin, mean + margin)


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """A finished study.

    Attributes:
        search: Its data, split and fits.
        cells: The cells that were asked for.
        results: For those, and for the cells without text that they are compared with.
        repeats: How many random searches.
        draws: Settings tried in each.
    """

    search: Search
    cells: Sequence[Cell]
    results: Mapping[Cell, CellResult]
    repeats: int
    draws: int

    def best(self, cells: Sequence[Cell]) -> Cell:
        """Chooses by cross-validation, never by test AUC."""
        return max(cells, key=lambda cell: self.results[cell].cv_auc)

    def gain(self, cell: Cell) -> Interval:
        """Returns the paired difference in test AUC from the same classifier without text."""
        return interval(self.results[cell].auc_draws - self.results[without_text(cell)].auc_draws)

    def main_comparison(self) -> tuple[Cell, Cell] | None:
        """Returns one classifier with text and without, if any cell reads text.

        It is logistic regression on every feature, where the study has that. Picking among all cells would
        pit a lucky model against an unlucky one, and credit the difference to the text.
        """
        with_text = [cell for cell in self.cells if cell.reads_text]
        if not with_text:
            return None
        model = min((cell.model for cell in with_text), key=(CLASSIFIERS + SEQUENCE_MODELS).index)
        candidates = [cell for cell in with_text if cell.model == model]
        fullest = [Cell(name, model) for name in ("+".join(BLOCKS), ALL_FEATURES)]
        chosen = next((cell for cell in fullest if cell in candidates), self.best(candidates))
        return chosen, without_text(chosen)

    def predictions(self, cell: Cell) -> Predictions:
        """Returns the calibrated test probabilities of a cell's best setting."""
        calibration = Calibration.fit(*self.search.out_of_fold(cell))
        risks = calibration.probabilities(self.search.tuned_scores([cell])[cell])
        return Predictions.of(self.search.dataset, self.search.split.test, risks)

    def table(self, *, between_repeats: bool = False) -> pd.DataFrame:
        """Returns the rows of `results.csv`."""
        rows = []
        for cell in self.cells:
            result = self.results[cell]
            gain = self.gain(cell) if cell.reads_text else Interval(np.nan)
            row = {**cell._asdict(), **flat({"auc": result.auc, "gain": gain}), "cv_auc": result.cv_auc}
            if between_repeats:
                _, row["repeats_low"], row["repeats_high"] = result.between_repeats
            rows.append(row)
        return pd.DataFrame(rows)


def cells_of(feature_sets: Sequence[str], models: Sequence[str]) -> list[Cell]:
    """Crosses feature sets with classifiers. A sequence model reads the words, so it has one cell."""
    cells = [Cell(name, model) for name in feature_sets for model in models if model not in SEQUENCE_MODELS]
    return list(dict.fromkeys(cells + [Cell(WORDS, model) for model in models if model in SEQUENCE_MODELS]))


def without_text(cell: Cell) -> Cell:
    return Cell(WITHOUT_TEXT, "lr" if cell.model in SEQUENCE_MODELS else cell.model)


def run_study(search: Search, cells: Sequence[Cell], repeats: int = 100, draws: int = 10) -> Study:
    """Tunes each cell `repeats` times by a random search of `draws` settings, and scores each winner."""
    seed, test = search.settings.seed, search.split.test
    trials = search.trials([*cells, *(without_text(cell) for cell in cells if cell.reads_text)])
    resamples = resample(search.dataset.copies.groups[test], seed=seed)
    labels = search.dataset.labels[test]
    winners = {cell: tried.winners(cell, repeats, draws, seed) for cell, tried in trials.items()}
    scores = search.test_scores({cell: max(trials[cell].best, *winners[cell].tolist()) for cell in trials})
    results = {cell: _judge(trials[cell], winners[cell], scores[cell], labels, resamples) for cell in trials}
    return Study(search, cells, results, repeats, draws)


def _judge(
    trials: Trials, winners: np.ndarray, scores: np.ndarray, labels: np.ndarray, resamples: Resamples
) -> CellResult:
    settings, which, wins = np.unique(winners, return_inverse=True, return_counts=True)
    draws = np.stack([resamples.auc(scores[setting], labels) for setting in settings])
    mean_draws = np.average(draws, axis=0, weights=wins)
    return CellResult(mean_draws, float(trials.cv_auc[winners].mean()), draws[which, 0])
