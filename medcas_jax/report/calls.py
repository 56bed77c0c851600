"""A call list as one page, which holds each listed patient's page. It can be read without its script."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from tqdm import tqdm

from medcas_jax.prediction.patient import PatientStory
from medcas_jax.prediction.removal import SOON_DAYS
from medcas_jax.report import patient
from medcas_jax.report.page import Bar, render
from medcas_jax.storage import files

_REASONS_A_ROW = 3
_KEY = (
    "Beside each reason are the percentage points that it adds to the risk. Typical is after as long at home."
)
_TO_WATCH = (
    "This model does not forecast what a stay is for. The diagnosis to watch is one that is likely in the "
    "next stay, and more so than for other patients."
)


class _Call(NamedTuple):
    """One row of the list, in words but for the two numbers that it is sorted by."""

    patient_id: str
    about: str
    discharged: str
    stay: str
    days_at_home: float
    at_home: str
    risk: float
    percent: str
    risk_detail: str
    likely_reason: str
    reasons: Sequence[Bar]
    page: patient.PatientPage


def write_call_list(
    path: Path, day: str, stories: Sequence[PatientStory], notices: Sequence[str], notes: Sequence[str]
) -> None:
    """Writes the stories in their order. `notices` stand above the list, and `notes` below it."""
    script = resources.files(__package__).joinpath("templates/calls.js").read_text()
    is_watch = any(
        pd.notna(story.forecast["likely_reason"]) and "principal_1" not in story.forecast for story in stories
    )
    page = render(
        "calls.html",
        title=f"Call list, {day}",
        subtitle=f"By the risk of a readmission within {SOON_DAYS:g} days of that date, the highest first.",
        notices=notices,
        calls=[_call(story) for story in tqdm(stories, "Pages", leave=False, disable=None, delay=2)],
        likely_title="Diagnosis to watch" if is_watch else "Likely reason",
        no_reason=patient.NO_REASON,
        notes=[*notes, *[_KEY] * bool(stories), *[_TO_WATCH] * is_watch, patient.DISCLAIMER],
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    files.write_text(path, page)


def _call(story: PatientStory) -> _Call:
    row, key = story.forecast, story.key_risks.iloc[0]
    is_in = pd.isna(row["discharge_time"])
    window = f"within {patient.in_days(key['days'])}; " * bool(key["days"] < SOON_DAYS)
    return _Call(
        patient_id=row["patient_id"],
        about=", ".join(filter(None, patient.age_and_sex(story))).lower(),
        discharged="In hospital" if is_in else f"{row['discharge_time']:%Y-%m-%d}",
        stay=f"visit {row['visit_id']}" + ("" if row["is_coded"] else ", not coded yet"),
        days_at_home=row["days_at_home"],
        at_home="" if is_in else f"{patient.nights_at_home(story):,}",
        risk=row["risk"],
        percent=patient.percent(row["risk"]),
        risk_detail=f"{window}typical {patient.percent(key['typical'])}",
        likely_reason=row["likely_reason"] if pd.notna(row["likely_reason"]) else "",
        reasons=patient.reason_bars(story)[:_REASONS_A_ROW],
        page=patient.patient_page(story),
    )
