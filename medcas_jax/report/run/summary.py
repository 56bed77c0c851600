"""The plain summary that opens the report."""

import math
from collections.abc import Iterator

from medcas_jax.evaluation import advice
from medcas_jax.evaluation.bootstrap import NOT_AVAILABLE
from medcas_jax.evaluation.findings import AGAINST, RunFindings, RunInfo, method_label
from medcas_jax.evaluation.scores import at_time, capture_name
from medcas_jax.privacy import FEWEST_PATIENTS, HIDDEN, format_count, format_size
from medcas_jax.report.page import Block, Bullets, KeyFigure, KeyFigures, Paragraph, Section
from medcas_jax.report.run.risk import is_capture_open

_CALL_SHARE = 0.1
_WHY_HIDDEN = f"It could give away a count under {FEWEST_PATIENTS}. metrics.json has it."


def summary_section(findings: RunFindings) -> Section:
    info, whom = findings.info, _whom(findings.info)
    rows, patients = (
        format_size(len(findings.rows), findings.unit),
        format_size(findings.num_patients, "patients"),
    )
    tested = f"{method_label(findings.model)} was tested on {rows}{info.chosen} of {patients}{whom}."
    blocks: list[Block] = [Paragraph(f"{tested} Brackets hold 95% intervals.")]
    if caution := advice.caution(findings):
        blocks.append(Paragraph(caution, notice=True))
    blocks.append(KeyFigures(list(_key_figures(findings))))
    points = [
        *_ranking(findings),
        *advice.contrasts(findings),
        *_calibration(findings),
        *_next_visit(findings),
        *_unseen_codes(findings),
    ]
    blocks.append(Bullets(points))
    blocks.append(Paragraph("This is a research tool, not a medical device."))
    return Section("Summary", blocks)


def _whom(info: RunInfo) -> str:
    if info.folds:
        return f", each forecast by the one of {info.folds} models that never saw that patient"
    if info.since is not None:
        return ". It learned from none of those discharges"
    return " from data other than its training data" if info.external else " whom it never saw in training"


def _key_figures(findings: RunFindings) -> Iterator[KeyFigure]:
    """A figure that cannot be given keeps its place, and says why."""

    def figure(metric: str, spec: str, label: str, why_absent: str) -> KeyFigure:
        value = findings.scores[findings.model][metric]
        if not math.isfinite(value.estimate):
            return KeyFigure(NOT_AVAILABLE, label, why_absent)
        headline, _, detail = value.format(spec).partition(" ")
        return KeyFigure(headline, label, detail)

    one_sided = "The test needs discharges with and without a readmission."
    for time in findings.main_times:
        yield figure(at_time("auc", time), ".2f", f"AUC for readmission in {time:g} days", one_sided)
    for time in findings.main_times[:1]:
        label = f"of {time:g}-day readmissions reached by calling the riskiest {_CALL_SHARE:.0%}"
        if is_capture_open(findings, findings.model, time)[_CALL_SHARE]:
            yield figure(at_time(capture_name(_CALL_SHARE), time), ".0%", label, one_sided)
        else:
            yield KeyFigure(HIDDEN, label, _WHY_HIDDEN)
    label = "of the next visit's code groups are among the 10 forecast"
    has_groups = findings.forecasts[findings.model].group_probs is not None
    why_absent = "No next visit of the test has a group." if has_groups else "This model forecasts no groups."
    yield figure("recall_at_10", ".0%", label, why_absent)


def _against(findings: RunFindings, metric: str, spec: str, *, lower_is_better: bool = False) -> str:
    """Says how the model compares with the best reference, and claims no more than the interval allows."""
    sign = -1 if lower_is_better else 1
    others = {name: findings.scores[name][metric].estimate for name in findings.giving(metric)}
    others = {name: value for name, value in others.items() if name not in (findings.model, AGAINST)}
    if not others:
        return ""
    best = max(others, key=lambda name: sign * others[name])
    gain = findings.gain(metric, best)
    verdict = "not clearly different from"
    if gain.low > 0 or gain.high < 0:
        verdict = "better than" if sign * gain.low > 0 else "worse than"
    return f" That is {verdict} the best reference ({method_label(best)}, {others[best]:{spec}})."


def _ranking(findings: RunFindings) -> list[str]:
    if not findings.statuses:
        if not findings.cohort.rules.traits.follows_discharges:
            return ["The paper's protocol learns only from waits that ended, so it gives no risks."]
        if not findings.gives_risks:
            return ["This model does not give every discharge a risk of readmission, so none is reported."]
        return ["Follow-up is too short to score any risk of readmission."]
    return [
        f"Ranking at {time:g} days: of two discharges, one readmitted and one not, the model gives the first "
        f"the higher risk {findings.scores[findings.model][metric].estimate:.0%} of the time."
        + _against(findings, metric, ".0%")
        for time in findings.main_times
        if findings.model in findings.giving(metric := at_time("auc", time))
    ]


def _calibration(findings: RunFindings) -> list[str]:
    scores, points = findings.scores[findings.model], []
    for time in sorted({*findings.main_times, *findings.open_times}):
        if time not in findings.open_times:
            points.append(f"Calibration at {time:g} days is hidden. {_WHY_HIDDEN}")
            continue
        predicted, observed, ratio, slope = (
            scores[at_time(name, time)]
            for name in ("predicted", "observed", "observed_expected", "calibration_slope")
        )
        faults = {
            "too low on average": ratio.low > 1,
            "too high on average": ratio.high < 1,
            "spread too widely": slope.high < 1,
            "spread too narrowly": slope.low > 1,
        }
        found = " and ".join(fault for fault, is_clear in faults.items() if is_clear)
        if not found and time not in findings.main_times:
            continue
        points.append(
            f"Calibration at {time:g} days: the model expects {predicted.estimate:.1%} to be readmitted, and "
            f"{observed.estimate:.1%} were: {ratio.format('.2f')} times as many. "
            + (f"Its risks are {found}." if found else "The test shows no clear bias.")
        )
    return points


def _next_visit(findings: RunFindings) -> list[str]:
    scores, points = findings.scores[findings.model], []
    if math.isfinite(recall := scores["recall_at_10"].estimate):
        points.append(
            f"With what: the ten likeliest code groups hold {recall:.0%} of those that the next visit has."
            + _against(findings, "recall_at_10", ".0%")
        )
    if math.isfinite(hits := scores["principal_top3"].estimate):
        points.append(
            f"What for: the three likeliest groups hold the next principal diagnosis {hits:.0%} of the time."
            + _against(findings, "principal_top3", ".0%")
        )
    if math.isfinite(error := scores["rmse_log_days"].estimate):
        factor = f"{math.exp(error):.1f}" if error < math.log(1000) else "over 1,000"
        points.append(
            f"When: for those who came back, the forecast wait is typically off by a factor of "
            f"{factor} (RMSE of log days, {error:.2f})."
            + _against(findings, "rmse_log_days", ".2f", lower_is_better=True)
        )
    return points


def _unseen_codes(findings: RunFindings) -> list[str]:
    info = findings.info
    if not info.external:
        return []
    if not info.unseen_codes:
        return ["The model knows every code in this data."]
    return [
        f"Unseen codes: {format_count(info.unseen_codes)} distinct codes of the scored stays are unknown to "
        f"the model. They are {format_count(info.unseen_occurrences)} of all "
        f"{format_count(findings.cohort.codes[findings.rows].nnz)} coded entries."
    ]
