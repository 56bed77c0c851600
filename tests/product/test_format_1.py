"""Runs that the first release saved, with the forecasts and scores that it gave. Never regenerate them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import medcas_jax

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


def assert_same_forecasts(model, name):
    expected = pd.read_csv(FORMAT_1 / f"{name}.csv", dtype={"patient_id": str, "visit_id": str})
    actual = model.predict(RUNS[name][0], top=2).head(len(expected))
    numbers = [column for column in expected if column.startswith(("p_", "expected"))]
    np.testing.assert_allclose(actual[numbers].astype(float), expected[numbers], rtol=2e-3, atol=1e-5)
    keys = ["patient_id", "visit_id", "group_1"]
    assert actual[keys].to_numpy().tolist() == expected[keys].to_numpy().tolist()


def assert_same_scores(model, name):
    expected = pd.read_csv(FORMAT_1 / f"{name}_scores.csv", index_col="metric")["estimate"]
    actual = model.evaluate(RUNS[name][1])["estimate"]
    pd.testing.assert_series_equal(actual[expected.index], expected, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_to_the_same_forecasts_and_scores(name):
    model = medcas_jax.load(FORMAT_1 / name)
    assert_same_forecasts(model, name)
    assert_same_scores(model, name)
    assert {"train", "validation", "test"} <= set(model.run.split["split"])
