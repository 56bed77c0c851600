"""Serves the rater study on this machine: people read test patients' notes and forecast readmission.

rate_notes --data=notes.csv --out=study        serve until Ctrl-C; the same command resumes
eval_notes --data=notes.csv --ratings=study    compare the answers with the models
"""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from medcas_jax.commands import cli
from medcas_jax.errors import UserError
from notes_baseline.commands import notes_flags


def define_flags(values: flags.FlagValues) -> None:
    notes_flags.define_notes_flags(values)
    flags.DEFINE_string("out", None, "Folder for the answers. Default: one in runs/.", flag_values=values)
    flags.DEFINE_integer("port", 8765, "On 127.0.0.1. 0 picks a free one.", 0, 65535, flag_values=values)


def serve_from_flags(values: flags.FlagValues) -> None:
    if values.out and Path(values.out).expanduser().is_file():
        raise UserError(f"{values.out} is a file. Give --out a folder.")

    from medcas_jax.storage.output import exclusive
    from notes_baseline.api import dataset_of
    from notes_baseline.raters import server
    from notes_baseline.raters.study import RaterStudy, study_cases
    from notes_baseline.splits import split_notes

    options = notes_flags.notes_options(values)
    options.pop("seed", None)
    dataset = dataset_of(options.pop("data", None), options)
    folder = Path(values.out or f"runs/rate_notes-{dataset.fingerprint[:8]}-{values.seed}").expanduser()
    cases = study_cases(folder, dataset.notes.iloc[split_notes(dataset, values.seed).test], values.seed)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with exclusive(folder):
        study = RaterStudy(folder, cases)

        def announce(port: int) -> None:
            print(f"Open http://127.0.0.1:{port}/?token={study.token}")
            print(
                f"Progress, for the study's lead alone: http://127.0.0.1:{port}/lead/?token={study.lead_token}"
            )
            print(f"Each answer is saved in {folder}. Ctrl-C stops; the same command resumes.", flush=True)

        with contextlib.suppress(KeyboardInterrupt):
            app = server.create_app(study, dataset.rules.horizon_days, dataset.simulated)
            server.serve(app, values.port, announce)
    print(f"\n{study.progress()}")
    print(f"To score them, run eval_notes with the same data flags and --seed, and --ratings={folder}")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, serve_from_flags, argv)
