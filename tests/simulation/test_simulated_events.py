"""The simulated hospital's events and notes follow its patients, and leave its visits as they were."""

import pandas as pd

from medcas_jax.commands import simulate_ehr
from medcas_jax.simulation.discharge_notes import with_notes
from medcas_jax.simulation.hospital import simulate_hospital


def test_events_follow_what_patients_have_while_they_live(tmp_path):
    paths = {name: tmp_path / f"{name}.parquet" for name in ("out", "events")}
    flags = [f"--{name}={path}" for name, path in paths.items()]
    assert simulate_ehr.main(["--num_patients=400", *flags]) == 0
    records, events = map(pd.read_parquet, paths.values())
    assert records["code"].equals(simulate_hospital(400)["code"])
    creatinine = events[events["code"] == "result:creatinine"].groupby("patient_id")["value"].median()
    has_kidney_disease = creatinine.index.isin(records["patient_id"][records["code"] == "5859"])
    assert creatinine[has_kidney_disease].median() > 1.5 * creatinine[~has_kidney_disease].median()
    people = records.groupby("patient_id").first()
    end = people["death_time"].fillna(people["followup_end"])
    assert (events["time"] <= events["patient_id"].map(end)).all()


def test_notes_follow_what_patients_have_and_not_what_comes_next():
    records = simulate_hospital(400)
    keys, texts = [records["patient_id"], records["visit_id"]], with_notes(records)["text"]
    notes = texts.groupby(keys).first().dropna()
    smokes = (records["code"] == "3051").groupby(keys).any()[notes.index]
    stated, denied = (notes.str.contains(f"{words} smoking") for words in ("History of", "Denies"))
    assert 0.4 < stated[smokes].mean() < 0.9 and denied[smokes].mean() < 0.03 < denied[~smokes].mean()
    assert texts[records["discharge_time"].isna()].isna().all()
    immortal = with_notes(records.assign(death_time=pd.NaT))["text"]
    is_first = records["visit_id"] == "V1"
    other_futures = with_notes(records.assign(code=records["code"].where(is_first, "4019")))["text"]
    assert immortal.equals(texts) and other_futures[is_first].equals(texts[is_first])
