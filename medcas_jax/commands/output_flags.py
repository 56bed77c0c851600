"""Checks `--out` against what a command reads and what is already there, before any work is done."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from medcas_jax.commands import data_flags
from medcas_jax.records.locations import input_paths

if TYPE_CHECKING:
    from medcas_jax.output import Destination


def destination(values: flags.FlagValues, names: Sequence[str], inputs: Sequence[Path] = ()) -> "Destination":
    """Returns the folder of `--out`, if `names` may be written there. No flag names these `inputs`."""
    from medcas_jax import output

    chosen = output.Destination(values.out, names, [*_inputs(values), *inputs], values.overwrite)
    output.check(chosen)
    return chosen


def require_free(values: flags.FlagValues, path: Path) -> None:
    """Refuses to write a single file over anything but an earlier one of ours, with `--overwrite`."""
    from medcas_jax import ownership

    ownership.require_free_file(path, _inputs(values), values.overwrite)


def _inputs(values: flags.FlagValues) -> list[Path]:
    from medcas_jax import output

    paths = input_paths(data_flags.data_options(values))
    if "run" in values and values.run:
        paths += [Path(values.run, name).expanduser() for name in (*output.RUN, *output.NOTES_RUN)]
    if "ratings" in values and values.ratings:
        paths.append(Path(values.ratings).expanduser())
    return [path for path in paths if path.exists()]
