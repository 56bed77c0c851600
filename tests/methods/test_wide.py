"""The default's wide path, beside a network that knows nothing, so that nothing is compiled."""

import numpy as np
import pytest
from scipy import sparse, special

from benchmarks import accuracy, analyst
from benchmarks.hospitals.patients import TIMES_DAYS, draw_hospital
from medcas_jax.forecast import Forecast
from medcas_jax.methods.contract import Problem, split_rows
from medcas_jax.methods.neural import waits
from medcas_jax.methods.wide import design, fitting, path, trees
from medcas_jax.methods.wide.exposure import Exposure
from medcas_jax.methods.wide.groups import OwnHistory
from medcas_jax.methods.wide.hazard import HazardFit
from medcas_jax.model import point_process
from medcas_jax.model.heads import hazard_knots
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.splits import Split
from tests.model.invented import random_visits

KNOTS = hazard_knots(365.0).astype(float)
MEMORY = design.Memory()


@pytest.mark.parametrize("coded", [True, False])
def test_the_record_agrees_with_a_loop(coded):
    stays = random_visits([40, 1, 3, 7])
    groups, rows = np.unpackbits(stays.groups, axis=1).astype(float), np.array([47, 0, 39, 5, 40, 5, 43, 30])
    record = design.read(stays, rows, np.zeros(2, int), MEMORY, coded)
    for place, row in enumerate(rows):
        first = row - stays.position[row]
        had = groups[first : row + 1] * np.append(np.ones(row - first), coded)[:, None]
        is_new = had * (had.cumsum(axis=0) == 1)
        days = np.array([np.expm1(stays.log_gap[stay + 1 : row + 1]).sum() for stay in range(first, row + 1)])
        is_read = np.arange(len(had))[::-1] <= MEMORY.earlier_stays
        fading = np.exp(-days / 120) * is_read
        expected = [had[-1], is_read @ had, np.minimum(fading[:-1] @ had[:-1], 1), fading @ is_new]
        np.testing.assert_allclose([part[[place]].toarray()[0] for part in record[:4]], expected, atol=1e-5)
        assert record.codes[[place]].sum() == coded * stays.codes[[row]].sum()


def test_the_own_history_has_the_derivatives_of_its_dense_form():
    stays, rng = random_visits([9, 4, 6]), np.random.default_rng(0)
    history = OwnHistory.of(
        design.read(stays, np.arange(19), np.zeros(2, int), MEMORY, True), np.array([4, 0, 7])
    )
    dense = np.stack([history.logits(np.tile(unit, (3, 1))) for unit in np.eye(7)], axis=2)
    slope, curvature = rng.normal(size=(19, 3)), rng.random((19, 3))
    gradient, hessian = history.newton(slope, curvature)
    np.testing.assert_allclose(gradient, np.einsum("ng,ngk->gk", slope, dense), atol=1e-4)
    np.testing.assert_allclose(hessian, np.einsum("ng,ngk,ngl->gkl", curvature, dense, dense), atol=1e-4)


def test_a_rare_and_huge_effect_is_found_and_idle_columns_are_not():
    rng = np.random.default_rng(0)
    columns = np.float32(rng.random((6000, 40)) < np.append([0.02, 0.3], np.full(38, 0.2)))
    days = rng.exponential(600 * np.exp(-columns[:, :2] @ [4.0, 0.6]))
    exposure = Exposure.of(KNOTS, np.log1p(days.clip(max=365)), days < 365, np.ones(6000))
    fit = HazardFit.start(KNOTS, np.zeros(40, int), 2)
    fit.improve(sparse.csr_array(columns), exposure, 4)
    base, rare, common, *idle = fit.model.log_rates(sparse.csr_array(np.eye(41, 40, -1)))
    assert np.exp(base[4]) / 15 == pytest.approx(1 / 600, rel=0.25)  # At 14 days.
    # Each where its readmissions are: in the first week, and after three months.
    np.testing.assert_allclose([(rare - base)[:4].mean(), (common - base)[7:].mean()], [4.0, 0.6], rtol=0.15)
    assert np.abs(idle - base)[:, 4].max() < 0.08


@pytest.mark.parametrize("together", [0.0, 1.0])
def test_a_pair_is_found_where_it_matters_and_nowhere_else(together):
    rng = np.random.default_rng(1)
    columns = np.float32(rng.random((8000, 60)) < 0.3)
    days = rng.exponential(600 * np.exp(-0.5 * columns[:, 0] - together * columns[:, 7] * columns[:, 20]))
    exposure = Exposure.of(KNOTS, np.log1p(days.clip(max=365)), days < 365, np.ones(8000))
    fit = HazardFit.start(KNOTS, np.zeros(60, int), 1)
    fit.improve(sparse.csr_array(columns), exposure, 3)
    fit.add_pairs(sparse.csr_array(columns), exposure)
    assert np.sort(fit.model.pairs).tolist() == [[7, 20]] * int(together)
    corners = np.float32([[0, 0], [1, 0], [0, 1], [1, 1]] @ np.eye(60)[[7, 20]])
    rates = fit.model.log_rates(sparse.csr_array(corners))[:, 6]
    assert rates @ [1, -1, -1, 1] == pytest.approx(together, abs=0.2)


def test_a_few_patients_with_their_own_course_do_not_distort_everyone_elses():
    rng = np.random.default_rng(0)
    columns = np.float32(rng.random((20_000, 2)) < [0.04, 0.5])
    is_regular, is_ill = columns.T
    days = np.where(is_regular, rng.uniform(10, 30, 20_000), rng.exponential(200 * np.exp(-is_ill)))
    fit = HazardFit.start(KNOTS, np.zeros(2, int), 1)
    exposure = Exposure.of(KNOTS, np.log1p(days.clip(max=365)), days < 365, np.ones(20_000))
    fit.improve(sparse.csr_array(columns), exposure, 5)
    well, ill, regular = fit.model.log_rates(sparse.csr_array(np.float32([[0, 0], [0, 1], [1, 0]])))
    np.testing.assert_allclose((ill - well)[2:8], 1, atol=0.3)
    assert regular[2] < well[2] and regular[5] > well[5] + 2  # At 3 days, and at 30.


def test_a_few_deaths_among_many_columns_do_not_make_the_fit_run_away():
    """Without the limit on its degrees of freedom, this one's scores of death span about 90."""
    hospital = draw_hospital(58, 150, whole_record=True)
    cohort = load_cohort(hospital.records, covariates=hospital.covariates, events=hospital.events)
    problem = Problem.of(cohort, np.repeat(list(Split), [132, 18, 0]), 0)
    wide, _ = fitting.fit_path(problem, MEMORY, True, lambda: None)
    assert np.ptp(wide.death.surface, axis=0).max() < 4


def test_trees_learn_a_hazard_that_no_sum_of_effects_gives():
    rng = np.random.default_rng(0)
    values = np.float32(rng.normal(size=(9000, 8)))
    truth = 0.8 * np.sign(values[:, 0] * values[:, 1])
    days, columns = rng.exponential(300 * np.exp(-truth)), sparse.csr_array(values)
    exposure = Exposure.of(KNOTS, np.log1p(days.clip(max=365)), days < 365, np.ones(9000))
    first, held = ((columns[own], exposure.only(own)) for own in np.split(np.arange(9000), [8000]))
    found = trees.fit_trees(*first, held=held)[0].log_rates(held[0])[:, 5]  # At 30 days.
    assert np.corrcoef(found, truth[8000:])[0, 1] > 0.5
    assert np.exp(found).mean() / 31 == pytest.approx(np.exp(truth).mean() / 300, rel=0.25)


@pytest.fixture(scope="module")
def fitted():
    hospital, split = draw_hospital(6, 5000), np.repeat(list(Split), [2200, 300, 2500])
    ranks = hospital.records.groupby(["patient_id", "visit_id"]).cumcount() + 1
    cohort = load_cohort(hospital.records.assign(code_rank=ranks), covariates=hospital.covariates)
    problem = Problem.of(cohort, split, 0)
    stays, vocabulary = problem.encoded(), problem.vocabulary

    def ignorant(rows):
        return path.Views(
            np.full((len(rows), 2, len(KNOTS)), -3.0), np.full((len(rows), vocabulary.num_targets), -2.0)
        )

    rows, found = split_rows(cohort, split, Split.TEST), {}
    for coded in (True, False):
        wide, trials = fitting.fit_path(problem, MEMORY, coded, lambda: None)
        assert all(trial.share(trial.pick(ignorant(problem.validation_rows))) < 0.05 for trial in trials)
        wide, network = path.WidePath.restore(wide.arrays(), ""), ignorant(rows)
        record = design.read(stays, rows, vocabulary.feature_blocks(), MEMORY, coded)
        columns = wide.design.matrix(record)
        rates = np.float32(wide.blend_hazards(columns, network.log_rates))
        probs = special.expit(wide.blend_groups(record, columns, network.logits))
        chances = wide.principal_probs(record, columns, probs)
        hazard = point_process.Hazard(
            np.tile(np.float32(KNOTS), (len(rows), 1)),
            rates[..., :-1],
            np.diff(rates) / np.float32(np.diff(KNOTS)),
        )
        risks = waits.summarise(hazard, TIMES_DAYS, 365.0).readmitted
        found[coded] = Forecast(
            rows,
            TIMES_DAYS,
            vocabulary.target_names,
            probs,
            risks,
            principal_probs=chances,
        )
    return hospital, problem, found


def test_it_is_nearer_the_truth_than_tuned_logistic_regression(fitted):
    hospital, problem, found = fitted
    theirs = analyst.forecast(analyst.LEARNERS["logistic"], problem, found[True].rows, TIMES_DAYS)
    ours, theirs = (
        accuracy.excess_log_loss(hospital.truth, problem.cohort, one) for one in (found[True], theirs)
    )
    assert all(ours[name] < 0.7 * theirs[name] for name in accuracy.OUTCOMES), (ours, theirs)


def test_stays_that_are_not_yet_coded_keep_their_mean_risks_and_chances(fitted):
    coded, uncoded = fitted[2].values()
    np.testing.assert_allclose(uncoded.readmitted.mean(axis=0), coded.readmitted.mean(axis=0), rtol=0.05)
    assert uncoded.group_probs.mean() == pytest.approx(coded.group_probs.mean(), rel=0.05)
    assert np.corrcoef(uncoded.readmitted[:, 0], coded.readmitted[:, 0])[0, 1] > 0.3


def test_the_principal_diagnosis_is_calibrated_and_beats_its_base_rates(fitted):
    _, problem, found = fitted
    cohort, following = problem.cohort, problem.encoded().next_stay[found[True].rows]
    principal = problem.vocabulary.group_ids(cohort)[cohort.code_groups[cohort.stays["primary_code"]]]
    chances, truth = (
        found[True].principal_probs[following >= 0],
        principal[following[following >= 0]],
    )
    assert (found[True].principal_probs <= found[True].group_probs + 1e-6).all()
    rates = np.bincount(truth, minlength=chances.shape[1]) / len(truth)
    np.testing.assert_allclose(chances.mean(axis=0), rates, atol=0.03)
    assert np.log(chances[np.arange(len(truth)), truth]).mean() > np.log(rates[truth]).mean() + 0.1


@pytest.mark.parametrize(("truth", "least", "most"), [(0.0, 0, 0.05), (1.0, 0.9, 1)])
def test_the_network_gets_the_share_that_validation_bears_out(truth, least, most):
    network = np.random.default_rng(0).normal(size=2000)
    trial = fitting.Trial(
        0 * network, lambda scores: -np.sum((scores - truth * network) ** 2) / 2, lambda views: views
    )
    share = trial.share(network)
    assert least <= share <= most
