"""A random hospital's true probabilities are calibrated against its own samples."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import accuracy
from benchmarks.hospitals.patients import TIMES_DAYS, draw_hospital
from medcas_jax.forecast import Forecast
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.schema import Outcome
from medcas_jax.records.weights import stay_weights


@pytest.fixture(scope="module", params=[0, 6, 9])
def sample(request):
    """With frequent patients, hidden conditions and cascades; and one with events and notes."""
    simulation = draw_hospital(request.param, 4000, whole_record=request.param == 6)
    cohort = load_cohort(simulation.records)
    rows = np.flatnonzero(cohort.stays["is_row"])
    return simulation, cohort, rows, accuracy.truth_for(simulation.truth, cohort, rows)


def assert_calibrated(probs, happened, strata):
    """Observed counts lie within four standard errors of expected ones, overall and in every stratum."""
    terms = pd.DataFrame({"error": happened - probs, "variance": probs * (1 - probs)}, dtype=float)
    sums = pd.concat([terms.groupby(strata).sum(), terms.sum().to_frame().T])
    assert (sums["error"].abs() < 4 * np.sqrt(sums["variance"]) + 1).all(), sums


def test_the_cohort_has_exactly_the_discharges_of_the_truth(sample):
    simulation, cohort, rows, truth = sample
    same_day = cohort.stays["death_time"].dt.date == cohort.stays["discharge_time"].dt.date  # Ends in death.
    assert len(rows) + same_day.sum() == len(simulation.truth.ids)
    following = cohort.stays["next_stay"].to_numpy()[rows]
    np.testing.assert_array_equal(
        truth.has_next, (following >= 0) & (cohort.codes.sum(axis=1)[following] > 0)
    )


@pytest.mark.parametrize("column", [0, 1])
def test_risks_are_calibrated(sample, column):
    simulation, cohort, rows, truth = sample
    stays = cohort.stays.iloc[rows]
    back = ((stays["outcome"] == Outcome.READMITTED) & (stays["days"] <= TIMES_DAYS[column])).to_numpy()
    # Each readmission stands also for those like it who were lost first, which happens at a known rate.
    seen = back * np.exp((stays["days"].to_numpy() * back - 0.5) / simulation.laws.followed_days)
    probs = truth.readmitted[:, column]
    assert_calibrated(probs, seen, pd.qcut(probs, 8, labels=False))
    assert_calibrated(probs, seen, np.minimum(stays["position"].to_numpy(), 6))


def test_groups_are_calibrated_by_probability_by_group_and_by_history(sample):
    _, cohort, rows, truth = sample
    rows = rows[truth.has_next]
    stays = pd.DataFrame(cohort.groups.toarray(), columns=cohort.group_names)
    assert set(stays) <= set(truth.group_names)
    stays = stays.reindex(columns=truth.group_names, fill_value=False).to_numpy()
    probs = truth.group_probs[truth.has_next].ravel()
    happened = stays[cohort.stays["next_stay"].to_numpy()[rows]].ravel()
    assert_calibrated(probs, happened, np.digitize(probs, [0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6]))
    assert_calibrated(probs, happened, np.tile(np.arange(stays.shape[1]), len(rows)))
    assert_calibrated(probs, happened, stays[rows].ravel())


def test_only_the_truth_has_no_excess_log_loss(sample):
    _, cohort, rows, truth = sample
    times = np.array([7.0, 30.0, 180.0])
    perfect = Forecast(
        rows, times, truth.group_names[::-1], truth.group_probs[:, ::-1], truth.readmitted[:, [0, 0, 1]]
    )
    assert list(accuracy.excess_log_loss(truth, cohort, perfect).values()) == pytest.approx(
        [0, 0, 0], abs=1e-4
    )
    coin = accuracy.excess_log_loss(truth, cohort, perfect._replace(readmitted=np.full((len(rows), 3), 0.5)))
    risk = truth.readmitted[:, 0]
    assert coin["30d"] == pytest.approx(
        np.average(
            risk * np.log(2 * risk) + (1 - risk) * np.log(2 - 2 * risk), weights=stay_weights(cohort)[rows]
        )
    )
