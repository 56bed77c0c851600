"""The flags that say where records are, how to read them and which rules apply."""

from typing import TYPE_CHECKING, Any, Literal

from absl import flags

if TYPE_CHECKING:
    from medcas_jax.records.schema import Cohort, CohortRules

_DATA = {
    "data": "The records: a file or glob in the plain format, or the folder of a --dataset.",
    "columns": "Our names to the file's, and its code columns: 'patient_id=MRN,icd10cm=DX_*'.",
    "patients": "A file or glob of deaths and demographics, joined by patient_id.",
    "followup_end": "The last date that the records cover, or last_visit. Default: their latest date.",
    "code_system": "The system of codes that do not name theirs: icd9cm, icd10cm or any other name.",
    "ccs": "A folder of HCUP's CCS tables. ICD-9 procedures need it for their groups.",
    "notes_path": "MIMIC's table of notes, if it is not beside the others.",
    "admission_code": "MEDS: how an admission's code starts. Default: HOSPITAL_ADMISSION.",
    "discharge_code": "MEDS: how a discharge's code starts. Default: HOSPITAL_DISCHARGE.",
}
_CHOICES = {
    "dataset": (["demo", "csv", "mimic", "omop", "meds"], "Layout. Default: csv with --data, else demo."),
    "date_order": (["dmy", "mdy", "ymd"], "The order in dates like 01/02/2020, if they do not show it."),
    "leading_zeros": (["restore", "keep"], "What to do with ICD-9 codes that seem to have lost theirs."),
}
_LISTS = {
    "index_diagnoses": "Forecast only from stays with one of these groups or code prefixes: dx:108,I50.",
    "covariates": "Your own columns to use as inputs. Each must be known at discharge.",
    "planned_types": "The values of admission_type that are planned. Default: elective and the like.",
}


def define_data_flags(values: flags.FlagValues) -> None:
    """Defines where the data is and how to read it."""
    for name, text in _DATA.items():
        flags.DEFINE_string(name, None, text, flag_values=values)
    for name, (choices, text) in _CHOICES.items():
        flags.DEFINE_enum(name, None, choices, text, flag_values=values)
    flags.DEFINE_list(
        "visit_concepts", [], "OMOP: the visit concepts that are admissions.", flag_values=values
    )


def define_rule_flags(values: flags.FlagValues) -> None:
    """Defines the cohort rules, and `--split_date`."""
    flags.DEFINE_float("horizon_days", 365.0, "How far a forecast reaches.", flag_values=values)
    flags.DEFINE_enum(
        "targets", "diagnoses", ["diagnoses", "all"], "Forecast procedure groups too?", flag_values=values
    )
    flags.DEFINE_bool("unplanned", False, "Count only unplanned readmissions.", flag_values=values)
    flags.DEFINE_float("min_age", None, "Forecast only from stays at this age or over.", flag_values=values)
    flags.DEFINE_float("max_age", None, "Forecast only from stays at this age or under.", flag_values=values)
    for name, text in _LISTS.items():
        flags.DEFINE_list(name, [], text, flag_values=values)
    flags.DEFINE_string(
        "split_date",
        None,
        "Test on the patients first admitted from this date on, and train on what was known before it.",
        flag_values=values,
    )


def has_data_flags(values: flags.FlagValues) -> bool:
    """Whether the user named any data."""
    return values.data is not None or values.dataset is not None


def rules_from_flags(
    values: flags.FlagValues, protocol: Literal["default", "paper"] = "default"
) -> "CohortRules":
    from medcas_jax.records.schema import CohortRules

    return CohortRules(
        protocol=protocol,
        horizon_days=values.horizon_days,
        targets=values.targets,
        unplanned_only=values.unplanned,
        min_age=values.min_age,
        max_age=values.max_age,
        index_diagnoses=tuple(values.index_diagnoses),
        covariates=tuple(values.covariates),
        planned_types=tuple(values.planned_types),
    )


def data_options(values: flags.FlagValues) -> dict[str, Any]:
    """The data flags that were given, as JSON values and as arguments of `load_cohort`."""
    options = {name: values[name].value for name in (*_DATA, *_CHOICES, "visit_concepts")}
    return {name: value for name, value in options.items() if value not in (None, [])}


def cohort_from_flags(values: flags.FlagValues, rules: "CohortRules", **load_options: Any) -> "Cohort":
    """Loads the records that the flags name. `load_options` go to `load_cohort`."""
    from medcas_jax.records.loading import load_cohort

    return load_cohort(rules=rules, **(data_options(values) | load_options))
