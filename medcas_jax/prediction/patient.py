"""All that a run has to say about one patient."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.evaluation.findings import method_label
from medcas_jax.methods.registry import ReferenceMethod
from medcas_jax.prediction import choice, removal
from medcas_jax.prediction.cascade import largest, trace_parents
from medcas_jax.prediction.table import REASON_BUDGET_STAYS, RISK_DAYS
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.run import Run

_CODES_SHOWN = 6
_CURVE_POINTS = 60
_QUADRATIC_FROM_STAYS = 500  # In a longer history, attention takes most of a forecast's time.


@dataclasses.dataclass(frozen=True, eq=False)
class PatientStory:
    """What the page shows.

    Attributes:
        patient_id: Whose it is.
        subtitle: The model, and the day from which it forecasts.
        notices: What the reader must know first.
        start: What the risks count from, such as `discharge`.
        stays: Up to the one forecast from: `admit_time`, `discharge_time`, `visit_id`, `new_groups` (labels),
            and from a model with a cascade `parent` (a row, or -1), `parent_weight` and the forecast's
            `attention`.
        curve: By `days`: the risks `readmitted` and perhaps `died`. Empty if there are none.
        key_days: The days of the curve to show in large type. The first is the one that `codes` explain.
        expected_days: The mean wait, or NaN.
        groups: `label` and `chance`, likeliest first.
        codes: `code`, `label` and `change`, the largest first.
    """

    patient_id: str
    subtitle: str
    notices: Sequence[str]
    start: str
    stays: pd.DataFrame
    curve: pd.DataFrame
    key_days: Sequence[float]
    expected_days: float
    groups: pd.DataFrame
    codes: pd.DataFrame


def patient_story(run: Run, records: choice.Records, patient: str, top: int = 10) -> PatientStory:
    """The forecast from a patient's last live discharge, or from `records.as_of` if at home then.

    Raises:
        UserError: If there is no such patient, or no such discharge.
    """
    cohort, horizon_days = records.cohort, run.rules.horizon_days
    rows, elapsed_days, left_out = choice.choose(records, patient=patient)
    notices = []
    if run.origin["simulated"] or cohort.simulated:
        notices.append("The model or the records are simulated, so this says nothing about a real patient.")
    if not len(rows):
        rows, elapsed_days = choice.choose(records, all_visits=True, patient=patient).rows[-1:], None
        if not len(rows):
            raise UserError(
                f"Patient {patient!r} has no live discharge within the model's rules to forecast from."
            )
        notices.append(
            f"This is a past forecast. The patient is {next(iter(left_out), 'no longer followed')}."
        )
    days_left = horizon_days - (0.0 if elapsed_days is None else float(elapsed_days[0]))
    key_days = [days for days in RISK_DAYS if days <= days_left] or [days_left]
    times_days = np.append(key_days, np.linspace(0, 1, _CURVE_POINTS) ** 2 * days_left).clip(0)
    forecast = run.look_ahead(cohort, rows, times_days, elapsed_days).forecast
    curve, effects = pd.DataFrame(), removal.Effects.none(1, 0)
    if days_left <= 0:
        forecast = forecast._replace(readmitted=None, expected_days=None)
        notices.append(f"The patient has been at home for longer than the horizon of {horizon_days:g} days.")
    if forecast.readmitted is not None:
        risks = {"readmitted": forecast.readmitted[0]} | (
            {} if forecast.died is None else {"died": forecast.died[0]}
        )
        curve = pd.DataFrame({"days": times_days, **risks}).sort_values("days")
        slowdown = max(1, cohort.stays["position"].iloc[rows[0]] / _QUADRATIC_FROM_STAYS)
        if slowdown * removal.cost(cohort, rows)[0] > REASON_BUDGET_STAYS:
            notices.append("The record is too long to try every code here. --reasons=all with a .csv does.")
        elif not isinstance(run.method, ReferenceMethod):
            effects = removal.code_effects(
                run, cohort, rows, forecast.readmitted[:, 0], elapsed_days, _CODES_SHOWN
            )
    chances = np.zeros((1, 0)) if forecast.group_probs is None else forecast.group_probs
    likely, found = largest(chances, top * run.vocabulary.names_targets)[0], effects.codes[effects.codes >= 0]
    stays = _history(run, cohort, rows[0])
    start = "discharge" if elapsed_days is None else str(records.as_of)[:10]
    left = stays["discharge_time"].iloc[-1]
    subtitle = f"Forecast by {method_label(run.name)} from the discharge of {left:%Y-%m-%d}"
    return PatientStory(
        patient_id=patient,
        subtitle=subtitle + ("." if elapsed_days is None else f", for a patient still at home on {start}."),
        notices=notices,
        start=start,
        stays=stays,
        curve=curve,
        key_days=key_days if len(curve) else [],
        expected_days=np.nan if forecast.expected_days is None else float(forecast.expected_days[0]),
        groups=pd.DataFrame(
            {"label": np.array(run.vocabulary.group_labels)[likely], "chance": chances[0, likely]}
        ),
        codes=pd.DataFrame(
            {
                "code": cohort.code_names[found],
                "label": cohort.group_labels[cohort.code_groups[found]],
                "change": effects.changes[effects.codes >= 0],
            }
        ),
    )


def _history(run: Run, cohort: Cohort, last: int) -> pd.DataFrame:
    rows = np.arange(last - cohort.stays["position"].iloc[last], last + 1)
    stays = cohort.stays.iloc[rows].reset_index(drop=True)
    has = cohort.groups[rows].toarray()
    stays["new_groups"] = [list(cohort.group_labels[new]) for new in has & (has.cumsum(axis=0) == 1)]
    if run.has_cascade:
        children, parents, weights = trace_parents(run, cohort, rows[:-1])
        arcs = pd.DataFrame({"parent": parents - rows[0], "parent_weight": weights}, children - rows[0])
        stays = stays.join(arcs[~arcs.index.duplicated(keep="last")])
        stays["parent"] = stays["parent"].fillna(-1).astype(int)
        shares = run.look_ahead(cohort, rows[-1:], np.array(RISK_DAYS[:1]), attend=True).attention
        stays["attention"] = np.asarray(shares)[0, : len(rows)][::-1]
    return stays
