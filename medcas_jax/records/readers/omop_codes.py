"""The diagnoses and procedures of OMOP's admissions, from whichever table their vocabulary sends them to."""

import re

import polars as pl

from medcas_jax.codes import systems
from medcas_jax.codes.maps import DIAGNOSES
from medcas_jax.records.flow import Ledger
from medcas_jax.records.readers.export import Export, if_after_discharge, link_by_time
from medcas_jax.records.source import KEYS
from medcas_jax.tables import dates
from medcas_jax.tables.reading import Keep
from medcas_jax.tables.table import Table, matches, per_value

# Each domain's table, and its column of dates.
_DOMAINS = {
    "condition": ("condition_occurrence", "condition_start_date"),
    "procedure": ("procedure_occurrence", "procedure_date"),
    "measurement": ("measurement", "measurement_date"),
    "observation": ("observation", "observation_date"),
}
# Type concepts of claims and billing records, and their forerunners in older vocabularies.
_BILLED = (
    r"^(32810|32821|3284[4-6]|3285[2-59]|3286[01]|3287[1-3]"
    r"|32019|380001(8[3-9]|9\d)|380002([01]\d|[56]\d)|4478662[7-9])$"
)
_PRIMARY = r"^(3290[23]|4478662[78]|380001(83|84|99)|38000200)$"
# Outside the conditions, five digits are a test's own number or CPT far more often than ICD-9. Those that
# do land there are metastases and abnormal findings.
_MAYBE_DIAGNOSIS = r"^([a-z]\d\w|\d{3}\.\d|(19[6-9]|79\d)\d{1,2}$)"
_IS_BILLED = pl.col("is_billed")


def read(export: Export, spans: pl.DataFrame, date_order: str | None, ledger: Ledger) -> list[Table]:
    """The codes of the visits in `spans`: billed ones where a visit has any, and else those charted."""
    admitted = spans["visit_id"].implode()
    of_admissions = {"visit_id": lambda ids: ids.is_null() | ids.is_in(admitted)}
    conditions = _read_domain(export, "condition", spans, of_admissions, date_order)
    if not conditions["visit_id"].count():
        ledger.assumptions.append("No condition belongs to an admission, so there are no diagnoses.")
    billed_visits = conditions.frame.filter(_IS_BILLED)["visit_id"].unique()
    conditions = _billed(conditions, billed_visits, "diagnosis", ledger)
    found = [_as_codes(conditions, "condition", ledger)]
    for domain in ("procedure", "measurement", "observation"):
        if not export.find(_DOMAINS[domain][0]):
            continue
        keep = of_admissions if domain == "procedure" else {"code": is_diagnosis}
        table = _read_domain(export, domain, spans, keep, date_order)
        is_coded = is_diagnosis(table["code"])
        diagnoses = table.filter(is_coded & table["visit_id"].is_in(admitted).fill_null(False))
        found.append(
            _billed(diagnoses, billed_visits, "diagnosis", ledger).assign(code_system=pl.lit("icddx"))
        )
        if domain == "procedure":
            table = table.filter(~is_coded)
            table = _billed(table, table.frame.filter(_IS_BILLED)["visit_id"].unique(), domain, ledger)
            found.append(_as_codes(table, domain, ledger))
    return [table.select(*KEYS, "code", "code_system", "code_rank", "code_time") for table in found]


def _read_domain(
    export: Export, domain: str, spans: pl.DataFrame, keep: Keep, date_order: str | None
) -> Table:
    name, date = _DOMAINS[domain]
    optional = {
        "visit_id": "visit_occurrence_id",
        "code": f"{domain}_source_value",
        "type_id": f"{domain}_type_concept_id",
        "status_id": "condition_status_concept_id",
        "time": date,
    }
    required = {"patient_id": "person_id", "concept_id": f"{domain}_concept_id"}
    if "visit_id" in keep:
        required["visit_id"] = optional.pop("visit_id")
    table = export.read(name, required, optional, keep)
    times = dates.read_times(table, ["time"], date_order)["time"]
    table = link_by_time(table.assign(visit_id=table["visit_id"]), times, spans)
    is_primary = table.matches("status_id", _PRIMARY) | table.matches("type_id", _PRIMARY)
    return table.assign(
        code=per_value(
            table["code"], lambda text: text.str.replace(r"(?i)^icd[-\w]*[:/|]+\s*", "").cast(pl.Categorical)
        ),
        is_billed=table.matches("type_id", _BILLED),
        code_rank=pl.when(is_primary).then(pl.lit(1, pl.Int8)),
        code_time=if_after_discharge(table, times, spans),
    ).select(*KEYS, "code", "concept_id", "is_billed", "code_rank", "code_time")


def is_diagnosis(values: pl.Series) -> pl.Series:
    """Whether source values outside the conditions are ICD diagnoses. Without a dot, one must be listed."""

    def fits(text: str) -> bool:
        text = re.sub(r"(?i)^icd[-\w]*[:/|]+\s*", "", text)
        if not re.match(_MAYBE_DIAGNOSIS, text, re.IGNORECASE):
            return False
        if "." in text:
            return any(systems.is_known(system, text) for system in DIAGNOSES)
        return len(text) > 3 and bool(systems.fit(text, DIAGNOSES).listed)

    return per_value(values, lambda texts: pl.Series(map(fits, texts), dtype=pl.Boolean)).fill_null(False)


def _billed(table: Table, billed_visits: pl.Series, what: str, ledger: Ledger) -> Table:
    is_charted = ~table["is_billed"] & table["visit_id"].is_in(billed_visits.implode()).fill_null(False)
    ledger.count("dropped", f"Charted {what} of a visit that has billed ones", int(is_charted.sum()), "codes")
    return table.filter(~is_charted) if is_charted.any() else table


def _as_codes(table: Table, domain: str, ledger: Ledger) -> Table:
    """Source values where most are ICD, and else concept ids. Billed and charted rows are judged apart."""
    label, allowed = ("icddx", DIAGNOSES) if domain == "condition" else ("icdpcs", ("icd9pcs", "icd10pcs"))

    def evidence(text: str) -> int:
        found = systems.fit(text, allowed)
        return bool(found.possible) + bool(
            found.listed or (found.possible and systems.is_known("icd10cm", text))
        )

    grade = per_value(table["code"], lambda texts: pl.Series(map(evidence, texts), dtype=pl.Int8))
    is_icd = (grade > 0).fill_null(False)
    for rows in (table["is_billed"], ~table["is_billed"]):
        # A site's own numbers can look like ICD-9 by chance.
        grades = grade.filter(rows)
        if 2 * (grades == 2).sum() <= (grades.count() if domain == "condition" else (grades > 0).sum()):
            is_icd &= ~rows
    if domain == "condition" and 2 * is_icd.sum() < len(table):
        ledger.assumptions.append(
            "Most conditions' source values are not ICD codes, so each concept id is a group."
        )
    concept = pl.when(~matches(table["concept_id"], "^0$")).then("concept_id")
    system = (
        pl.when(is_icd)
        .then(pl.lit(label, pl.Categorical))
        .otherwise(pl.lit(f"omop_{domain}", pl.Categorical))
    )
    table = table.assign(code=pl.when(is_icd).then("code").otherwise(concept), code_system=system)
    ledger.count(
        "dropped", f"A {domain} with neither an ICD code nor a concept", table["code"].null_count(), "codes"
    )
    return table
