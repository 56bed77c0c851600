"""Plans, failures, shared training and the report."""

import dataclasses
import errno
import functools
import os

import jax
import numpy as np
import pandas as pd
import pytest

from medcas_jax.comparison import study, tuning
from medcas_jax.comparison.findings import length_bins
from medcas_jax.comparison.plan import SWEEPS, Entry, Plan, make_plan
from medcas_jax.errors import UserError
from medcas_jax.evaluation.epochs import Kept
from medcas_jax.evaluation.scores import evaluation_times, score
from medcas_jax.methods import registry
from medcas_jax.methods.contract import Problem, configure, split_rows
from medcas_jax.methods.neural.network_method import NetworkMethod
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.splits import Division, Split, divide
from medcas_jax.report.comparison import sheets, verdicts
from medcas_jax.report.comparison.export import write_comparison
from medcas_jax.report.page import PageTable
from medcas_jax.storage import workers
from tests.methods.planted import planted_records, small_method


@dataclasses.dataclass(frozen=True)
class Broken:
    full_disk: bool = False

    def fit(self, problem):
        raise OSError(errno.ENOSPC, "No space left") if self.full_disk else RuntimeError("<b>out of luck</b>")


@pytest.fixture(scope="module")
def data():
    cohort = load_cohort(planted_records())
    return divide(cohort)


@pytest.fixture(scope="module")
def compared(data, tmp_path_factory):
    """A small comparison, and the names under which networks were trained for it."""
    names = ["medcas", "linear:patient", "linear:codes+visit", "constant", "frequent"]
    entries = [*(Entry(name, small_method(name, "default")) for name in names), Entry("broken", Broken())]
    point = Entry(
        "alpha=0.001", configure(entries[0].method, {"network": {"alpha": 0.001}}), ("alpha", 0.001)
    )
    plan, trained, fit = Plan((*names, "broken"), (*entries, point), 2, (0,)), [], NetworkMethod.fit
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NetworkMethod, "fit", lambda *given: trained.append(given[-1]) or fit(*given))
        scratch = tmp_path_factory.mktemp("scratch")
        study.compare(data, plan, scratch, jobs=1)
        return study.compare(data, plan, scratch, jobs=1), trained


def test_regressions_share_one_medcas_and_nothing_is_trained_twice(compared):
    findings, trained = compared
    assert trained == ["medcas", "medcas", "alpha=0.001"]
    main, point = findings.results["medcas"], findings.results["alpha=0.001"]
    assert point.trials[0]["settings"] == main.trials[main.chosen]["settings"]
    assert findings.value("linear:patient", sheets.WAIT).high < findings.value("constant", sheets.WAIT).low


def test_figures_are_those_of_scoring_a_method_alone(compared, data):
    (findings, _), cohort, split = compared, data.cohort, data.split
    method, problem = registry.get_method("constant", "default"), Problem.of(cohort, split, 0)
    rows = split_rows(cohort, split, Split.TEST)

    def scored(rows):
        times_days = evaluation_times(cohort.rules)
        return score(
            cohort, method.forecast(method.fit(problem).params, problem.vocabulary, cohort, rows, times_days)
        )

    assert findings.value("constant", "brier_30d") == pytest.approx(scored(rows)["brier_30d"])
    visits = cohort.stays.groupby("patient")["patient"].transform("size").to_numpy()[rows]
    np.testing.assert_array_equal(length_bins(cohort, rows) == 1, (visits > 2) & (visits <= 5))
    within = scored(rows[(visits > 2) & (visits <= 5)])[sheets.WAIT].estimate
    assert findings.value("constant", sheets.WAIT, 1).estimate == pytest.approx(within)


def test_verdicts_follow_the_paired_interval_and_the_direction_of_the_metric(compared):
    findings, _ = compared
    assert findings.standing("constant", sheets.WAIT) == -1
    assert findings.standing("constant", "auc_30d") == -1
    assert findings.difference("medcas", sheets.WAIT) == (0, 0, 0)
    swapped = dict(findings.results, medcas=findings.results["constant"], constant=findings.results["medcas"])
    assert dataclasses.replace(findings, results=swapped).standing("constant", sheets.WAIT) == 1


def test_a_handful_of_test_patients_gives_no_verdict(compared):
    findings, _ = compared
    split = np.where(np.arange(len(findings.division.split)) < 5, Split.TEST, 0)
    few = dataclasses.replace(findings, division=Division.by_patient(findings.cohort, split))
    said = [{row[1] for row in verdicts.summary_section(which).blocks[1].rows} for which in (findings, few)]
    assert "better" in said[0] and said[1] == {"too few patients to say"}


def test_a_failure_is_reported_and_loses_nothing_else(compared, tmp_path):
    assert "broken failed. RuntimeError" in write_comparison(tmp_path, compared[0])
    results = pd.read_csv(tmp_path / "results.csv", index_col="model")
    assert results.isna().all(axis=1).to_dict() == {name: name == "broken" for name in compared[0].models}
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;out of luck" in page and "Sensitivity" in page and "Cold start" in page
    assert pd.read_csv(tmp_path / "sweeps.csv")["value"].nunique() == 2
    table = pd.read_csv(tmp_path / "tables" / "table_3_time.csv", index_col="Model").iloc[:, 0]
    np.testing.assert_allclose(table, results["rmse_log_days"].dropna()[table.index], atol=5e-5)


def test_a_full_disk_or_the_failure_of_all_ends_the_comparison(data, tmp_path):
    for method, error in ((Broken(), UserError), (Broken(full_disk=True), OSError)):
        with pytest.raises(error, match=r"out of luck|No space"):
            study.compare(data, Plan(("broken",), (Entry("broken", method),), 1, (0,)), tmp_path)


def test_a_crashed_worker_is_tried_again_and_the_rest_go_on(tmp_path):
    made = tmp_path / "made"
    jobs = [
        workers.Job("crash", functools.partial(os._exit, 9)),
        workers.Job("look", made.exists, after="make"),
        workers.Job("make", made.touch),
    ]
    answers = {job.name: answer for job, answer in workers.run_jobs(jobs, 2)}
    assert answers == {"crash": workers.Crash(9), "make": None, "look": True}


def test_trials_and_seeds_compile_nothing_new(data):
    problem, events = Problem.of(data.known, data.split, 0), []
    first, *others = tuning.trials(small_method("t-lstm", "default"), 3)

    def listen(event, _seconds, **_):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        losses = [Kept.of(first.method.fit(problem).history).loss]
        events.clear()
        for seed, trial in enumerate(others):
            losses.append(Kept.of(trial.method.fit(problem._replace(seed=seed)).history).loss)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in events if "backend_compile" in event] and len(set(losses)) == 3


@pytest.mark.parametrize("protocol", ["default", "paper"])
def test_every_method_with_settings_has_a_grid_of_one_size_that_starts_at_its_default(protocol):
    for entry in make_plan(protocol).entries:
        tried = [trial.method for trial in tuning.trials(entry.method, tuning.MAX_TRIALS)]
        is_fixed = entry.name.startswith(("counts", "poisson", "hawkes", *registry.REFERENCES))
        assert tried[0] == entry.method and len(set(tried)) == (1 if is_fixed else tuning.MAX_TRIALS)


def test_studies_and_models_add_up():
    assert set(make_plan("default").models) == set(registry.METHODS)
    assert make_plan("default", ["repeat"], ["ablations"]).models[-2:] == ("medcas-5", "repeat")
    assert {entry.sweep[0] for entry in make_plan("paper", [], ["sweeps"]).entries[1:]} == set(SWEEPS)
    alone = make_plan("default", ["linear:visit"], training={"epochs": 3})
    assert alone.models == ("linear:visit",) and alone.entries[0].method.embedder == alone.entries[1].method
    assert alone.entries[1].method.training.epochs == 3


def test_latex_escapes_text_and_marks_what_is_missing():
    latex = sheets.as_latex(
        PageTable(["Model", "A", "B"], [["time_dim 5%", "-0.1 (-0.2 to 0.0)", ""]], "R&D")
    )
    assert r"time\_dim 5\% & $-$0.1 & -- \\" in latex and r"\caption{R\&D.}" in latex
    assert r" & {\scriptsize ($-$0.2 to 0.0)} &  \\" in latex
