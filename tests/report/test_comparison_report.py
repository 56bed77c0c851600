"""The comparison's page, from scores made up so that the right verdicts are known."""

import dataclasses
from xml.etree import ElementTree

import numpy as np

from medcas_jax.comparison.findings import ComparisonFindings, Result
from medcas_jax.evaluation.groups import GROUP_METRICS
from medcas_jax.methods.registry import METHODS
from medcas_jax.records.schema import FlowStep
from medcas_jax.records.splits import Division, Split
from medcas_jax.report.comparison import sheets, verdicts
from medcas_jax.report.comparison.assembly import report_sections
from medcas_jax.report.comparison.descriptions import describe
from medcas_jax.report.comparison.export import write_comparison
from tests.evaluation.cohorts import random_cohort

METRICS = [sheets.WAIT, *GROUP_METRICS, "auc_30d", "brier_30d", "auc_180d", "brier_180d"]
# Each method's values less MEDCAS's. Resampling moves a difference by up to 0.01 either way.
SHIFTS = {
    "medcas": dict.fromkeys(METRICS, 0),
    "lace": {"auc_30d": -0.05, "brier_30d": -0.05, "auc_180d": 0.002},
    "constant": {sheets.WAIT: 0.05, "auc_30d": -0.2},
    "xgboost:codes+visit+patient": {sheets.WAIT: 0.001},
    "repeat": dict.fromkeys(GROUP_METRICS, -0.1),
}


def findings_of(*names):
    cohort, _ = random_cohort(400)
    results = {}
    for name in names:
        noise = np.r_[0, np.linspace(-0.01, 0.01, 100)] * (name != "medcas")
        values = 0.5 + np.array([SHIFTS[name].get(metric, np.nan) for metric in METRICS])[:, None] + noise
        results[name] = Result(np.broadcast_to(values, (1, 6, *values.shape)), METRICS, [], 0)
    split = np.where(np.arange(400) < 250, Split.TEST, Split.TRAIN)
    return ComparisonFindings(
        Division.by_patient(cohort, split), names, results, {}, {}, {name: {} for name in names}, [0]
    )


def test_each_method_gets_the_verdict_of_its_paired_intervals():
    assert verdicts.verdict(findings_of(*SHIFTS), "lace") == (
        "Better than MEDCAS on 30-day Brier. Worse than MEDCAS on 30-day AUC. "
        "Not clearly different from MEDCAS on 180-day AUC."
    )
    without = findings_of("lace", "constant", "repeat")
    assert verdicts.verdict(without, "lace") == "Better than the best other method on 30-day AUC."
    assert verdicts.verdict(without, "repeat") == "There is nothing to set it against."


def test_only_differences_beyond_chance_are_marked():
    findings = findings_of(*SHIFTS)
    table = sheets.differences_table(findings, sheets.result_sheets(findings)["risks"])
    figures = [cell.partition(" (")[0] for cell in table.rows[0]]
    assert figures == ["lace", "-0.0500 worse", "-0.0500 better", "+0.0020", ""]
    assert table.strong_cells == [(0, 1), (0, 2), (1, 1)]


def test_every_method_has_a_line_and_only_those_that_ran_are_described():
    assert len({describe(name) for name in METHODS} - {""}) == len(METHODS)
    said = str(report_sections(findings_of("lace", "constant")))
    assert describe("lace") in said and "250 test patients" in said
    assert not any(word in said for word in ("XGBoost", "linear", "network", "on counts", "MEDCAS"))


def test_table_two_does_not_give_a_total_that_the_flow_leaves_out():
    findings = findings_of("lace")
    stays = findings.cohort.stays.assign(is_row=lambda stays: stays.index >= 3)
    flow = (
        FlowStep("read", "Stays", len(stays), patients=400),
        FlowStep("dropped", "Open", 3),
        FlowStep("kept", "Discharges", len(stays) - 3, patients=stays["patient"][3:].nunique()),
    )
    cohort = dataclasses.replace(findings.cohort, stays=stays, flow=flow)
    rows = sheets.data_table(
        dataclasses.replace(findings, division=findings.division._replace(cohort=cohort))
    ).rows
    assert rows[:2] == [["Patients", f"{flow[2].patients:,}"], ["Visits", f"{flow[2].number:,}"]]


def test_each_figure_is_a_file_that_stands_alone(tmp_path):
    write_comparison(tmp_path, findings_of("medcas", "lace", "repeat"))
    drawn = sorted((tmp_path / "figures").glob("*.svg"))
    assert len(drawn) == (tmp_path / "report.html").read_text().count("<figure")
    assert {"risks_auc_30d", "risks_brier_30d", "figure_2_lengths"} <= {path.stem for path in drawn}
    texts = {path.stem: " ".join(ElementTree.parse(path).getroot().itertext()) for path in drawn}
    assert all("Simulated patients." in text for text in texts.values())
    assert "repeat" in texts["figure_5_recall_at_10"]
    assert all(path.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for path in drawn)
