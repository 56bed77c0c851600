"""The paper's tables, once, as text for the page, the terminal, CSV and LaTeX alike."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from medcas_jax import privacy
from medcas_jax.comparison.findings import MAIN, ComparisonFindings, is_ablation
from medcas_jax.evaluation.bootstrap import Interval
from medcas_jax.evaluation.groups import TOP_K
from medcas_jax.evaluation.scores import at_time
from medcas_jax.report.comparison.descriptions import ABLATIONS, described_stays
from medcas_jax.report.page import PageTable

WAIT, RECALL, NEW_RECALL = "rmse_log_days", f"recall_at_{TOP_K[0]}", f"recall_new_at_{TOP_K[0]}"
_STANDINGS = {1: " better", 0: "", -1: " worse"}
_TITLES = {
    WAIT: "RMSE of log days",
    "auc_micro": "Micro AUC",
    "log_loss_groups": "Log loss",
    **{f"recall_at_{k}": f"Recall@{k}" for k in TOP_K},
    **{f"recall_new_at_{k}": f"New recall@{k}" for k in TOP_K},
}
_LATEX_WORDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless"}
FIGURES, CHANGES = ".4f", "+.4f"


class ResultTable(NamedTuple):
    """A table of results, with a row for each of `rows`: its label, and the name of its result."""

    file_name: str
    caption: str
    rows: Mapping[str, str]
    metrics: Sequence[str]


def title(metric: str) -> str:
    if metric in _TITLES:
        return _TITLES[metric]
    kind, _, days = metric.rpartition("_")
    return f"{days.removesuffix('d')}-day {'AUC' if kind == 'auc' else kind.capitalize()}"


def label(name: str) -> str:
    return f"{name} ({ABLATIONS[name][0]})" if name in ABLATIONS else name


def result_sheets(findings: ComparisonFindings) -> dict[str, ResultTable]:
    """By file name, the tables that have anything in them, without their empty rows and columns."""
    main = [MAIN] if MAIN in findings.models else []
    rivals = {name: name for name in (*findings.baselines, *main)}
    ablations = {label(name): name for name in findings.models if is_ablation(name)}
    groups = [*(f"recall_at_{k}" for k in TOP_K), "auc_micro"]
    new = [f"recall_new_at_{k}" for k in TOP_K]
    risks = [at_time(kind, days) for days in findings.risk_days for kind in ("auc", "brier")]
    sheets = [
        ResultTable("table_3_time", "The wait until the next visit (the paper's Table III)", rivals, [WAIT]),
        ResultTable(
            "table_4_groups",
            "The next visit's groups (the paper's Table IV)",
            rivals,
            [*groups, "log_loss_groups"],
        ),
        ResultTable("new_groups", "Groups that are new to the patient", rivals, new),
        ResultTable("risks", "The risk of readmission", rivals, risks),
    ]
    if ablations:
        rows = ablations | {name: name for name in main}
        sheets.append(
            ResultTable("table_5_ablations", "Ablations (the paper's Table V)", rows, [WAIT, *groups])
        )
    for setting, points in findings.sweeps.items():
        rows = {
            f"{setting}={value:g}" + " (default)" * (name == MAIN): name for value, name in points.items()
        }
        sheets.append(
            ResultTable(f"sweep_{setting}", f"MEDCAS by {setting}", rows, [WAIT, RECALL, "auc_micro"])
        )
    trimmed = (
        sheet._replace(
            rows={text: name for text, name in sheet.rows.items() if findings.giving([name], sheet.metrics)},
            metrics=[metric for metric in sheet.metrics if findings.giving([*sheet.rows.values()], [metric])],
        )
        for sheet in sheets
    )
    return {sheet.file_name: sheet for sheet in trimmed if sheet.rows}


def values_table(findings: ComparisonFindings, sheet: ResultTable, intervals: bool = True) -> PageTable:
    def cell(name: str, metric: str) -> str:
        value = findings.value(name, metric)
        return _text(value if intervals else Interval(value.estimate), FIGURES)

    rows = [[text, *(cell(name, metric) for metric in sheet.metrics)] for text, name in sheet.rows.items()]
    strong = [place for place, name in enumerate(sheet.rows.values()) if name == MAIN]
    return PageTable(["Model", *map(title, sheet.metrics)], rows, sheet.caption, strong_rows=strong)


def differences_table(findings: ComparisonFindings, sheet: ResultTable) -> PageTable | None:
    """Each method less MEDCAS, if there are both. A difference beyond chance says which way it goes."""
    others = {text: name for text, name in sheet.rows.items() if name != MAIN}
    if not findings.has_main or not others:
        return None
    rows, marked = [], []
    for place, (text, name) in enumerate(others.items()):
        standings = [findings.standing(name, metric) for metric in sheet.metrics]
        changes = [
            _text(findings.difference(name, metric), CHANGES).replace(" (", f"{_STANDINGS[standing]} (")
            for metric, standing in zip(sheet.metrics, standings, strict=True)
        ]
        rows.append([text, *changes])
        marked += [(place, column) for column, standing in enumerate(standings, 1) if standing]
    note = "Better and worse mark a method that differs from MEDCAS beyond chance. The rest may be chance."
    columns, caption = ["Model", *map(title, sheet.metrics)], f"{sheet.caption}: each less MEDCAS"
    return PageTable(columns, rows, caption, note if marked else "", strong_cells=marked)


def data_table(findings: ComparisonFindings) -> PageTable:
    """The paper's Table II."""
    cohort, stays = findings.cohort, described_stays(findings)
    patients = cohort.stays["patient"].iloc[stays].nunique()
    mean = privacy.HIDDEN if privacy.is_small(patients) else f"{len(stays) / patients:.2f}"
    rows = [
        ["Patients", privacy.format_count(patients)],
        ["Visits", privacy.format_count(len(stays))],
        ["Visits a patient, mean", mean],
    ]
    for kind, matrix in (("codes", cohort.codes[stays]), ("groups", cohort.groups[stays])):
        counts = np.diff(matrix.indptr)
        rows += [
            [f"Distinct {kind}", f"{len(np.unique(matrix.indices)):,}"],
            [f"{kind.capitalize()} a visit, mean", f"{counts.mean():.2f}"],
            [f"{kind.capitalize()} a visit, most", f"{counts.max():,}"],
        ]
    what = "The data" if len(stays) == len(cohort.stays) else "The visits forecast from"
    return PageTable(["Statistic", "Value"], rows, f"{what} (the paper's Table II)")


def as_frame(table: PageTable) -> pd.DataFrame:
    return pd.DataFrame(table.rows, columns=list(table.columns))


def as_text(table: PageTable) -> str:
    lines = [table.columns, *table.rows]
    widths = [max(len(str(cell)) for cell in column) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(map(str.ljust, map(str, line), widths, strict=True)).rstrip() for line in lines
    )


def as_latex(table: PageTable, note: str = "") -> str:
    """A `table` environment that needs the booktabs package. An interval goes on a line under its figure."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    body = []
    for name, *cells in table.rows:
        figures, _, intervals = zip(*(str(cell).partition(" (") for cell in cells), strict=True)
        body.append(line([_escaped(str(name)), *(_signed(figure) or "--" for figure in figures)]))
        if any(intervals):
            body.append(line(["", *(text and rf"{{\scriptsize ({_signed(text)}}}" for text in intervals)]))
    lines = itertools.chain(
        [
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{_escaped(f'{table.caption}. {note}'.strip())}}}",
        ],
        [rf"\begin{{tabular}}{{l{'r' * (len(table.columns) - 1)}}}", r"\toprule"],
        [line([*map(_escaped, table.columns)]), r"\midrule", *body],
        [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""],
    )
    return "\n".join(lines)


def _text(value: Interval, spec: str) -> str:
    return value.format(spec) if np.isfinite(value.estimate) else ""


def _signed(number: str) -> str:
    return _escaped(number).replace("-", "$-$")


def _escaped(text: str) -> str:
    def escape(match: re.Match) -> str:
        return rf"\{_LATEX_WORDS[match[0]]}{{}}" if match[0] in _LATEX_WORDS else rf"\{match[0]}"

    return re.sub(r"[\\~^<&%$#_{}]", escape, text)
