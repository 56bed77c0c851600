"""`train_medcas` on real demos and on mistakes, and saved runs."""

import json
import resource
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import medcas_jax
from medcas_jax.commands import eval_medcas, predict_medcas, train_medcas
from medcas_jax.errors import UserError
from medcas_jax.runs import saving
from medcas_jax.simulation.hospital import simulate_hospital

FORMAT_1 = Path(__file__).resolve().parents[1] / "fixtures" / "medcas_format_1"


@pytest.mark.parametrize(("demo", "discharges", "back"), [("mimic3-demo", 89, 26), ("mimic4-demo", 257, 111)])
def test_the_mimic_demos_run_end_to_end_and_their_risks_stay_near_the_base_rate(
    shared, tmp_path, demo, discharges, back
):
    data, run = ["--dataset=mimic", f"--data={shared(f'data/{demo}')}"], tmp_path / "run"
    assert not train_medcas.main([*data, f"--out={run}"])
    assert not eval_medcas.main([f"--run={run}", f"--out={tmp_path}/again"])
    first, again = (
        json.loads((path / "metrics.json").read_text())["test"] for path in (run, tmp_path / "again")
    )
    assert {"rmse_log_days", "recall_at_10", "brier_180d"} <= set(first)
    pd.testing.assert_series_equal(pd.Series(again), pd.Series(first))
    flags = [f"--run={run}", "--all_visits", "--reasons=5", f"--out={tmp_path}/out.csv"]
    assert not predict_medcas.main([*data, *flags])
    found = pd.read_csv(tmp_path / "out.csv")
    assert len(found) == discharges and found[["p_365d", "label_1"]].notna().all(axis=None)
    assert found["p_180d"].mean() == pytest.approx(back / discharges, abs=0.08)


@pytest.mark.parametrize(
    ("change", "flag", "message"),
    [
        (lambda visits: visits.head(30), "--seed=0", "Too few patients"),
        (lambda visits: visits.drop(columns="admit_time"), "--seed=0", "admit_time"),
        (lambda visits: visits.assign(admit_time="soon"), "--seed=0", "soon"),
        (lambda visits: visits, "--model=oracle", "no model 'oracle'"),
        (lambda visits: visits, "--process_id=0", "together"),
        (lambda visits: visits, "--epochs=0", "epochs"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(tmp_path, capsys, change, flag, message):
    change(simulate_hospital(40)).to_csv(tmp_path / "visits.csv", index=False)
    assert train_medcas.main([f"--data={tmp_path / 'visits.csv'}", f"--out={tmp_path / 'run'}", flag]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace('"format_version": 1', '"format_version": 99'), "Upgrade medcas"),
        (lambda text: text[:200], "damaged"),
        (lambda text: text.replace('"vocabulary"', '"words"'), "damaged"),
        (lambda text: text.replace('"state_dim": 4', '"state_dim": 5'), "damaged"),
        (lambda text: text.replace("dx:98", "dx:99"), "damaged"),
        (lambda text: "[]", "damaged"),
    ],
)
def test_a_newer_or_damaged_run_is_named(tmp_path, damage, message):
    folder = shutil.copytree(FORMAT_1 / "default", tmp_path / "run")
    (folder / "run.json").write_text(damage((folder / "run.json").read_text()))
    with pytest.raises(UserError, match=message):
        saving.load_run(folder)


def test_a_disk_that_fills_while_weights_are_saved_harms_no_earlier_run(tmp_path):
    model = medcas_jax.load(FORMAT_1 / "default")
    model.save(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(OSError, match=str(tmp_path)):
            model.save(tmp_path, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    np.testing.assert_equal(saving.load_run(tmp_path).params, model.run.params)
