"""A good analyst's two models, on all the inputs that MEDCAS has and every patient who is not tested.

They are the count baselines, with the stay's own codes as well, and fitted again with the validation patients
once those have chosen the settings.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from medcas_jax.forecast import Forecast
from medcas_jax.inputs import encoding
from medcas_jax.methods.baselines import count_features, counts
from medcas_jax.methods.baselines.count_learners import RIDGE, TREES, Examples, Learner
from medcas_jax.methods.contract import Problem
from medcas_jax.records.weights import stay_weights

LEARNERS = {"logistic": RIDGE, "xgboost": TREES}


def forecast(learner: Learner, problem: Problem, rows: np.ndarray, times_days: np.ndarray) -> Forecast:
    """The groups, and the risks of readmission by `times_days`, from the stays in `rows`."""
    cohort, vocabulary = problem.cohort, problem.vocabulary
    layout, stays = (
        count_features.learn_layout(cohort, problem.train_rows, vocabulary),
        encoding.encode(cohort, vocabulary),
    )
    targets = count_features.named_groups(cohort, vocabulary.target_names)

    def features(rows: np.ndarray) -> sparse.csr_array:
        return sparse.hstack(
            [count_features.features(layout, cohort, rows), stays.codes[rows]], "csr", np.float32
        )

    def examples(rows: np.ndarray) -> Iterator[Examples]:
        table, back = features(rows), stays.next_stay[rows] >= 0
        own = count_features.own_features(layout, table.shape[1], vocabulary.target_names)
        weights = stay_weights(cohort)[rows[back], None].astype(np.float32)
        yield Examples(table[back], targets[stays.next_stay[rows[back]]], weights, own)
        happened, weights = counts.statuses(cohort, rows, times_days)
        yield Examples(table, happened[:, : len(times_days)], weights[:, : len(times_days)])

    parts = (
        problem.train_rows,
        problem.validation_rows,
        np.union1d(problem.train_rows, problem.validation_rows),
    )
    groups, risks = (
        counts.predict_head(learner, counts.fit_head(learner, *head), features(rows))
        for head in zip(*map(examples, parts), strict=True)
    )
    return Forecast(rows, times_days, vocabulary.target_names, groups, np.sort(risks, axis=1))
