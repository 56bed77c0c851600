"""Finding codes by the groups and prefixes that a user names."""

import re
from collections.abc import Sequence

import numpy as np

from medcas_jax.codes import systems
from medcas_jax.codes.maps import DIAGNOSES


def codes_matching(
    code_names: np.ndarray, code_group_names: np.ndarray, patterns: Sequence[str]
) -> np.ndarray:
    """Marks the codes that a pattern names.

    A pattern is a group (`dx:108`), the start of a diagnosis code (`428`, `I50.2`), or the start of a code
    in a named system (`icd10pcs:02H`). `icd9cm:E88` and `icd10cm:E88` tell apart what `E88` does not.
    """
    matched = np.isin(np.strings.lower(code_group_names), [pattern.strip().lower() for pattern in patterns])
    for pattern in patterns:
        label, _, start = pattern.strip().rstrip("*").rpartition(":")
        if label.lower() in ("dx", "pr") or not start:
            continue
        for system in systems.systems_named(label) if label else DIAGNOSES:
            if label or "." not in start or systems.has_form(system, start):
                matched |= np.strings.startswith(code_names, f"{system}:{systems.spell(system, start)}")
    return matched


def could_match(code_names: np.ndarray, code_group_names: np.ndarray, pattern: str) -> bool:
    """Whether a pattern names one of these codes, or has the form of a CCS group or an ICD code."""
    is_usual = re.fullmatch(r"(dx|pr):\d+|(icd[-\w]+:)?[a-z]?\d[\w.]*\*?", pattern.strip(), re.IGNORECASE)
    return bool(is_usual or codes_matching(code_names, code_group_names, [pattern]).any())
