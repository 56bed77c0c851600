"""The table of forecasts: a row a discharge, with its risks, likely groups and reasons."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from medcas_jax.errors import UserError
from medcas_jax.prediction import diagnoses
from medcas_jax.prediction.cascade import attended_visits, largest
from medcas_jax.prediction.choice import Choice
from medcas_jax.prediction.reasons import Reasons, reason_columns
from medcas_jax.prediction.removal import SOON_DAYS
from medcas_jax.prediction.texts import texts, words
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.run import Run
from medcas_jax.settings import Positive, checked

RISK_DAYS = (SOON_DAYS, 90.0, 180.0, 365.0)
VISITS_SHOWN = 2
_HISTORY_LENGTHS = (64, 256, 1024, 4096)
_WEIGHTS_AT_ONCE = 12_800_000


class Contents(NamedTuple):
    """What a table is to have.

    Attributes:
        top: How many groups to give for the next visit.
        reasons: Which forecasts get reasons.
        days: Those of the risk columns, if not `RISK_DAYS`.
        num_reasons: How many reasons each gets at most.
    """

    top: int = 10
    reasons: Reasons = "auto"
    days: Sequence[float] | None = None
    num_reasons: int = 3


class Prediction(NamedTuple):
    """A row a forecast, and sentences on what is left empty or in doubt."""

    table: pd.DataFrame
    notes: list[str]


@dataclasses.dataclass
class _Answers:
    """What is kept of N forecasts: NaN or -1 where the model gives nothing."""

    readmitted: np.ndarray
    died: np.ndarray
    expected_days: np.ndarray
    groups: np.ndarray
    group_probs: np.ndarray
    principals: np.ndarray
    principal_probs: np.ndarray
    likely: np.ndarray
    visits: np.ndarray
    attention: np.ndarray


def predict(run: Run, cohort: Cohort, choice: Choice, contents: Contents) -> Prediction:
    """Forecasts from the chosen discharges, in their order.

    Raises:
        UserError: If the `contents` make no sense.
    """
    top, reasons, days, num_reasons = contents
    if top < 0 or not (reasons in ("auto", "all", "each") or (isinstance(reasons, int) and reasons >= 0)):
        raise UserError("--top takes a count, and --reasons a count, all or auto.")
    rows, horizon_days, is_dated = choice.rows, run.rules.horizon_days, choice.elapsed_days is not None
    days_left = np.full(len(rows), horizon_days) - (0 if choice.elapsed_days is None else choice.elapsed_days)
    asked = RISK_DAYS if days is None else checked("days", days, tuple[Positive, ...])
    if days is not None and max(asked, default=0) > horizon_days:
        raise UserError(f"--days goes past the model's horizon. Give {horizon_days:g} or less.")
    listed = [*RISK_DAYS, horizon_days, *(one for one in asked if one not in RISK_DAYS)]
    top = min(top, run.vocabulary.num_targets) if run.vocabulary.names_targets else 0
    answers = _answer(run, cohort, choice, np.array(listed), top, days_left > 0)
    soon = answers.readmitted[:, 0]
    code_reasons, word_reasons, notes = (
        reason_columns(run, cohort, choice, soon, reasons, num_reasons) if reasons != 0 else ({}, {}, [])
    )

    def within(risks: np.ndarray, days: float) -> np.ndarray:
        return np.where(days <= days_left, risks, np.nan)

    patient_ids, visit_ids = (pa.array(cohort.stays[name]) for name in ("patient_id", "visit_id"))
    columns: dict[str, Any] = {
        "patient_id": texts(patient_ids, rows),
        "visit_id": texts(visit_ids, rows),
        **{f"p_{one:g}d": within(answers.readmitted[:, listed.index(one)], one) for one in asked},
        "p_death_365d": within(answers.died, RISK_DAYS[-1]),
        "expected_days": answers.expected_days.round(2),
        **_group_columns(run, "group", "label", answers.groups, answers.group_probs),
    }
    for at, visits in enumerate(answers.visits.T):
        columns[f"earlier_visit_{at + 1}"] = texts(visit_ids, visits)
        columns[f"attention_{at + 1}"] = answers.attention[:, at]
    columns |= code_reasons
    if is_dated or (horizon_days not in asked and days is None):
        columns["p_by_horizon"] = answers.readmitted[:, len(RISK_DAYS)]
    if is_dated:
        columns["days_at_home"] = (horizon_days - days_left).round(2)
        columns["risk"] = soon
        columns["risk_days"] = np.where(np.isnan(soon), np.nan, np.minimum(days_left, SOON_DAYS).round(2))
    columns |= _stay_columns(cohort, rows)
    columns["likely_reason"] = texts(words(run.vocabulary.group_labels), answers.likely)
    columns |= word_reasons
    for at, is_new in enumerate(diagnoses.are_new(run, cohort, rows, answers.groups).T if top else ()):
        columns[f"is_new_{at + 1}"] = pd.arrays.IntegerArray(
            is_new.astype(np.int8), answers.groups[:, at] < 0
        )
    if (answers.principals >= 0).any():
        columns |= _group_columns(
            run, "principal", "principal_label", answers.principals, answers.principal_probs
        )
    if uncoded := int(np.sum(columns["is_coded"] == 0)):
        notes.append(f"Forecasts from a stay that has no codes yet, where is_coded is 0: {uncoded:,}.")
    table = pd.DataFrame(
        {name: cells.round(6) if isinstance(cells, np.ndarray) else cells for name, cells in columns.items()},
        copy=False,
    )
    return Prediction(table, notes)


def _group_columns(
    run: Run, name: str, label: str, groups: np.ndarray, chances: np.ndarray
) -> dict[str, Any]:
    names, labels = words(run.vocabulary.group_names), words(run.vocabulary.group_labels)
    columns: dict[str, Any] = {}
    for at, found in enumerate(groups.T):
        columns |= {f"{name}_{at + 1}": texts(names, found), f"p_{name}_{at + 1}": chances[:, at]}
    return columns | {f"{label}_{at + 1}": texts(labels, found) for at, found in enumerate(groups.T)}


def _stay_columns(cohort: Cohort, rows: np.ndarray) -> dict[str, Any]:
    stays = cohort.stays[["discharge_time", "in_hospital"]].take(rows)
    return {
        "discharge_time": stays["discharge_time"].mask(stays["in_hospital"]).array,
        "is_coded": (np.diff(cohort.codes.indptr)[rows] > 0).astype(np.int8),
    }


def _answer(
    run: Run, cohort: Cohort, choice: Choice, times_days: np.ndarray, top: int, is_in_horizon: np.ndarray
) -> _Answers:
    size = len(choice.rows)
    answers = _Answers(
        readmitted=np.full((size, len(times_days)), np.nan),
        died=np.full(size, np.nan),
        expected_days=np.full(size, np.nan),
        groups=np.full((size, top), -1),
        group_probs=np.full((size, top), np.nan),
        principals=np.full((size, top), -1),
        principal_probs=np.full((size, top), np.nan),
        likely=np.full(size, -1),
        visits=np.full((size, VISITS_SHOWN), -1),
        attention=np.full((size, VISITS_SHOWN), np.nan),
    )
    for part in _parts(cohort.stays["position"].to_numpy()[choice.rows] * run.has_cascade, is_in_horizon):
        rows, has_risks = choice.rows[part], is_in_horizon[part[0]]
        elapsed_days = choice.elapsed_days[part] if has_risks and choice.elapsed_days is not None else None
        asked_days = times_days if has_risks else times_days[:1]
        forecast, attention = run.look_ahead(cohort, rows, asked_days, elapsed_days, attend=True)
        if has_risks and forecast.readmitted is not None:
            answers.readmitted[part] = forecast.readmitted
        if has_risks and forecast.died is not None:
            answers.died[part] = forecast.died[:, len(RISK_DAYS) - 1]
        if has_risks and forecast.expected_days is not None:
            answers.expected_days[part] = forecast.expected_days
        if forecast.group_probs is not None:
            answers.groups[part], answers.group_probs[part] = _likeliest(forecast.group_probs, top)
        if forecast.principal_probs is not None:
            answers.principals[part], answers.principal_probs[part] = _likeliest(
                forecast.principal_probs, top
            )
        if run.vocabulary.names_targets:
            answers.likely[part] = diagnoses.likely_reasons(run, cohort, forecast)
        if attention is not None:
            answers.visits[part], answers.attention[part] = attended_visits(
                cohort, rows, attention, VISITS_SHOWN
            )
    return answers


def _likeliest(chances: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    groups = largest(chances, top)
    return groups, np.take_along_axis(chances, groups, axis=1)


def _parts(position: np.ndarray, is_in_horizon: np.ndarray) -> Iterator[np.ndarray]:
    """Forecasts to make together. Each gets a weight for every stay of the longest history in its part."""
    kinds = 2 * np.searchsorted(_HISTORY_LENGTHS[:-1], position, "right") + is_in_horizon
    for kind in np.unique(kinds):
        members, most = np.flatnonzero(kinds == kind), _WEIGHTS_AT_ONCE // _HISTORY_LENGTHS[kind // 2]
        yield from np.split(members, range(most, len(members), most))
