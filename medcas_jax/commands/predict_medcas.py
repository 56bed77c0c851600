"""Forecasts when each living patient will be back and with what, from the last discharge, with reasons.

predict_medcas --run=runs/first --data=visits.csv --out=forecasts.csv
predict_medcas --run=runs/first --data=visits.csv --as_of=2024-06-30 --out=calls.csv
predict_medcas --run=runs/first --data=visits.csv --patient=P000042 --out=patient.html
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from medcas_jax import cli
from medcas_jax.commands import device_flags, output_flags, run_flags
from medcas_jax.errors import UserError

if TYPE_CHECKING:
    from medcas_jax.prediction.reading import Choice, Records
    from medcas_jax.runs import Run

_log = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "out",
        None,
        "FILE.csv; FILE.html for the page of a --patient; or FILE.parquet for MEDS's prediction schema, with "
        "every discharge whose outcome is known.",
        flag_values=values,
    )
    flags.DEFINE_bool("overwrite", False, "Replace an earlier result in --out.", flag_values=values)
    flags.DEFINE_integer("top", 10, "How many of the next visit's groups to give.", 0, flag_values=values)
    flags.DEFINE_bool("all_visits", False, "Forecast from every live discharge.", flag_values=values)
    flags.DEFINE_string(
        "as_of",
        None,
        "Use only what was known on this date, and write a ranked call list with the risks from then on. "
        "The readmissions expected in each coming week go to FILE_weeks.csv.",
        flag_values=values,
    )
    flags.DEFINE_string("patient", None, "Only the patient with this id.", flag_values=values)
    flags.DEFINE_string(
        "reasons",
        "auto",
        "How many of the riskiest forecasts get the codes that moved them: a count, all, or auto for as many "
        "as a few seconds allow.",
        flag_values=values,
    )
    flags.DEFINE_float("meds_days", 30.0, "The days of the risk in a MEDS file.", 1, flag_values=values)
    run_flags.define_run_flags(values)


def predict_from_flags(values: flags.FlagValues) -> None:
    run_flags.run_folder(values)
    path = _out_path(values)
    is_writer = device_flags.start_jax(values)
    from medcas_jax import ownership, runs
    from medcas_jax.prediction import reading
    from medcas_jax.training import devices

    devices.from_first_process(lambda: _require_free(values, path))
    run = runs.load_run(values.run)
    records = reading.read_records(run, as_of=values.as_of, **run_flags.reading_options(values))
    asked = [values[name].value for name in ("all_visits", "as_of", "patient", "reasons", "meds_days")]
    devices.require_agreement(
        [run.name, run.seed, run.origin, records.cohort.fingerprint, path.suffix, asked]
    )
    # Labels of last discharges alone would all say that nobody came back.
    choice = reading.choose(records, values.all_visits or path.suffix.lower() == ".parquet", values.patient)
    if is_writer:
        for sentence in reading.input_notes(run, records.cohort):
            _log.warning(sentence)
    write = {".csv": _write_table, ".html": _write_page, ".parquet": _write_meds}[path.suffix.lower()]
    lines = write(values, run, records, choice, path if is_writer else None)
    if run.origin["simulated"]:
        lines.append(
            "The model learned from simulated patients, so its forecasts say nothing about real ones."
        )
    if is_writer:
        ownership.record_file(path)
        print("\n".join(lines))


def _write_table(
    values: flags.FlagValues, run: "Run", records: "Records", choice: "Choice", path: Path | None
) -> list[str]:
    from medcas_jax import files, ownership
    from medcas_jax.prediction.table import predict

    reasons: Any = int(values.reasons) if values.reasons.isdecimal() else values.reasons
    table, weeks, notes = predict(run, records, choice, values.top, reasons)
    if path is None:
        return []
    lines = [f"Wrote {len(table):,} forecasts to {path}.", *choice.notes, *notes]
    if weeks is not None:
        files.write_csv(_weeks_path(path), weeks)
        ownership.record_file(_weeks_path(path))
        lines.append(f"Readmissions expected of those at home, with 95% intervals ({_weeks_path(path)}):")
        lines += [
            f"  {week.first_day} to {week.last_day}  {week.expected:8,.1f}  ({week.low:,} to {week.high:,})"
            for week in weeks.head(4).itertuples()
        ]
    elif _has_weeks(values, path):
        ownership.remove_file(_weeks_path(path))  # An earlier list's, which --overwrite gave up.
    files.write_csv(path, table)
    return lines


def _write_page(
    values: flags.FlagValues, run: "Run", records: "Records", choice: "Choice", path: Path | None
) -> list[str]:
    from medcas_jax.prediction.patient import patient_story
    from medcas_jax.report.patient import write_patient_page

    story = patient_story(run, records, values.patient, values.top)
    if path is not None:
        write_patient_page(path, story)
    return [f"Wrote the patient's page to {path}."]


def _write_meds(
    values: flags.FlagValues, run: "Run", records: "Records", choice: "Choice", path: Path | None
) -> list[str]:
    import numpy as np

    from medcas_jax.records.meds_predictions import labelled_rows, write_meds_predictions

    if values.meds_days > run.rules.horizon_days:
        raise UserError(f"--meds_days is past the model's horizon. Give {run.rules.horizon_days:g} or less.")
    rows = labelled_rows(records.cohort, choice.rows, values.meds_days)
    forecast = run.forecast(records.cohort, rows, np.array([values.meds_days]))
    if path is not None:
        write_meds_predictions(path, records.cohort, forecast, values.meds_days)
    return [
        f"Wrote {len(rows):,} risks at {values.meds_days:g} days, with their outcomes, to {path}.",
        f"Discharges left out, as follow-up ends too soon to label them: {len(choice.rows) - len(rows):,}.",
    ]


def _out_path(values: flags.FlagValues) -> Path:
    path = Path(values.out or "").expanduser()
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".html", ".parquet"):
        raise UserError("Give --out a FILE.csv, a FILE.html with --patient, or a FILE.parquet for MEDS.")
    if suffix == ".html" and (values.patient is None or values.all_visits):
        raise UserError("A page shows one forecast of one patient. Give --patient=ID, and no --all_visits.")
    if not (values.reasons.isdecimal() or values.reasons in ("all", "auto")):
        raise UserError(f"--reasons is {values.reasons!r}. Give a count, all or auto.")
    return path


def _require_free(values: flags.FlagValues, path: Path) -> None:
    output_flags.require_free(values, path)
    if _has_weeks(values, path):
        output_flags.require_free(values, _weeks_path(path))


def _has_weeks(values: flags.FlagValues, path: Path) -> bool:
    return values.as_of is not None and not values.all_visits and path.suffix.lower() == ".csv"


def _weeks_path(path: Path) -> Path:
    return path.with_stem(f"{path.stem}_weeks")


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, predict_from_flags, argv)
