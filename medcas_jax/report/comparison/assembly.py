"""The order of a comparison's report."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from medcas_jax.comparison.findings import MAIN, ComparisonFindings
from medcas_jax.evaluation.findings import ROUGH_BELOW
from medcas_jax.evaluation.scores import at_time
from medcas_jax.report.cohort import SIMULATED
from medcas_jax.report.cohort_flow import flow_section
from medcas_jax.report.comparison import figures, sheets, verdicts
from medcas_jax.report.page import Block, Cell, PageTable, Paragraph, Section, write_page
from medcas_jax.report.run import provenance

_WAIT_TEXT = "The error in log(1 + days), over waits that ended in a readmission{within}. Lower is better."
_GROUPS_TEXT = (
    "Recall@k is the share of the next visit's groups that are among the k likeliest. Repeating a patient's "
    "chronic conditions is easy, so new recall ranks and counts only the groups that the patient has not had."
)
_RISK_TEXT = (
    "The AUC is how well discharges are ranked: higher is better. The Brier score is the error of the risk: "
    "lower is better. Death competes, and scores are weighted for waits that follow-up cut short."
)
_SWEEP_TEXT = (
    "One setting moves at a time, as in the paper's Figure 6. The learning rate and decay stay as they were "
    "tuned for MEDCAS. These are test figures: a setting that is picked from them needs fresh test patients."
)


def write_report(path: Path, findings: ComparisonFindings, sections: Sequence[Section]) -> None:
    title = "MEDCAS and other methods, compared" if findings.has_main else "Methods compared"
    write_page(
        path, title, sections, subtitle=f"Data: {findings.cohort.source}", notices=[*_notices(findings)]
    )


def report_sections(findings: ComparisonFindings) -> list[Section]:
    cohort, tables = findings.cohort, sheets.result_sheets(findings)

    def results(name: str, *charted: str) -> list[Block]:
        if name not in tables:
            return []
        sheet = tables[name]
        values, differences = sheets.values_table(findings, sheet), sheets.differences_table(findings, sheet)
        drawn = [
            block
            for metric in charted
            for block in figures.differences_figure(findings, sheet, metric, wide=len(charted) == 1)
        ]
        if differences and len(sheet.metrics) == 1:
            return [_side_by_side(values, differences), *drawn]
        return [values, *drawn, *([differences] if differences else [])]

    def told(text: str, blocks: list[Block]) -> list[Block]:
        return [Paragraph(text), *blocks] if blocks else []

    within = (
        "" if not cohort.rules.traits.follows_discharges else f" within {cohort.rules.horizon_days:g} days"
    )
    groups = [*results("table_4_groups", sheets.RECALL), *results("new_groups")]
    risks = [at_time(kind, days) for days in findings.risk_days for kind in ("auc", "brier")]
    sweeps = [
        block
        for setting in findings.sweeps
        for block in (*figures.sweep_figures(findings, setting), *results(f"sweep_{setting}")[:1])
    ]
    sections = [
        verdicts.summary_section(findings),
        Section("The data", [sheets.data_table(findings), *figures.lengths_figure(findings)]),
        Section("When", told(_WAIT_TEXT.format(within=within), results("table_3_time", sheets.WAIT))),
        Section("With what", told(_GROUPS_TEXT, groups)),
        Section("Risk", told(_RISK_TEXT, results("risks", *risks))),
        Section("Ablations", results("table_5_ablations", sheets.WAIT, sheets.RECALL)),
        Section("Cold start", figures.cold_start_blocks(findings)),
        Section("Sensitivity", told(_SWEEP_TEXT, sweeps)),
        flow_section(cohort.flow, cohort.assumptions),
        _settings_section(findings),
    ]
    return [section for section in sections if section.blocks]


def _side_by_side(values: PageTable, differences: PageTable) -> PageTable:
    """Joins the tables of one metric. MEDCAS, which has no difference, is the last row of `values`."""
    changes = {row[0]: row[1] for row in differences.rows}
    return dataclasses.replace(
        values,
        columns=[*values.columns, "Less MEDCAS"],
        rows=[[*row, changes.get(row[0], "")] for row in values.rows],
        note=differences.note,
        strong_cells=[(row, column + 1) for row, column in differences.strong_cells],
    )


def _notices(findings: ComparisonFindings) -> Iterator[str]:
    if findings.cohort.simulated:
        yield SIMULATED
    if findings.is_rough:
        yield f"Fewer than {ROUGH_BELOW} test patients have a second visit, so every figure here is rough."
    for name, reason in findings.failures.items():
        yield f"{name} failed, and is left out of the tables. {reason}"


def _settings_section(findings: ComparisonFindings) -> Section:
    tuned: list[list[Cell]] = []
    for name, result in findings.results.items():
        if result.trials and name in (*findings.models, MAIN):
            chosen = result.trials[result.chosen]["settings"]
            tuned.append(
                [name, ", ".join(f"{key}={value:.3g}" for key, value in chosen.items()), len(result.trials)]
            )
    note = "The chosen setting had the lowest loss on validation patients."
    if any(name.startswith("counts") for name in findings.results):
        note += " The models on counts run their own search."
    blocks: list[Block] = (
        [PageTable(["Model", "Chosen", "Trials"], tuned, "Tuning", note, 2)] if tuned else []
    )
    networks = {name: own for name, own in findings.settings.items() if name in (*findings.models, MAIN)}
    rows = [
        ["Fingerprint of the data", findings.cohort.fingerprint],
        ["Cohort rules", provenance.listed(dataclasses.asdict(findings.cohort.rules))],
        ["Seeds", ", ".join(map(str, findings.seeds))],
        *([name, provenance.listed(own["network"])] for name, own in networks.items() if "network" in own),
        ["Software", ", ".join(provenance.versions())],
    ]
    return Section(
        "Tuning and settings", [*blocks, PageTable(["Item", "Value"], rows, "Settings", text_columns=2)]
    )
