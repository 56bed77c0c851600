"""Reading records for a forecast, and writing one as a table, a patient's page or MEDS predictions."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from medcas_jax.errors import UserError
from medcas_jax.prediction import choice, meds
from medcas_jax.prediction.choice import Choice, Records
from medcas_jax.prediction.table import Prediction
from medcas_jax.records.loading import Data
from medcas_jax.records.options import Date
from medcas_jax.runs import reading
from medcas_jax.runs.run import Run
from medcas_jax.storage import files, ownership
from medcas_jax.training import devices

_log = logging.getLogger(__name__)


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
    chosen, notes = choice.choose(records, all_visits, patient), reading.input_notes(run, records.cohort)
    for sentence in notes if devices.is_first_process() else ():
        _log.warning(sentence)
    return records, chosen, notes


def as_path(out: str | Path, suffix: str) -> Path:
    path = Path(out).expanduser()
    if path.suffix.lower() != suffix:
        raise UserError(f"Give out a file name that ends in {suffix}.")
    return path


def weeks_path(path: Path) -> Path:
    """Where a call list's weekly counts go."""
    return path.with_stem(f"{path.stem}_weeks")


def write_table(path: Path, prediction: Prediction, is_call_list: bool) -> None:
    if prediction.weeks is not None:
        files.write_csv(weeks_path(path), prediction.weeks)
        ownership.record_file(weeks_path(path))
    elif is_call_list:
        ownership.remove_file(weeks_path(path))  # An earlier list's, which `overwrite` gave up.
    files.write_csv(path, prediction.table)
    ownership.record_file(path)


def write_page(path: Path, run: Run, records: Records, patient: str, top: int) -> None:
    from medcas_jax.prediction.patient import patient_story
    from medcas_jax.report.patient import write_patient_page  # Slow to import.

    story = patient_story(run, records, patient, top)
    if devices.is_first_process():
        write_patient_page(path, story)
        ownership.record_file(path)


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
