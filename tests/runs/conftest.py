import pytest

from medcas_jax.simulation.hospital import simulate_hospital


@pytest.fixture(scope="session")
def hospital():
    records = simulate_hospital(300, seed=1)
    return records.assign(code_rank=records.groupby(["patient_id", "visit_id"]).cumcount() + 1)
