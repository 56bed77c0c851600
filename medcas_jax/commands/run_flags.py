"""The flags of a command that uses a saved run on some data."""

from typing import Any

from absl import flags

import medcas_jax
from medcas_jax.commands import data_flags, device_flags
from medcas_jax.errors import UserError


def define_run_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("run", None, "The folder that train_medcas wrote.", flag_values=values)
    flags.DEFINE_list(
        "allow_changes",
        [],
        "Go on although these inputs are not as they were in training, such as sodium,deaths.",
        flag_values=values,
    )
    data_flags.define_data_flags(values)
    device_flags.define_device_flags(values)


def reading_options(values: flags.FlagValues) -> dict[str, Any]:
    """The data flags that were given, and the changes that are allowed."""
    return data_flags.data_options(values) | (
        {"allow_changes": values.allow_changes} if values.allow_changes else {}
    )


def model_from_flags(values: flags.FlagValues) -> medcas_jax.Model:
    if not values.run:
        raise UserError("Give --run the folder that train_medcas wrote.")
    device_flags.start_jax(values)
    return medcas_jax.load(values.run)
