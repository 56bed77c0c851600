import dataclasses

import numpy as np
import pytest

from medcas_jax.evaluation.scores import evaluation_times, score
from medcas_jax.methods.baselines.reference import REFERENCES
from medcas_jax.records.options import CohortRules
from tests.evaluation.cohorts import cohort_of, random_cohort


def forecast_of(name, cohort, rows=None, target=None, times=None):
    fit, forecast = REFERENCES[name]
    target = target or cohort
    params = fit(cohort, np.arange(len(cohort.stays)) if rows is None else rows, cohort.group_names)
    assert all(value.size and value.dtype == float for value in params.values())
    times = evaluation_times(target.rules) if times is None else times
    return forecast(params, target, np.arange(len(target.stays)), times, cohort.group_names)


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize(("patients", "groups"), [(1, 40), (60, 40), (60, 0)])
def test_a_reference_gives_probabilities_for_another_site(name, patients, groups):
    cohort, other = random_cohort(patients, num_groups=groups)[0], random_cohort(30, 1, num_groups=50)[0]
    forecast = forecast_of(name, cohort, target=other, times=np.linspace(0, 365, 50))
    values = forecast.readmitted if forecast.group_probs is None else forecast.group_probs
    assert values.shape == (len(other.stays), 50 if forecast.group_probs is None else groups)
    assert np.all((values >= 0) & (values <= 1))
    if forecast.readmitted is not None:
        assert np.all(np.diff(values) >= 0)


@pytest.mark.parametrize("name", REFERENCES)
def test_a_reference_gives_no_risks_under_the_papers_protocol(name):
    forecast = forecast_of(name, random_cohort(30, rules=CohortRules(protocol="paper"))[0])
    assert forecast.readmitted is None and forecast.died is None


@pytest.mark.parametrize("name", ["constant", "lace"])
def test_risks_are_right_on_average_under_censoring(name):
    cohort, truth = random_cohort(8000, num_groups=0)
    found = forecast_of(name, cohort).readmitted.mean(axis=0)
    np.testing.assert_allclose(found, truth.readmitted.mean(axis=0), atol=0.008)


def test_lace_ranks_as_its_score_does():
    cohort, truth = random_cohort(500)
    points = truth._replace(readmitted=np.tile(cohort.stays[["lace"]].to_numpy() / 20, 4))
    found, expected = (score(cohort, each, intervals=False) for each in (forecast_of("lace", cohort), points))
    assert found["auc_30d"].estimate == pytest.approx(expected["auc_30d"].estimate)


def test_frequent_counts_the_next_visits_of_training_rows_alone():
    cohort = cohort_of([0, 0, 0, 1, 1], [[1, 0], [0, 1], [1, 1], [1, 0], [1, 0]], ["dx:1", "dx:2"])
    np.testing.assert_allclose(
        forecast_of("frequent", cohort, np.arange(3)).group_probs[0], [1.1 / 3, 2.1 / 3]
    )


def test_repeat_beats_frequent_where_groups_recur():
    cohort, _ = random_cohort(500)
    repeat, frequent = (score(cohort, forecast_of(name, cohort)) for name in ("repeat", "frequent"))
    assert (repeat - frequent)["recall_at_10"].low > 0.1


def test_repeat_sees_nothing_after_the_discharge():
    cohort, _ = random_cohort(50)
    is_last, dense = cohort.stays["next_stay"].to_numpy() < 0, cohort.groups.toarray()
    changed = dataclasses.replace(cohort, groups=type(cohort.groups)(dense ^ is_last[:, None]))
    before, after = (forecast_of("repeat", cohort, target=each).group_probs for each in (cohort, changed))
    np.testing.assert_array_equal(before[~is_last], after[~is_last])
    assert (before[is_last] != after[is_last]).any()
