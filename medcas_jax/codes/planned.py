"""Planned stays by their codes, and the lists of CMS's hospital-wide readmission measure."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from medcas_jax.errors import UserError
from medcas_jax.tables import reading

_ALWAYS_PLANNED = "dx:45 dx:254 pr:64 pr:105 pr:176"
# The ICD-9 procedures of those three groups, which no built-in map has.
_TRANSPLANTS = r"icd9pcs:(410\d?|556[19]|335\d?|336|3751?|4194|4697|505[19]|528[0-6])"
# Each of our lists, and the tables that make it up: a table, its column, and the prefix of its members.
_CMS_TABLES = {
    "always planned": [
        ("always_planned_ccs_diagnosis_category", "ccs_diagnosis_category", "dx"),
        ("always_planned_ccs_procedure_category", "ccs_procedure_category", "pr"),
    ],
    "potentially planned": [
        ("potentially_planned_ccs_procedure_category", "ccs_procedure_category", "pr"),
        ("potentially_planned_icd_10_pcs", "icd_10_pcs", "icd10pcs"),
    ],
    "acute": [
        ("acute_diagnosis_ccs", "ccs_diagnosis_category", "dx"),
        ("acute_diagnosis_icd_10_cm", "icd_10_cm", "icd10cm"),
    ],
}
_EXCLUSIONS = {"cancer": "cancer", "psychiatric": "psych", "rehabilitation": "rehab"}

CmsLists = Mapping[str, str]
"""A list's name to its groups and codes, with spaces between them."""


class CodedStays(NamedTuple):
    """N stays and their C codes.

    Attributes:
        matrix: (N, C) which codes each has.
        principal: (N,) its first-listed diagnosis, or -1.
        names: (C,) like `icd9cm:4280`.
        ccs: (C,) like `dx:108`.
    """

    matrix: sparse.csr_array
    principal: np.ndarray
    names: np.ndarray
    ccs: np.ndarray

    def codes_in(self, members: str) -> np.ndarray:
        listed = set(members.split())
        return np.array(
            [name in listed or ccs in listed for name, ccs in zip(self.names, self.ccs, strict=True)], bool
        )

    def is_for(self, members: str) -> np.ndarray:
        """Marks the stays whose first-listed diagnosis is in a list."""
        return np.append(self.codes_in(members), False)[self.principal]

    def has_procedure(self, members: str) -> np.ndarray:
        return self.matrix @ (self.codes_in(members) & np.strings.startswith(self.ccs, "pr:"))


def always_planned(stays: CodedStays, members: str = _ALWAYS_PLANNED) -> np.ndarray:
    """Marks the stays for chemotherapy, radiotherapy or rehabilitation, and those with a transplant."""
    transplants = " ".join(name for name in stays.names if re.fullmatch(_TRANSPLANTS, name))
    return stays.is_for(members) | stays.has_procedure(f"{members} {transplants}")


def may_be_planned(stays: CodedStays) -> np.ndarray:
    """Marks the stays with a diagnosis that is always planned, and nothing to say that it came first."""
    return (stays.matrix @ stays.codes_in(_ALWAYS_PLANNED)) & (stays.principal < 0) & ~always_planned(stays)


def planned_by_cms(stays: CodedStays, lists: CmsLists) -> np.ndarray:
    """CMS's planned readmission algorithm."""
    by_procedure = stays.has_procedure(lists["potentially planned"]) & ~stays.is_for(lists["acute"])
    return always_planned(stays, lists["always planned"]) | by_procedure


def excluded_by_cms(stays: CodedStays, lists: CmsLists) -> dict[str, np.ndarray]:
    """By reason, the stays that the measure does not count from. It keeps those for cancer surgery."""
    return {
        "For the medical treatment of cancer": stays.is_for(lists["cancer"])
        & ~stays.has_procedure(lists["surgery"]),
        "For a psychiatric diagnosis": stays.is_for(lists["psychiatric"]),
        "For rehabilitation": stays.is_for(lists["rehabilitation"]),
    }


def read_cms_lists(folder: Path, with_exclusions: bool) -> CmsLists:
    """Reads the tables of the planned readmission algorithm, and if asked those of the measure's exclusions.

    Raises:
        UserError: If one is missing.
    """

    def members(name: str, column: str, prefix: str, where: tuple[str, str] | None = None) -> str:
        path = reading.find_table([folder], name)
        if path is None:
            raise UserError(
                f"{folder} has no table {name}.csv. docs/cohort.md lists what --cms_tables needs."
            )
        table = reading.read_table(path, {"code": column} | ({"kind": where[0]} if where else {}))
        table = table.filter(table.matches("kind", where[1])) if where else table
        codes = table.text("code").drop_nulls().str.replace_all(r"[.'\s]", "").str.to_uppercase()
        return " ".join(f"{prefix}:{code}" for code in codes)

    lists = {name: " ".join(members(*table) for table in tables) for name, tables in _CMS_TABLES.items()}
    if with_exclusions:
        exclusions = ("exclusion_ccs_diagnosis_category", "ccs_diagnosis_category", "dx")
        lists |= {
            name: members(*exclusions, ("exclusion_category", word)) for name, word in _EXCLUSIONS.items()
        }
        by_group = members("specialty_cohort", "ccs", "pr", ("procedure_or_diagnosis", "^proc"))
        lists["surgery"] = f"{by_group} {members('surgery_gynecology_cohort', 'icd_10_pcs', 'icd10pcs')}"
    return lists
