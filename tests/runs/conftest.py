import pytest

from medcas_jax.simulation.hospital import simulate_hospital


@pytest.fixture(scope="session")
def hospital():
    return simulate_hospital(300, seed=1)
