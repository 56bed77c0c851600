"""Forecasts when each living patient will be back and with what, from the last discharge, with reasons.

predict_medcas --run=runs/first --data=visits.csv --out=forecasts.csv
predict_medcas --run=runs/first --data=visits.csv --as_of=2024-06-30 --out=calls.csv
predict_medcas --run=runs/first --data=visits.csv --as_of=2024-06-30 --limit=20 --out=calls.html
predict_medcas --run=runs/first --data=visits.csv --patient=P000042 --out=patient.html
"""

import atexit
import gc
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

import medcas_jax
from medcas_jax.commands import cli, run_flags
from medcas_jax.errors import UserError

_CALL_FLAGS = ("limit", "within_days", "skip", "in_hospital")


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "out",
        None,
        "FILE.csv; FILE.html for the page of a --patient, or for a call list with its patients' pages; or "
        "FILE.parquet for MEDS's prediction schema, with every discharge whose outcome is known.",
        flag_values=values,
    )
    flags.DEFINE_bool("overwrite", False, "Replace an earlier result in --out.", flag_values=values)
    flags.DEFINE_list("days", [], "The days of the risk columns. Default: 30,90,180,365.", flag_values=values)
    flags.DEFINE_integer("top", 10, "How many of the next visit's groups to give.", 0, flag_values=values)
    flags.DEFINE_bool("all_visits", False, "Forecast from every live discharge.", flag_values=values)
    flags.DEFINE_string(
        "as_of",
        None,
        "Use only what was known on this date, and write a ranked call list with the risks from then on. "
        "The readmissions expected in each coming week go to FILE_weeks.csv.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "limit",
        None,
        "The most patients on a call list. Default: all, or 100 on a page.",
        1,
        flag_values=values,
    )
    flags.DEFINE_float(
        "within_days", None, "List only those at home for so many days or less.", 0, flag_values=values
    )
    flags.DEFINE_string(
        "skip",
        None,
        "A file with the patient_id and visit_id of the stays already called.",
        flag_values=values,
    )
    flags.DEFINE_bool(
        "in_hospital",
        False,
        "List those still in hospital too, as if discharged at --as_of.",
        flag_values=values,
    )
    flags.DEFINE_string("patient", None, "Only the patient with this id.", flag_values=values)
    flags.DEFINE_string(
        "reasons",
        "auto",
        "How many of the riskiest forecasts get their reasons: a count, all, or auto for as many "
        "as a few seconds allow.",
        flag_values=values,
    )
    flags.DEFINE_float("meds_days", 30.0, "The days of the risk in a MEDS file.", 1, flag_values=values)
    run_flags.define_run_flags(values)


def predict_from_flags(values: flags.FlagValues) -> None:
    path = _out_path(values)
    model, options = run_flags.model_from_flags(values), run_flags.reading_options(values)
    options = {"data": None, **options, "out": path}
    options |= {name: values[name].value for name in ("patient", "as_of", "overwrite")}
    options |= {
        name: values[name].value for name in _CALL_FLAGS if values[name].value != values[name].default
    }
    write = {".csv": _write_table, ".html": _write_page, ".parquet": _write_meds}[path.suffix.lower()]
    lines = write(model, values, options)
    if model.run.origin["simulated"]:
        lines.append(
            "The model learned from simulated patients, so its forecasts say nothing about real ones."
        )
    if not values.process_id:
        print("\n".join(lines))


def _write_table(model: medcas_jax.Model, values: flags.FlagValues, options: dict[str, Any]) -> list[str]:
    from medcas_jax.api.forecasting import weeks_path

    reasons: Any = int(values.reasons) if values.reasons.isdecimal() else values.reasons
    days = [float(one) for one in values.days] or None
    table = model.predict(days=days, top=values.top, all_visits=values.all_visits, reasons=reasons, **options)
    lines = [f"Wrote {len(table):,} forecasts to {options['out']}.", *_unsaid_notes(table.attrs)]
    if weeks := table.attrs.get("weeks"):
        lines.append(
            f"Readmissions expected of those at home, with 95% intervals ({weeks_path(options['out'])}):"
        )
        line = "  {first_day} to {last_day}  {expected:8,.1f}  ({low:,} to {high:,})"
        lines += [line.format(**week) for week in weeks[:4]]
    return lines


def _write_page(model: medcas_jax.Model, values: flags.FlagValues, options: dict[str, Any]) -> list[str]:
    if (patient := options.pop("patient")) is not None:
        model.write_patient_page(patient=patient, top=values.top, **options)
        return [f"Wrote the patient's page to {options['out']}."]
    table = model.write_call_list(top=values.top, **options)
    return [
        f"Wrote a call list of {len(table):,}, with their pages, to {options['out']}.",
        *_unsaid_notes(table.attrs),
    ]


def _unsaid_notes(attrs: dict[Any, Any]) -> list[str]:
    return [note for note in attrs["notes"] if note not in attrs["input_notes"]]


def _write_meds(model: medcas_jax.Model, values: flags.FlagValues, options: dict[str, Any]) -> list[str]:
    written, left_out = model.write_meds(days=values.meds_days, **options)
    return [
        f"Wrote {written:,} risks at {values.meds_days:g} days, with their outcomes, to {options['out']}.",
        f"Discharges left out, as follow-up ends too soon to label them: {left_out:,}.",
    ]


def _out_path(values: flags.FlagValues) -> Path:
    path = Path(values.out or "").expanduser()
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".html", ".parquet"):
        raise UserError("Give --out a FILE.csv, a FILE.html, or a FILE.parquet for MEDS.")
    if suffix == ".html" and (values.all_visits or (values.patient is None and values.as_of is None)):
        raise UserError("Give a page --as_of=DATE for a call list, or --patient=ID, and no --all_visits.")
    is_patients_page = suffix == ".html" and values.patient is not None
    for name in _CALL_FLAGS if suffix == ".parquet" else _CALL_FLAGS[:-1] if is_patients_page else ():
        if values[name].value != values[name].default:
            raise UserError(f"--{name} is for a call list, not a patient's page or a MEDS file. Drop it.")
    if not (values.reasons.isdecimal() or values.reasons in ("all", "auto")):
        raise UserError(f"--reasons is {values.reasons!r}. Give a count, all or auto.")
    if not all(re.fullmatch(r"\s*\d+(\.\d*)?", one) for one in values.days):
        raise UserError("Give --days numbers of days, like 7,14,30.")
    return path


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # The process is ours. Scanning the imported libraries for cycles took a fifth of a run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    return cli.run(__doc__, define_flags, predict_from_flags, argv)
