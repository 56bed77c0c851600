"""A comparison's files, and its table for the terminal."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medcas_jax.comparison.findings import LENGTH_BINS, MAIN, ComparisonFindings
from medcas_jax.evaluation.groups import GROUP_METRICS
from medcas_jax.evaluation.scores import at_time
from medcas_jax.records.splits import split_table
from medcas_jax.report.comparison import sheets
from medcas_jax.report.comparison.assembly import report_sections, write_report
from medcas_jax.report.page import Chart, Section
from medcas_jax.storage import files

_FIGURES = ["estimate", "low", "high", "difference", "difference_low", "difference_high"]
_SIMULATED = "Simulated patients. "


def results_table(findings: ComparisonFindings) -> pd.DataFrame:
    """A row a model, and a column a metric."""
    rows = [
        [name, *(findings.value(name, metric).estimate for metric in findings.metrics)]
        for name in findings.models
    ]
    return pd.DataFrame(rows, columns=["model", *findings.metrics])


def write_comparison(folder: Path, findings: ComparisonFindings) -> str:
    """Writes the results, tables, figures and `report.html`, and returns a short table for the terminal."""
    frames = {
        "results": results_table(findings),
        "intervals": _intervals(findings),
        "cold_start": _cold_start(findings),
        "tuning": _tuning(findings),
        "split": split_table(findings.cohort, findings.division.split),
    }
    if findings.sweeps:
        frames["sweeps"] = _sweeps(findings)
    if findings.failures:
        frames["failures"] = pd.DataFrame(findings.failures.items(), columns=["model", "reason"])
    for name, frame in frames.items():
        files.write_csv(folder / f"{name}.csv", frame)
    _write_tables(folder / "tables", findings)
    sections = report_sections(findings)
    _write_figures(folder / "figures", sections, findings.cohort.simulated)
    write_report(folder / "report.html", findings, sections)
    return _terminal_table(findings)


def _figures(findings: ComparisonFindings, name: str, metric: str, length_bin: int = -1) -> list[float]:
    difference = [np.nan] * 3 if name == MAIN else findings.difference(name, metric, length_bin)
    return [*findings.value(name, metric, length_bin), *difference]


def _given(findings: ComparisonFindings, name: str, metrics: Any = None) -> list[str]:
    return [metric for metric in metrics or findings.metrics if findings.giving([name], [metric])]


def _intervals(findings: ComparisonFindings) -> pd.DataFrame:
    rows = [
        [name, metric, *_figures(findings, name, metric), findings.seed_deviation(name, metric)]
        for name in findings.models
        for metric in _given(findings, name)
    ]
    return pd.DataFrame(rows, columns=["model", "metric", *_FIGURES, "seed_sd"])


def _cold_start(findings: ComparisonFindings) -> pd.DataFrame:
    # "3-5" would open as a date in a spreadsheet.
    rows = [
        [name, visits.replace("-", " to "), patients, metric, *_figures(findings, name, metric, number)]
        for name in findings.models
        for number, (visits, patients) in enumerate(zip(LENGTH_BINS, findings.test_patients[1:], strict=True))
        for metric in _given(findings, name, (sheets.WAIT, *GROUP_METRICS))
    ]
    return pd.DataFrame(rows, columns=["model", "visits", "patients", "metric", *_FIGURES])


def _sweeps(findings: ComparisonFindings) -> pd.DataFrame:
    rows = [
        [setting, float(value), metric, *_figures(findings, name, metric)]
        for setting, points in findings.sweeps.items()
        for value, name in points.items()
        for metric in _given(findings, name)
    ]
    return pd.DataFrame(rows, columns=["setting", "value", "metric", *_FIGURES])


def _tuning(findings: ComparisonFindings) -> pd.DataFrame:
    rows = [
        {"model": name, "chosen": number == result.chosen, "validation_loss": trial["validation_loss"]}
        | trial["settings"]
        for name, result in findings.results.items()
        if name in (*findings.models, MAIN)
        for number, trial in enumerate(result.trials)
    ]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["model", "chosen", "validation_loss"])


def _write_tables(folder: Path, findings: ComparisonFindings) -> None:
    source = _SIMULATED * findings.cohort.simulated
    tables: dict[str, Any] = {"table_2_data": (sheets.data_table(findings), None)}
    for name, sheet in sheets.result_sheets(findings).items():
        tables[name] = (sheets.values_table(findings, sheet), sheets.values_table(findings, sheet, False))
        if differences := sheets.differences_table(findings, sheet):
            files.write_text(
                folder / f"{name}_differences.tex", sheets.as_latex(differences, source + differences.note)
            )
    for name, (table, plain) in tables.items():
        note = "" if plain is None else "In brackets, 95% intervals from resampling patients."
        files.write_text(folder / f"{name}.tex", sheets.as_latex(table, source + note))
        files.write_csv(folder / f"{name}.csv", sheets.as_frame(plain or table))


def _write_figures(folder: Path, sections: Sequence[Section], simulated: bool) -> None:
    drawn = [block for section in sections for block in section.blocks if isinstance(block, Chart)]
    for chart, file_format in itertools.product(drawn, ("svg", "pdf")):
        with files.atomic_write(folder / f"{chart.name}.{file_format}") as file:
            file.write(chart.drawing.as_file(file_format, _SIMULATED * simulated + chart.caption))


def _terminal_table(findings: ComparisonFindings) -> str:
    metrics = [sheets.WAIT, sheets.RECALL, sheets.NEW_RECALL, "auc_micro"]
    metrics += [at_time("auc", days) for days in findings.risk_days[:1]]
    metrics = [metric for metric in metrics if findings.giving(findings.models, [metric])]
    rows = {name: name for name in findings.models if name in findings.results}
    table = sheets.values_table(findings, sheets.ResultTable("", "", rows, metrics), intervals=False)
    kind = "simulated " if findings.cohort.simulated else ""
    date, patients = findings.division.date, f"{findings.test_patients.sum():,}"
    whom = (
        f"{patients} held-out" if date is None else f"every discharge from {str(date)[:10]} on, of {patients}"
    )
    lines = [f"Scored on {whom} {kind}patients:", sheets.as_text(table)]
    return "\n".join([*lines, *(f"{name} failed. {reason}" for name, reason in findings.failures.items())])
