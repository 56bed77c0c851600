"""The section on what the next visit is for, and when it comes."""

from medcas_jax.evaluation.findings import RunFindings, method_label
from medcas_jax.evaluation.groups import TOP_K
from medcas_jax.evaluation.principal import PRINCIPAL_TOP_K
from medcas_jax.report.page import Block, Cell, PageTable, Paragraph, Section


def next_visit_section(findings: RunFindings) -> Section:
    recalls = {f"recall_at_{k}": f"Recall@{k}" for k in TOP_K}
    blocks = [
        *_compared(
            findings,
            recalls | {"auc_micro": "Micro AUC", "log_loss_groups": "Log loss"},
            "All groups of the next visit",
            "Recall@k is the share of the next visit's groups among the k likeliest, averaged over visits. A "
            "group that the model does not know is a miss. Most frequent gives everyone the commonest "
            "groups; Repeat the history expects the patient's own groups again.",
        ),
        *_compared(
            findings,
            {f"recall_new_at_{k}": f"Recall@{k}" for k in TOP_K},
            "Groups that are new to the patient",
            "Chronic conditions are easy to forecast. Here the groups that the patient has already had are "
            "left out of both the forecast and the next visit.",
        ),
        *_compared(
            findings,
            {f"principal_top{k}": f"Top {k}" for k in PRINCIPAL_TOP_K} | {"log_loss_principal": "Log loss"},
            "What the next stay is for",
            "Top k is how often the group of its first-listed diagnosis is among the k likeliest. Most "
            "frequent gives everyone the base rates; Repeat the history expects the same as last time, as "
            "often as that held in training.",
        ),
        *_compared(
            findings,
            {"rmse_log_days": "RMSE of log(1 + days)"},
            "The wait",
            "Over all waits from one admission to the next. Lower is better."
            if not findings.cohort.rules.traits.follows_discharges
            else "Over the waits that ended in a readmission within the horizon. Lower is better.",
        ),
    ]
    return Section("The next visit", blocks or [Paragraph("There is no forecast of a next visit to score.")])


def _compared(findings: RunFindings, metrics: dict[str, str], caption: str, note: str) -> list[Block]:
    """Returns a table of the methods and the paired differences, or none if the model has no value."""
    metrics = {
        metric: title for metric, title in metrics.items() if findings.model in findings.giving(metric)
    }
    if not metrics:
        return []
    methods, digits = findings.giving(*metrics), {metric: 2 if "loss" in metric else 3 for metric in metrics}
    rows: list[list[Cell]] = [
        [
            method_label(name),
            *(findings.scores[name][metric].format(f".{digits[metric]}f") for metric in metrics),
        ]
        for name in methods
    ]
    if len(methods) > 1:
        rows.append(["The model's value less that of"])
    rows += [
        [
            method_label(name),
            *(findings.gain(metric, name).format(f"+.{digits[metric]}f") for metric in metrics),
        ]
        for name in methods[1:]
    ]
    return [PageTable(["Method", *metrics.values()], rows, caption, note, strong_rows=[0])]
