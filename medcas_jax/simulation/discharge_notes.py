"""The simulated hospital's discharge notes: a few short sentences, with denials, omissions and mistakes.

Like its events, they follow what a patient has at the time, and never what comes next.
"""

import numpy as np
import pandas as pd
import polars as pl

from medcas_jax.simulation.conditions import CHRONIC, REASONS
from medcas_jax.simulation.events import conditions_by_visit

# How a condition is stated: the opening words, the conditions, and the chance that one is left out.
_STATED = (("Admitted with", REASONS, 0.1), ("History of", CHRONIC, 0.35))
_ASKED_ABOUT = ("chest pain", "syncope", "smoking", "alcohol", "depression", "diabetes")
_ASIDES = ("Lives alone", "Family visited", "Walks unaided", "Eating well", "Sleeping poorly", "No fever")
_MISTAKEN, _DENIED, _ASIDE, _UNWRITTEN = 0.003, 0.25, 0.2, 0.05


def with_notes(records: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Adds `text` to `simulate_hospital`'s records, in the first row of each visit that has ended."""
    rng = np.random.default_rng([seed, 2])
    visits, has = conditions_by_visit(records)

    def by_chance(chance: float | np.ndarray) -> np.ndarray:
        return rng.random(len(visits)) < chance

    said: dict[str, np.ndarray] = {}
    for opening, names, omitted in _STATED:
        said |= {
            f"{opening} {name}": by_chance(np.where(has[name], 1 - omitted, _MISTAKEN)) for name in names
        }
    said |= {f"Denies {name}": by_chance(np.where(has[name], _MISTAKEN, _DENIED)) for name in _ASKED_ABOUT}
    said |= {aside: by_chance(_ASIDE) for aside in _ASIDES}
    sentences = (pl.when(name).then(pl.lit(f"{name}.")) for name in said)
    notes = pl.DataFrame(said).select(
        pl.concat_str(sentences, separator=" ", ignore_nulls=True).replace("", None)
    )
    is_written = visits["discharge_time"].notna().to_numpy() & ~by_chance(_UNWRITTEN)
    return records.assign(text=notes.to_series().to_pandas().set_axis(visits.index)[is_written].astype("str"))
