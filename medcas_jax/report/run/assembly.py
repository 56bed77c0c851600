"""The order of the report."""

import dataclasses
from pathlib import Path

import numpy as np

from medcas_jax.evaluation.findings import RunFindings, method_label
from medcas_jax.evaluation.monitoring import Monitoring
from medcas_jax.report.cohort import SIMULATED, table_one_section
from medcas_jax.report.cohort_flow import flow_section
from medcas_jax.report.page import write_page
from medcas_jax.report.run import inputs, provenance, risk
from medcas_jax.report.run.monitoring import drift_section, months_section, verdict_paragraph, verdict_section
from medcas_jax.report.run.next_visit import next_visit_section
from medcas_jax.report.run.subgroups import subgroup_section
from medcas_jax.report.run.summary import summary_section
from medcas_jax.report.run.tripod import tripod_section


def write_report(
    path: Path, findings: RunFindings, split: np.ndarray | None = None, monitoring: Monitoring | None = None
) -> None:
    cohort, info = findings.cohort, findings.info
    sections = {
        "summary": summary_section(findings),
        "flow": flow_section(cohort.flow, cohort.assumptions),
        "table_one": table_one_section(cohort, split),
    }
    if findings.statuses:
        sections["accuracy"] = risk.accuracy_section(findings)
        sections["calibration"] = risk.calibration_section(findings)
        sections["action"] = risk.action_section(findings)
        sections["subgroups"] = subgroup_section(findings)
        if findings.coding:
            sections["coding"] = inputs.coding_section(findings, findings.coding)
        if findings.steps:
            sections["steps"] = inputs.steps_section(findings, findings.steps)
    sections["next_visit"] = next_visit_section(findings)
    if info.vocabulary:
        sections["inputs"] = inputs.inputs_section(info.vocabulary, bool(info.folds))
    if info.epochs:
        sections["training"] = provenance.training_section(info)
    sections["settings"] = provenance.settings_section(findings)
    sections["tripod"] = tripod_section(findings, sections)
    if monitoring:
        blocks = [verdict_paragraph(monitoring), *sections["summary"].blocks]
        sections["summary"] = dataclasses.replace(sections["summary"], blocks=blocks)
        sections["months"] = months_section(findings, monitoring)
        sections["drift"] = drift_section(monitoring)
        sections["verdict"] = verdict_section(monitoring)
    write_page(
        path,
        f"{method_label(findings.model)}: who will be back, when, and with what",
        list(sections.values()),
        subtitle=f"Data: {cohort.source}",
        notices=[*[SIMULATED] * cohort.simulated, *info.notes],
    )
