"""Spells codes one way, and tells their system where the source does not."""

import functools
import re
from typing import NamedTuple

from medcas_jax.codes import maps
from medcas_jax.codes.maps import DIAGNOSES, ICD_SYSTEMS

_FORMS = {
    "icd9cm": re.compile(r"\d{3,5}|V\d{2,4}|E\d{3,4}"),
    "icd10cm": re.compile(r"([A-Z]\d|QA)[0-9A-Z]{1,5}"),
    "icd9pcs": re.compile(r"\d{2,4}"),
    "icd10pcs": re.compile(r"[0-9B-DF-HX][0-9A-HJ-NP-Z]{6}"),
}
_LABEL = re.compile(
    r"(?:(?:http.*)?(?:icd|cim|cie|cid))?0?(9|10)?"
    r"((?:cm|who|gm|am|ca|uk|se|cn|tm|fr|es|nl|bmsg)?(?:dx|diag[a-z]*)?)(pcs|proc[a-z]*|pr|px|sg)?"
    r"(?:v?20\d\d)?"
)
_MARKS = re.compile(r"[†‡*+!#]|[.-]+$")  # Daggers, asterisks and their like, and WHO's `.-` for "any".
_PROCEDURES = re.compile(
    r"icd(9|10)pcs|(omop|fhir)_procedure|procedures?|cpt-?4?|hcpcs|opcs-?4?|ops|ccam|achi|cci"
)
_DRUGS_AND_RESULTS = re.compile(
    r"(.*[\W_])?(rx_?norm|rxcui|rx|ndc|atc|cvx|dm\+?d|drugs?|meds?|medications?|loinc|labs?|results?)([\W\d_].*)?"
)


class Fit(NamedTuple):
    """The ICD systems that a code could belong to, and those of them that list it."""

    possible: tuple[str, ...]
    listed: tuple[str, ...]


@functools.lru_cache(maxsize=1024)
def systems_named(label: str) -> tuple[str, ...]:
    """The systems that a label such as `ICD-10-CM`, `icd9` or `snomed` allows. No label allows any ICD.

    WHO's ICD-10 and its national forms share their categories with ICD-10-CM, and go by its name.
    """
    match = _LABEL.fullmatch(re.sub(r"[\W_]", "", label.lower()))
    if not match or (match[2] and not match[1] and not re.match("cm|dx|diag", match[2])):
        return (label.lower().replace(":", "_"),)
    version, diagnosis, procedure = match.groups()
    kind = "pcs" if procedure else "cm" if diagnosis else ""
    return tuple(
        name for name in ICD_SYSTEMS if name.startswith(f"icd{version or ''}") and name.endswith(kind)
    )


@functools.lru_cache(maxsize=1024)
def kind_of(system: str) -> str:
    """`procedure`, `input` for drugs and results, or else `diagnosis`."""
    if _DRUGS_AND_RESULTS.fullmatch(system):
        return "input"
    return "procedure" if _PROCEDURES.fullmatch(system) else "diagnosis"


def spell(system: str, code: str) -> str:
    """An ICD code without dots, spaces, marks or filler. A dot shows the leading zeros that ICD-9 lost."""
    if system not in ICD_SYSTEMS or code in maps.listed_codes(system):
        return code
    code = "".join(code.split()).upper()
    if system == "icd10cm":
        code = _MARKS.sub("", _MARKS.sub("", code)).replace(".", "")
        return code[:3] + code[3:].rstrip("X")
    if system.startswith("icd9") and (match := re.fullmatch(r"(\d+)[.,](\d*)", code)):
        (whole, decimals), width = match.groups(), 3 if system == "icd9cm" else 2
        was_a_float = len(whole) > width and decimals == "0"
        return whole if was_a_float else whole.zfill(width) + decimals
    return code.replace(".", "")


def has_form(system: str, code: str) -> bool:
    """Whether text could be a code of an ICD system. The dot's place counts: `E87.20` is no ICD-9 code."""
    if code in maps.listed_codes(system):
        return True
    stem, dot, _ = code.upper().replace(" ", "").partition(".")
    if dot and stem[:1] == "E" and system in DIAGNOSES and len(stem) != (4 if system == "icd9cm" else 3):
        return False
    return bool(_FORMS[system].fullmatch(spell(system, code))) and not (
        system == "icd9pcs" and dot and len(stem) == 3
    )


def with_zeros_restored(system: str, code: str) -> list[str]:
    """The listed ICD-9 codes that an unlisted one could be, had a spreadsheet dropped its leading zeros."""
    if not (system in ("icd9cm", "icd9pcs") and code.isdigit()) or code in maps.listed_codes(system):
        return []
    return [zeros + code for zeros in ("0", "00", "000") if zeros + code in maps.listed_codes(system)]


def fit(code: str, allowed: tuple[str, ...]) -> Fit:
    """Which of the `allowed` ICD systems a code could belong to."""
    formed = {system: spell(system, code) for system in allowed if has_form(system, code)}
    listed = tuple(system for system, spelled in formed.items() if spelled in maps.listed_codes(system))
    if listed and not (code[0] in "EVev" and len(formed) > 1):
        return Fit(listed, listed)
    # A code in E or V that only ICD-9 lists may as well be one of ICD-10's that is newer than the map.
    related = tuple(
        system
        for system, spelled in formed.items()
        if maps.built_in(system).category(spelled) or with_zeros_restored(system, spelled)
    )
    return Fit(related or tuple(formed), listed)


def is_known(system: str, code: str) -> bool:
    """Whether text has the form of an ICD system, and the system's map has it or its relatives."""
    return has_form(system, code) and bool(maps.built_in(system).category(spell(system, code)))
