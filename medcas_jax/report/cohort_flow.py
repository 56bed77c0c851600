"""The cohort flow as a page shows it: it adds up, and no count under 11 follows from it.

A small step is counted together with others, and a total that stands within 10 of a neighbour is left out.
Any other section that counts stays must keep to a total that `shows_total`, or it would put that total back.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from medcas_jax.privacy import FEWEST_PATIENTS, HIDDEN, format_count, hidden_cells, is_small
from medcas_jax.records.schema import FlowStep
from medcas_jax.report.page import Block, Bullets, Cell, Heading, PageTable, Section

_NOTE = (
    f"No count under {FEWEST_PATIENTS} is shown. Such a step is counted together with others, and a total "
    "that would give it away is left out or given as a range. flow.csv, beside this page, has every exact "
    "count, so it is not for sharing."
)


class _Row(NamedTuple):
    step: str
    visits: str
    patients: str = ""
    is_total: bool = False


def flow_section(flow: Sequence[FlowStep], assumptions: Sequence[str]) -> Section:
    """Every visit read, what each rule did, and the assumptions made. It brings `flow.csv` with it."""
    rows = list(_rows(flow))
    columns = ["Step", "Visits", *["Patients"] * any(row.patients for row in rows)]
    totals = [place for place, row in enumerate(rows) if row.is_total]
    blocks: list[Block] = [
        PageTable(columns, [row[: len(columns)] for row in rows], note=_NOTE, strong_rows=totals)
    ]
    others: list[Sequence[Cell]] = [
        (step.reason, step.effect.capitalize(), f"{_other_count(step)} {step.unit}")
        for step in flow
        if not _adds_up(step)
    ]
    if others:
        blocks.append(PageTable(["Rule", "Effect", "Count"], others, "Other changes", text_columns=2))
    exact = pd.DataFrame(flow, columns=list(FlowStep._fields)).astype({"patients": "Int64"})
    return Section(
        "Cohort flow", [*blocks, Heading("Assumptions"), Bullets(assumptions)], {"flow.csv": exact}
    )


def shows_total(flow: Sequence[FlowStep], visits: int, patients: int | None = None) -> bool:
    """Returns whether the page's flow has exactly this total of visits, and of patients if they are given."""
    return any(
        row.is_total and row.visits == f"{visits:,}" and (patients is None or row.patients == f"{patients:,}")
        for row in _rows(flow)
    )


def _adds_up(step: FlowStep) -> bool:
    return step.unit == "visits" and step.effect != "changed"


def _rows(flow: Sequence[FlowStep]) -> Iterator[_Row]:
    path = [step for step in flow if _adds_up(step)]
    places = _shown_totals(path)
    totals = [path[place] for place in places]
    visits = _total_texts([total.number for total in totals])
    patients = _total_texts([total.patients for total in totals])
    for number, (start, end) in enumerate(itertools.pairwise([*places, len(path)])):
        yield _Row(path[start].reason, visits[number], patients[number], is_total=True)
        drops = [step for step in path[start:end] if step.effect == "dropped"]
        if drops and is_small(totals[-1].number):
            yield _Row(_less(drops), HIDDEN)
        else:
            yield from _drop_rows(drops)


def _shown_totals(path: Sequence[FlowStep]) -> list[int]:
    """The places of the first and last totals, and of those between that are no small step from another."""
    places = [place for place, step in enumerate(path) if step.effect != "dropped"]
    if len(places) < 3:
        return places
    first, *between, last = places
    shown = [last]
    for place in [] if is_small(path[last].number) else reversed(between):
        if not is_small(path[place].number - path[shown[0]].number, path[first].number - path[place].number):
            shown.insert(0, place)
    return [first, *shown]


def _total_texts(counts: Sequence[int | None]) -> list[str]:
    """Falling totals. One just above the next exact one is given as a range that the latter sets."""
    if counts and counts[-1] is None:  # Table 1 gives it, so the others could not be shown safely.
        return [""] * len(counts)
    texts, below = [], 0
    for count in reversed(counts):
        if count is None:
            texts.append("")
        elif below and is_small(count - below):
            texts.append(f"{below + 1:,} to {below + FEWEST_PATIENTS - 1:,}")
        else:
            texts.append(format_count(count))
            below = 0 if is_small(count) else count
    return texts[::-1]


def _drop_rows(drops: Sequence[FlowStep]) -> Iterator[_Row]:
    is_pooled = hidden_cells([step.number for step in drops])
    for step in itertools.compress(drops, ~is_pooled):
        yield _Row(_less([step]), f"{step.number:,}")
    if pooled := list(itertools.compress(drops, is_pooled)):
        yield _Row(_less(pooled), format_count(sum(step.number for step in pooled)))


def _less(drops: Sequence[FlowStep]) -> str:
    reasons = "; or ".join(step.reason[0].lower() + step.reason[1:] for step in drops)
    return f"Less: {reasons}"


def _other_count(step: FlowStep) -> str:
    return f"{step.number:,}" if step.unit == "distinct codes" else format_count(step.number)
