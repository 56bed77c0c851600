"""People against models: the figures of the paper's Table 3 and Figure 2, and the gap between the two."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.evaluation.bootstrap import Interval, Resamples, interval, resample
from notes_baseline import settings
from notes_baseline.models.search import Search
from notes_baseline.raters import measures
from notes_baseline.raters.measures import MEASURES
from notes_baseline.raters.ratings import Ratings
from notes_baseline.raters.study import BLIND_CASES, GROUPS
from notes_baseline.study.scoring import flat

# Raters do not see prior admissions, so neither do the models that they are compared with.
SVM_FEATURES = ("demographics", "demographics+tfidf", "demographics+lda", "demographics+tfidf+lda")
SVMS = {f"SVM ({features})": settings.Cell(features, "svm") for features in SVM_FEATURES}
# The gap is to the model that reads all that raters read, whichever scores best.
REFERENCE = list(SVMS)[-1]
ALWAYS, FREQUENT = "Always readmit", "5 or more admissions in 12 months"
WITH_FEEDBACK, WITHOUT_FEEDBACK = "with feedback", "without feedback"
ALL_RATED, WHOLE_TEST = "all rated", "whole test set"
EVERYONE = "all raters"
WINDOW, STRIDE = 15, 5


class Judge(NamedTuple):
    """A rule's or a model's forecast for each test note, and its scores if it ranks them."""

    says_yes: np.ndarray
    scores: np.ndarray | None = None


class Gap(NamedTuple):
    """People's balanced accuracy, the model's on the cases that each answered, and the difference."""

    people: Interval
    model: Interval
    difference: Interval


class Phase(NamedTuple):
    """A set of cases, and the raters who answered any of them. See `Ratings`."""

    name: str
    ratings: Ratings
    labels: np.ndarray
    resamples: Resamples

    def by_group(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yields each group that has raters, and their answers."""
        for group in GROUPS:
            if group in self.ratings.groups:
                yield group, self.ratings.answers[self.ratings.groups == group]

    def by_group_and_together(self) -> list[tuple[str, np.ndarray]]:
        groups = list(self.by_group())
        return groups if len(groups) == 1 else [(EVERYONE, self.ratings.answers), *groups]


@dataclasses.dataclass(frozen=True, eq=False)
class RaterComparison:
    """Ratings beside other methods' forecasts of `test_notes`, which have `patient_id` and `readmitted`.

    `methods` must hold the `REFERENCE`.
    """

    ratings: Ratings
    test_notes: pd.DataFrame
    methods: Mapping[str, Judge]
    seed: int = 0

    @functools.cached_property
    def all_rated(self) -> Phase:
        return self._phase(ALL_RATED, self.ratings.numbers > 0)

    @functools.cached_property
    def phases(self) -> list[Phase]:
        """The cases with feedback, and those without, where any are answered."""
        is_blind = self.ratings.numbers <= BLIND_CASES
        named = {WITH_FEEDBACK: ~is_blind, WITHOUT_FEEDBACK: is_blind}
        return [self._phase(name, cases) for name, cases in named.items() if cases.any()]

    def gap(self, phase: Phase, answers: np.ndarray) -> Gap:
        """Sets (raters, cases) answers beside the reference model's, which skips what they skipped."""
        forecasts = np.where(np.isnan(answers), np.nan, self.methods[REFERENCE].says_yes[phase.ratings.rows])
        (_, people, _), (_, model, _) = self._scores(phase, answers), self._scores(phase, forecasts)
        return Gap(interval(people), interval(model), interval(people - model))

    def table(self) -> pd.DataFrame:
        """Returns a row for each set of cases and each method or group of raters, with intervals."""
        rows = []
        for phase in self.phases:
            rows += [self._people_row(phase, *group) for group in phase.by_group()]
            for name, method in self.methods.items():
                scores = self._scores(phase, method.says_yes[phase.ratings.rows])
                rows.append(
                    {"cases": phase.name, "n": len(phase.labels), "method": name} | _intervals(scores)
                )
        labels = self.test_notes["readmitted"].to_numpy(bool)
        resamples = resample(self.test_notes["patient_id"], seed=self.seed)
        for name, (says_yes, ranks) in self.methods.items():
            row = {"cases": WHOLE_TEST, "n": len(labels), "method": name}
            row |= _intervals(measures.decision_scores(resamples, says_yes, labels))
            rows.append(
                row | ({} if ranks is None else flat({"auc": interval(resamples.auc(ranks, labels))}))
            )
        rows += [self._people_row(self.all_rated, *group) for group in self.all_rated.by_group_and_together()]
        scores_columns = flat(dict.fromkeys([*MEASURES, "auc", "gap"], Interval(np.nan)))
        table = pd.DataFrame(rows, columns=["cases", "n", "method", "raters", *scores_columns, "answers"])
        return table.astype({"raters": "Int64", "answers": "Int64"})

    def _phase(self, name: str, cases: np.ndarray) -> Phase:
        ratings = self.ratings.of_cases(cases)
        notes = self.test_notes.iloc[ratings.rows]
        return Phase(
            name, ratings, notes["readmitted"].to_numpy(bool), resample(notes["patient_id"], seed=self.seed)
        )

    def _scores(self, phase: Phase, answers: np.ndarray) -> np.ndarray:
        return measures.decision_scores(phase.resamples, answers, phase.labels, self.seed)

    def _people_row(self, phase: Phase, group: str, answers: np.ndarray) -> dict[str, object]:
        given = np.isfinite(answers)
        return {
            "cases": phase.name,
            "n": given.any(axis=0).sum(),
            "method": f"Average {group}",
            "raters": len(answers),
            "answers": given.sum(),
            **_intervals(self._scores(phase, answers)),
            **flat({"gap": self.gap(phase, answers).difference}),
        }


def compare(search: Search, ratings: Ratings) -> RaterComparison:
    """Fits the four SVMs. Their settings and thresholds come from the training notes alone."""
    test_notes = search.dataset.notes.iloc[search.split.test]
    methods = simple_rules(test_notes)
    scores = search.tuned_scores(SVMS.values())
    for name, cell in SVMS.items():
        threshold = measures.best_threshold(*search.out_of_fold(cell))
        methods[name] = Judge(scores[cell] >= threshold, scores[cell])
    return RaterComparison(ratings, test_notes, methods, search.settings.seed)


def simple_rules(notes: pd.DataFrame) -> dict[str, Judge]:
    """Returns the paper's two baselines; the second only if the notes come with prior admissions."""
    rules = {ALWAYS: Judge(np.ones(len(notes), bool))}
    if notes["prior_admissions"].notna().any():
        rules[FREQUENT] = Judge((notes["prior_admissions"] >= 5).to_numpy())
    return rules


def windows(phase: Phase, answers: np.ndarray, seed: int) -> list[tuple[float, Interval]]:
    """Returns the middle case and the accuracy of each window in which most cases have an answer."""
    points = []
    for start in range(0, len(phase.labels) - WINDOW + 1, STRIDE):
        cases = np.arange(start, start + WINDOW)
        if np.isfinite(answers[:, cases]).any(axis=0).mean() > 0.5:
            resamples = resample(phase.resamples.patient[cases], seed=seed)
            accuracy, *_ = measures.decision_scores(resamples, answers[:, cases], phase.labels[cases], seed)
            points.append((float(phase.ratings.numbers[cases].mean()), interval(accuracy)))
    return points


def _intervals(draws: np.ndarray) -> dict[str, float]:
    return flat({name: interval(own) for name, own in zip(MEASURES, draws, strict=True)})
