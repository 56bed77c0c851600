"""Which text a run may keep: what is published, and what so many patients share that it is nobody's own."""

import re

import numpy as np
import pandas as pd
from scipy import sparse

from medcas_jax.codes import maps
from medcas_jax.privacy import FEWEST_PATIENTS
from medcas_jax.records.schema import Cohort

# No list of these systems comes with medcas, so their codes are told by their form.
_PUBLISHED_CODE = re.compile(
    r"omop_[a-z]+:1?\d{1,9}"  # A site's own concepts start at two billion.
    r"|snomed[\w -]*:\d{6,18}|loinc:\d{1,6}-\d|rxnorm:\d{1,8}|ndc:[\d-]{10,13}"
    r"|(cpt4?|hcpcs):([A-Z\d]\d{4}|\d{4}[A-Z])|atc:[A-Z]\d\d([A-Z]{1,2}(\d\d)?)?|(ms|apr)?[_-]?drg:\d{1,3}"
)
# A CCS category, or the ICD category of a code that has none.
_PUBLISHED_GROUP = re.compile(r"(dx|pr):(\d{1,4}|[A-Z]\d[A-Z\d]|icd(9|10)-[A-Z\d]?\d[A-Z\d]{0,2})")


def is_published(name: str) -> bool:
    """Whether a code such as `icd9cm:4280`, or a group such as `dx:108`, is of a public system."""
    system, _, code = name.partition(":")
    if system in maps.ICD_SYSTEMS:
        return code in maps.listed_codes(system)
    return bool(_PUBLISHED_GROUP.fullmatch(name) or _PUBLISHED_CODE.fullmatch(name))


def patients_with(words: pd.Series, patient: np.ndarray) -> pd.Series:
    """How many patients have each word."""
    return pd.Series(patient).groupby(words.array, observed=True).nunique()


def shareable_codes(cohort: Cohort, stays: np.ndarray) -> np.ndarray:
    """For each of the cohort's codes, whether a run that learns from these stays may name it."""
    return _shareable(cohort.code_names, cohort.codes[stays], cohort.stays["patient"].to_numpy()[stays])


def shareable_groups(cohort: Cohort, stays: np.ndarray) -> np.ndarray:
    """The same for each of its groups."""
    return _shareable(cohort.group_names, cohort.groups[stays], cohort.stays["patient"].to_numpy()[stays])


def shareable_custom_groups(cohort: Cohort) -> dict[str, tuple[str, str]]:
    """What a run may keep of the user's grouping: the pairs whose code and group may both be named."""
    stays = np.arange(len(cohort.stays))
    codes = set(cohort.code_names[shareable_codes(cohort, stays)])
    groups = set(cohort.group_names[shareable_groups(cohort, stays)])
    present = set(cohort.code_names)
    return {
        code: (group, label)
        for code, (group, label) in cohort.custom_groups.items()
        # Only HCUP's tables give a group a label of its own, and their codes are published too.
        if (code in codes or is_published(code) or (label != group and code not in present))
        and (group in groups or is_published(group))
    }


def _shareable(names: np.ndarray, matrix: sparse.csr_array, patient: np.ndarray) -> np.ndarray:
    owners = sparse.csr_array((np.ones(len(patient), bool), (patient, np.arange(len(patient)))))
    allowed = np.bincount((owners @ matrix).indices, minlength=len(names)) >= FEWEST_PATIENTS
    allowed[~allowed] = [is_published(name) for name in names[~allowed]]
    return allowed
