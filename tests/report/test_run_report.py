import dataclasses
import json
import re

import numpy as np
import pytest

from medcas_jax.evaluation import results, score
from medcas_jax.evaluation.bootstrap import resample
from medcas_jax.evaluation.censoring import Status
from medcas_jax.evaluation.findings import RunFindings, RunInfo
from medcas_jax.evaluation.scores import resample_rows
from medcas_jax.methods.baselines.reference import REFERENCES
from medcas_jax.records.options import CohortRules
from medcas_jax.records.schema import Outcome
from medcas_jax.records.weights import stay_weights
from medcas_jax.report import charts
from medcas_jax.report.cohort import table_one_section
from medcas_jax.report.page import Chart, PageTable
from medcas_jax.report.run import curves, provenance, risk
from medcas_jax.report.run.assembly import write_report
from medcas_jax.report.run.subgroups import subgroup_section
from medcas_jax.report.run.summary import summary_section
from tests.browser import browser  # noqa: F401
from tests.evaluation.cohorts import random_cohort
from tests.report.legibility import legibility_faults

MARKUP = "<img src=x onerror=alert(1)>"
INFO = RunInfo(
    "medcas",
    {"seed": 0, "network": {"width": 128}},
    epochs=3,
    steps=60,
    best_epoch=2,
    curves={"train_loss": [3, 2, 1], "validation_loss": [3, 2.5, 2.6]},
)


def with_references(cohort, model):
    names = cohort.group_names
    return {"medcas": model} | {
        name: forecast(fit(cohort, model.rows, names), cohort, model.rows, model.times_days, names)
        for name, (fit, forecast) in REFERENCES.items()
    }


def with_columns(cohort, **columns):
    return dataclasses.replace(cohort, stays=cohort.stays.assign(**columns))


def with_readmissions(cohort, days_by_row):
    """Everyone else is followed for 400 days without one."""
    days = np.full(len(cohort.stays), 400.0)
    days[list(days_by_row)] = list(days_by_row.values())
    return with_columns(cohort, days=days, outcome=np.where(days < 400, Outcome.READMITTED, Outcome.CENSORED))


def findings_of(cohort, model):
    forecasts = with_references(cohort, model)
    scores = {name: score(cohort, forecast) for name, forecast in forecasts.items()}
    return RunFindings(cohort, INFO, forecasts, scores, resample_rows(cohort, model.rows))


def first_table(section):
    return next(block for block in section.blocks if isinstance(block, PageTable))


def written(folder, cohort, model, info=INFO):
    findings = RunFindings.of(cohort, with_references(cohort, model), info)
    results.write_metrics(folder / "metrics.json", findings)
    write_report(folder / "report.html", findings, None)
    table = results.summary(findings)
    metrics = json.loads((folder / "metrics.json").read_text(), parse_constant=pytest.fail)
    html = (folder / "report.html").read_text()
    assert not re.search(r"\b(nan|inf)\b", html + table)
    return table, metrics, html


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    cohort, model = random_cohort(500)
    race = cohort.stays["race"].replace("Black", MARKUP).mask(cohort.stays["patient"] == 7, "One of a kind")
    cohort, folder = with_columns(cohort, race=race), tmp_path_factory.mktemp("run")
    return folder, score(cohort, model), *written(folder, cohort, model)


def test_the_file_the_terminal_and_the_page_give_the_same_figures(run):
    _, scores, table, metrics, html = run
    given = {name: value for name, value in scores.estimates.items() if "principal" not in name}
    assert {name: value for name, value in metrics["test"].items() if value is not None} == pytest.approx(
        given
    )
    assert metrics["intervals"]["auc_30d"] == pytest.approx(scores["auc_30d"][1:])
    assert (metrics["cohort"]["patients"], metrics["training"]["steps"]) == (500, 60)
    assert metrics["baselines"]["constant"]["auc_30d"] == pytest.approx(0.5)
    assert metrics["baselines"]["frequent"]["auc_30d"] is None
    for name in ("auc_30d", "brier_180d", "recall_at_20", "rmse_log_days"):
        assert str(scores[name]) in table
        assert str(scores[name]) in re.sub("<[^>]*>", "", html)


def test_the_report_names_no_patient_and_states_what_it_rests_on(run):
    html = run[-1]
    assert not re.search("person-|stay-0|One of a kind", html)
    for text in ("are simulated", "Follow-up ends on an invented day.", "0123456789abcdef", "width=128"):
        assert text in html


def test_the_report_works_offline_on_a_screen_a_phone_and_paper(run, browser):  # noqa: F811
    page, url = browser.new_page(), (run[0] / "report.html").as_uri()
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(url)
    assert (requests, complaints) == ([url], [])
    titles = page.locator("h2").all_inner_texts()
    assert titles == page.locator("nav a").all_inner_texts()
    assert (titles[0], titles[-1]) == ("Summary", "TRIPOD+AI checklist")
    assert MARKUP in page.inner_text("main")
    assert page.locator("img, script").count() == 0
    sizes = [chart.bounding_box() for chart in page.locator("[role=img] svg").all()]
    assert len(sizes) >= 7 and all(size["width"] > 300 and size["height"] > 60 for size in sizes)
    page.get_by_role("link", name="Whom to call").click()
    assert abs(page.get_by_role("heading", name="Whom to call").bounding_box()["y"]) < 60

    assert legibility_faults(page) == []
    assert page.pdf().startswith(b"%PDF")


def test_the_papers_protocol_is_reported_without_risks(tmp_path):
    _, metrics, html = written(tmp_path, *random_cohort(60, rules=CohortRules(protocol="paper")))
    assert metrics["test"]["auc_30d"] is None and metrics["test"]["recall_at_10"] > 0
    assert "gives no risks" in html and "Whom to call" not in html


def test_a_short_horizon_is_reported_at_that_horizon(tmp_path):
    table, metrics, html = written(tmp_path, *random_cohort(60, rules=CohortRules(horizon_days=14)))
    assert metrics["test"]["auc_30d"] is None and metrics["test"]["auc_14d"] > 0.5
    assert "AUC, 14 days" in table and "Within 14 days" in html and "Within 30 days" not in html


@pytest.mark.parametrize(("patients", "groups"), [(1, 40), (15, 40), (15, 0)])
def test_a_tiny_test_is_reported_as_rough(tmp_path, patients, groups):
    _, metrics, html = written(tmp_path, *random_cohort(patients, num_groups=groups))
    assert metrics["test"]["brier_30d"] > 0
    assert "fewer than 50 patients" in html
    assert ("of 15 patients" if patients == 15 else "of fewer than 11 patients") in html


def test_a_figure_that_cannot_be_given_keeps_its_tile_and_says_why():
    cohort, model = random_cohort(30)
    cohort = with_readmissions(cohort, {0: 100})
    tiles = summary_section(findings_of(cohort, model._replace(group_probs=None))).blocks[2].figures
    assert [tile.value if tile.value[0].isalpha() else "" for tile in tiles] == ["n/a", "", "hidden", "n/a"]
    assert "with and without a readmission" in tiles[0].detail and "under 11" in tiles[2].detail


def test_a_runs_warnings_stand_before_all_else(tmp_path):
    info = dataclasses.replace(INFO, notes=["The ward gives the outcome away."])
    header = written(tmp_path, *random_cohort(15), info)[-1].partition("</header>")[0]
    assert '<p class="notice">The ward gives the outcome away.</p>' in header
    assert (tmp_path / "flow.csv").read_text().startswith("effect,reason,number,unit,patients\nread,")


def test_groups_of_patients_never_take_a_methods_colour(run):
    colours = {}
    for colour, label in re.findall(r'<path d="M0 4h26" stroke="(#\w+)"[^>]*></svg>([^<]*)', run[-1]):
        colours.setdefault(colour, set()).add(label)
    assert colours[charts.COLOURS[1]] == {"LACE"}
    assert "MEDCAS" in colours[charts.COLOURS[0]] and "Female" in set().union(*colours.values())
    assert not colours[charts.COLOURS[0]] & {"Female", "Male", "White"}


def test_a_diverged_model_is_still_reported(tmp_path):
    cohort, model = random_cohort(20)
    model = model._replace(readmitted=model.readmitted * np.nan, mean_log_days=model.mean_log_days * 1e4)
    _, metrics, html = written(tmp_path, cohort, model)
    assert metrics["test"]["auc_30d"] is None
    assert "none is reported" in html and "factor of over 1,000" in html


def test_no_risk_is_reported_past_everyones_follow_up(tmp_path):
    cohort, model = random_cohort(40)
    days, outcome, sex = (cohort.stays[name] for name in ("days", "outcome", "sex"))
    cohort = with_columns(
        cohort, days=days.clip(upper=100), outcome=outcome * (days < 100), sex=sex.astype("category")
    )
    _, metrics, html = written(tmp_path, cohort, model)
    assert metrics["test"]["auc_180d"] is None
    assert "Within 90 days" in html and "Within 180 days" not in html


def test_another_sites_report_gives_unseen_codes_and_drift(tmp_path):
    cohort, model = random_cohort(200)
    info = RunInfo("medcas", external=True, unseen_codes=12, unseen_occurrences=345)
    _, metrics, html = written(tmp_path, cohort, model._replace(readmitted=model.readmitted / 2), info)
    assert metrics["test"]["observed_expected_180d"] == pytest.approx(2, abs=0.3)
    for text in ("Calibration drift", "too low on average", "Unseen codes: 12", "345"):
        assert text in html


def test_the_summary_owns_up_to_a_model_that_is_worse_than_a_reference():
    cohort, model = random_cohort(200)
    points = summary_section(findings_of(cohort, model._replace(readmitted=1 - model.readmitted))).blocks[-2]
    assert "worse than the best reference (LACE" in points.items[1]


def test_the_summary_owns_up_to_a_bias_at_any_time():
    cohort, model = random_cohort(200)
    biased = model._replace(readmitted=model.readmitted * [1, 0.5, 1, 1])
    points = summary_section(findings_of(cohort, biased)).blocks[-2].items
    assert any("at 90 days" in point and "too low on average" in point for point in points)


def test_a_decision_curve_does_not_dip_under_calling_everyone_between_its_points(monkeypatch):
    drawn = []
    monkeypatch.setattr(charts, "lines", lambda series, *args, **kwargs: drawn.extend(series))
    risks, readmitted = np.repeat([0.45, 0.65], 100), np.arange(200) % 100 < np.repeat([45, 65], 100)
    sample = curves.Outcomes(risks, None, Status(readmitted, np.ones(200)), resample(np.arange(200), 0))
    curves.decision_chart({"model": sample}, "", same_rows=True)
    model, _, everyone = drawn
    assert np.all(np.interp(everyone.x[:14], model.x, model.y) >= everyone.y[:14] - 1e-9)


def test_few_readmissions_cannot_be_read_from_any_figure():
    cohort, model = random_cohort(100)
    findings = findings_of(with_readmissions(cohort, dict.fromkeys(range(0, 70, 10), 5)), model)
    sections = [
        build(findings)
        for build in (
            summary_section,
            risk.accuracy_section,
            risk.calibration_section,
            risk.action_section,
            subgroup_section,
        )
    ]
    assert not any(isinstance(block, Chart) for section in sections for block in section.blocks)
    assert f"{7 / len(model.rows):.1%}" not in str(sections)
    assert {cell for row in first_table(sections[1]).rows for cell in row[2:4]} == {"hidden"}


def test_a_time_is_hidden_when_it_adds_few_readmissions_to_another():
    cohort, model = random_cohort(100)
    days = dict(enumerate([5] * 30 + [60] * 4 + [120] * 30 + [300] * 11))
    assert findings_of(with_readmissions(cohort, days), model).open_times == [30, 180, 365]


def test_a_risk_does_not_uncover_the_few_deaths_that_table_one_hides():
    cohort, model = random_cohort(100)
    cohort = with_readmissions(cohort, dict(enumerate([5] * 20 + [60] * 60 + [50] * 4)))
    outcome = cohort.stays["outcome"].mask(cohort.stays["days"] == 50, Outcome.DIED.value)
    findings = findings_of(with_columns(cohort, outcome=outcome), model)
    assert ["Readmitted within 30 days", "hidden"] in first_table(table_one_section(findings.cohort)).rows
    assert findings.open_times == [90, 180, 365]


def test_a_group_with_few_readmissions_is_hidden_with_the_next_smallest():
    cohort, model = random_cohort(300)
    payer = np.repeat(["Large", "Middle", "Small"], [len(model.rows) - 350, 250, 100])
    back = [*range(60), *range(-300, -240), *range(-4, 0)]
    cohort = with_readmissions(with_columns(cohort, insurance=payer), dict.fromkeys(back, 5))
    rows = {row[0]: row[1:] for row in first_table(subgroup_section(findings_of(cohort, model))).rows}
    assert set(rows["Small †"][1:]) == set(rows["Middle"][1:]) == {"hidden"}
    weights = stay_weights(cohort)
    assert rows["Large"][2].startswith(f"{weights[:60].sum() / weights[:-350].sum():.1%}")


def test_forecasts_of_other_rows_are_refused(tmp_path):
    cohort, model = random_cohort(5)
    with pytest.raises(ValueError, match="same rows"):
        RunFindings.of(cohort, {"a": model, "b": model._replace(rows=model.rows[::-1])}, INFO)


def test_settings_and_training_are_put_in_words():
    settings = {"edges": None, "training": {"epochs": None, "annealed": True}, "codes": ["I50", "428"]}
    assert provenance.listed(settings) == "edges=none, training=(epochs=auto, annealed=yes), codes=I50+428"
    untrained = provenance.training_section(dataclasses.replace(INFO, best_epoch=0))
    assert "No epoch beat the starting weights" in untrained.blocks[0].text
