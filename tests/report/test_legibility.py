"""Each kind of page, and the blocks that any page is made of, in each browser."""

import numpy as np
import pandas as pd
import pytest

from medcas_jax.evaluation.bootstrap import Interval
from medcas_jax.prediction.patient import PatientStory
from medcas_jax.records.loading import load_cohort
from medcas_jax.report import charts, page
from medcas_jax.report.calls import write_call_list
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
    write_cohort_report(path.parent, cohort, cohort, cohort.stays["patient"].to_numpy() % 3)


def write_comparison(path):
    findings = findings_of(*SHIFTS)
    write_report(path, findings, report_sections(findings))


def story(stays=60, days_apart=45):
    admitted = pd.Series(pd.date_range("2015-03-01", periods=stays, freq=f"{days_apart}D"))
    history = pd.DataFrame(
        {"admit_time": admitted, "discharge_time": admitted, "visit_id": "0123456789ab" * 3}
    )
    history = history.assign(codes=[LABELS] * stays, new_codes=[LABELS] * stays, principal="")
    history = history.assign(parent=np.arange(stays) - 1, parent_weight=0.5, attention=1 / stays)
    history = history.assign(age=70.0, sex="F", in_hospital=False)
    curve = pd.DataFrame({"days": [0, 365], "readmitted": [0, 0.6], "died": [0, 0.1], "typical": [0, 0.3]})
    row = {"patient_id": "7" * 64, "likely_reason": LABELS[0], "days_at_home": 300, "risk": 0.2}
    row |= {"discharge_time": admitted.max(), "visit_id": history["visit_id"][0], "is_coded": 0}
    for at, label in enumerate(LABELS, 1):
        cells = {"label": label, "group": label, "p_group": 0.5, "is_new": 1, "reason": label}
        row |= {f"{name}_{at}": cell for name, cell in {**cells, "effect": 0.15 * (-1) ** at}.items()}
    risks = pd.DataFrame({"days": [12], "risk": 0.2, "typical": 0.1})
    return PatientStory(pd.Series(row), "MEDCAS", "2024-06-30", [], history, curve, risks)


def write_patient(path):
    write_patient_page(path, story())


def write_new_patient(path):
    write_patient_page(path, story(stays=2, days_apart=3))


def write_calls(path):
    write_call_list(path, "2024-06-30", [story(stays=1)], [], [])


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


WRITERS = [write_cohort, write_comparison, write_patient, write_new_patient, write_calls, write_blocks]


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
