"""The table of forecasts: a row a discharge, with its risks, likely groups and reasons."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from medcas_jax.errors import UserError
from medcas_jax.methods.registry import ReferenceMethod
from medcas_jax.prediction import demand, removal
from medcas_jax.prediction.cascade import attended_visits, largest
from medcas_jax.prediction.choice import Choice, Records
from medcas_jax.prediction.removal import SOON_DAYS
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.run import Run
from medcas_jax.settings import Positive, checked

RISK_DAYS = (SOON_DAYS, 90.0, 180.0, 365.0)
VISITS_SHOWN, CODES_SHOWN = 2, 3
REASON_BUDGET_STAYS = 600_000
_HISTORY_LENGTHS = (64, 256, 1024, 4096)
_WEIGHTS_AT_ONCE = 12_800_000
_TEXT = pd.StringDtype("pyarrow", na_value=np.nan)

Reasons = int | Literal["auto", "all"]


class Prediction(NamedTuple):
    """Forecasts, and what to say of them.

    Attributes:
        table: A row a forecast. From a date, it is a call list with the riskiest first.
        weeks: From a date, the expected readmissions in each coming week.
        notes: Sentences on what is left empty, and why.
    """

    table: pd.DataFrame
    weeks: pd.DataFrame | None
    notes: list[str]


class _Answers(NamedTuple):
    """What is kept of N forecasts: NaN or -1 where the model gives nothing."""

    readmitted: np.ndarray
    died: np.ndarray
    expected_days: np.ndarray
    groups: np.ndarray
    group_probs: np.ndarray
    visits: np.ndarray
    attention: np.ndarray


def predict(
    run: Run,
    records: Records,
    choice: Choice,
    top: int = 10,
    reasons: Reasons = "auto",
    days: Sequence[float] | None = None,
) -> Prediction:
    """Forecasts from the chosen discharges.

    Args:
        run: The model.
        records: Read under its rules.
        choice: The discharges.
        top: How many groups to give for the next visit.
        reasons: How many of the riskiest forecasts get their codes: `auto` is as many as a few seconds allow.
        days: Those of the risk columns, if not `RISK_DAYS`.

    Raises:
        UserError: If `top`, `reasons` or `days` makes no sense.
    """
    if top < 0 or not (reasons in ("auto", "all") or (isinstance(reasons, int) and reasons >= 0)):
        raise UserError("--top takes a count, and --reasons a count, all or auto.")
    cohort, rows, horizon_days = records.cohort, choice.rows, run.rules.horizon_days
    is_dated = choice.elapsed_days is not None
    days_left = np.full(len(rows), horizon_days) - (0 if choice.elapsed_days is None else choice.elapsed_days)
    asked = RISK_DAYS if days is None else checked("days", days, tuple[Positive, ...])
    if days is not None and max(asked, default=0) > horizon_days:
        raise UserError(f"--days goes past the model's horizon. Give {horizon_days:g} or less.")
    listed = [*RISK_DAYS, horizon_days, *(one for one in asked if one not in RISK_DAYS)]
    times_days = np.array([*listed, *(demand.WEEK_ENDS_DAYS if is_dated else ())])
    top = min(top, run.vocabulary.num_targets) if run.vocabulary.names_targets else 0
    answers = _answer(run, cohort, choice, times_days, top, days_left > 0)
    soon = answers.readmitted[:, 0]
    num_ranked = int(np.isfinite(soon).sum())
    ranking = np.argsort(-soon.round(6), kind="stable")
    effects, notes = _explain(run, cohort, choice, soon, ranking[:num_ranked], reasons)

    def within(risks: np.ndarray, days: float) -> np.ndarray:
        return np.where(days <= days_left, risks, np.nan)

    patient_ids, visit_ids = (pa.array(cohort.stays[name]) for name in ("patient_id", "visit_id"))
    columns: dict[str, Any] = {
        "patient_id": _texts(patient_ids, rows),
        "visit_id": _texts(visit_ids, rows),
        **{f"p_{one:g}d": within(answers.readmitted[:, listed.index(one)], one) for one in asked},
        "p_death_365d": within(answers.died, RISK_DAYS[-1]),
        "expected_days": answers.expected_days.round(2),
    }
    names, labels = (_words(words) for words in (run.vocabulary.group_names, run.vocabulary.group_labels))
    for at, groups in enumerate(answers.groups.T):
        columns[f"group_{at + 1}"] = _texts(names, groups)
        columns[f"p_group_{at + 1}"] = answers.group_probs[:, at]
    columns |= {f"label_{at + 1}": _texts(labels, groups) for at, groups in enumerate(answers.groups.T)}
    for at, visits in enumerate(answers.visits.T):
        columns[f"earlier_visit_{at + 1}"] = _texts(visit_ids, visits)
        columns[f"attention_{at + 1}"] = answers.attention[:, at]
    if reasons != 0:
        names, labels = _words(cohort.code_names), _words(cohort.group_labels).take(cohort.code_groups)
        for at, found in enumerate(effects.codes.T):
            columns[f"reason_code_{at + 1}"] = _texts(names, found)
            columns[f"reason_label_{at + 1}"] = _texts(labels, found)
            columns[f"reason_effect_{at + 1}"] = effects.changes[:, at]
    if is_dated or (horizon_days not in asked and days is None):
        columns["p_by_horizon"] = answers.readmitted[:, len(RISK_DAYS)]
    if is_dated:
        columns["days_at_home"] = (horizon_days - days_left).round(2)
    table = pd.DataFrame(
        {name: cells.round(6) if isinstance(cells, np.ndarray) else cells for name, cells in columns.items()},
        copy=False,
    )
    if not is_dated or records.as_of is None:
        return Prediction(table, None, notes)
    ranks = pd.Series(np.arange(1, num_ranked + 1), dtype="Int64")
    table = table.take(ranking).reset_index(drop=True).assign(rank=ranks)
    if past := int(np.sum(days_left <= 0)):
        notes.append(
            f"{past:,} patients have been at home for longer than the horizon of {horizon_days:g} days. "
            "They come last, with no risk and no rank."
        )
    if not num_ranked and past < len(rows):
        return Prediction(table, None, [*notes, "This model gives no risks, so no ranks or weekly counts."])
    weekly_risks = answers.readmitted[ranking[:num_ranked], -demand.WEEKS :]
    return Prediction(table, demand.weekly_table(weekly_risks, records.as_of), notes)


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
            answers.groups[part] = groups = largest(forecast.group_probs, top)
            answers.group_probs[part] = np.take_along_axis(forecast.group_probs, groups, axis=1)
        if attention is not None:
            answers.visits[part], answers.attention[part] = attended_visits(
                cohort, rows, attention, VISITS_SHOWN
            )
    return answers


def _parts(position: np.ndarray, is_in_horizon: np.ndarray) -> Iterator[np.ndarray]:
    """Forecasts to make together. Each gets a weight for every stay of the longest history in its part."""
    kinds = 2 * np.searchsorted(_HISTORY_LENGTHS[:-1], position, "right") + is_in_horizon
    for kind in np.unique(kinds):
        members, most = np.flatnonzero(kinds == kind), _WEIGHTS_AT_ONCE // _HISTORY_LENGTHS[kind // 2]
        yield from np.split(members, range(most, len(members), most))


def _explain(
    run: Run, cohort: Cohort, choice: Choice, risks: np.ndarray, ranking: np.ndarray, reasons: Reasons
) -> tuple[removal.Effects, list[str]]:
    effects = removal.Effects.none(len(risks), CODES_SHOWN)
    if reasons == 0 or not len(ranking) or isinstance(run.method, ReferenceMethod):
        return effects, []
    chosen = ranking[:reasons] if isinstance(reasons, int) else ranking
    if (
        reasons == "auto"
        and (costs := removal.cost(cohort, choice.rows[ranking])).sum() > REASON_BUDGET_STAYS
    ):
        is_short = costs <= REASON_BUDGET_STAYS / 10  # One very long record must not take everyone's share.
        chosen = ranking[is_short][np.cumsum(costs[is_short]) <= REASON_BUDGET_STAYS]
    if len(chosen):
        elapsed_days = None if choice.elapsed_days is None else choice.elapsed_days[chosen]
        effects.codes[chosen], effects.changes[chosen] = removal.code_effects(
            run, cohort, choice.rows[chosen], risks[chosen], elapsed_days, CODES_SHOWN
        )
    note = (
        f"{len(chosen):,} of the riskiest forecasts name the codes that moved them. --reasons=all does all."
    )
    return effects, [note] if len(chosen) < len(ranking) else []


def _words(words: Sequence[str] | np.ndarray) -> pa.Array:
    return pa.array(words, pa.large_string())


def _texts(words: pa.Array, places: np.ndarray) -> Any:
    """`words[places]` as a column that is empty at -1, without a Python string for each row."""
    return pd.arrays.ArrowStringArray(words.take(pa.array(places, mask=places < 0)), dtype=_TEXT)
