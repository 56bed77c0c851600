import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from medcas_jax.evaluation import groups
from medcas_jax.evaluation.scores import resample_rows, score
from medcas_jax.forecast import Forecast
from tests.evaluation.cohorts import cohort_of, random_cohort

NAMES = [f"dx:{number:02}" for number in range(40)]


def scored(visits, probs, known=NAMES):
    """Scores the same forecast from each visit of one patient."""
    names = sorted({*NAMES, *(name for visit in visits for name in visit)})
    cohort = cohort_of([0] * len(visits), [[name in visit for name in names] for visit in visits], names)
    rows = np.arange(len(visits))
    forecast = Forecast(rows, np.zeros(0), np.array(known), np.tile(probs, (len(rows), 1)))
    return score(cohort, forecast, intervals=False).estimates


def following(cohort):
    next_stay = cohort.stays["next_stay"].to_numpy()
    dense = cohort.groups.toarray()
    rows = np.flatnonzero((next_stay >= 0) & dense[next_stay].any(axis=1))
    return rows, dense[next_stay[rows]]


def test_metrics_agree_with_plain_loops_and_scikit_learn(monkeypatch):
    monkeypatch.setattr(groups, "_CHUNK_CELLS", 1000)
    monkeypatch.setattr("medcas_jax.records.weights._FULL_STAYS", 100)
    cohort, forecast = random_cohort(150)
    found, dense = score(cohort, forecast, intervals=False).estimates, cohort.groups.toarray()
    rows, truth = following(cohort)
    probs = forecast.group_probs[rows].astype(float)
    for k in groups.TOP_K:
        recalls, new_recalls = [], []
        for row, wanted, order in zip(rows, truth, np.argsort(-probs), strict=True):
            recalls.append(wanted[order[:k]].sum() / wanted.sum())
            new = ~dense[row - cohort.stays["position"][row] : row + 1].any(axis=0)
            if (wanted & new).any():
                new_recalls.append(wanted[order[new[order]][:k]].sum() / (wanted & new).sum())
        assert found[f"recall_at_{k}"] == pytest.approx(np.mean(recalls))
        assert found[f"recall_new_at_{k}"] == pytest.approx(np.mean(new_recalls))
    assert found["auc_micro"] == pytest.approx(roc_auc_score(truth.ravel(), probs.ravel()), abs=1e-5)
    assert found["log_loss_groups"] == pytest.approx(40 * log_loss(truth.ravel(), probs.ravel()), rel=1e-5)


def test_the_micro_aucs_interval_is_that_of_a_full_bootstrap():
    cohort, forecast = random_cohort(300)
    rows, truth = following(cohort)
    cells = resample_rows(cohort, forecast.rows).subset(np.repeat(rows, 40))
    expected = cells.auc(forecast.group_probs[rows].ravel(), truth.ravel())
    found = score(cohort, forecast).draws["auc_micro"]
    assert np.std(found - expected) < 0.1 * np.std(expected)


def test_history_is_right_for_rows_in_any_order():
    cohort, _ = random_cohort(40)
    rows = np.random.default_rng(0).integers(len(cohort.stays), size=60)
    dense, position = cohort.groups.toarray(), cohort.stays["position"]
    expected = [dense[row - position[row] : row + 1].sum(axis=0) for row in rows]
    np.testing.assert_array_equal(groups.VisitGroups(cohort, cohort.group_names).history(rows), expected)


@pytest.mark.parametrize("wanted", [NAMES[:3], NAMES[-3:]])
def test_ties_are_worth_chance_wherever_the_groups_stand(wanted):
    found = scored([[], wanted], np.full(40, 0.1))
    assert [found[f"recall_at_{k}"] for k in groups.TOP_K] == pytest.approx([0.25, 0.5, 0.75])
    assert found["auc_micro"] == pytest.approx(0.5)


def test_a_group_that_the_model_does_not_know_is_a_miss():
    found = scored([[], ["dx:00", "dx:unknown"]], [0.9, 0.1], known=["dx:00", "dx:elsewhere"])
    assert found["recall_at_30"] == found["recall_new_at_30"] == found["auc_micro"] == 0.5
    assert found["log_loss_groups"] == pytest.approx(-2 * np.log(0.9) - np.log(1e-6))


def test_next_visits_without_a_target_group_are_left_out():
    probs = np.linspace(0.9, 0.1, 40)
    assert scored([[], ["pr:1"], [], ["dx:00", "pr:1"]], probs)["recall_at_10"] == 1
    assert np.isnan(scored([["dx:00"], ["pr:1"]], probs)["recall_at_10"])


def test_a_forecast_with_nan_scores_nothing():
    found = scored([[], ["dx:00"]], np.append(np.full(39, 0.1), np.nan))
    assert all(np.isnan(found[name]) for name in groups.GROUP_METRICS)
