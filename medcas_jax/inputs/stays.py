"""What is known of each stay at its discharge, as tables, and what was done with odd cells."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from medcas_jax.inputs.columns import COVARIATE, Category, Input, label
from medcas_jax.records.schema import Cohort

SOURCE_COLUMNS = {
    "age": {"age", "birth_time"},
    "length_of_stay": {"discharge_time", "length_of_stay"},
    "sex": {"sex"},
    "admission_type": {"admission_type"},
    "discharge_status": {"discharge_status"},
}
"""The columns of the plain format that each of our own inputs can come from."""


def stay_table(cohort: Cohort) -> pd.DataFrame:
    """A row a stay: our own inputs, and the user's covariates as they were written."""
    stays = cohort.stays
    numbers = {
        "age": stays["age"].astype(float),
        "length_of_stay": np.log1p(stays["length_days"].astype(float)),
        "visits_so_far": np.log1p(stays["position"].astype(float)),
    }
    words = {name: stays[name] for name in ("sex", "admission_type", "discharge_status") if name in stays}
    own = {f"{COVARIATE}{name}": cells for name, cells in cohort.covariates.items()}
    return pd.DataFrame(numbers | words | own, copy=False)


def named_groups(cohort: Cohort, names: np.ndarray) -> sparse.csr_array:
    """Returns stays by `names`. A group that the cohort lacks is a column of zeros."""
    index = pd.Index(cohort.group_names).get_indexer(pd.Index(names))
    known = np.flatnonzero(index >= 0)
    shape = (len(cohort.group_names), len(names))
    return cohort.groups @ sparse.csr_array((np.ones(len(known), np.float32), (index[known], known)), shape)


def odd_cells(
    inputs: Sequence[Input], cohort: Cohort, count: Callable[[int], str] = "{:,}".format
) -> list[str]:
    """A sentence for each input with values that were not taken as written. `count` words their number."""
    table, sentences = stay_table(cohort)[cohort.stays["is_live"]], []
    for one in (one for one in inputs if one.name in table):
        cells = table[one.name]
        if isinstance(one, Category):
            fate = "rare or new, and pooled" if one.pools else "rare or new, and taken as unknown"
            found = {fate: one.places(cells) == len(one.levels)}
        elif one.name.startswith(COVARIATE):
            numbers = one.read(cells)["number"].to_numpy()
            is_wild = one.scale.is_unbelievable(numbers)
            found = {
                "far from all usual values, and taken as unknown": is_wild,
                "beyond the usual range, and clipped": one.scale.is_outside(numbers) & ~is_wild,
                "not a number, and taken as unknown": cells.notna().to_numpy() & np.isnan(numbers),
            }
        else:
            continue
        if parts := [f"{count(int(mask.sum()))} {fate}" for fate, mask in found.items() if mask.any()]:
            sentences.append(f"Values of {label(one.name)}: {'; '.join(parts)}.")
    return sentences
