"""Forecasts when each living patient will be back and with what, from the last discharge, with reasons.

predict_medcas --run=runs/first --data=visits.csv --out=forecasts.csv
predict_medcas --run=runs/first --data=visits.csv --as_of=2024-06-30 --out=calls.csv
predict_medcas --run=runs/first --data=visits.csv --patient=P000042 --out=patient.html
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

import medcas_jax
from medcas_jax.commands import cli, run_flags
from medcas_jax.errors import UserError


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "out",
        None,
        "FILE.csv; FILE.html for the page of a --patient; or FILE.parquet for MEDS's prediction schema, with "
        "every discharge whose outcome is known.",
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
    path = _out_path(values)
    model, options = run_flags.model_from_flags(values), run_flags.reading_options(values)
    options = {"data": None, **options, "out": path}
    options |= {name: values[name].value for name in ("patient", "as_of", "overwrite")}
    write = {".csv": _write_table, ".html": _write_page, ".parquet": _write_meds}[path.suffix.lower()]
    lines = write(model, values, options)
    if model.run.origin["simulated"]:
        lines.append(
            "The model learned from simulated patients, so its forecasts say nothing about real ones."
        )
    if not values.process_id:
        print("\n".join(lines))


def _write_table(model: "medcas_jax.Model", values: flags.FlagValues, options: dict[str, Any]) -> list[str]:
    from medcas_jax.api.forecasting import weeks_path

    reasons: Any = int(values.reasons) if values.reasons.isdecimal() else values.reasons
    days = [float(one) for one in values.days] or None
    table = model.predict(days=days, top=values.top, all_visits=values.all_visits, reasons=reasons, **options)
    lines = [f"Wrote {len(table):,} forecasts to {options['out']}."]
    lines += [note for note in table.attrs["notes"] if note not in table.attrs["input_notes"]]
    if weeks := table.attrs.get("weeks"):
        lines.append(
            f"Readmissions expected of those at home, with 95% intervals ({weeks_path(options['out'])}):"
        )
        line = "  {first_day} to {last_day}  {expected:8,.1f}  ({low:,} to {high:,})"
        lines += [line.format(**week) for week in weeks[:4]]
    return lines


def _write_page(model: "medcas_jax.Model", values: flags.FlagValues, options: dict[str, Any]) -> list[str]:
    model.write_patient_page(top=values.top, **options)
    return [f"Wrote the patient's page to {options['out']}."]


def _write_meds(model: "medcas_jax.Model", values: flags.FlagValues, options: dict[str, Any]) -> list[str]:
    written, left_out = model.write_meds(days=values.meds_days, **options)
    return [
        f"Wrote {written:,} risks at {values.meds_days:g} days, with their outcomes, to {options['out']}.",
        f"Discharges left out, as follow-up ends too soon to label them: {left_out:,}.",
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
    if not all(re.fullmatch(r"\s*\d+(\.\d*)?", one) for one in values.days):
        raise UserError("Give --days numbers of days, like 7,14,30.")
    return path


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(__doc__, define_flags, predict_from_flags, argv)
