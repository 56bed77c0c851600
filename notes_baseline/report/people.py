"""The rater study's conclusion, tables and figure. They name no rater."""

import numpy as np
import pandas as pd

from medcas_jax.evaluation.bootstrap import Interval, interval, ratio
from medcas_jax.report import charts
from medcas_jax.report.page import Block, Cell, Chart, PageTable, Paragraph, Section
from notes_baseline.data.dataset import NoteRules
from notes_baseline.raters import measures, scoring
from notes_baseline.raters.measures import MEASURES
from notes_baseline.raters.scoring import Gap, Phase, RaterComparison
from notes_baseline.raters.study import BLIND_CASES, CONFIDENCES, NUM_CASES
from notes_baseline.report import terms

_MODEL = f"the {terms.describe(scoring.SVMS[scoring.REFERENCE])}"
_CHANCE = 0.5
# Cases of each outcome. With fewer, resampling them cannot show how uncertain a score is.
_FEWEST_CASES = 9
_TOO_FEW = "too few answers"
# Each finding, as a table words it and as a sentence.
_SENTENCES = {
    "people did better": "People did better than {model}",
    "the model did better": "People did worse than {model}",
    "no clear difference": "The answers do not show whether people do better or worse than {model}",
    "no better than chance": "People did no better than chance, though {model} did worse still",
}
_FIRST_TABLE = 3


def verdict(comparison: RaterComparison) -> str:
    """Says in one sentence how all raters compare with the model, and in another if they are unfinished."""
    return " ".join(filter(None, [_conclusion(comparison), _unfinished(comparison)]))


def conclusion_section(comparison: RaterComparison, rules: NoteRules) -> Section:
    blocks: list[Block] = [Paragraph(_conclusion(comparison))]
    if unfinished := _unfinished(comparison):
        blocks.append(Paragraph(unfinished, notice=True))
    meaning = (
        "Balanced accuracy is the mean of the shares of readmitted and of other patients who were called "
        "rightly. Guessing scores 0.5, and so does always giving the same answer."
    )
    blocks += [Paragraph(f"{terms.outcome(rules)} {meaning}"), _gap_table(comparison, comparison.all_rated)]
    return Section("Do people do better than the model?", blocks)


def details_section(comparison: RaterComparison) -> Section:
    """The paper's Table 3 and Figure 2, agreement and confidence. It brings `raters.csv` with it."""
    method = (
        "Every answer counts, so a rater who answered more weighs more. Intervals are 95%, from resampling "
        "patients and, for a group, its raters too. Each support vector machine says yes above the threshold "
        "with the best balanced accuracy on training notes, out of fold. F1 is high when most readmissions "
        "are caught with few false alarms."
    )
    if scoring.FREQUENT not in comparison.methods:
        method += f" '{scoring.FREQUENT}' is absent: the data has no such counts."
    table = comparison.table()
    by_cases = table[table["cases"] != scoring.ALL_RATED].groupby("cases", sort=False)
    blocks = [
        Paragraph(method),
        *(
            _scores_table(number, str(cases), rows)
            for number, (cases, rows) in enumerate(by_cases, _FIRST_TABLE)
        ),
        *(_gap_table(comparison, phase) for phase in comparison.phases),
        *_learning_chart(comparison),
        _agreement_table(comparison.phases),
        *_confidence_table(comparison.all_rated),
    ]
    return Section("People against the models, in detail", blocks, {"raters.csv": table})


def _finding(gap: Gap, answers: np.ndarray, labels: np.ndarray) -> str:
    answered = labels[np.isfinite(answers).any(axis=0)]
    if min(answered.sum(), (~answered).sum()) < _FEWEST_CASES:
        return _TOO_FEW
    if gap.difference.low > 0:
        return "people did better" if gap.people.low > _CHANCE else "no better than chance"
    return "the model did better" if gap.difference.high < 0 else "no clear difference"


def _conclusion(comparison: RaterComparison) -> str:
    phase, answers = comparison.all_rated, comparison.ratings.answers
    gap = comparison.gap(phase, answers)
    finding = _finding(gap, answers, phase.labels)
    if finding == _TOO_FEW:
        return f"There are too few answers to compare people with {_MODEL}."
    raters = _counted(len(answers), "rater")
    return (
        f"{_SENTENCES[finding].format(model=_MODEL)}: on the same {len(phase.labels)} cases, balanced "
        f"accuracy was {gap.people.estimate:.3f} for {raters} and {gap.model.estimate:.3f} for the model, "
        f"a gap of {gap.difference.format('+.3f')}."
    )


def _unfinished(comparison: RaterComparison) -> str:
    given = np.isfinite(comparison.ratings.answers).sum(axis=1)
    total = max(NUM_CASES, len(comparison.ratings.numbers))
    if (given == total).all():
        return ""
    finished = f"{np.sum(given == total)} of {_counted(len(given), 'rater')} answered all {total} cases"
    answers = _counted(int(given.sum()), "answer")
    return f"The study is unfinished: {finished}, and the figures use {answers} so far."


def _gap_table(comparison: RaterComparison, phase: Phase) -> PageTable:
    rows: list[list[Cell]] = []
    for group, answers in phase.by_group_and_together():
        gap = comparison.gap(phase, answers)
        finding = _finding(gap, answers, phase.labels)
        difference = None if finding == _TOO_FEW else gap.difference.format("+.3f")
        label = _group_label(group, len(answers), int(np.isfinite(answers).sum()))
        rows.append([label, finding.capitalize(), gap.people.estimate, gap.model.estimate, difference])
    caption = f"Balanced accuracy against the model, on {_cases_label(phase.name)}"
    note = (
        "The model is scored on the cases that each rater answered. The gap is people minus the model, "
        "with its 95% interval. Where that includes zero, the answers do not show who does better."
    )
    return PageTable(["Raters", "Finding", "People", "Model", "Gap"], rows, caption, note, text_columns=2)


def _cases_label(cases: str) -> str:
    names = {scoring.ALL_RATED: "all rated cases", scoring.WHOLE_TEST: "the whole test set"}
    return names.get(cases, f"cases {cases}")


def _group_label(group: str, raters: int, answers: int) -> str:
    return f"{_group_name(group)} ({_counted(raters, 'rater')}, {_counted(answers, 'answer')})"


def _group_name(group: str) -> str:
    return "Everyone" if group == scoring.EVERYONE else group


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _scores_table(number: int, cases: str, rows: pd.DataFrame) -> PageTable:
    shown = MEASURES | ({"auc": "AUC"} if cases == scoring.WHOLE_TEST else {})
    cells: list[list[Cell]] = []
    for _, row in rows.iterrows():
        label = row["method"]
        if label in scoring.SVMS:
            label = terms.cell_label(scoring.SVMS[label])
        elif pd.notna(row["raters"]):
            label = _group_label(label, row["raters"], row["answers"])
        cells.append(
            [label, *(Interval(row[name], row[f"{name}_low"], row[f"{name}_high"]) for name in shown)]
        )
    caption = f"Table {number}. Scores on {_cases_label(cases)} (n = {rows['n'].max():,})"
    note = "A group is scored on the cases that it answered." if rows["n"].nunique() > 1 else ""
    return PageTable(["Method", *shown.values()], cells, caption, note)


def _learning_chart(comparison: RaterComparison) -> list[Block]:
    points: dict[str, list[tuple[float, ...]]] = {}
    for phase in comparison.phases[::-1]:
        for group, answers in phase.by_group():
            if own := [
                (middle, *score) for middle, score in scoring.windows(phase, answers, comparison.seed)
            ]:
                points.setdefault(group, []).extend([*own, (np.nan,) * 4])
    if not points:
        return []
    series = [charts.Series(group, *np.array(own).T) for group, own in points.items()]
    series.append(charts.Series("Feedback begins", [BLIND_CASES + 0.5] * 2, [0, 1], guide=True))
    drawing = charts.lines(
        series,
        "Case in the middle of the window",
        "Accuracy",
        y_range=(0, 1),
        y_percent=True,
        wide=True,
        colours=charts.GROUP_COLOURS,
    )
    caption = (
        f"Figure 2. Mean accuracy in windows of {scoring.WINDOW} cases, {scoring.STRIDE} apart, with 95% "
        "bands. The windows hold different cases, so some are harder than others."
    )
    return [Chart(drawing, caption)]


def _agreement_table(phases: list[Phase]) -> Block:
    rows: list[list[Cell]] = []
    for phase in phases:
        for group, answers in phase.by_group_and_together():
            if shared := int(np.sum(np.isfinite(answers).sum(axis=0) > 1)):
                scores = map(interval, measures.agreement(phase.resamples, answers))
                rows.append([f"{_group_name(group)}, {phase.name}", shared, *scores])
    if not rows:
        return Paragraph("Agreement needs two raters who answered the same cases.")
    note = (
        "On the cases that two raters or more answered. Kappa is 0 for agreement by chance, and 1 for "
        "complete agreement. Intervals resample the cases."
    )
    return PageTable(
        ["Raters", "Cases", "Pairs that agree", "Fleiss' kappa"], rows, "Agreement between raters", note
    )


def _confidence_table(phase: Phase) -> list[Block]:
    _, _, groups, answers, confidence = phase.ratings
    if not confidence.any():
        return []
    right = answers == phase.labels
    rows: list[list[Cell]] = []
    for group, _ in phase.by_group():
        rows.append([group])
        for level, label in CONFIDENCES.items():
            chosen = (confidence == level) & (groups == group)[:, None]
            draws = ratio(*phase.resamples.sums((right & chosen).sum(axis=0), chosen.sum(axis=0)))
            rows.append([f"{level}: {label}", int(chosen.sum()), interval(draws)])
    return [
        PageTable(
            ["Confidence", "Answers", "Accuracy"],
            rows,
            "Accuracy by confidence",
            "Intervals resample the cases.",
        )
    ]
