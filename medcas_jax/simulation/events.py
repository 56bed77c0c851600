"""The simulated hospital's results, drugs and other visits. The figures are invented to be plausible.

They follow what a patient has at the time, and never what comes next. Since the hospital's risks follow its
codes, they tell a model little that is new once a stay is coded.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.simulation.conditions import CHRONIC, REASONS, tables
from medcas_jax.simulation.plain import END


class Result(NamedTuple):
    """A log-normal result. A chronic condition shifts it for good; a reason does until it is treated."""

    usual: float
    spread: float  # Of its logarithm, within a patient and between patients alike.
    ordered: float  # The share of stays that test it without a cause.
    times: dict[str, float]  # What each cause multiplies it by.


RESULTS = {
    "creatinine": Result(0.9, 0.13, 0.9, {"kidney disease": 1.9, "kidney injury": 2.4, "sepsis": 1.4}),
    "sodium": Result(139, 0.012, 0.9, {"heart failure": 0.96, "cirrhosis": 0.97, "pneumonia": 0.98}),
    "haemoglobin": Result(13.3, 0.07, 0.9, {"bleed": 0.62, "colon cancer": 0.85, "hip fracture": 0.82}),
    "white cells": Result(7.5, 0.18, 0.9, {"sepsis": 2.4, "pneumonia": 1.8, "chemotherapy": 0.4}),
    "glucose": Result(100, 0.12, 0.7, {"diabetes": 1.5, "diabetic crisis": 3.0}),
    "crp": Result(5, 0.5, 0.25, {"sepsis": 30, "pneumonia": 18, "cellulitis": 12, "urinary infection": 8}),
    "bnp": Result(70, 0.4, 0.05, {"heart failure": 12, "cardiomyopathy": 3, "valve disease": 2}),
    "troponin": Result(6, 0.4, 0.1, {"infarction": 150, "chest pain": 1.3, "embolism": 5}),
    "bilirubin": Result(0.6, 0.25, 0.3, {"cirrhosis": 3.5, "gallstones": 2.5, "pancreatitis": 2}),
    "oxygen saturation": Result(96, 0.006, 1.0, {"copd": 0.92, "respiratory failure": 0.86}),
}
DRUGS = {
    "furosemide": ("heart failure", "cardiomyopathy", "cirrhosis"),
    "insulin": ("diabetes", "diabetic crisis"),
    "lisinopril": ("hypertension", "heart failure"),
    "atorvastatin": ("lipids", "coronary disease", "infarction", "stroke"),
    "apixaban": ("fibrillation", "embolism"),
    "ceftriaxone": ("pneumonia", "sepsis", "urinary infection", "cellulitis"),
    "prednisone": ("copd", "respiratory failure"),
    "sertraline": ("depression", "overdose"),
    "morphine": ("hip fracture", "back surgery", "pancreatitis", "metastases"),
    "pantoprazole": ("reflux", "bleed"),
}

_TREATED, _TREATED_ANYWAY = 0.8, 0.03
_RECOVERY_DAYS, _TESTS_A_DAY = 3.0, 0.4
# Each kind of visit: how many a patient makes in a year at home, and how many more for each condition.
_VISITS = {"outpatient": (0.5, 0.4), "emergency": (0.1, 0.08)}
_DAY = pd.Timedelta(days=1)


def simulate_events(records: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Invents the events of `simulate_hospital`'s records: `patient_id`, `time`, `code` and `value`."""
    rng = np.random.default_rng([seed, 1])
    visits, has = conditions_by_visit(records)
    patient = pd.factorize(visits["patient_id"])[0]
    length_days = ((visits["discharge_time"].fillna(END) - visits["admit_time"]) / _DAY).to_numpy()
    parts = []

    def add(code: str, rows: np.ndarray, days: np.ndarray, values: np.ndarray | float = np.nan) -> None:
        time = visits["admit_time"].to_numpy()[rows] + (days * 1440).astype("timedelta64[m]")
        ids = visits["patient_id"].array.take(rows)
        parts.append(pd.DataFrame({"patient_id": ids, "time": time, "code": code, "value": values}))

    for name, result in RESULTS.items():
        shifts = has[list(result.times)] * np.log(list(result.times.values()))
        lasting, acute = (shifts.filter(kind).sum(axis=1).to_numpy() for kind in (CHRONIC, REASONS))
        is_tested = shifts.any(axis=1).to_numpy() | (rng.random(len(visits)) < result.ordered)
        rows = np.repeat(np.arange(len(visits)), is_tested * (1 + rng.poisson(_TESTS_A_DAY * length_days)))
        days = length_days[rows] * rng.random(len(rows))
        noise = rng.standard_normal(patient.max() + 1)[patient[rows]] + rng.standard_normal(len(rows))
        logs = lasting[rows] + acute[rows] * np.exp(-days / _RECOVERY_DAYS) + result.spread * noise
        add(f"result:{name}", rows, days, np.round(result.usual * np.exp(logs), 1))
    for name, causes in DRUGS.items():
        chance = np.where(has[list(causes)].any(axis=1), _TREATED, _TREATED_ANYWAY)
        rows = np.flatnonzero(rng.random(len(visits)) < chance)
        add(f"drug:{name}", rows, length_days[rows] * rng.random(len(rows)))
    back = visits.groupby("patient_id")["admit_time"].shift(-1).fillna(visits["death_time"]).fillna(END)
    home_days = (((back - visits["admit_time"]) / _DAY).to_numpy() - length_days).clip(0)
    for name, (usual, more) in _VISITS.items():
        yearly = usual + more * has[list(CHRONIC)].sum(axis=1).to_numpy()
        rows = np.repeat(np.arange(len(visits)), rng.poisson(yearly * home_days / 365))
        add(f"contact:{name}", rows, length_days[rows] + home_days[rows] * rng.random(len(rows)))
    return pd.concat(parts).sort_values(["patient_id", "time"], kind="stable", ignore_index=True)


def conditions_by_visit(records: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each visit's first row, and visits by the names of their reasons and chronic conditions so far."""
    visit = records.groupby(["patient_id", "visit_id"], sort=False).ngroup().to_numpy()
    visits = records[~pd.Series(visit).duplicated().to_numpy()]
    group = pd.Series(tables().code_groups, tables().code_names)
    found = group.reindex(records["code"]).to_numpy()
    has = pd.DataFrame(
        {name: np.bincount(visit, found == group[one.code]) > 0 for name, one in (CHRONIC | REASONS).items()}
    )
    return visits, has.assign(**has[list(CHRONIC)].groupby(visits["patient_id"].array).cummax())
