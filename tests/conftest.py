import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from medcas_jax import runtime

# Each core has a test process, so more threads would only spin. NumPy reads this when it is first imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# The tests' own programs run once on a few rows. The product's set their own level.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
gc.set_threshold(50_000)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every command that is started compiles the source again.
sys.dont_write_bytecode = False

settings.register_profile("seeded", deadline=None, derandomize=True, max_examples=30, database=None)
settings.load_profile("seeded")

SHARED = Path(os.environ.get("MEDCAS_SHARED", Path(__file__).resolve().parents[2] / "shared"))
# A slow file that began last would run alone while the other workers wait.
SLOWEST = (
    "product/test_docs.py",
    "methods/test_contract.py",
    "training/test_processes.py",
    "comparison/test_command.py",
    "raters/test_browser.py",
)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.path.as_posix().endswith(SLOWEST))


@pytest.fixture(scope="session")
def shared():
    """Finds a path of outside data, such as `data/mimic4-demo`, and skips the test where it is absent."""

    def find(relative):
        if not (SHARED / relative).exists():
            pytest.skip(f"outside data {relative} is absent; set MEDCAS_SHARED to the folder that holds it")
        return SHARED / relative

    return find


@pytest.fixture(scope="session", autouse=True)
def fast_process():
    """Tests share the commands' cache of compiled programs, since compiling is most of their time."""
    runtime.cache_compilations()
