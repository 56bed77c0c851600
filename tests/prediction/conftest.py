import pandas as pd
import pytest

import medcas_jax
from medcas_jax import runtime
from medcas_jax.commands import predict_medcas
from medcas_jax.simulation.hospital import simulate_hospital
from medcas_jax.storage import files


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
    runtime.cache_compilations()
    return medcas_jax.fit(visits_file, epochs=4)


@pytest.fixture(scope="session")
def run_folder(model, tmp_path_factory):
    return model.save(tmp_path_factory.mktemp("runs") / "run")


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
