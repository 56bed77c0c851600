"""From codes to the groups that are forecast."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from medcas_jax.codes import maps, systems
from medcas_jax.codes.maps import ICD_SYSTEMS, CodeMap


class Grouping(NamedTuple):
    """The fields of `Cohort` that say how codes fall into groups."""

    code_groups: np.ndarray
    group_names: np.ndarray
    group_labels: np.ndarray
    is_target: np.ndarray
    custom_groups: Mapping[str, tuple[str, str]]
    unlisted_codes: tuple[int, ...]


def incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """A Boolean matrix that is true at these places, with sorted indices and no repeats."""
    places = (rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False))
    return sparse.csr_array((np.ones(len(rows), bool), places), shape=shape)


def regroup(matrix: sparse.csr_array, column_groups: np.ndarray, size: int) -> sparse.csr_array:
    """Joins the columns of a Boolean matrix into `size` groups."""
    indices = column_groups.astype(matrix.indices.dtype)[matrix.indices]
    grouped = sparse.csr_array((matrix.data.copy(), indices, matrix.indptr.copy()), (matrix.shape[0], size))
    grouped.sum_duplicates()
    return grouped


def group_codes(
    names: Sequence[str],
    own_groups: Mapping[str, str],
    saved: Mapping[str, Sequence[str]],
    ccs: Mapping[str, CodeMap],
    targets: str,
) -> Grouping:
    """Groups codes: as a saved run did, or as the user's column says, or by CCS, or each alone."""
    custom = {name: (group, group) for name, group in own_groups.items()}
    for system, given in ccs.items():
        usual = maps.built_in(system).categories
        changed = (code for code, category in given.categories.items() if usual.get(code) != category)
        custom = {f"{system}:{code}": given.group(code) for code in changed} | custom
    forecast_kinds = ("diagnosis", "procedure") if targets == "all" else ("diagnosis",)
    found, unlisted = [], []
    for place, name in enumerate(names):
        system, _, code = name.partition(":")
        if name in saved or name in custom:
            group, label = saved.get(name) or custom[name]
        elif system not in ICD_SYSTEMS:
            group, label = name, name
        else:
            code_map = ccs.get(system) or maps.built_in(system)
            group, label = code_map.group(code)
            if code_map.categories and code not in code_map.categories:
                unlisted.append(place)
                if system in ccs:
                    custom[name] = (group, label)
        found.append((group, label, systems.kind_of(system) in forecast_kinds))
    labels = {group: label for group, label, _ in found}
    forecast = {group for group, _, is_target in found if is_target}
    number = {group: place for place, group in enumerate(sorted(labels))}
    return Grouping(
        np.array([number[group] for group, _, _ in found], np.int32),
        np.array(list(number), str),
        np.array([labels[group] for group in number], str),
        np.array([group in forecast for group in number], bool),
        custom | {name: (group, label) for name, (group, label) in saved.items()},
        tuple(unlisted),
    )


def ccs_groups(names: Sequence[str], groups: Sequence[str]) -> np.ndarray:
    """Each code's CCS group, where `groups` has the user's own in its place too. Empty if it is not ICD."""

    def ccs_group(name: str, group: str) -> str:
        system, _, code = name.partition(":")
        if group.startswith(("dx:", "pr:")):
            return group
        return maps.built_in(system).group(code)[0] if system in ICD_SYSTEMS else ""

    return np.array(list(map(ccs_group, names, groups, strict=True)), str)
