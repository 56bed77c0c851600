"""The sections for a model in use: month by month, drifted inputs, and the verdict."""

import itertools

import numpy as np

from medcas_jax.evaluation.bootstrap import NOT_AVAILABLE
from medcas_jax.evaluation.findings import RunFindings
from medcas_jax.evaluation.monitoring import LATEST_MONTHS, Monitoring
from medcas_jax.evaluation.months import Span
from medcas_jax.inputs.drift import SMALLEST_DRIFT, Drift
from medcas_jax.privacy import FEWEST_PATIENTS, HIDDEN, HIDDEN_NOTE, is_small
from medcas_jax.report import charts
from medcas_jax.report.page import Block, Cell, Chart, PageTable, Paragraph, Section
from medcas_jax.report.run.curves import safe_cuts

_MOST_TICKS, _MOST_DRIFTS = 4, 15


def months_section(findings: RunFindings, monitoring: Monitoring) -> Section:
    title, days = "Month by month", monitoring.months.days
    if findings.cohort.shifted_dates:
        text = "Each patient's dates are shifted, so there are no months. The verdict is on all discharges."
        return Section(title, [Paragraph(text)])
    spans = _open_spans(findings, monitoring)
    if not spans:
        text = f"Too few discharges have been followed for {days:g} days to show any month. {HIDDEN_NOTE}"
        return Section(title, [Paragraph(text)])
    # A checked span is shown only if it is a sum of rows that are, so that it gives nothing more away.
    starts = {span.first for span in spans[:-1]}
    checked = [span for span in monitoring.spans if span.first in starts]
    rows = [_row(span) for span in spans]
    if checked:
        rows += [["The latest months together"], *map(_row, checked)]
    text = (
        f"Readmissions within {days:g} days, by month of discharge. One counts once its {days:g} days "
        "are over, so the last month may be a part of one. The limits are where a sound model stays: they "
        "allow for chance, for being checked every month, and for the model's own error in level."
    )
    note = f"Months with under {FEWEST_PATIENTS} readmissions, or others, are joined with the next."
    if spans[0].first != monitoring.months.names[0]:
        note += " The first are left out, or the total would give away a small count."
    columns = ["Discharged", "Discharges", "Expected", "Limits", "Observed", "Observed / expected", "AUC"]
    beyond = [place for place, span in enumerate([*spans, None, *checked]) if span and span.excess > 1]
    table = PageTable(columns, rows, note=f"A row in bold is beyond its limits. {note}", strong_rows=beyond)
    return Section(title, [Paragraph(text), *_charts(spans, monitoring), table])


def drift_section(monitoring: Monitoring) -> Section:
    title = "Drifted inputs"
    rule = f"by {SMALLEST_DRIFT:g} standard deviations or more, and beyond chance"
    kept = "" if monitoring.profile.shares else " This run is older, and knows only its numbers' means."
    if not monitoring.drift:
        return Section(title, [Paragraph(f"No input has moved since training {rule}.{kept}")])
    text = (
        f"These have moved since training {rule}. That alone is no fault: a sound model follows sicker "
        f"patients. If a fault is found, look here for the cause, such as new ways of coding.{kept}"
    )
    note = (
        "A number's value is a typical one. A share is of patients for a category or an empty cell, of notes "
        "for a word, and else of discharges."
    )
    rows = [_drift_row(drift, monitoring.profile.patients) for drift in monitoring.drift[:_MOST_DRIFTS]]
    note += f" {HIDDEN_NOTE}" * any(HIDDEN in row for row in rows)
    if (more := len(monitoring.drift) - _MOST_DRIFTS) > 0:
        note += f" {more:,} more are in metrics.json."
    table = PageTable(["Input", "In training", "Now", "Change, in deviations"], rows, note=note)
    return Section(title, [Paragraph(text), table])


def verdict_section(monitoring: Monitoring) -> Section:
    latest = f"{', '.join(map(str, LATEST_MONTHS[:-1]))} or {LATEST_MONTHS[-1]}"
    rule = (
        "The verdict is to retrain if the AUC has clearly fallen. It is to recalibrate if readmissions are "
        f"beyond their limits over the latest {latest} months or over all, or if the calibration slope is "
        "clearly off. Otherwise it is to keep the model."
    )
    return Section("Verdict", [verdict_paragraph(monitoring), Paragraph(rule)])


def verdict_paragraph(monitoring: Monitoring) -> Paragraph:
    return Paragraph(str(monitoring.verdict), notice=monitoring.verdict.action != "keep")


def _open_spans(findings: RunFindings, monitoring: Monitoring) -> list[Span]:
    """Months, joined until none has a small count. Nor has what they leave of the report's totals."""
    months = monitoring.months
    if months.days not in findings.open_times or not months.names:
        return []
    readmitted = findings.statuses[months.days].readmitted
    cuts = safe_cuts(months.month, len(months.names), readmitted[months.is_due])
    rest = readmitted[~months.is_due]
    shown = cuts[1:] if is_small(rest.sum(), (~rest).sum()) else cuts
    return [months.span(start, stop) for start, stop in itertools.pairwise(shown)]


def _row(span: Span) -> list[Cell]:
    limits = f"{span.low:.1%} to {span.high:.1%}" if np.isfinite(span.high) else NOT_AVAILABLE
    risks = f"{span.expected:.1%}", limits, f"{span.observed:.1%}", f"{span.ratio:.2f}"
    return [span.months, span.discharges, *risks, span.auc.format(".2f")]


def _charts(spans: list[Span], monitoring: Monitoring) -> list[Block]:
    if len(spans) < 2:
        return []
    x, step = np.arange(len(spans)), -(-len(spans) // _MOST_TICKS)
    ticks = [span.first * (place % step == 0) for place, span in enumerate(spans)]
    expected, observed, low, high = np.array([(s.expected, s.observed, s.low, s.high) for s in spans]).T
    risks = [
        charts.Series("Expected, with limits", x, expected, low, high),
        charts.Series("Observed", x, observed, markers=True),
    ]
    auc, auc_low, auc_high = np.array([span.auc for span in spans]).T
    aucs = [charts.Series("The model", x, auc, auc_low, auc_high, markers=True)]
    if (usual := monitoring.profile.auc) is not None:
        aucs.append(charts.Series("When it was trained", x[[0, -1]], [usual, usual], guide=True))
    axis, within = "Month of discharge", f"within {monitoring.months.days:g} days"
    colours = (charts.COLOURS[0], charts.COLOURS[3])
    return [
        Chart(
            charts.lines(risks, axis, "Readmitted", y_percent=True, x_labels=ticks, colours=colours),
            f"Expected and observed readmissions {within}.",
        ),
        Chart(charts.lines(aucs, axis, "AUC", x_labels=ticks), f"The AUC {within}, with 95% intervals."),
    ]


def _drift_row(drift: Drift, trained_patients: int) -> list[Cell]:
    spec = ".1%" if drift.is_share else ".3g"
    before, now, size = f"{drift.before:{spec}}", f"{drift.now:{spec}}", f"{drift.size:+.2f}"
    if drift.is_share and is_small(min(drift.before, 1 - drift.before) * trained_patients):
        before = size = HIDDEN
    if is_small(drift.fewest):
        now = size = HIDDEN
    return [drift.name, before, now, size]
