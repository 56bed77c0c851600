"""The sections on the risk of readmission: accuracy, calibration, and what acting on it would gain."""

import numpy as np

from medcas_jax.evaluation.findings import LOGISTIC, LOGISTIC_ROWS, RunFindings, method_label
from medcas_jax.evaluation.risk import called
from medcas_jax.evaluation.scores import CALL_SHARES, at_time, capture_name
from medcas_jax.privacy import HIDDEN, HIDDEN_NOTE, format_count
from medcas_jax.report.page import Block, Cell, PageTable, Paragraph, Section
from medcas_jax.report.run.capacity import capacity_blocks
from medcas_jax.report.run.curves import Outcomes, calibration_chart, decision_chart, safe_cuts

_AT_RANDOM = "At random"
_TOO_FEW = "There are too few readmissions to show {} without giving away a count under 11."


def accuracy_section(findings: RunFindings) -> Section:
    rows: list[list[Cell]] = []
    strong = []
    for time in findings.statuses:
        auc, brier, log_loss = (at_time(name, time) for name in ("auc", "brier", "log_loss"))
        rows.append([f"Within {time:g} days"])
        strong.append(len(rows))
        for name in findings.giving(auc, brier):
            scores = findings.scores[name]
            row: list[Cell] = [method_label(name), scores[auc], scores[brier], scores[log_loss], "", ""]
            if name != findings.model:
                row[4:] = [findings.gain(metric, name).format("+.3f") for metric in (auc, brier)]
            if time not in findings.open_times:  # The error of a nearly constant risk gives the count away.
                row[2], row[3], row[5] = HIDDEN, HIDDEN, row[5] and HIDDEN
            rows.append(row)
    columns = ["Method", "AUC", "Brier score", "Log loss", "AUC difference", "Brier difference"]
    text = (
        "The AUC is the chance that a readmitted discharge has a higher risk than one that is not: 0.5 is a "
        "coin's, 1 is perfect. The Brier score and the log loss are errors of the risk itself: lower is "
        "better. A patient who dies first counts as not readmitted. Where follow-up ends early, those "
        "followed for longer are weighted to stand in."
    )
    note = (
        "Constant gives everyone the training patients' risk. LACE is the LACE index, mapped to risks on the "
        "training patients. A difference is the model's value less the reference's, on the same patients; "
        "one whose interval spans zero is not established."
    )
    if LOGISTIC in findings.scores:
        note += (
            f" The logistic regression is counts-logistic, on up to {LOGISTIC_ROWS:,} training discharges."
        )
    table = PageTable(columns, rows, note=with_hidden_note(note, rows), strong_rows=strong)
    return Section("Risk of readmission", [Paragraph(text), table])


def calibration_section(findings: RunFindings) -> Section:
    formats = {
        "observed": ".1%",
        "observed_expected": ".2f",
        "calibration_slope": ".2f",
        "calibration_intercept": "+.2f",
    }
    rows: list[list[Cell]] = []
    strong, drawn = [], []
    for time, status in findings.statuses.items():
        is_open = time in findings.open_times
        seen = f": {format_count(int(status.readmitted.sum()))} readmissions seen" if is_open else ""
        rows.append([f"Within {time:g} days{seen}"])
        strong.append(len(rows))
        for name in findings.risks(time):
            scores = findings.scores[name]
            cells = [
                scores[at_time(metric, time)].format(spec) if is_open else HIDDEN
                for metric, spec in formats.items()
            ]
            rows.append([method_label(name), f"{scores[at_time('predicted', time)].estimate:.1%}", *cells])
        if is_open:
            caption = f"Calibration for readmission within {time:g} days."
            drawn += calibration_chart(_samples(findings, time), time, caption, same_rows=True)
    text = (
        "A well calibrated risk of 20% comes true for 20% of discharges. Observed risks are Aalen-Johansen "
        "estimates, with death competing. Observed over expected, and the slope, should be near 1, and the "
        "intercept near 0. A slope under 1 means that risks are too extreme; an intercept over 0, too low."
    )
    if findings.info.external:
        text += " Drift from these values at a new site calls for recalibration before the risks are used."
    columns = ["Method", "Expected", "Observed", "Observed / expected", "Slope", "Intercept"]
    bands = (
        "Each point is a band of discharges with similar risks: a tenth of them, or more where readmissions "
        "are few. The dashed diagonal is perfect calibration."
    )
    blocks: list[Block] = [
        Paragraph(text),
        PageTable(columns, rows, note=with_hidden_note("", rows), strong_rows=strong),
        Paragraph(bands if drawn else _TOO_FEW.format("calibration curves")),
        *drawn,
    ]
    return Section("Calibration drift" if findings.info.external else "Calibration", blocks)


def action_section(findings: RunFindings) -> Section:
    rows: list[list[Cell]] = []
    strong, drawn = [], []
    for time in findings.main_times:
        rows.append([f"Readmissions within {time:g} days"])
        strong.append(len(rows))
        for name in findings.risks(time):
            cells = [
                findings.scores[name][at_time(capture_name(share), time)].format(".0%") if is_open else HIDDEN
                for share, is_open in is_capture_open(findings, name, time).items()
            ]
            rows.append([method_label(name), *cells])
        rows.append([_AT_RANDOM, *(f"{share:.0%}" for share in CALL_SHARES)])
        if time in findings.open_times:
            caption = f"Decision curves for readmission within {time:g} days."
            drawn += decision_chart(_samples(findings, time), caption, same_rows=True)
    if all(cell == HIDDEN for row in rows if row[0] != _AT_RANDOM for cell in row[1:]) and not drawn:
        return Section("Whom to call", [Paragraph(_TOO_FEW.format("call lists or decision curves"))])
    columns = ["Ranked by", *(f"Call the riskiest {share:.0%}" for share in CALL_SHARES)]
    text = (
        "A decision curve weighs right calls against needless ones. Choosing to call at a risk of 20% says "
        "that one readmission reached is worth four needless calls. At your threshold, the highest line is "
        "the best policy."
    )
    blocks: list[Block] = [
        Paragraph(
            "If only some discharges can be followed up, this is the share of readmissions that the list "
            "would reach. Reaching a readmission is not the same as preventing it."
        ),
        PageTable(columns, rows, note=with_hidden_note("", rows), strong_rows=strong),
        *capacity_blocks(findings),
        Paragraph(text if drawn else _TOO_FEW.format("decision curves")),
        *drawn,
    ]
    return Section("Whom to call", blocks)


def is_capture_open(findings: RunFindings, method: str, time_days: float) -> dict[float, bool]:
    """Returns, by the share called, whether what it reaches gives away no small count."""
    if time_days not in findings.open_times:
        return dict.fromkeys(CALL_SHARES, False)
    risk = findings.risks(time_days)[method]
    weights = findings.resamples.weights
    lists_missed = np.sum([called(risk, share, weights) == 0 for share in CALL_SHARES], axis=0)
    cuts = safe_cuts(lists_missed, len(CALL_SHARES) + 1, findings.statuses[time_days].readmitted)
    return {share: edge in cuts for edge, share in enumerate(CALL_SHARES, 1)}


def _samples(findings: RunFindings, time_days: float) -> dict[str, Outcomes]:
    return {
        method_label(name): Outcomes(risk, findings.waits, findings.statuses[time_days], findings.resamples)
        for name, risk in findings.risks(time_days).items()
    }


def with_hidden_note(note: str, rows: list[list[Cell]]) -> str:
    return (
        f"{note} {HIDDEN_NOTE} They are in metrics.json.".strip()
        if any(HIDDEN in row for row in rows)
        else note
    )
