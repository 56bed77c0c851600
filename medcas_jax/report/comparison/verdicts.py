"""The comparison in sentences: which method is ahead, level or behind, by the paired intervals."""

from collections.abc import Sequence

from medcas_jax.comparison.findings import MAIN, ComparisonFindings, lower_is_better
from medcas_jax.evaluation.scores import at_time
from medcas_jax.privacy import format_size
from medcas_jax.report.comparison import sheets
from medcas_jax.report.comparison.descriptions import describe
from medcas_jax.report.page import Block, PageTable, Paragraph, Section

_VERDICTS = {1: "better", -1: "worse", 0: "not clearly different"}
_TOO_FEW = "too few patients to say"


def summary_section(findings: ComparisonFindings) -> Section:
    patients = format_size(findings.test_patients.sum(), "test patients")
    text = (
        f"Every method learned from the same training patients, and is scored on the same {patients}. "
        f"Brackets hold 95% intervals from {findings.num_resamples:,} resamples of those patients. A method "
        "is called better or worse only where the interval of the paired difference leaves out zero. Among "
        "many such comparisons, about one in twenty of those with no real difference will do so by chance."
    )
    if any("training" in findings.settings[name] for name in findings.results):
        text += (
            f" A network's figure is the mean of {len(findings.seeds)} trainings."
            if len(findings.seeds) > 1
            else " Each network was trained from one seed, so the intervals leave out the luck of training."
        )
    blocks: list[Block] = [Paragraph(text)]
    if rows := [row for metric in _measures(findings) if (row := _against_best(findings, metric))]:
        note = "The best baseline is picked by its test figure, which favours it a little."
        columns = ["Measure", "MEDCAS is", "Best baseline", "Its figure", "MEDCAS's", "Baseline less MEDCAS"]
        blocks.append(PageTable(columns, rows, "MEDCAS against the best baseline", note, text_columns=3))
    names = [name for name in dict.fromkeys([MAIN, *findings.models]) if name in findings.results]
    methods = [[sheets.label(name), describe(name), verdict(findings, name)] for name in names]
    blocks.append(PageTable(["Method", "What it is", "Verdict"], methods, "Each method", text_columns=3))
    return Section("Summary", blocks)


def verdict(findings: ComparisonFindings, name: str) -> str:
    """How a method stands to MEDCAS. MEDCAS, or any where it did not run, is set against the best other."""
    rivals, whom = [MAIN], "MEDCAS"
    if name == MAIN:
        rivals, whom = findings.baselines, "the best baseline"
    elif not findings.has_main:
        rivals, whom = [other for other in findings.models if other != name], "the best other method"
    measures: dict[int, list[str]] = {standing: [] for standing in _VERDICTS}
    for metric in _measures(findings):
        if findings.giving([name], [metric]) and (best := _best(findings, rivals, metric)):
            measures[findings.standing(name, metric, best)].append(sheets.title(metric))
    if not any(measures.values()):
        return "There is nothing to set it against."
    if findings.is_rough:
        return f"{_TOO_FEW.capitalize()}."
    return " ".join(
        f"{_VERDICTS[standing].capitalize()} {'than' if standing else 'from'} {whom} on {', '.join(titles)}."
        for standing, titles in measures.items()
        if titles
    )


def _measures(findings: ComparisonFindings) -> list[str]:
    risks = [at_time(kind, days) for days in findings.risk_days for kind in ("auc", "brier")]
    return [sheets.WAIT, sheets.RECALL, sheets.NEW_RECALL, "auc_micro", "log_loss_groups", *risks]


def _best(findings: ComparisonFindings, names: Sequence[str], metric: str) -> str | None:
    choose = min if lower_is_better(metric) else max
    rivals = findings.giving(names, [metric])
    return choose(rivals, key=lambda name: findings.value(name, metric).estimate) if rivals else None


def _against_best(findings: ComparisonFindings, metric: str) -> list[str]:
    best = _best(findings, findings.baselines, metric)
    if best is None or not findings.giving([MAIN], [metric]):
        return []
    return [
        sheets.title(metric) + " (lower is better)" * lower_is_better(metric),
        _TOO_FEW if findings.is_rough else _VERDICTS[findings.standing(MAIN, metric, best)],
        best,
        *(f"{findings.value(name, metric).estimate:{sheets.FIGURES}}" for name in (best, MAIN)),
        findings.difference(best, metric).format(sheets.CHANGES),
    ]
