"""The table that answers: with so many calls a week, how many readmissions do we reach?"""

import numpy as np

from medcas_jax.evaluation.capacity import capacity
from medcas_jax.evaluation.findings import RunFindings, method_label
from medcas_jax.evaluation.risk import called
from medcas_jax.privacy import HIDDEN, HIDDEN_NOTE
from medcas_jax.report.page import Block, Cell, PageTable, Paragraph
from medcas_jax.report.run.curves import safe_cuts


def capacity_blocks(findings: RunFindings) -> list[Block]:
    """Gives nothing if every figure would be hidden."""
    found = capacity(findings)
    if found is None or found.days not in findings.open_times:
        return []
    shares, columns = np.divide(found.calls, found.discharges), []
    for name, risk in findings.risks(found.days).items():
        lists_missed = np.sum([called(risk, share, np.ones(len(risk))) == 0 for share in shares], axis=0)
        cuts = safe_cuts(lists_missed, len(shares) + 1, found.status.readmitted)
        reached = enumerate(found.reached[name], 1)
        columns.append([one.format(",.1f") if edge in cuts else HIDDEN for edge, one in reached])
    rows: list[list[Cell]] = [
        [calls, *cells, f"{share * found.readmissions:,.1f}"]
        for calls, share, *cells in zip(found.calls, shares, *columns, strict=True)
        if set(cells) != {HIDDEN}
    ]
    if not rows:
        return []
    unit = "a week" if found.is_weekly else "for 100 discharges"
    volume = f"This data has about {found.discharges:,.0f} discharges a week, and" if found.is_weekly else ""
    text = (
        f"{volume or 'Of every 100 discharges,'} {found.readmissions:,.1f} {'of them ' * found.is_weekly}are "
        f"readmitted within {found.days:g} days. If the riskiest are each called once, as they leave, the "
        "calls reach this many of those readmissions."
    )
    note = "Every discharge counts in full here."
    if found.is_weekly:
        note += (
            " The rates are those of the scored discharges. The week is the mean of all of the data's "
            "discharges, scored or not, in the last year that was scored."
        )
    note += f" {HIDDEN_NOTE}" * any(HIDDEN in row for row in rows)
    headers = [f"Calls {unit}", *map(method_label, found.reached), "At random"]
    return [Paragraph(text), PageTable(headers, rows, f"Readmissions reached {unit}", note)]
