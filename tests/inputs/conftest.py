import numpy as np
import pytest

import medcas_jax
from medcas_jax.simulation.hospital import simulate_hospital

RULES = medcas_jax.CohortRules(covariates=("sodium", "crp", "ward"))


def site(patients, seed):
    records = simulate_hospital(patients, seed=seed)
    stay, rng = records.groupby(["patient_id", "visit_id"]).ngroup(), np.random.default_rng(seed)
    size = stay.max() + 1
    return records.assign(
        sodium=rng.normal(138, 4, size).round()[stay],
        crp=rng.lognormal(3, 1.1, size).round(1)[stay],
        ward=rng.choice(["03", "07", "ICU"], size)[stay],
    )


@pytest.fixture(scope="package")
def own():
    return site(300, 0)


@pytest.fixture(scope="package")
def other():
    return site(200, 1).assign(patient_id=lambda rows: "N" + rows["patient_id"])


@pytest.fixture(scope="package")
def fit():
    """Fits the quickest method that reads every input."""
    return lambda records, model="counts-logistic", rules=RULES: medcas_jax.fit(
        records, model=model, rules=rules
    )


@pytest.fixture(scope="package")
def model(own, fit):
    return fit(own)
