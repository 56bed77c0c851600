"""The flags that say where records are, how to read them and which rules apply."""

import dataclasses
import typing
from collections.abc import Sequence
from typing import Any, Literal

from absl import flags

from medcas_jax.records.options import CohortRules, ReadOptions, flag_fields
from medcas_jax.records.protocols import PROTOCOLS


def define_data_flags(values: flags.FlagValues) -> None:
    """Defines where the data is and how to read it."""
    for name, field in flag_fields(ReadOptions).items():
        _define(name, field, values)


def define_rule_flags(values: flags.FlagValues) -> None:
    """Defines the cohort rules, `--preset` and `--split_date`."""
    presets, text = list(PROTOCOLS), "paper: the published model and protocol."
    flags.DEFINE_enum("preset", "default", presets, text, flag_values=values)
    for name, field in flag_fields(CohortRules).items():
        _define(name, field, values)
    flags.DEFINE_string(
        "split_date",
        None,
        "Train on what was known before this date, and test on every discharge from then on.",
        flag_values=values,
    )


def cohort_options(values: flags.FlagValues) -> dict[str, Any]:
    """The data flags that were given, the rules, `--preset` and `--split_date`, as keywords of the API."""
    names = (*flag_fields(CohortRules), "preset", "split_date")
    return data_options(values) | {name: values[name].value for name in names}


def data_options(values: flags.FlagValues) -> dict[str, Any]:
    """The data flags that were given, as JSON values and as arguments of `load_cohort`."""
    options = {name: values[name].value for name in flag_fields(ReadOptions)}
    return {name: value for name, value in options.items() if value not in (None, [])}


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
