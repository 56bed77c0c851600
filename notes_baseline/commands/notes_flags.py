"""The flags that say which notes a command reads, and how and where models are tuned."""

from typing import Any

from absl import flags

from medcas_jax.commands import cli, data_flags
from notes_baseline.settings import DEMO_FOLDS, SearchSettings

SEARCH_FLAGS = ("preset", "folds", "topics", "min_df", "jobs", "dask")


def define_notes_flags(values: flags.FlagValues, *, seed: bool = True) -> None:
    data_flags.define_data_flags(values)
    flags.DEFINE_list("service", [], "Study only the stays on one of these services.", flag_values=values)
    flags.DEFINE_list(
        "index_diagnoses",
        [],
        "Study only the stays with one of these groups or code prefixes: dx:657,F20.",
        flag_values=values,
    )
    flags.DEFINE_float(
        "horizon_days", 180, "A readmission counts within this many days.", 1, 36_500, flag_values=values
    )
    if seed:
        flags.DEFINE_integer("seed", 0, "Of the split and of every fit.", 0, 2**31 - 10, flag_values=values)
        text = "Test on new patients' notes from this date on, and train on the outcomes known before it."
        flags.DEFINE_string("split_date", None, text, flag_values=values)


def define_search_flags(values: flags.FlagValues) -> None:
    usual = SearchSettings()
    flags.DEFINE_enum(
        "preset",
        None,
        ["paper"],
        "The paper's stop list. In eval_notes also its 100 repeats, topic sweep and intervals.",
        flag_values=values,
    )
    numbers = {
        "folds": (
            None,
            f"Cross-validation folds. Default: {usual.folds}, or {DEMO_FOLDS} with no data flags.",
            2,
            100,
        ),
        "topics": (None, f"How many LDA topics. Default: {usual.topics}.", 2, 500),
        "min_df": (usual.min_df, "The fewest training notes that a word must be in.", 1, None),
        "jobs": (None, "How many processes. Default: one a core.", 1, None),
    }
    for name, (default, text, least, most) in numbers.items():
        flags.DEFINE_integer(name, default, text, least, most, flag_values=values)
    flags.DEFINE_string(
        "dask", None, "Fit on the Dask cluster at this address, such as tcp://HOST:8786.", flag_values=values
    )


def notes_options(values: flags.FlagValues) -> dict[str, Any]:
    """The flags of `define_notes_flags` that were given, as keywords of the API."""
    names = [
        name
        for name in ("service", "index_diagnoses", "horizon_days", "seed", "split_date")
        if name in values
    ]
    return data_flags.data_options(values) | cli.given(values, *names)
