"""A good analyst's two models, on all the inputs that MEDCAS has and every patient who is not tested.

They are the count baselines, with the stay's own codes as well, and fitted again with the validation patients
once those have chosen the settings. As a script it reads records, fits one, and scores the held-out patients:

python -m benchmarks.analyst --data=visits.csv --learner=xgboost
"""

import argparse
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from sklearn import metrics

from medcas_jax import runtime
from medcas_jax.evaluation.censoring import Waits
from medcas_jax.forecast import Forecast
from medcas_jax.inputs import encoding
from medcas_jax.methods.baselines import count_features, counts
from medcas_jax.methods.baselines.count_learners import RIDGE, TREES, Examples, Learner
from medcas_jax.methods.contract import Problem, split_rows
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.splits import Split, split_patients
from medcas_jax.records.weights import stay_weights

LEARNERS = {"logistic": RIDGE, "xgboost": TREES}
RISK_DAYS = (30.0, 90.0, 180.0, 365.0)


def forecast(
    learner: Learner, problem: Problem, rows: np.ndarray, times_days: np.ndarray, deaths: bool = False
) -> Forecast:
    """The groups, and the risks of readmission and perhaps of death by `times_days`, from these stays."""
    count = len(times_days) * (1 + deaths)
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
        yield Examples(table, happened[:, :count], weights[:, :count])

    parts = (
        problem.train_rows,
        problem.validation_rows,
        np.union1d(problem.train_rows, problem.validation_rows),
    )
    groups, risks = (
        counts.predict_head(learner, counts.fit_head(learner, *head), features(rows))
        for head in zip(*map(examples, parts), strict=True)
    )
    by_cause = np.sort(np.split(risks, 1 + deaths, axis=1), axis=2)
    return Forecast(rows, times_days, vocabulary.target_names, groups, *by_cause)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--learner", choices=LEARNERS, required=True)
    arguments = parser.parse_args()
    runtime.keep_freed_memory()
    cohort = load_cohort(arguments.data)
    split = split_patients(cohort)
    problem, rows = Problem.of(cohort, split, 0), split_rows(cohort, split, Split.TEST)
    found = forecast(LEARNERS[arguments.learner], problem, rows, np.array(RISK_DAYS), deaths=True)
    status, risks = Waits.of(cohort, rows).status_at(RISK_DAYS[0]), np.asarray(found.readmitted)
    print(f"30-day AUC {metrics.roc_auc_score(status.readmitted, risks[:, 0], sample_weight=status.weights)}")


if __name__ == "__main__":
    main()
