"""Real ICD diagnosis codes for invented patients, by CCS category."""

import functools

import numpy as np
import pandas as pd

from medcas_jax.codes import maps


@functools.cache
def categories(system: str) -> pd.Series:
    """Returns each code's CCS category number, indexed by code, for `icd9cm` or `icd10cm`."""
    return pd.Series(maps.built_in(system).categories).astype(int)


def draw_codes(
    code_groups: np.ndarray, weights: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draws one code of each of `groups`.

    Args:
        code_groups: (V,) each code's group, from 0 and ascending.
        weights: (V,) how common each code is within its group.
        groups: (N,) the groups to draw from.
        rng: The source of randomness.

    Returns:
        (N,) positions in the vocabulary.
    """
    cumulative = np.cumsum(weights / np.bincount(code_groups, weights)[code_groups])
    return np.searchsorted(cumulative, groups + rng.uniform(1e-9, 1 - 1e-9, len(groups)))
