"""Runs that the first release saved, with the forecasts and scores that it gave. Never regenerate them."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import medcas_jax
from medcas_jax import UserError
from medcas_jax.runs import reading, samples

FORMAT_1 = Path(__file__).resolve().parents[1] / "fixtures" / "medcas_format_1"
OWN_SITE, OTHER_SITE = FORMAT_1 / "own_site.csv.gz", FORMAT_1 / "other_site.csv.gz"
# Each run, the data that it forecast from, and the data that it was scored on. The last three learned from
# the own site, with the covariates sodium and ward, and the very last was recalibrated on the other site.
RUNS = {
    "default": (FORMAT_1 / "visits.csv", OTHER_SITE),
    "paper": (FORMAT_1 / "visits.csv", OTHER_SITE),
    "network": (OTHER_SITE, OWN_SITE),
    "counts": (OTHER_SITE, OWN_SITE),
    "recalibrated": (OTHER_SITE, OTHER_SITE),
}


def off_midnight(path):
    """Format 1's release took midnight for a time of day, and it is now a date. A second later is a time."""
    return pd.read_csv(path, dtype=str).replace(r"00:00:00$", "00:00:01", regex=True)


def assert_same_forecasts(model, name):
    expected = pd.read_csv(FORMAT_1 / f"{name}.csv", dtype={"patient_id": str, "visit_id": str})
    actual = model.predict(RUNS[name][0], top=2).head(len(expected))
    numbers = [column for column in expected if column.startswith(("p_", "expected"))]
    np.testing.assert_allclose(actual[numbers].astype(float), expected[numbers], rtol=2e-3, atol=1e-5)
    keys = ["patient_id", "visit_id", "group_1"]
    assert actual[keys].to_numpy().tolist() == expected[keys].to_numpy().tolist()


def assert_same_scores(model, name):
    expected = pd.read_csv(FORMAT_1 / f"{name}_scores.csv", index_col="metric")["estimate"]
    actual = model.evaluate(off_midnight(RUNS[name][1]))["estimate"]
    pd.testing.assert_series_equal(actual[expected.index], expected, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_to_the_same_forecasts_and_scores(name):
    model = medcas_jax.load(FORMAT_1 / name)
    assert_same_forecasts(model, name)
    assert_same_scores(model, name)
    assert {"train", "validation", "test"} <= set(model.run.split["split"])


@pytest.mark.parametrize("name", ["counts", "recalibrated"])
def test_a_run_is_the_same_once_saved_in_the_present_format(name, tmp_path):
    medcas_jax.load(FORMAT_1 / name).save(tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["format_version"] == 2
    assert_same_forecasts(medcas_jax.load(tmp_path), name)
    assert_same_scores(medcas_jax.load(tmp_path), name)


def sample(run, records):
    """The sample of these records as other cohort rules would leave them: with another fingerprint."""
    cohort = reading.read_cohort(run, records)
    return samples.sample_of(run, dataclasses.replace(cohort, fingerprint="other"))


def with_stays_changed(path):
    """The records with some stays dropped, and some ending later, as a merged one does."""
    records = pd.read_csv(path, dtype=str, parse_dates=["discharge_time"])
    stay = records.groupby(["patient_id", "visit_id"]).ngroup()
    records.loc[stay % 8 == 1, "discharge_time"] += pd.Timedelta(days=1)
    return records[stay % 25 > 0]


def test_a_run_knows_its_own_data_under_other_cohort_rules():
    run = medcas_jax.load(FORMAT_1 / "counts").run
    found = sample(run, with_stays_changed(OWN_SITE))
    scored = found.cohort.stays["patient_id"].iloc[found.rows]
    assert found.split is not None and scored.isin(run.split.query("split == 'test'")["patient_id"]).all()
    assert sample(run, OTHER_SITE).split is None
    assert (
        sample(run, pd.concat(pd.read_csv(path, dtype=str) for path in (OWN_SITE, OTHER_SITE))).split is None
    )


def test_a_recalibrated_run_is_still_cross_fitted_on_its_own_site_alone():
    run = medcas_jax.load(FORMAT_1 / "recalibrated").run
    assert sample(run, with_stays_changed(OTHER_SITE)).is_fitted
    assert not sample(run, OWN_SITE).is_fitted


@pytest.mark.parametrize("name", ["counts", "recalibrated"])
@pytest.mark.parametrize("whole_lines", [True, False])
def test_a_half_copied_split_is_refused(name, whole_lines, tmp_path):
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / "run")
    lines = (folder / "split.csv").read_text().splitlines(keepends=True)
    (folder / "split.csv").write_text("".join(lines[:-60])[: None if whole_lines else -3])
    with pytest.raises(UserError, match="half copied"):
        medcas_jax.load(folder).evaluate(RUNS[name][1])


def test_a_run_holds_new_data_to_what_little_it_kept():
    model, records = (
        medcas_jax.load(FORMAT_1 / "counts"),
        pd.read_csv(OTHER_SITE, dtype={"ward": str, "code": str}),
    )
    for changed, name in (
        (records.assign(sodium=2.3 * records["sodium"]), "sodium"),
        (records.assign(ward=records["ward"].str.lstrip("0")), "ward"),
        (records.drop(columns="death_time"), "deaths"),
    ):
        with pytest.raises(UserError, match=f"--allow_changes={name} "):
            model.predict(changed)
