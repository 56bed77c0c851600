"""Events: where each reader finds them, which discharge knows them, and what a model makes of them."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import medcas_jax
from medcas_jax.errors import UserError
from medcas_jax.inputs import changes
from medcas_jax.inputs.columns import Number
from medcas_jax.inputs.encoding import encode
from medcas_jax.inputs.events import EventInput, event_features
from medcas_jax.inputs.scale import Scale
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.records import events as summing
from medcas_jax.records import limits
from medcas_jax.records.loading import load_cohort
from tests.records.invented import HEADER, codes_of, flow, frame, hospital, load

EVENTS = "patient_id,time,code,value"
SUMMARIES = ["level", "change", "in_stay", "days", "lately", "weeks"]
AS_WRITTEN = Number("x", Scale([-1e3, 1e3], [-1e3, 1e3]), False, None, [], 1.0, 0.0, [])
STAYS = "1,a,2020-03-01 10:00,2020-03-05 12:00,4280\n1,b,2020-04-01 10:00,2020-04-02 12:00,486"
DAY = pd.Timedelta(days=1)


def summaries(cohort, name):
    """Stays by `SUMMARIES` of one code, with its values unscaled."""
    features = event_features([EventInput(name, name, 1.0, SUMMARIES, AS_WRITTEN)], cohort)
    return pd.DataFrame(features, columns=SUMMARIES)


def lately(days):
    return 1 - np.log1p(days) / np.log1p(365)


def test_a_result_gives_its_level_change_absence_and_history():
    events = """
        1,2020-01-01 09:00,na,150
        1,2020-03-01 11:00,na,<128
        1,2020-03-03 12:00,na,134
        1,2020-03-03 12:00,na,134
        1,2020-03-04 12:00,na,haemolysed
        1,2020-04-02 12:01,na,99
        2,2020-03-03 12:00,na,1
        1,,na,1
    """
    cohort = load(STAYS, events=frame(events, EVENTS))
    expected = [[134, 6, 1, np.log2(3) / 2, lately(1), np.log(3)], [134, 0, 0, 0, lately(29), np.log(3)]]
    np.testing.assert_allclose(summaries(cohort, "na"), expected, rtol=1e-5)
    assert [step.number for step in cohort.flow if step.unit == "events"] == [8, 1, 1, 1]


@pytest.mark.parametrize(
    ("discharge", "time", "is_known"),
    [
        ("2020-03-05 12:00", "2020-03-05 12:00", True),
        ("2020-03-05 12:00", "2020-03-05", False),
        ("2020-03-05", "2020-03-04 23:00", True),
        ("2020-03-05", "2020-03-04", True),
        ("2020-03-05", "2020-03-05 15:00", False),
        ("2020-03-05", "2020-03-05", False),
    ],
)
def test_a_date_is_never_taken_for_midnight(discharge, time, is_known):
    cohort = load(f"1,a,2020-03-01,{discharge},4280", events=frame(f"1,{time},na,140", EVENTS))
    assert summaries(cohort, "na")["in_stay"].item() == is_known


def test_other_visits_are_events_but_not_on_the_day_of_discharge():
    visits = """
        1,a,2020-03-01,2020-03-05,4280,inpatient
        1,e,2020-03-05,2020-03-05,486,emergency
        1,o,2020-03-04,2020-03-04,486,outpatient
        1,b,2020-04-01,2020-04-02,486,inpatient
    """
    cohort = load(visits, HEADER + ",visit_class")
    np.testing.assert_allclose(summaries(cohort, "visit:emergency")["weeks"], [0, np.log(2)])
    assert summaries(cohort, "visit:outpatient")["in_stay"].tolist() == [1, 0]
    assert load(visits, HEADER + ",visit_class", inputs="codes").events is None


def test_events_are_mapped_kept_apart_by_unit_and_put_on_day_numbers():
    events = frame("1,4,crea,1.1,mg/dL\n1,3,crea,97,umol/L\n1,9,crea,3,mg/dL", "MRN,DAY,TEST,RESULT,unit")
    columns = "patient_id=patient_id,patient_id=MRN,time=DAY,code=code,code=TEST,value=RESULT"
    header = "patient_id,admit_day,discharge_day,code"
    cohort = load("1,2,5,4280", header, events=events, columns=columns, followup_end="last_visit")
    assert summaries(cohort, "crea (mg/dl)")["level"].item() == pytest.approx(1.1)
    with pytest.raises(UserError, match="event_code=TEST"):
        load(STAYS, events=events)


def test_coding_days_hide_the_codes_that_were_not_written_yet():
    cohort = load(STAYS, as_of="2020-04-05", coding_days=7)
    assert [codes_of(cohort, 0), codes_of(cohort, 1)] == [["icd9cm:4280"], []]
    assert flow(cohort)["Code not yet written at --as_of, by --coding_days"] == 1
    assert codes_of(load(STAYS, as_of="2020-04-09", coding_days=7), 1) == ["icd9cm:486"]


@pytest.fixture(scope="module")
def records():
    """Those who come back leave with a low sodium. One patient has a sentinel, and one a drug of her own."""
    visits, rng = hospital(), np.random.default_rng(0)
    is_back = visits["patient_id"].duplicated(keep="last")
    sodium = visits[["patient_id"]].assign(time=visits["admit_time"] + DAY, code="sodium")
    sodium["value"] = np.round(139 - 6 * is_back + rng.normal(0, 2, len(visits)))
    sodium.loc[6, "value"] = 9999
    drugs = sodium[::2].assign(code="aspirin", value=np.nan)
    return visits, pd.concat([sodium, drugs, drugs[:1].assign(code="Jane Doe's pills")], ignore_index=True)


@pytest.fixture(scope="module")
def learned(records):
    cohort = load_cohort(records[0], events=records[1])
    return cohort, Vocabulary.learn(cohort, np.arange(len(cohort.stays)))


def test_the_vocabulary_keeps_shared_events_and_no_sentinel_upsets_it(learned):
    cohort, vocabulary = learned
    assert [one.name for one in vocabulary.events] == ["sodium", "aspirin"]
    features, blocks = encode(cohort, vocabulary).features, vocabulary.feature_blocks()
    (level,) = features[:, blocks == 1].T
    assert level[6] == 0
    assert level.std() == pytest.approx(1, abs=0.05)
    restored = Vocabulary.restore(json.loads(json.dumps(dataclasses.asdict(vocabulary))))
    np.testing.assert_array_equal(encode(cohort, restored).features, features)


def test_features_depend_neither_on_other_patients_nor_on_batches(records, learned, monkeypatch, tmp_path):
    (visits, events), (cohort, vocabulary) = records, learned
    features = encode(cohort, vocabulary).features
    alone = load_cohort(visits[:2], events=events[events["patient_id"] == "id0000"])
    np.testing.assert_array_equal(encode(alone, vocabulary).features, features[:2])
    for part in range(3):
        events.sample(frac=1, random_state=0)[part::3].to_csv(tmp_path / f"{part}.csv", index=False)
    monkeypatch.setattr(summing, "_ROWS_AT_ONCE", 50)
    monkeypatch.setattr(summing, "_STAYS_A_PART", 100)
    monkeypatch.setattr("medcas_jax.inputs.events._STAYS_AT_ONCE", 33)
    again = load_cohort(visits, events=tmp_path / "*.csv")
    assert again.fingerprint == cohort.fingerprint != load_cohort(visits).fingerprint
    assert Vocabulary.learn(again, np.arange(len(again.stays))) == vocabulary
    np.testing.assert_array_equal(encode(again, vocabulary).features, features)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda events: None, "no events from --events"),
        (lambda events: events[:0], "few of its patients have the results"),
        (lambda events: events.assign(value=events["value"] * 2.3), "sodium is on another scale"),
        (lambda events: events.drop(columns="value"), "sodium has no values"),
        (lambda events: events[events["time"] < "2020-04-01"], "stop before its latest stays"),
    ],
)
def test_data_that_lacks_a_runs_events_is_noticed(records, learned, edit, complaint):
    cohort = load_cohort(records[0], events=edit(records[1]))
    assert complaint in changes.find_changes(learned[1], [], cohort)["events"]


def test_a_run_learns_from_events_and_reads_only_what_it_learned_from(records):
    visits, events = records
    options = {"model": "counts-logistic", "horizon_days": 30, "events": events}
    with_events, without = (medcas_jax.fit(visits, **options, inputs=some) for some in ((), "codes"))
    first = visits[visits["visit_id"] == "v0"]
    risks = with_events.predict(first, events=events)["p_30d"].to_numpy()
    assert risks[::3].mean() > 3 * risks[1::3].mean()
    assert "sodium" not in with_events.run.vocabulary.group_names
    with pytest.raises(UserError, match="allow_changes=events"):
        with_events.predict(first)
    pd.testing.assert_frame_equal(without.predict(first, events=events), without.predict(first))


def test_mistakes_and_limits_are_refused(records, monkeypatch):
    visits, events = records
    for options, complaint in (
        ({"events": events.assign(patient_id="x")}, "Do they match"),
        ({"inputs": "codes,events"}, "has no events"),
        ({"inputs": "labs"}, "Give codes"),
        ({"coding_days": -1}, "Give 0 to"),
    ):
        with pytest.raises(UserError, match=complaint):
            load_cohort(visits, **options)
    monkeypatch.setattr(limits, "EVENT_SUMMARIES", 100)
    with pytest.raises(UserError, match="the limit"):
        load_cohort(visits, events=events)


def test_mimic_and_its_meds_form_give_the_same_results(shared):
    files = load_cohort(shared("data/mimic4-demo"), dataset="mimic")
    meds = load_cohort(shared("data/mimic4-demo-meds"), dataset="meds")
    ours, theirs = summaries(files, "lab:50912")["level"], summaries(meds, "LAB//50912//mg/dL")["level"]
    assert (ours > 0).mean() > 0.9
    assert np.isclose(ours, theirs).mean() > 0.97  # MEDS dates a result by its sample, not by its report.
    assert files.events.labels[files.events.names == "lab:50912"] == "Creatinine, blood"
