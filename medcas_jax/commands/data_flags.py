"""The flags that say where records are, how to read them and which rules apply."""

import dataclasses
import typing
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from absl import flags

from medcas_jax.records.options import CohortRules, ReadOptions, flag_fields

if TYPE_CHECKING:
    from medcas_jax.records.schema import Cohort


def define_data_flags(values: flags.FlagValues) -> None:
    """Defines where the data is and how to read it."""
    for name, field in flag_fields(ReadOptions).items():
        _define(name, field, values)


def define_rule_flags(values: flags.FlagValues) -> None:
    """Defines the cohort rules, and `--split_date`."""
    for name, field in flag_fields(CohortRules).items():
        _define(name, field, values)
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
) -> CohortRules:
    given: dict[str, Any] = {
        field.name: values[name].value for name, field in flag_fields(CohortRules).items()
    }
    return CohortRules(protocol, **given)


def data_options(values: flags.FlagValues) -> dict[str, Any]:
    """The data flags that were given, as JSON values and as arguments of `load_cohort`."""
    options = {name: values[name].value for name in flag_fields(ReadOptions)}
    return {name: value for name, value in options.items() if value not in (None, [])}


def cohort_from_flags(values: flags.FlagValues, rules: CohortRules, **load_options: Any) -> "Cohort":
    """Loads the records that the flags name. `load_options` go to `load_cohort`."""
    from medcas_jax.records.loading import load_cohort

    return load_cohort(rules=rules, **(data_options(values) | load_options))


def _define(name: str, field: dataclasses.Field, values: flags.FlagValues) -> None:
    """Defines a flag of the field's type."""
    kinds, text = (field.type, *typing.get_args(field.type)), field.metadata["help"]
    default: Any = field.default
    if literals := [kind for kind in kinds if typing.get_origin(kind) is Literal]:
        flags.DEFINE_enum(name, default, typing.get_args(literals[0]), text, flag_values=values)
    elif typing.get_origin(field.type) in (tuple, Sequence):
        flags.DEFINE_list(name, [], text, flag_values=values)
    elif bool in kinds:
        flags.DEFINE_bool(name, default, text, flag_values=values)
    else:
        (flags.DEFINE_float if float in kinds else flags.DEFINE_string)(
            name, default, text, flag_values=values
        )
