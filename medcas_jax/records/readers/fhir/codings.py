"""Of the several codings of a concept, the one to read, and the name of its system."""

import functools
import re
from typing import NamedTuple

from medcas_jax.records.readers.fhir.resources import Concept

_OID = r"2\.16\.840\.1\.113883\.6\."
# In order of preference. FHIR gives ICD-9-CM's diagnoses and procedures one address.
_SYSTEMS = {
    "icd10": rf"icd-?10|{_OID}(3|4|90)$",
    "icd9": rf"icd-?9|{_OID}(2|42|103|104)$",
    "loinc": rf"loinc\.org|{_OID}1$",
    "rxnorm": rf"rxnorm|{_OID}88$",
    "atc": r"whocc\.no/atc",
    "snomed": rf"snomed\.info|{_OID}96$",
    "cpt": rf"ama-assn\.org/go/cpt|{_OID}12$",
    "hcpcs": r"hcpcs",
    "ndc": rf"\bndc$|{_OID}69$",
    "lab": r"mimic-d-labitems$",
}
_RANKS = {name: place for place, name in enumerate(_SYSTEMS)}


class Code(NamedTuple):
    system: str
    code: str
    label: str


@functools.lru_cache(maxsize=1 << 16)
def codes_of(concept: Concept) -> tuple[Code, ...]:
    """Its codes in the best known of its systems. One concept may take two of ICD's."""
    found = [
        Code(_system(one.system), one.code.strip(), one.display or concept.text)
        for one in concept.coding
        if one.code.strip() and not re.search("NullFlavor|data-absent-reason", one.system)
    ]
    found.sort(key=lambda one: (_RANKS.get(one.system, len(_RANKS)), one.system))
    return tuple(one for one in found if one.system == found[0].system)


@functools.lru_cache(maxsize=1024)
def _system(address: str) -> str:
    """Our name for a system, or else the last part of its address."""
    known = (name for name, pattern in _SYSTEMS.items() if re.search(pattern, address, re.IGNORECASE))
    return next(known, None) or re.split("[/:]", address.rstrip("/"))[-1].lower() or "local"
