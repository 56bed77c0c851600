"""Which stays are planned, and which are forecast from."""

import numpy as np
import polars as pl

from medcas_jax.codes import patterns, planned
from medcas_jax.codes.planned import CodedStays
from medcas_jax.errors import UserError
from medcas_jax.privacy import FEWEST_PATIENTS
from medcas_jax.records import details
from medcas_jax.records.flow import Ledger
from medcas_jax.records.options import CohortRules
from medcas_jax.records.schema import Cohort

# So many stays without a planned one mean that the source's words for it were not understood.
_STAYS_WITH_A_PLANNED_ONE = 100
_TYPE, _STATUS, _AGE = pl.col("admission_type"), pl.col("discharge_status"), pl.col("age")
_NO_RANKS = "does not say which diagnosis is listed first. Add a code_rank column, or drop {}."


def with_planned(stays: pl.DataFrame, coded: CodedStays, rules: CohortRules, ledger: Ledger) -> pl.DataFrame:
    """Adds whether each stay is planned `by_type`, `is_acute` for LACE, and `is_passed_over` by the wait."""
    by_type = details.is_planned_type(stays["admission_type"], rules.planned_types)
    is_planned = by_type | pl.Series(planned.always_planned(coded))
    by_cms = pl.Series(planned.planned_by_cms(coded, dict(rules.cms_lists))) if rules.cms_lists else None  # type: ignore[arg-type]
    stays = stays.with_columns(
        by_type=by_type,
        is_acute=~pl.when(_TYPE.is_null()).then(is_planned).otherwise(by_type),
        is_passed_over=(is_planned if by_cms is None else by_cms) & rules.unplanned_only,
    )
    shared = stays.filter("by_type").group_by(_TYPE).agg(pl.col("patient").n_unique())
    names = shared.filter(pl.col("patient") >= FEWEST_PATIENTS)["admission_type"].sort().head(12).to_list()
    types = ", ".join(names + ["rare ones"] * (len(names) < len(shared))) or "none"
    say = ledger.assumptions.append
    by_codes = "a stay for chemotherapy, radiotherapy, rehabilitation or a transplant"
    if stays["admission_type"].count():
        say(f"Admission types taken as planned: {types}. LACE takes every other type as acute.")
    else:
        say(f"The records have no admission types, so LACE takes all but {by_codes} as acute.")
    if rules.unplanned_only:
        which = "CMS's algorithm says which they are" if rules.cms_lists else f"Any {by_codes[2:]} is one"
        say(f"Planned admissions are not readmissions: the wait runs on to the next unplanned one. {which}.")
        ledger.note(
            "changed", "Planned: not counted as a readmission", stays, pl.col("is_passed_over"), "stays"
        )
        unsure = pl.lit(pl.Series(planned.may_be_planned(coded))) & ~pl.col("is_passed_over")
        reason = "Has chemotherapy or the like among diagnoses without ranks: taken as unplanned"
        ledger.note("changed", reason, stays, unsure, "stays")
    return stays


def check_rules_apply(
    name: str, stays: pl.DataFrame, coded: CodedStays, groups: np.ndarray, rules: CohortRules
) -> None:
    """Refuses rules that the records in the file `name` cannot answer."""
    if (rules.min_age is not None or rules.max_age is not None) and not stays["age"].count():
        raise UserError(f"{name} has no ages for --min_age or --max_age. Add an age or birth_time column.")
    for flag in ("index_diagnoses", "principal_diagnoses"):
        for pattern in getattr(rules, flag):
            if not patterns.could_match(coded.names, groups, pattern):
                raise UserError(
                    f"No stay has {pattern}, nor is it a CCS group or the start of an ICD code. "
                    f"Write --{flag} like dx:108,I50,428."
                )
    is_icd = np.strings.startswith(coded.ccs, "dx:")
    num_codes = np.diff(coded.matrix.indptr)
    is_unranked = 2 * np.sum((coded.principal < 0) & (num_codes > 1)) > np.sum(num_codes > 1)
    if rules.principal_diagnoses and is_unranked:
        raise UserError(f"{name} {_NO_RANKS.format('--principal_diagnoses')}")
    if not rules.unplanned_only:
        return
    types = stays["admission_type"].unique().drop_nulls().sort().to_list()
    if (rules.cms_lists or not types) and not is_icd.any():
        needs = "ICD diagnoses" if rules.cms_lists else "admission_type or ICD diagnoses"
        raise UserError(f"{name} has no {needs} to tell planned stays by. Add them, or drop --unplanned.")
    if is_unranked and (rules.cms_lists or (not types and planned.may_be_planned(coded).any())):
        raise UserError(f"{name} {_NO_RANKS.format('--cms_tables' if rules.cms_lists else '--unplanned')}")
    if rules.cms_lists:
        is_ungrouped = np.strings.startswith(coded.ccs, "pr:icd9-")
        if 2 * is_ungrouped.sum() > np.strings.startswith(coded.names, "icd9pcs:").sum():
            raise UserError(f"{name} has ICD-9 procedures, whose groups CMS's algorithm needs. Add --ccs.")
    elif len(stays) >= _STAYS_WITH_A_PLANNED_ONE and not stays["by_type"].any():
        strange = [one for one in types if rules.planned_types or not details.is_plain_type(one)]
        if strange:
            raise UserError(
                f"{name} has no admission_type that reads as planned. It has: {', '.join(strange[:12])}.\n"
                "Name the planned ones with --planned_types, or drop --unplanned."
            )


def choose_rows(
    stays: pl.DataFrame, coded: CodedStays, groups: np.ndarray, rules: CohortRules, ledger: Ledger
) -> pl.DataFrame:
    """Adds `is_row`, for the stays to forecast from. The others stay as history and as readmissions."""
    reasons: dict[str, pl.Expr | np.ndarray] = {}
    if rules.traits.follows_discharges:
        reasons["Ends in death"] = pl.col("ends_in_death")
        reasons["Has no discharge"] = pl.col("discharge_time").is_null()
        reasons["Ends outside every observation period"] = ~pl.col("is_enrolled")
    if rules.min_age is not None or rules.max_age is not None:
        reasons["Age unknown"] = _AGE.is_null()
    if rules.min_age is not None:
        reasons[f"Younger than {rules.min_age:g}"] = _AGE.lt(rules.min_age)
    if rules.max_age is not None:
        reasons[f"Older than {rules.max_age:g}"] = _AGE.floor() > rules.max_age
    if rules.index_diagnoses:
        matched = patterns.codes_matching(coded.names, groups, rules.index_diagnoses)
        reasons["Has none of the index diagnoses"] = ~(coded.matrix @ matched)
    if rules.principal_diagnoses:
        matched = patterns.codes_matching(coded.names, groups, rules.principal_diagnoses)
        reasons["Is not for one of the principal diagnoses"] = ~np.append(matched, False)[coded.principal]
    if rules.measure:
        reasons["Left against advice"] = _STATUS.eq_missing(details.AGAINST_ADVICE)
        reasons["Transferred to another acute hospital"] = _STATUS.eq_missing(details.TRANSFERRED)
        reasons |= planned.excluded_by_cms(coded, dict(rules.cms_lists))  # type: ignore[arg-type]
        ledger.assumptions.append(_measure_sentence(stays, coded, rules))
    stays, is_row = stays.with_columns(is_row=True), pl.col("is_row")
    for reason, mask in reasons.items():
        applies = (mask if isinstance(mask, pl.Expr) else pl.lit(pl.Series(mask))).fill_null(False)
        ledger.note("dropped", f"{reason} (kept as history)", stays, is_row & applies)
        stays = stays.with_columns(is_row & ~applies)
    name = "Live discharges" if rules.traits.follows_discharges else "Visits forecast from"
    ledger.total("kept", name, stays.select("patient", "is_row").filter(is_row))
    return stays


def stays_with(cohort: Cohort, wanted: tuple[str, ...], *, primary: bool = False) -> np.ndarray:
    """Marks the stays with a code that `patterns.codes_matching` finds, or with one as first-listed."""
    matched = patterns.codes_matching(cohort.code_names, cohort.group_names[cohort.code_groups], wanted)
    if primary:
        return np.append(matched, False)[cohort.stays["primary_code"].to_numpy()]
    return cohort.codes @ matched


def _measure_sentence(stays: pl.DataFrame, coded: CodedStays, rules: CohortRules) -> str:
    unapplied = [
        "Medicare enrolment",
        "stays at cancer hospitals",
        "readmissions to hospitals outside these records",
    ]
    if rules.min_age is None:
        unapplied.insert(0, "the age of 65 or over (--min_age=65 applies it)")
    if not np.strings.startswith(coded.ccs, "pr:").any():
        unapplied.insert(0, "planned procedures and cancer surgery, for want of procedure codes")
    if not stays["discharge_status"].count():
        unapplied.insert(0, "leaving against advice and transfers out, for want of a discharge_status")
    return (
        "The outcome follows CMS's hospital-wide measure, except that an unplanned stay after a planned one "
        f"counts. Not applied: {'; '.join(unapplied)}."
    )
