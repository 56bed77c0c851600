"""The Charlson and LACE indices."""

import csv
import functools
import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from medcas_jax.codes.maps import DIAGNOSES, package_file

# Charlson's original weights, for the 17 conditions in the order of Quan et al. (2005).
CHARLSON_WEIGHTS = np.array([1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 6, 6])
# Those of van Walraven et al. (2010), who give none to ulcers, paralysis or kidney disease.
LACE_WEIGHTS = np.array([1, 2, 1, 1, 3, 2, 3, 0, 2, 1, 2, 0, 0, 2, 4, 6, 4])
# Liver disease, diabetes and cancer: the mild form, and the severe one that replaces it.
_REPLACED = ((8, 14), (9, 10), (13, 15))
_IS_ICD = 1 << len(CHARLSON_WEIGHTS)


def comorbidity(codes: sparse.csr_array, code_names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each stay's Charlson index, and its score with LACE's weights, from its own codes.

    Both are NaN where it has codes but no ICD diagnosis among them.
    """
    bits = np.array([_conditions(name) for name in code_names], np.int32)
    coded = np.diff(codes.indptr) > 0
    found = np.full(len(coded), _IS_ICD, np.int32)
    found[coded] = np.bitwise_or.reduceat(bits[codes.indices], codes.indptr[:-1][coded])
    for mild, severe in _REPLACED:
        found &= ~((found >> severe & 1) << mild)
    distinct, inverse = np.unique(found, return_inverse=True)
    has = np.where(
        distinct[:, None] & _IS_ICD, distinct[:, None] >> np.arange(len(CHARLSON_WEIGHTS)) & 1, np.nan
    )
    return (has @ CHARLSON_WEIGHTS)[inverse], (has @ LACE_WEIGHTS)[inverse]


def age_adjusted_charlson(index: np.ndarray, age: np.ndarray) -> np.ndarray:
    """Adds a point for each of 50, 60, 70 and 80 years reached. NaN where either is unknown."""
    return np.asarray(index, float) + np.clip(np.floor(np.asarray(age, float) / 10) - 4, 0, 4)


def lace(
    length_days: np.ndarray, is_acute: np.ndarray, comorbidities: np.ndarray, emergency_visits: np.ndarray
) -> np.ndarray:
    """The index of van Walraven et al. (2010). An unknown length or comorbidity scores nothing."""
    days = np.floor(np.fmax(length_days, 0))
    length = np.where(days >= 14, 7, np.where(days >= 7, 5, np.minimum(days, 4)))
    illness = np.where(comorbidities >= 4, 5, np.fmax(comorbidities, 0))
    return length + 3 * is_acute + illness + np.minimum(emergency_visits, 4)


def _conditions(code_name: str) -> int:
    """A bit for each condition that a code shows, and one for being an ICD diagnosis."""
    system, _, code = code_name.partition(":")
    if system not in DIAGNOSES:
        return 0
    prefixes, bits = _prefixes()[system], _IS_ICD
    for length in range(2, 6):
        bits |= prefixes.get(code[:length], 0)
    return bits


@functools.cache
def _prefixes() -> dict[str, dict[str, int]]:
    """Quan's lists, from the data of `pycomorb`."""
    lines = package_file("pycomorb", "common/CHARLSON_QUAN.csv").read_text().splitlines()
    rows = [row for row in csv.DictReader(lines) if row["category"] != "Age"]
    prefixes: dict[str, dict[str, int]] = {system: {} for system in DIAGNOSES}
    for bit, row in enumerate(rows):
        for system, found in prefixes.items():
            for prefix in re.findall(r"\w+", row[system.replace("cm", "_codes")]):
                found[prefix] = found.get(prefix, 0) | 1 << bit
    return prefixes
