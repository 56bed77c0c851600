"""Serves the rater study on this machine: people read test patients' notes and forecast readmission.

rate_notes --data=notes.csv --out=study        serve until Ctrl-C; the same command resumes
eval_notes --data=notes.csv --ratings=study    compare the answers with the models
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

import notes_baseline
from medcas_jax.commands import cli
from notes_baseline.commands import notes_flags
from notes_baseline.settings import RATING_PORT

if TYPE_CHECKING:
    from notes_baseline.api import RatingPages


def define_flags(values: flags.FlagValues) -> None:
    notes_flags.define_notes_flags(values)
    flags.DEFINE_string("out", None, "Folder for the answers. Default: one in runs/.", flag_values=values)
    flags.DEFINE_integer(
        "port", RATING_PORT, "On 127.0.0.1. 0 picks a free one.", 0, 65535, flag_values=values
    )


def serve_from_flags(values: flags.FlagValues) -> None:
    options = notes_flags.notes_options(values) | cli.given(values, "out", "port")
    result = notes_baseline.rate(announce=_announce, **options)
    print(f"\n{result.summary}")
    print(f"To score them, run eval_notes with the same data flags and --seed, and --ratings={result.folder}")


def _announce(pages: RatingPages) -> None:
    print(f"Open {pages.for_raters}")
    print(f"Progress, for the study's lead alone: {pages.for_lead}")
    print(f"Each answer is saved in {pages.folder}. Ctrl-C stops; the same command resumes.", flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, serve_from_flags, argv)
