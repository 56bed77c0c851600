"""What a MEDCAS run has learned of codes, visits and patients, as vectors."""

import numpy as np
import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.methods.neural.network_method import NetworkMethod
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.run import Run

_CODE_TABLE = "visit_table"


def of_codes(run: Run) -> pd.DataFrame:
    _network(run)
    names = run.vocabulary.code_names[: run.vocabulary.num_codes]
    return pd.DataFrame(run.params[_CODE_TABLE][: len(names)], pd.Index(names, name="code"))


def of_visits(run: Run, cohort: Cohort) -> pd.DataFrame:
    index = pd.MultiIndex.from_frame(cohort.stays[["patient_id", "visit_id"]])
    return pd.DataFrame(_internal(run, cohort, np.arange(len(index)), "visit"), index)


def of_patients(run: Run, cohort: Cohort) -> pd.DataFrame:
    last = cohort.stays["patient_id"].drop_duplicates(keep="last")
    return pd.DataFrame(_internal(run, cohort, last.index.to_numpy(), "patient"), pd.Index(last))


def _internal(run: Run, cohort: Cohort, rows: np.ndarray, name: str) -> np.ndarray:
    return _network(run).outputs(run.params, run.vocabulary, cohort, rows, (name,)).internals[name]


def _network(run: Run) -> NetworkMethod:
    if not isinstance(run.method, NetworkMethod) or _CODE_TABLE not in run.params:
        raise UserError(f"This run of {run.name} has no embeddings. MEDCAS and its ablations do.")
    return run.method
