"""The model's risks by sex, age, race, insurance and length of history."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.evaluation.bootstrap import Resamples, interval
from medcas_jax.evaluation.findings import ROUGH_BELOW, RunFindings, method_label
from medcas_jax.evaluation.risk import called, risk_metrics
from medcas_jax.privacy import FEWEST_PATIENTS, HIDDEN, HIDDEN_NOTE, OTHERS, common_values, hidden_rows
from medcas_jax.report.page import Block, Cell, Heading, PageTable, Paragraph, Section
from medcas_jax.report.run.curves import Outcomes, calibration_chart, decision_chart
from medcas_jax.report.run.risk import is_capture_open

_AGES = {"Under 18": 0, "18 to 44": 18, "45 to 64": 45, "65 to 79": 65, "80 or over": 80}
_EARLIER_STAYS = {"None": 0, "1 or 2": 1, "3 to 5": 3, "6 or more": 6}
_MOST_LEVELS = 12
_MOST_LINES = 5
_UNKNOWN = "Not recorded"
_CALL_SHARE = 0.2


class _Group(NamedTuple):
    label: str
    members: np.ndarray
    resamples: Resamples


def subgroup_section(findings: RunFindings) -> Section:
    factors = dict(_factors(findings))
    blocks: list[Block] = [
        Paragraph(
            "A model that is good overall may serve some patients badly. Look for a group whose observed "
            "risk is far from the expected one, or whose readmissions the call list seldom reaches. Among "
            "this many intervals, one or two will miss by chance. A characteristic is left out if it is not "
            "recorded or has no common values to compare."
        )
    ]
    drawn: list[Block] = []
    earlier: dict[str, np.ndarray] = {}
    for time in (time for time in findings.main_times if time in findings.open_times):
        rows: list[list[Cell]] = []
        for title, groups in factors.items():
            cases = np.array([findings.statuses[time].readmitted[group.members].sum() for group in groups])
            is_shown = ~_hidden_groups(groups, cases, earlier.get(title))
            samples = {
                group.label: _sample(findings, group, time)
                for group, show in zip(groups, is_shown, strict=True)
                if show
            }
            rows += [[title], *_rows(findings, groups, samples, time)]
            if time == findings.main_times[0]:
                drawn += _charts(title, samples, time)
            earlier[title] = np.where(is_shown, cases, 0)
        if any(cell != HIDDEN for row in rows for cell in row[2:]):
            blocks.append(_table(findings, rows, time))
    if len(blocks) == 1:
        blocks = [Paragraph("No two groups of patients have enough readmissions to be compared.")]
    if drawn:
        blocks += [
            Heading(f"Curves by group, at {findings.main_times[0]:g} days"),
            Paragraph(
                f"Each chart has up to {_MOST_LINES} of the groups. A small group has few points, or none."
            ),
            *drawn,
        ]
    return Section("By group of patients", blocks)


def _factors(findings: RunFindings) -> Iterator[tuple[str, list[_Group]]]:
    stays = findings.cohort.stays.iloc[findings.rows]
    patient = findings.resamples.patient
    columns = {
        "Sex": _levels(stays["sex"].astype("str").replace({"F": "Female", "M": "Male"}), patient),
        "Age": _bands(stays["age"], _AGES),
        "Race": _levels(stays["race"], patient),
        "Insurance": _levels(stays["insurance"], patient),
        "Earlier stays": _bands(stays["position"], _EARLIER_STAYS),
    }
    for title, masks in columns.items():
        masks[_UNKNOWN] = masks.get(_UNKNOWN, False) | ~np.any(
            [np.zeros(len(stays)), *masks.values()], axis=0
        )
        groups = [
            _Group(label, np.flatnonzero(mask), findings.resamples.subset(mask))
            for label, mask in masks.items()
            if mask.any()
        ]
        if len(groups) > 1:
            yield title, groups


def _bands(values: pd.Series, starts: dict[str, int]) -> dict[str, np.ndarray]:
    numbers, ends = values.to_numpy(float, na_value=np.nan), [*list(starts.values())[1:], np.inf]
    return {
        label: (numbers >= start) & (numbers < end)
        for (label, start), end in zip(starts.items(), ends, strict=True)
    }


def _levels(values: pd.Series, patient: np.ndarray) -> dict[str, np.ndarray]:
    """Returns a mask for each common value. Rare ones are pooled: their names could point to someone."""
    values = values.mask(values == "")
    common = common_values(values, patient, _MOST_LEVELS)
    masks = {str(name): values.isin([name]).to_numpy() for name in common}
    return masks | {OTHERS: masks.get(OTHERS, False) | (values.notna() & ~values.isin(common)).to_numpy()}


def _hidden_groups(groups: list[_Group], cases: np.ndarray, earlier_cases: np.ndarray | None) -> np.ndarray:
    """Hides groups too small to judge, and those that give a small count away beside an earlier table."""
    sizes = np.array([len(group.members) for group in groups])
    patients = np.array([len(group.resamples.counts) for group in groups])
    unfit = (np.min([patients, cases, sizes - cases], axis=0) < FEWEST_PATIENTS) | _hidden_sizes(groups)
    since = cases if earlier_cases is None else cases - earlier_cases
    return hidden_rows(np.column_stack([cases, sizes - cases, since]), unfit)


def _hidden_sizes(groups: list[_Group]) -> np.ndarray:
    return hidden_rows(np.array([[len(group.members)] for group in groups]), np.zeros(len(groups), bool))


def _sample(findings: RunFindings, group: _Group, time_days: float) -> Outcomes:
    waits, risk = findings.waits.subset(group.members), findings.risks(time_days)[findings.model]
    return Outcomes(risk[group.members], waits, waits.status_at(time_days), group.resamples)


def _rows(
    findings: RunFindings, groups: list[_Group], samples: dict[str, Outcomes], time_days: float
) -> Iterator[list[Cell]]:
    model_risk, *references = findings.risks(time_days).values()
    on_list = called(model_risk, _CALL_SHARE, findings.resamples.weights)
    readmitted = findings.statuses[time_days].readmitted
    reach = np.array(
        [[(part * readmitted)[group.members].sum() for part in (on_list, 1 - on_list)] for group in groups]
    )
    reach_hidden = hidden_rows(reach, np.array([group.label not in samples for group in groups]))
    reach_hidden |= not is_capture_open(findings, findings.model, time_days)[_CALL_SHARE]
    for group, hide_size, hide_reach in zip(groups, _hidden_sizes(groups), reach_hidden, strict=True):
        size = HIDDEN if hide_size else 10 * math.ceil(len(group.members) / 10)
        cases = int(readmitted[group.members].sum())
        least = min(cases, len(group.members) - cases, len(group.resamples.counts))
        label = f"{group.label} †" if least < ROUGH_BELOW else group.label
        if (sample := samples.get(group.label)) is None:
            yield [label, size, *[HIDDEN] * (6 + len(references[:1]))]
            continue
        status, resamples = sample.status, sample.resamples
        found = {
            name: interval(draws) for name, draws in risk_metrics(sample.risk, status, resamples).items()
        }
        aucs = [
            found["auc"],
            *(interval(resamples.auc(risk[group.members], *status)) for risk in references[:1]),
        ]
        reached = interval(resamples.mean(on_list[group.members], status.readmitted * status.weights))
        yield [
            label,
            size,
            f"{found['predicted'].estimate:.1%}",
            found["observed"].format(".1%"),
            found["calibration_slope"].format(".2f"),
            *(auc.format(".2f") for auc in aucs),
            found["brier"],
            HIDDEN if hide_reach else reached.format(".0%"),
        ]


def _table(findings: RunFindings, rows: list[list[Cell]], time_days: float) -> PageTable:
    aucs = [f"AUC, {method_label(name)}" for name in list(findings.risks(time_days))[:2]]
    columns = ["Group", "Discharges", "Expected", "Observed", "Slope", *aucs, "Brier score", "Reached"]
    note = (
        f"† Too small to judge: fewer than {ROUGH_BELOW} patients, readmissions or other discharges. "
        "Discharges are rounded up to tens. Reached is the share of the group's readmissions on one list "
        f"of the riskiest {_CALL_SHARE:.0%} of all discharges. {HIDDEN_NOTE}"
    )
    return PageTable(columns, rows, f"Readmission within {time_days:g} days", note)


def _charts(title: str, samples: dict[str, Outcomes], time_days: float) -> list[Block]:
    followed = [(label, sample) for label, sample in samples.items() if sample.status.weights.any()]
    lines = dict(followed[:_MOST_LINES])
    if len(lines) < 2:
        return []
    return [
        *calibration_chart(lines, time_days, f"Calibration by {title.lower()}.", same_rows=False),
        *decision_chart(lines, f"Decision curves by {title.lower()}.", same_rows=False),
    ]
