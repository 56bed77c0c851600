"""What a reader can work out from the cohort's flow, alone and with the rest of its page."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medcas_jax.privacy import is_small
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules
from medcas_jax.records.schema import FlowStep
from medcas_jax.report import cohort as cohort_report
from medcas_jax.report import cohort_checks
from medcas_jax.report.cohort_flow import flow_section
from medcas_jax.report.page import PageTable
from notes_baseline.report.cohort import cohort_section
from tests.notes.corpus import dataset_of, labelled_notes

COUNTS = st.integers(1, 10) | st.integers(11, 400)
STAGES = st.lists(st.lists(COUNTS, max_size=4), min_size=1, max_size=4)


def flow_of(stages, left):
    """Each stage is its drops, and then a total. `left` is the last total."""
    total = left + sum(map(sum, stages))
    steps = [FlowStep("read", "Read", total)]
    for stage, drops in enumerate(stages):
        steps += [FlowStep("dropped", f"Rule {stage}.{place}", drop) for place, drop in enumerate(drops)]
        total -= sum(drops)
        steps.append(FlowStep("kept", f"Total {stage}", total))
    return steps


def shown(flow):
    return flow_section(flow, ()).blocks[0].rows


def bounds(text):
    if text == "<11":
        return np.array([1, 10])
    return np.array([int(number.replace(",", "")) for number in re.findall(r"[\d,]+", text)])[[0, -1]]


def test_a_small_step_is_counted_with_the_next_smallest():
    flow = flow_of([[331], [182, 9, 500]], 6624)
    people = {0: 2503, 2: 2500, 6: 2428}
    flow = [step._replace(patients=people.get(place)) for place, step in enumerate(flow)]
    assert shown(flow) == [
        ("Read", "7,646", "2,501 to 2,510"),
        ("Less: rule 0.0", "331", ""),
        ("Total 0", "7,315", "2,500"),
        ("Less: rule 1.2", "500", ""),
        ("Less: rule 1.0; or rule 1.1", "191", ""),
        ("Total 1", "6,624", "2,428"),
    ]


@settings(max_examples=100)
@given(STAGES, st.integers(11, 500))
def test_the_flow_adds_up_and_names_every_rule(stages, left):
    flow = flow_of(stages, left)
    rows = shown(flow)
    total = bounds(rows[-1][1])
    for step, visits in reversed(rows):
        if step.startswith("Less"):
            total = total + bounds(visits)
        else:
            assert bounds(visits).tolist() == total.tolist()
    assert total[0] <= flow[0].number <= total[1]
    assert (total[0] == total[1]) != is_small(sum(map(sum, stages)))
    assert all(step.reason.lower() in str(rows).lower() for step in flow if step.effect == "dropped")


@settings(max_examples=80)
@given(STAGES, COUNTS)
def test_every_small_count_could_be_another_for_all_that_the_flow_shows(stages, left):
    def page(counts):
        drops = iter(counts)
        return shown(flow_of([[next(drops) for _ in stage] for stage in stages], counts[-1]))

    counts = np.array([*itertools.chain(*stages), left])
    moves = np.eye(len(counts) + 1, len(counts), dtype=int)
    for place in np.flatnonzero(counts < 11):
        # The other world has the count otherwise, and perhaps another that makes up for it.
        changes = [*range(-9, 0), *range(1, 10), *(counts - counts[place])]
        worlds = (counts + change * (moves[place] - move) for change in changes for move in moves)
        assert any(
            page(world) == page(counts)
            for world in worlds
            if world[place] != counts[place] and min(world) > 0
        )


def random_records(rng):
    """One stay a patient. A few or many of them are open, fatal, repeated, late or coded otherwise."""
    size = rng.integers(150, 300)
    admit = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 120, size), "D")
    table = pd.DataFrame({"patient_id": range(size), "visit_id": "a", "admit_time": admit})
    table = table.assign(
        code="4280", code_system="icd9cm", death_time=pd.NaT, sex=rng.choice(["F", "M"], size)
    )

    def some():
        return rng.choice(size, rng.choice([0, rng.integers(1, 11), rng.integers(11, 40)]), replace=False)

    table.loc[some(), "admit_time"] = pd.Timestamp("2020-06-10")
    table["discharge_time"] = table["admit_time"] + pd.Timedelta(days=2)
    table["death_time"] = table["discharge_time"].where(table.index.isin(some()))
    table.loc[some(), "discharge_time"] = pd.NaT
    table.loc[some(), ["code", "code_system"]] = "I509", "icd10cm"
    table.loc[some(), ["code", "code_system"]] = "x", "local"
    return pd.concat([table, table.loc[some()].assign(visit_id="b")])


@pytest.mark.parametrize("seed", range(20))
def test_no_other_section_gives_a_total_or_a_remainder_that_the_flow_hides(seed, tmp_path, monkeypatch):
    sections, months = [], []
    monkeypatch.setattr(cohort_report, "write_page", lambda _, __, found, **___: sections.extend(found))
    monkeypatch.setattr(cohort_checks, "_by_month", lambda _, *drawn: months.append(drawn))
    cohort = load_cohort(random_records(np.random.default_rng(seed)))
    cohort_report.write_cohort_report(tmp_path, cohort, cohort, None)
    flow, table_one, systems = (sections[place].blocks[0].rows for place in (0, 1, 3))
    totals = [row for row in flow if not row[0].startswith("Less")]
    visits, patients = ([int(row[column]) for row in totals if row[column].isdigit()] for column in (1, 2))
    assert not is_small(*-np.diff(visits), *-np.diff(patients))
    assert [row[1] for row in table_one[:2]] == [str(visits[-1]), str(patients[-1])]

    heights, is_grey, _ = months[0]
    total = round(heights.sum())
    assert total in visits
    assert is_grey.sum() != 1 and not is_small(*heights[~is_grey], total - heights[~is_grey].sum())
    assert len(set(heights[is_grey])) <= 1
    counts = {int(row[-1].split()[0]): row[-1] for row in systems if row[-1] != "hidden"}
    assert all(text == f"{count} ({count / total:.1%})" for count, text in counts.items())
    assert not is_small(*counts, total - sum(counts))


def one_patients_many_stays(others, **own):
    """Patient 0 has 30 stays with values of their own. `others` more patients share those values."""
    patient = np.r_[np.zeros(30, int), 1:100]
    admit = pd.Timestamp("2020-01-01") + pd.to_timedelta(10 * np.arange(len(patient)), "D")
    table = pd.DataFrame({"patient_id": patient, "visit_id": range(len(patient)), "admit_time": admit})
    table = table.assign(discharge_time=admit + pd.Timedelta(days=1), code="4280", code_system="icd9cm")
    table = table.assign(race="Plain", ward="Plain", code_group="Plain")
    table.loc[patient <= others, list(own)] = list(own.values())
    return load_cohort(table, rules=CohortRules(covariates=("ward",)))


@pytest.mark.parametrize(
    ("own", "text"),
    [
        ({"code_system": "janedoe"}, "janedoe"),
        ({"code": "486", "code_group": "Jane Doe"}, "Jane Doe"),
        ({"race": "Jane Doe"}, "Jane Doe"),
        ({"ward": "Jane Doe"}, "Jane Doe"),
        ({"code": "J1DOE", "code_system": "icd10cm", "code_group": None}, "J1DOE"),
    ],
)
def test_text_is_printed_only_once_eleven_patients_share_it(own, text, tmp_path):
    for others in (9, 10):
        cohort = one_patients_many_stays(others, **own)
        cohort_report.write_cohort_report(tmp_path, cohort, cohort, None)
        printed = (tmp_path / "report.html").read_text() + (tmp_path / "table1.csv").read_text()
        assert (text in printed) == (others == 10)


@pytest.mark.parametrize(
    ("sizes", "columns"),
    [
        ((60, 20, 20), ["Train", "Validation", "Test"]),
        ((75, 5, 20), ["Train and validation", "Test"]),
        ((80, 15, 5), []),
    ],
)
def test_a_part_of_the_split_with_few_patients_has_no_column(sizes, columns):
    cohort = one_patients_many_stays(0, race="Plain")
    section = cohort_report.table_one_section(cohort, np.repeat([0, 1, 2], sizes)[cohort.stays["patient"]])
    (table,) = (block for block in section.blocks if isinstance(block, PageTable))
    assert table.columns[2:] == columns
    assert "hidden" not in table.rows[1]


def test_the_notes_table_has_no_column_for_few_patients_either():
    dataset = dataset_of(labelled_notes(60))
    for cut, columns in ((40, ["Train", "Test"]), (55, ["All"])):
        parts = {"Train": np.arange(cut), "Test": np.arange(cut, 60)}
        assert cohort_section(dataset, parts).blocks[0].columns[1:] == columns
