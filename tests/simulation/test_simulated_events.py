"""The simulated hospital's events follow its patients, and leave its visits as they were."""

import pandas as pd

from medcas_jax.commands import simulate_ehr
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
