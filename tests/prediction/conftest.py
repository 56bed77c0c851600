import functools
from unittest import mock

import pandas as pd
import pytest

import medcas_jax
from medcas_jax.commands import predict_medcas
from medcas_jax.simulation.hospital import simulate_hospital
from medcas_jax.storage import files
from medcas_jax.training import batching


def one_shape():
    """Pads every forecast to the largest shape, since each would be compiled. Other tests cover shapes."""
    round_up = batching._power_above
    return mock.patch.object(batching, "_power_above", lambda size, base: max(64, round_up(size, base)))


@pytest.fixture(autouse=True)
def few_programs():
    with one_shape():
        yield


@pytest.fixture(scope="session")
def visits():
    return simulate_hospital(500, seed=1)


@pytest.fixture(scope="session")
def visits_file(visits, tmp_path_factory):
    path = tmp_path_factory.mktemp("records") / "visits.csv"
    files.write_csv(path, visits)
    return path


@pytest.fixture(scope="session")
def model(visits_file):
    with one_shape():
        return medcas_jax.fit(visits_file, epochs=4)


@pytest.fixture(scope="session")
def run_folder(model, tmp_path_factory):
    with one_shape():
        return model.save(tmp_path_factory.mktemp("runs") / "run")


@pytest.fixture(scope="session")
def baseline(visits_file):
    """For tests of what any model does. MEDCAS would compile a program for each size of data."""
    return medcas_jax.fit(visits_file, model="counts-logistic")


@pytest.fixture(scope="session")
def baseline_folder(baseline, tmp_path_factory):
    return medcas_jax.Model(baseline.run).save(tmp_path_factory.mktemp("runs") / "run")


@pytest.fixture
def predict_baseline(predict, baseline_folder):
    return functools.partial(predict, folder=baseline_folder)


@pytest.fixture
def predict(run_folder, visits_file, tmp_path):
    """Runs `predict_medcas`, and gives back its table or page."""

    def run(*flags, data=visits_file, out="out.csv", folder=run_folder):
        if isinstance(data, pd.DataFrame):
            data.to_csv(tmp_path / "given.csv", index=False)
            data = tmp_path / "given.csv"
        path = tmp_path / out
        assert not predict_medcas.main(
            [f"--run={folder}", f"--data={data}", f"--out={path}", "--overwrite", *flags]
        )
        readers = {".csv": pd.read_csv, ".parquet": pd.read_parquet, ".html": lambda page: page.read_text()}
        return readers[path.suffix](path)

    return run
