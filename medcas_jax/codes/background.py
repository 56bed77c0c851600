"""What is recorded in many stays and is seldom what a stay is for.

The list of groups is model-labelled. It only chooses which diagnosis is shown, and changes no chance.
"""

import re
from collections.abc import Sequence

import numpy as np

_LASTING = (48, 49, 52, 53, 58, 86, 88, 89, 94, 98, 138, 164, 206, 253)  # Such as plain hypertension.
_CIRCUMSTANCES = (10, 255, 256, 257, 258, 259, 663)  # Screening, history, aftercare and residual codes.
_EXTERNAL_CAUSES = range(2601, 2622)
_GROUPS = frozenset(f"dx:{number}" for number in (*_LASTING, *_CIRCUMSTANCES, *_EXTERNAL_CAUSES))
_HISTORY = re.compile(r"icd9cm:V1|icd10cm:Z8[0-7]")


def is_background(group_names: Sequence[str] | np.ndarray) -> np.ndarray:
    return np.array([name in _GROUPS for name in group_names], bool)


def is_history(code_names: Sequence[str] | np.ndarray) -> np.ndarray:
    """Which codes are for a personal or family history. CCS groups a past cancer with the cancer itself."""
    return np.array([bool(_HISTORY.match(name)) for name in code_names], bool)
