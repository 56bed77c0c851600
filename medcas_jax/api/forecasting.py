"""Reading records for a forecast, and writing one as a table, a page or MEDS predictions."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.prediction import calls, choice, meds, table
from medcas_jax.prediction import patient as patients
from medcas_jax.prediction.calls import CallRules
from medcas_jax.prediction.choice import Choice, Records
from medcas_jax.records.loading import Data
from medcas_jax.records.options import Date
from medcas_jax.runs import reading
from medcas_jax.runs.run import Run
from medcas_jax.storage import files, ownership
from medcas_jax.training import devices

_log = logging.getLogger(__name__)

USUAL_PAGES, MOST_PAGES = 100, 500


def read(
    run: Run,
    data: Data | None,
    as_of: Date | None,
    all_visits: bool,
    patient: str | None,
    options: dict[str, Any],
) -> tuple[Records, Choice, list[str]]:
    """The records, the discharges to forecast from, and sentences on what the model cannot take as it is."""
    records = choice.read_records(run, data, as_of, **options)
    asked = [all_visits, str(as_of), patient]
    devices.require_agreement([run.name, run.seed, run.origin, records.cohort.fingerprint, asked])
    chosen = choice.choose(records, all_visits, patient)
    notes = reading.input_notes(run, records.cohort, bool(options.get("allow_changes")))
    for sentence in notes if devices.is_first_process() else ():
        _log.warning(sentence)
    return records, chosen, notes


def call_options(run: Run, rules: CallRules, is_call_list: bool, options: dict[str, Any]) -> dict[str, Any]:
    """How to read the data under these rules. It refuses rules that cannot be followed."""
    if rules.given and not is_call_list:
        raise UserError(f"--{rules.given[0]} is for a call list. Give --as_of=DATE, and no --all_visits.")
    if rules.in_hospital and not run.rules.traits.follows_discharges:
        raise UserError("The paper's protocol forecasts only from coded visits. Drop --in_hospital.")
    return {**options, "in_hospital": True} if rules.in_hospital else options


def page_limit(limit: int | None) -> int:
    """The length of a call list that holds each patient's page."""
    if isinstance(limit, int | np.integer) and limit > MOST_PAGES:
        raise UserError(
            f"A call list's page holds up to {MOST_PAGES} patients. Lower --limit, or write a .csv."
        )
    return USUAL_PAGES if limit is None else limit


def forecast_table(
    run: Run, records: Records, chosen: Choice, rules: CallRules, contents: table.Contents, notes: list[str]
) -> pd.DataFrame:
    """The forecasts, or from a date the call list, with what `Model.predict` says of `attrs`."""
    if chosen.elapsed_days is None:
        found, remarks = table.predict(run, records.cohort, chosen, contents)
        return _with_notes(found, chosen, notes, remarks)
    listed = calls.call_list(run, records, chosen, rules, contents)
    found = _with_notes(listed.table, listed.choice, notes, listed.notes)
    if (weeks := calls.coming_weeks(run, records, chosen)) is not None:
        found.attrs["weeks"] = weeks.to_dict("records")
    return found


def _with_notes(found: pd.DataFrame, chosen: Choice, notes: list[str], remarks: list[str]) -> pd.DataFrame:
    found = found.reset_index(drop=True)
    found.attrs |= {"notes": [*chosen.notes, *notes, *remarks], "input_notes": notes}
    return found


def as_path(out: str | Path, suffix: str) -> Path:
    path = Path(out).expanduser()
    if path.suffix.lower() != suffix:
        raise UserError(f"Give out a file name that ends in {suffix}.")
    return path


def weeks_path(path: Path) -> Path:
    """Where a call list's weekly counts go."""
    return path.with_stem(f"{path.stem}_weeks")


def write_table(path: Path, found: pd.DataFrame, is_call_list: bool) -> None:
    if "weeks" in found.attrs:
        files.write_csv(weeks_path(path), pd.DataFrame(found.attrs["weeks"]))
        ownership.record_file(weeks_path(path))
    elif is_call_list:
        ownership.remove_file(weeks_path(path))  # An earlier list's, which `overwrite` gave up.
    files.write_csv(path, found)
    ownership.record_file(path)


def write_page(path: Path, run: Run, records: Records, patient: str, top: int) -> None:
    from medcas_jax.report.patient import write_patient_page  # Slow to import.

    story = patients.patient_story(run, records, patient, top)
    if devices.is_first_process():
        write_patient_page(path, story)
        ownership.record_file(path)


def write_call_page(
    path: Path, run: Run, records: Records, chosen: Choice, rules: CallRules, top: int, notes: list[str]
) -> pd.DataFrame:
    from medcas_jax.report.calls import write_call_list  # Slow to import.

    listed = calls.call_list(run, records, chosen, rules, patients.page_contents(top))
    if listed.table["risk"].isna().any():
        raise calls.no_risks(run)
    found = _with_notes(listed.table, listed.choice, notes, listed.notes)
    stories = patients.stories(run, listed.cohort, listed.choice, listed.table, records.as_of)
    if devices.is_first_process():
        notices = [
            *patients.simulation_notices(run, records.cohort),
            *reading.allowed_changes(run, records.cohort),
        ]
        write_call_list(
            path, str(records.as_of)[:10], stories, notices, [*listed.notes, *listed.choice.notes]
        )
        ownership.record_file(path)
    return found


def write_meds(path: Path, run: Run, records: Records, rows: np.ndarray, days: float) -> int:
    """Writes the risks of those `rows` whose outcome is known, and returns how many they are."""
    if days > run.rules.horizon_days:
        raise UserError(f"--meds_days is past the model's horizon. Give {run.rules.horizon_days:g} or less.")
    rows = meds.labelled_rows(records.cohort, rows, days)
    forecast = run.forecast(records.cohort, rows, np.array([days]))
    if devices.is_first_process():
        meds.write_meds_predictions(path, records.cohort, forecast, days)
        ownership.record_file(path)
    return len(rows)
