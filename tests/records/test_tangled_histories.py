"""The rules on random, tangled histories, against a loop that takes one visit at a time."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from medcas_jax.records.loading import load_cohort
from tests.records.invented import codes_of

START, LAST_DAY = pd.Timestamp("2020-01-01"), 19
END, HOUR = START + pd.Timedelta(days=LAST_DAY), pd.Timedelta(hours=1)
CHEMOTHERAPY = "V5811"


class Visit(NamedTuple):
    """Times are hours since the start. A multiple of 24 is a date without a time."""

    admit: int
    left: int | None
    kind: str
    status: str | None
    codes: list
    elective: bool


def draw(seed, size=400):
    """Patients, each a list of visits and a day of death. No two of a patient's visits begin together."""
    rng = np.random.default_rng(seed)

    def blurred(hours):
        return int(hours - hours % 24 * (rng.random() < 0.3))

    def visit(admit):
        left = None if rng.random() < 0.12 else blurred(admit + 3 * rng.integers(-3, 30))
        kind = rng.choice(["inpatient", "emergency", "observation", "clinic"], p=[0.7, 0.1, 0.1, 0.1])
        status = rng.choice([None, "01", "02", "30", "20"], p=[0.35, 0.3, 0.2, 0.1, 0.05])
        codes = rng.choice(["4280", "486", "0389", CHEMOTHERAPY], rng.integers(3), replace=False).tolist()
        return Visit(admit, left, str(kind), status, codes, rng.random() < 0.15)

    def patient():
        admits = sorted({blurred(3 * hours) for hours in rng.integers(0, 190, rng.integers(1, 8))})
        return [visit(admit) for admit in admits], int(rng.integers(25)) if rng.random() < 0.3 else None

    return [patient() for _ in range(size)]


def as_frame(patients, name=str):
    def time(hours):
        return None if hours is None else START + hours * HOUR

    records = [
        (name(p), name(v), time(one.admit), time(one.left), one.kind, one.status, code, rank, kind, died)
        for p, (visits, death) in enumerate(patients)
        for died in [time(None if death is None else 24 * death)]
        for v, one in enumerate(visits)
        for kind in ["elective" if one.elective else "urgent"]
        for rank, code in enumerate(one.codes or [None])
    ]
    names = "patient_id visit_id admit_time discharge_time visit_class discharge_status code code_rank"
    return pd.DataFrame(records, columns=[*names.split(), "admission_type", "death_time"]).assign(
        code_system="icd9cm"
    )


def is_admission(visit):
    latest_start = visit.admit + 24 * (visit.admit % 24 == 0)
    is_long = visit.left is not None and visit.left - latest_start >= 24
    return visit.kind == "inpatient" or (visit.kind != "clinic" and is_long)


def seen(visit):
    return visit.admit if visit.left is None else max(visit.admit, visit.left)


def end_of(visit):
    """The discharge, or the admission if it has none or ends before it begins."""
    is_same_date = visit.left is not None and visit.left % 24 == 0 and visit.left // 24 == visit.admit // 24
    return visit.left if is_same_date else seen(visit)


def follows(visit, earlier):
    if earlier.status in ("02", "30") and visit.admit // 24 <= seen(earlier) // 24 + 1:
        return True
    if visit.admit % 24 == 0 or end_of(earlier) % 24 == 0:
        return visit.admit // 24 <= seen(earlier) // 24
    return visit.admit <= seen(earlier) + 6


def has_ended(stay):
    closed = [visit for visit in stay if visit.left is not None]

    def closes(visit, unfinished):
        return visit.admit >= unfinished.admit or (
            visit.admit % 24 == 0 and visit.admit // 24 == unfinished.admit // 24
        )

    if not all(any(closes(one, visit) for one in closed) for visit in stay if visit.left is None):
        return False
    return (
        max(closed, key=lambda v: (v.left // 24, v.admit // 24, v.status is not None, v.left)).status != "30"
    )


def is_planned(stay):
    return stay[0].elective or next((visit.codes[0] for visit in stay if visit.codes), None) == CHEMOTHERAPY


def slow_rows(patients, unplanned):
    found = []
    for number, (visits, death) in enumerate(patients):
        stays = []
        flagged = [seen(visit) for visit in visits if visit.status == "20"]
        death = min(flagged, default=None) if death is None else 24 * death
        for visit in filter(is_admission, visits):
            if visit.admit // 24 > min(LAST_DAY, 99 if death is None else death // 24):
                continue
            if stays and any(follows(visit, earlier) for earlier in stays[-1]):
                stays[-1].append(visit)
            else:
                stays.append([visit])
        for place, stay in enumerate(stays):
            left = max(map(seen, stay))
            if (
                not has_ended(stay)
                or any(v.status == "20" for v in stay)
                or (death is not None and death // 24 <= left // 24)
            ):
                continue
            if later := [other for other in stays[place + 1 :] if not (unplanned and is_planned(other))]:
                back, start = (
                    later[0][0].admit,
                    end_of(max(stay, key=lambda visit: (seen(visit), end_of(visit)))),
                )
                outcome, hours = (
                    1,
                    24 * (back // 24 - start // 24) if 0 in (back % 24, start % 24) else back - start,
                )
            elif death is not None and death // 24 <= LAST_DAY:
                outcome, hours = 2, death - left
            else:
                outcome, hours = 0, max(24 * LAST_DAY - left, 0)
            found.append((number, stay[0].admit, outcome, hours, sorted({c for v in stay for c in v.codes})))
    return found


def fast_rows(cohort, number=int):
    return sorted(
        (
            number(stay.patient_id),
            (stay.admit_time - START) / HOUR,
            stay.outcome,
            round(24 * stay.days),
            [name[7:] for name in codes_of(cohort, stay.Index)],
        )
        for stay in cohort.stays[cohort.stays["is_row"]].itertuples()
    )


@pytest.mark.parametrize("seed", range(4))
def test_tangled_histories_match_a_slow_loop_and_every_visit_is_accounted_for(seed):
    patients, unplanned = draw(seed), seed % 2 == 1
    cohort = load_cohort(as_frame(patients), followup_end=END, unplanned=unplanned)
    assert fast_rows(cohort) == slow_rows(patients, unplanned)
    left = 0
    for step in (step for step in cohort.flow if step.unit == "visits"):
        left += {"read": step.number, "dropped": -step.number}.get(step.effect, 0)
        assert step.effect != "kept" or step.number == left
    assert cohort.flow[0].number == sum(len(visits) for visits, _ in patients)
    assert left == cohort.stays["is_row"].sum() > 300


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "parquet", "xlsx", "dta"])
def test_rows_do_not_depend_on_order_or_format(suffix):
    table = as_frame(draw(9, 100))
    shuffled = pd.concat([table, table.head(20)]).sample(frac=1, random_state=0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"visits.{suffix}")
        writers = {"parquet": shuffled.to_parquet, "xlsx": shuffled.to_excel, "dta": shuffled.to_stata}
        writers.get(suffix, lambda path: shuffled.to_csv(path, sep="," if suffix == "csv" else "\t"))(path)
        assert (
            load_cohort(path, followup_end=END).fingerprint
            == load_cohort(table, followup_end=END).fingerprint
        )


def test_rows_do_not_depend_on_ids():
    patients = draw(9, 100)
    renamed = load_cohort(as_frame(patients, lambda number: f"x{500 - number}"), followup_end=END)
    assert fast_rows(renamed, lambda name: 500 - int(name[1:])) == slow_rows(patients, False)


@pytest.mark.parametrize("day", [0, 7, 15])
def test_as_of_sees_nothing_later(day):
    """Rewriting everything after the date changes nothing."""
    patients, hours = draw(day), 24 * (day + 1)

    def rewritten(visit):
        if visit.admit >= hours:
            return Visit(hours + 1, hours + 2, "inpatient", "20", ["311"], True)
        if visit.left is not None and visit.left >= hours:
            return visit._replace(left=999, status="01", codes=["311"])
        return visit

    other = [
        (list(map(rewritten, visits)), death if death is None or death <= day else None)
        for visits, death in patients
    ]
    cohorts = [
        load_cohort(as_frame(one), followup_end=END, as_of=f"2020-01-{day + 1:02}")
        for one in (patients, other)
    ]
    pd.testing.assert_frame_equal(cohorts[0].stays, cohorts[1].stays)
    assert cohorts[0].fingerprint == cohorts[1].fingerprint
