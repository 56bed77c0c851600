"""Forecasts in the prediction schema of MEDS, which `meds-evaluation` scores."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from medcas_jax.errors import UserError
from medcas_jax.forecast import Forecast
from medcas_jax.records.schema import Cohort, Outcome
from medcas_jax.storage import files


def labelled_rows(cohort: Cohort, rows: np.ndarray, days: float) -> np.ndarray:
    """Those of `rows` that were followed for `days`, or until the patient died.

    A readmission soon after a later discharge is known too, but to keep only those would inflate the rate.

    Raises:
        UserError: If there are none.
    """
    stays = cohort.stays.iloc[rows]
    followed_days = (stays["followup_end"] - stays["discharge_time"]) / np.timedelta64(1, "D")
    is_followed = (followed_days >= days) | stays["death_time"].notna()
    is_known = (stays["outcome"] != Outcome.CENSORED) | (stays["days"] >= days)
    kept = rows[(is_followed & is_known).to_numpy()]
    if not len(kept):
        raise UserError(f"No discharge was followed for {days:g} days, as a MEDS label needs. Write a .csv.")
    return kept


def write_meds_predictions(path: Path, cohort: Cohort, forecast: Forecast, days: float) -> None:
    """Writes the risk of a readmission within `days` of each discharge, as Parquet.

    The schema's label may not be null, so only the `labelled_rows` of the forecast are written.

    Raises:
        UserError: If the forecast has no risk at `days`, or the patients' ids are not whole numbers.
    """
    at = np.flatnonzero(np.isclose(forecast.times_days, days))
    if forecast.readmitted is None or not len(at):
        raise UserError(f"This model gives no risk at {days:g} days, which MEDS predictions need.")
    is_kept = np.isin(forecast.rows, labelled_rows(cohort, forecast.rows, days))
    stays = cohort.stays.iloc[forecast.rows[is_kept]]
    ids = pa.array(stays["patient_id"], pa.large_string())
    try:
        subjects = ids.cast(pa.int64())
    except pa.ArrowInvalid:
        subjects = None
    if subjects is None or not subjects.cast(ids.type).equals(ids):  # 007 would become patient 7.
        raise UserError("MEDS needs patient ids that are whole numbers without leading zeros. Write a CSV.")
    risk = forecast.readmitted[is_kept, at[0]].astype(np.float32)
    outcome, wait = stays["outcome"].to_numpy(), stays["days"].to_numpy()
    columns = {
        "subject_id": subjects,
        "prediction_time": pa.array(stays["discharge_time"], pa.timestamp("us")),
        "boolean_value": (outcome == Outcome.READMITTED) & (wait <= days),
        "predicted_boolean_value": risk >= 0.5,
        "predicted_boolean_probability": risk,
    }
    with files.atomic_write(path) as file:
        pq.write_table(pa.table(columns), file)
