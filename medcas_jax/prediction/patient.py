"""All that a run has to say about one patient. Its figures are those of the table of forecasts."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from medcas_jax.codes.background import is_background
from medcas_jax.errors import UserError
from medcas_jax.evaluation.findings import method_label
from medcas_jax.prediction import diagnoses, reasons, table
from medcas_jax.prediction.cascade import trace_parents
from medcas_jax.prediction.causes import describe_codes
from medcas_jax.prediction.choice import Choice, Records, choose
from medcas_jax.prediction.removal import SOON_DAYS
from medcas_jax.prediction.typical import typical_risks
from medcas_jax.records import histories
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.run import Run

_REASONS_SHOWN = 6
_CURVE_POINTS = 60
_TOO_LONG = "The record is too long to try every code, so only the last stay's are among the reasons."


@dataclasses.dataclass(frozen=True, eq=False)
class PatientStory:
    """What the page shows.

    Attributes:
        forecast: The patient's row of the table of forecasts.
        model: The method's name, in words.
        as_of: The day that the risks count from, if not the discharge.
        notices: What the reader must know first.
        stays: Up to the one forecast from: the cohort's columns; `codes` and `new_codes` in words, and the
            `principal` one or ""; and from a model with a cascade `parent` (a row, or -1), `parent_weight`
            and the forecast's `attention`.
        curve: By `days`: the risks `readmitted`, `typical` and perhaps `died`. Empty if there are none.
        key_risks: The `days`, `risk` and `typical` risk to show large. The reasons explain the first.
        past_groups: Those that the patient has had only as a history, such as of a cancer.
    """

    forecast: pd.Series
    model: str
    as_of: str | None
    notices: Sequence[str]
    stays: pd.DataFrame
    curve: pd.DataFrame
    key_risks: pd.DataFrame
    past_groups: Collection[str] = ()

    def numbered(self, *names: str) -> list[tuple]:
        """The forecast's cells in columns such as `label_1`, `p_group_1`, `label_2`, as far as filled."""
        found: list[tuple] = []
        while pd.notna(self.forecast.get(f"{names[0]}_{len(found) + 1}")):
            found.append(tuple(self.forecast[f"{name}_{len(found) + 1}"] for name in names))
        return found


def page_contents(top: int) -> table.Contents:
    """What a table must have for pages to be made of it."""
    return table.Contents(top, "each", None, _REASONS_SHOWN)


def simulation_notices(run: Run, cohort: Cohort) -> list[str]:
    is_simulated = run.origin["simulated"] or cohort.simulated
    return [
        "The model or the records are simulated, so this says nothing about a real patient."
    ] * is_simulated


def patient_story(run: Run, records: Records, patient: str, top: int = 10) -> PatientStory:
    """The forecast from a patient's last live discharge, or from `records.as_of` if at home then.

    Raises:
        UserError: If there is no such patient, or no such discharge.
    """
    choice, notices = choose(records, patient=patient), []
    if not len(choice.rows):
        state = next(iter(choice.left_out), "no longer followed")
        notices.append(f"This is a past forecast. The patient is {state}.")
        choice = Choice(choose(records, all_visits=True, patient=patient).rows[-1:], None, {})
    if not len(choice.rows):
        raise UserError(
            f"Patient {patient!r} has no live discharge within the model's rules to forecast from."
        )
    cohort, rows = histories.cut(records.cohort, choice.rows)
    choice = choice._replace(rows=rows)
    forecasts = table.predict(run, cohort, choice, page_contents(top)).table
    (story,) = stories(run, cohort, choice, forecasts, records.as_of)
    return dataclasses.replace(story, notices=[*notices, *story.notices])


def stories(
    run: Run, cohort: Cohort, choice: Choice, forecasts: pd.DataFrame, as_of: np.datetime64 | None
) -> list[PatientStory]:
    """A story for each row of `forecasts`, whose index has their places in `choice`.

    The cohort is what `histories.cut` gives of that choice.
    """
    if not len(forecasts):
        return []
    rows, horizon_days = choice.rows, run.rules.horizon_days
    times_days = np.unique([*table.RISK_DAYS, *np.linspace(0, 1, _CURVE_POINTS) ** 2 * horizon_days])
    forecast, attention = run.look_ahead(cohort, rows, times_days, choice.elapsed_days, attend=True)
    curves = {"readmitted": forecast.readmitted, "died": forecast.died}
    if forecast.readmitted is not None:
        curves["typical"] = typical_risks(run, cohort, rows, times_days, choice.elapsed_days)
    stays, is_long = _stays_in_words(run, cohort), reasons.is_too_long(run, cohort, rows)
    targets = run.vocabulary.target_names
    is_past = diagnoses.are_past(run, cohort, rows, np.tile(np.arange(len(targets)), (len(rows), 1)))
    found = []
    for at, row in forecasts.iterrows():
        own = stays[stays["patient"] == at].reset_index(drop=True)
        if attention is not None:
            own["attention"] = attention[at, : len(own)][::-1]
        days_left = horizon_days - choice.days_at_home[at]
        curve = _curve(
            {name: risks[at] for name, risks in curves.items() if risks is not None}, times_days, days_left
        )
        notices = simulation_notices(run, cohort) + [_TOO_LONG] * bool(is_long[at])
        if days_left <= 0:
            notices.append(
                f"The patient has been at home for longer than the horizon of {horizon_days:g} days."
            )
        found.append(
            PatientStory(
                forecast=row,
                model=method_label(run.name),
                as_of=None if choice.elapsed_days is None else str(as_of)[:10],
                notices=notices,
                stays=own,
                curve=curve,
                key_risks=_key_risks(row, curve, days_left),
                past_groups=set(targets[is_past[at]]),
            )
        )
    return found


def _curve(risks: dict[str, np.ndarray], times_days: np.ndarray, days_left: float) -> pd.DataFrame:
    """Up to the horizon. The risks at the first time past it are those at the horizon."""
    if not risks or days_left <= 0:
        return pd.DataFrame()
    return pd.DataFrame({"days": np.minimum(times_days, days_left), **risks}).drop_duplicates("days")


def _key_risks(forecast: pd.Series, curve: pd.DataFrame, days_left: float) -> pd.DataFrame:
    if not len(curve):
        return pd.DataFrame()
    risks = {days: forecast[f"p_{days:g}d"] for days in table.RISK_DAYS if days <= days_left}
    risks = risks if days_left >= SOON_DAYS else {days_left: forecast["p_by_horizon"]}
    typical = np.interp(list(risks), curve["days"], curve["typical"])
    return pd.DataFrame({"days": risks.keys(), "risk": risks.values(), "typical": typical})


def _stays_in_words(run: Run, cohort: Cohort) -> pd.DataFrame:
    used = np.unique(cohort.codes.indices)
    words = dict(zip(used.tolist(), describe_codes(cohort, used), strict=True))
    keys, firsts = histories.first_records(cohort, cohort.codes)
    new_codes: list[list[str]] = [[] for _ in range(len(cohort.stays))]
    for code, stay in zip(keys % max(1, len(cohort.code_names)), firsts, strict=True):
        new_codes[stay].append(words[code])
    is_minor = is_background(cohort.group_names)[cohort.code_groups]
    own_codes = np.split(cohort.codes.indices, cohort.codes.indptr[1:-1])
    stays = cohort.stays.assign(
        codes=[[words[code] for code in own[np.argsort(is_minor[own], kind="stable")]] for own in own_codes],
        new_codes=new_codes,
        principal=[words.get(code, "") for code in cohort.stays["primary_code"]],
    )
    if not run.has_cascade:
        return stays
    children, parents, weights = trace_parents(run, cohort, np.arange(len(stays)))
    places = stays["position"].to_numpy()[parents]
    arcs = pd.DataFrame({"parent": places, "parent_weight": weights}, children)
    stays = stays.join(arcs[~arcs.index.duplicated(keep="last")])
    return stays.assign(parent=stays["parent"].fillna(-1).astype(int))
