"""A model's scores as `metrics.json`, and as a table for the terminal."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from medcas_jax.evaluation import advice
from medcas_jax.evaluation.capacity import capacity
from medcas_jax.evaluation.findings import RunFindings
from medcas_jax.evaluation.groups import TOP_K
from medcas_jax.evaluation.inputs import CODED, UNCODED
from medcas_jax.evaluation.monitoring import Monitoring
from medcas_jax.evaluation.scores import at_time
from medcas_jax.storage import files

FORMAT_VERSION = 1


def write_metrics(path: Path, findings: RunFindings, monitoring: Monitoring | None = None) -> None:
    """Writes every estimate and interval. Unlike the report, it hides no small count."""
    cohort, info = findings.cohort, findings.info
    (_, model), *references = findings.scores.items()
    metrics = {
        "format_version": FORMAT_VERSION,
        "model": info.model,
        "cohort": {
            "patients": cohort.stays["patient"].nunique(),
            "visits": len(cohort.stays),
            "discharges": cohort.stays["is_row"].sum(),
            "simulated": cohort.simulated,
            "fingerprint": cohort.fingerprint,
        },
        "training": {name: getattr(info, name) for name in ("epochs", "steps", "best_epoch", "time_epoch")},
        "scored": {
            "patients": findings.num_patients,
            "discharges": len(findings.rows),
            "external": info.external,
            "folds": info.folds or None,
            "since": None if info.since is None else str(info.since),
            "until": None if info.until is None else str(info.until),
            "unseen_codes": info.unseen_codes,
            "unseen_occurrences": info.unseen_occurrences,
        },
        "test": model.estimates,
        "intervals": model.bounds,
        "baselines": {name: scores.estimates for name, scores in references},
        "baseline_intervals": {name: scores.bounds for name, scores in references},
        "difference_intervals": {name: (model - scores).bounds for name, scores in references},
        **of_inputs(findings),
        "capacity": (calls := capacity(findings)) and calls.as_json(),
        "monitoring": monitoring and monitoring.as_json(),
    }
    files.write_json(path, metrics)


def of_inputs(findings: RunFindings) -> dict[str, Any]:
    """The scores of codes, then events, then notes, and of stays with and without their codes, if any."""
    steps, coding = findings.steps, findings.coding
    return {"inputs": steps and steps.as_json(), "coding": coding and coding.as_json()}


def _input_lines(findings: RunFindings) -> Iterator[str]:
    for time in findings.main_times[:1]:
        auc, mean = at_time("auc", time), at_time("predicted", time)
        if findings.steps:
            gains = (f"{name} {one[auc].format('+.3f')}" for name, one in findings.steps.changes.items())
            yield f"Added to the {time:g}-day AUC of a regression on codes: {', then '.join(gains)}."
        if findings.coding:
            coded, uncoded = (findings.coding.scores[state].estimates for state in (CODED, UNCODED))
            yield (
                f"Before a stay is coded, the {time:g}-day AUC is {uncoded[auc]:.3f} for {coded[auc]:.3f}, "
                f"and the mean risk {uncoded[mean]:.1%} for {coded[mean]:.1%}."
            )


def summary(findings: RunFindings) -> str:
    titles = {"rmse_log_days": "RMSE of log days"} | {f"recall_at_{k}": f"Recall@{k}" for k in TOP_K}
    titles |= {"auc_micro": "Micro AUC", "principal_top3": "Principal, top 3"}
    for time in findings.main_times:
        titles |= {
            at_time("auc", time): f"AUC, {time:g} days",
            at_time("brier", time): f"Brier, {time:g} days",
        }
    references = [name for name in findings.giving(*titles) if name != findings.model]
    table = [["", f"{findings.model} (95% interval)", *references]]
    for metric, title in titles.items():
        if findings.giving(metric):
            others = [findings.scores[name][metric].estimate for name in references]
            cells = [f"{value:.3f}" if math.isfinite(value) else "-" for value in others]
            table.append([title, findings.scores[findings.model][metric].format(), *cells])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in table]
    info = findings.info
    is_held_out = not (info.external or info.folds) and info.since is None
    kind = "held-out " * is_held_out + "simulated " * findings.cohort.simulated
    heading = (
        f"Scored{' out of fold' * bool(info.folds)} on {len(findings.rows):,} {findings.unit}{info.chosen} "
        f"of {findings.num_patients:,} {kind}patients:"
    )
    remarks = "\n".join(
        filter(None, [*advice.contrasts(findings), *_input_lines(findings), advice.caution(findings)])
    )
    return "\n".join(line.rstrip() for line in [heading, *lines]) + (remarks and f"\n\n{remarks}")
