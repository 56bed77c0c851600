"""Each kind of page, and the blocks that any page is made of, in each browser."""

import numpy as np
import pandas as pd
import pytest

from medcas_jax.evaluation.bootstrap import Interval
from medcas_jax.prediction.patient import PatientStory
from medcas_jax.records.loading import load_cohort
from medcas_jax.report import charts, page
from medcas_jax.report.cohort import write_cohort_report
from medcas_jax.report.comparison.assembly import report_sections, write_report
from medcas_jax.report.patient import write_patient_page
from medcas_jax.simulation.hospital import simulate_hospital
from tests.browser import each_browser  # noqa: F401
from tests.report.legibility import legibility_faults
from tests.report.test_comparison_report import SHIFTS, findings_of

LABELS = [
    "Other screening for suspected conditions (not mental disorders or infectious disease), and more",
    "BLACK/AFRICAN AMERICAN OR NATIVE HAWAIIAN OR OTHER PACIFIC ISLANDER",
    "a_covariate_whose_name_has_no_place_at_which_a_line_could_break",
    "Short",
]


def write_cohort(path):
    cohort = load_cohort(simulate_hospital(600))
    write_cohort_report(path.parent, cohort, cohort, np.arange(600) % 3)


def write_comparison(path):
    findings = findings_of(*SHIFTS)
    write_report(path, findings, report_sections(findings))


def write_patient(path, stays=60, days_apart=45):
    admitted = pd.Series(pd.date_range("2015-03-01", periods=stays, freq=f"{days_apart}D"))
    history = pd.DataFrame(
        {"admit_time": admitted, "discharge_time": admitted, "visit_id": "0123456789ab" * 3}
    )
    history = history.assign(new_groups=[LABELS] * stays, parent=np.arange(stays) - 1)
    history = history.assign(parent_weight=0.5, attention=1 / stays)
    curve = pd.DataFrame({"days": [0, 365], "readmitted": [0, 0.6], "died": [0, 0.1]})
    groups = pd.DataFrame({"label": LABELS, "chance": 0.5, "code": "icd9cm:4280", "change": [0.1, -0.1] * 2})
    write_patient_page(
        path, PatientStory("7" * 64, "", [], "discharge", history, curve, [30], 90, groups, groups)
    )


def write_new_patient(path):
    write_patient(path, stays=2, days_apart=3)


def write_blocks(path):
    values = [Interval(-0.123, -0.234, 0.012)] * 7
    blocks = [
        page.PageTable([*LABELS[:1], *"ABCDEFG"[:size]], [[label, *values[:size]] for label in LABELS])
        for size in range(1, 8)
    ]
    for wide in (False, True):
        drawings = [
            charts.dots(LABELS, values[:4], "Percentage points added to the 30-day risk", wide=wide),
            charts.bars(["Short", "Fourteen wide."], [1e5, -2e5], LABELS[1], wide=wide),
            charts.histogram(np.arange(0, 20000, 7), "Words", "Notes", wide=wide),
        ]
        blocks += [page.Chart(drawing, "Caption") for drawing in drawings]
    page.write_page(path, "Blocks", [page.Section("Blocks", blocks)])


WRITERS = [write_cohort, write_comparison, write_patient, write_new_patient, write_blocks]


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    paths = {write: tmp_path_factory.mktemp("page") / "report.html" for write in WRITERS}
    for write, path in paths.items():
        write(path)
    return paths


@pytest.mark.parametrize("write", WRITERS)
def test_the_page_reads_on_a_phone_and_in_print(write, pages, each_browser):  # noqa: F811
    tab = each_browser.new_page()
    tab.goto(pages[write].as_uri())
    assert legibility_faults(tab) == []
