import numpy as np
import pandas as pd
import pytest

from benchmarks.prediction import records_and_parents
from medcas_jax.commands import simulate_ehr
from medcas_jax.errors import UserError
from medcas_jax.records.loading import load_cohort
from medcas_jax.simulation import hospital
from medcas_jax.simulation.hospital import simulate_hospital
from medcas_jax.simulation.plain import END
from medcas_jax.simulation.psychiatric import simulate_psychiatric_unit
from medcas_jax.simulation.shapes import SHAPES
from medcas_jax.simulation.vocabulary import categories

KEYS = ["patient_id", "visit_id"]


def test_a_seed_decides_the_records():
    pd.testing.assert_frame_equal(simulate_hospital(50, seed=3), simulate_hospital(50, seed=3))
    assert not simulate_hospital(50, seed=3).equals(simulate_hospital(50, seed=4))


def test_the_default_has_every_kind_of_course():
    records = simulate_hospital()
    visits = records.drop_duplicates(KEYS)
    by_patient = visits.groupby("patient_id")
    wait_hours = (by_patient["admit_time"].shift(-1) - visits["discharge_time"]) / pd.Timedelta(hours=1)
    assert by_patient.ngroups == 3000
    assert records["code"].dropna().isin(categories("icd9cm").index).all()
    assert 0.01 < wait_hours.between(0, 6).mean() < 0.06  # Transfers.
    assert 0.1 < wait_hours.between(24, 30 * 24).mean() < 0.2
    assert not (wait_hours < 0).any()
    assert (visits["death_time"] == visits["discharge_time"]).any()
    assert (visits["death_time"] > by_patient["discharge_time"].transform("max")).any()
    assert not (visits["death_time"] < visits["discharge_time"]).any()
    assert visits["discharge_time"].isna().any()  # Still in hospital.
    assert visits[["admit_time", "discharge_time", "death_time"]].max().max() < END
    last = by_patient.last()
    assert (last["death_time"].isna() & (last["discharge_time"] < END - pd.DateOffset(years=5))).mean() > 0.05


def test_many_stays_are_set_off_by_one_before_the_last():
    parents = records_and_parents(500, 0)[1]
    child, parent = (parents[name].str[1:].astype(int) for name in ("visit_id", "parent_visit_id"))
    assert (parent < child).all()
    assert 0.25 < (child - parent > 1).mean() < 0.75


def test_patients_simulated_in_parts_keep_their_own_details(monkeypatch):
    monkeypatch.setattr(hospital, "_PATIENTS_AT_ONCE", 30)
    visits = simulate_hospital(100).drop_duplicates([*KEYS, "admit_time"])
    assert visits["patient_id"].nunique() == 100
    assert not visits.duplicated(KEYS).any()
    assert not (visits["death_time"] < visits["discharge_time"]).any()


@pytest.mark.parametrize("name", list(SHAPES))
def test_shapes_have_the_sizes_of_the_paper(name):
    shape, records = SHAPES[name], simulate_hospital(shape=name)
    counts = records.drop_duplicates(KEYS).groupby("patient_id").size()
    grouped = records[KEYS].assign(group=records["code"].map(categories(shape.code_system)))
    assert (len(counts), counts.sum(), counts.min()) == (shape.patients, shape.visits, 2)
    assert records["code"].nunique() == pytest.approx(shape.codes, rel=0.01)
    assert grouped["group"].nunique() == shape.groups
    assert len(records) / shape.visits == pytest.approx(shape.codes_a_visit, rel=0.02)
    assert len(grouped.drop_duplicates()) / shape.visits == pytest.approx(shape.groups_a_visit, rel=0.02)
    if name == "hf":
        assert (counts.median(), counts.max()) == (5, 1000)


def test_the_cohort_rules_merge_no_visit_of_a_shape():
    records = simulate_hospital(300, "hf")
    assert len(load_cohort(records).stays) == len(records.drop_duplicates(KEYS))


@pytest.mark.parametrize("shape", [None, *SHAPES])
@pytest.mark.parametrize("num_patients", [1, 2, 7])
def test_tiny_hospitals(shape, num_patients):
    assert simulate_hospital(num_patients, shape)["patient_id"].nunique() == num_patients


@pytest.mark.parametrize("arguments", [(0,), (10**9,), (10**6, "cl"), (10, "icu")])
def test_impossible_requests_are_refused(arguments):
    with pytest.raises(UserError, match=r"from 1 to|Choose one of"):
        simulate_hospital(*arguments)


@pytest.mark.parametrize(("name", "read"), [("h.csv", pd.read_csv), ("h.parquet", pd.read_parquet)])
def test_the_command_writes_the_records_and_overwrites_only_if_asked(tmp_path, capsys, name, read):
    arguments = [f"--out={tmp_path / name}", "--num_patients=20"]
    assert simulate_ehr.main(arguments) == 0
    np.testing.assert_array_equal(read(tmp_path / name)["visit_id"], simulate_hospital(20)["visit_id"])
    assert simulate_ehr.main(arguments) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert simulate_ehr.main([*arguments, "--overwrite", "--notes"]) == 0
    assert read(tmp_path / name)["text"].notna().any()


@pytest.mark.parametrize("arguments", [[], ["--out=h.txt"], ["--out=h.csv", "--notes", "--shape=hf"]])
def test_the_command_names_a_wrong_flag(arguments, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert simulate_ehr.main(arguments) == 2
    assert "Give --" in capsys.readouterr().err


def test_every_simulator_marks_every_row_as_simulated():
    tables = [simulate_hospital(20), simulate_hospital(20, shape="hf"), simulate_psychiatric_unit(5)]
    assert [set(table["simulated"]) for table in tables] == [{1}] * 3
