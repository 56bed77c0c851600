"""Table 1, which every report shows, and the page of `build_cohort`."""

from pathlib import Path

import numpy as np
import pandas as pd

from medcas_jax.inputs.events import learn_events
from medcas_jax.records.schema import Cohort
from medcas_jax.report.cohort_checks import codes_section, months_section
from medcas_jax.report.cohort_events import events_section
from medcas_jax.report.cohort_flow import flow_section, shows_total
from medcas_jax.report.cohort_table_one import table_one
from medcas_jax.report.page import PageTable, Section, format_cell, write_page
from medcas_jax.storage import files

SIMULATED = "These patients are simulated. The figures say nothing about any real hospital."


def table_one_section(cohort: Cohort, split: np.ndarray | None = None) -> Section:
    """The discharges that are forecast from: all, and by each stay's `Split` if one is given."""
    return Section("Table 1: the cohort", [table_one(cohort, split)])


def write_cohort_report(folder: Path, whole: Cohort, cohort: Cohort, split: np.ndarray | None) -> None:
    """Writes `report.html`, `flow.csv` and `table1.csv`. A split by date leaves `cohort` of `whole`."""
    described = table_one_section(cohort, split)
    flow = flow_section(cohort.flow, cohort.assumptions)
    checked, stays = whole, np.arange(len(whole.stays))
    if not shows_total(cohort.flow, len(stays)):
        checked, stays = cohort, np.flatnonzero(cohort.stays["is_row"])
    sections = [flow, described, months_section(checked, stays), codes_section(checked, stays)]
    if cohort.events is not None:
        live = np.flatnonzero(cohort.stays["is_live"])
        sections.append(events_section(learn_events(cohort, live), len(cohort.events.names)))
    notices = [SIMULATED] * cohort.simulated
    write_page(folder / "report.html", "Cohort", sections, subtitle=f"From {cohort.source}", notices=notices)
    (table,) = (block for block in described.blocks if isinstance(block, PageTable))
    cells = [[*map(format_cell, row), *[""] * (len(table.columns) - len(row))] for row in table.rows]
    files.write_csv(folder / "table1.csv", pd.DataFrame(cells, columns=list(table.columns)))
