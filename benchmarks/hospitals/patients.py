"""Patients who live under a hospital's laws, and the true probabilities at each of their discharges.

A truth is conditional on the record up to that discharge, and on nothing hidden: the chances of the hidden
conditions are carried forward by Bayes' rule. So a model with enough data could reach it.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.hospitals import charts
from benchmarks.hospitals.laws import Effects, Laws, draw_laws
from medcas_jax.simulation import plain
from medcas_jax.simulation.vocabulary import draw_codes

TIMES_DAYS = np.array([30.0, 180.0])
_EDGES_DAYS = np.unique([*TIMES_DAYS, *np.geomspace(0.5, 20 * 365, 28)])
_MIDDLES_DAYS, _WIDTHS_DAYS = (_EDGES_DAYS[1:] + _EDGES_DAYS[:-1]) / 2, np.diff(_EDGES_DAYS)
_LOST, _DIED = -2, -1
_FIRST_DAY, _ENTRY_DAYS = -80 * 365, 10 * 365  # So early that only being lost ends follow-up.
_FREQUENT_RATE, _MOST_STAYS, _PATIENTS_AT_ONCE = 1 / 12, 200, 4000
_MOST_LOG_RATIO = 2.5


class Truth(NamedTuple):
    """True probabilities at N discharges.

    Attributes:
        ids: `patient_id` and `visit_id`.
        group_names: (G,) like `dx:108`.
        group_probs: (N, G) the chance that the next stay has each group, given a coded one on record.
        readmitted: (N, 2) the chance of a readmission by `TIMES_DAYS`, with death competing.
        has_next: (N,) whether there is such a stay.
    """

    ids: pd.DataFrame
    group_names: np.ndarray
    group_probs: np.ndarray
    readmitted: np.ndarray
    has_next: np.ndarray


class Hospital(NamedTuple):
    """Records in the plain format, the names of the hospital's own columns in them, and their truth."""

    records: pd.DataFrame
    covariates: list[str]
    truth: Truth
    laws: Laws
    events: pd.DataFrame | None = None


@dataclasses.dataclass
class _Present:
    """The patients who are still followed, at an admission. Every array has a row for each."""

    patient: np.ndarray
    hidden: np.ndarray
    beliefs: np.ndarray
    is_frequent: np.ndarray
    age: np.ndarray
    is_male: np.ndarray
    day: np.ndarray
    gap_days: np.ndarray
    groups: np.ndarray
    counts: np.ndarray
    pushes: np.ndarray

    def only(self, kept: np.ndarray) -> _Present:
        return _Present(*(values[kept] for values in vars(self).values()))


def draw_hospital(seed: int, num_patients: int | None = None, whole_record: bool = False) -> Hospital:
    """The hospital of this seed, at its own size unless one is given.

    With the `whole_record`, it also has events and notes, which its risks follow.
    """
    chart_laws = charts.draw_chart_laws(np.random.default_rng([seed, 2])) if whole_record else None
    laws, rng = draw_laws(seed), np.random.default_rng([seed, 1])
    people = plain.draw_people(num_patients or laws.num_patients, rng)
    parts = np.array_split(people.index, -(-len(people) // _PATIENTS_AT_ONCE))
    rounds = [one for part in parts for one in _rounds(laws, chart_laws, people.loc[part], rng)]
    frames, codes, group_probs, risks, charted = zip(*rounds, strict=True)
    stays = pd.concat(frames, ignore_index=True)
    last = stays.groupby("patient").last()
    people["death_day"] = last["end_day"].where(last["cause"] == _DIED)
    stay, code = np.concatenate(codes).nonzero()
    records = plain.plain_rows(people, stays, (stay, code), laws.code_names, "icd9cm")

    own, ids = [name for name in stays if name.startswith("column")], plain.identify(stays)
    end_days = pd.to_timedelta(stays["patient"].map(last["end_day"]).clip(upper=0), "D").dt.ceil("min")
    more = ids.assign(followup_end=plain.END + end_days, **stays[own])
    events = None
    if whole_record:
        whole = charts.Charts(*map(np.concatenate, zip(*charted, strict=True)))
        more, events = more.assign(text=charts.notes(whole)), charts.events(stays, whole, rng)
    records = records.drop(columns="followup_end").merge(more, on=["patient_id", "visit_id"])
    probs = (np.concatenate(group_probs), np.concatenate(risks))
    truth = Truth(ids, laws.group_names, *probs, stays["has_next"].to_numpy())
    return Hospital(records, own, truth, laws, events)


def _rounds(
    laws: Laws, chart_laws: charts.ChartLaws | None, people: pd.DataFrame, rng: np.random.Generator
) -> Iterator[tuple]:
    """Everyone's first stay, then the second stays, and so on: their rows, codes, two truths and charts."""
    count, (kinds, size) = len(people), laws.triggers.shape
    hidden = rng.choice(len(laws.class_chances), count, p=laws.class_chances)
    chances = special.expit(laws.group_logits)[None]
    groups = rng.random((count, size)) < chances[0, hidden]
    now = _Present(
        patient=people.index.to_numpy(),
        hidden=hidden,
        beliefs=np.log(laws.class_chances) + _log_chance(groups[:, None], chances),
        is_frequent=rng.random(count) < laws.frequent,
        age=people["age"].to_numpy(),
        is_male=(people["sex"] == "M").to_numpy(),
        day=_FIRST_DAY + rng.uniform(0, _ENTRY_DAYS, count),
        gap_days=np.full(count, np.nan),
        groups=groups,
        counts=np.zeros((count, size)),
        pushes=np.zeros((count, kinds)),
    )
    centres: list[float] = []
    for number in range(_MOST_STAYS):
        if not (count := len(now.patient)):
            return
        everyone, length_days = np.arange(count), rng.lognormal(1.3, 0.7, count).clip(0.5, 60)
        codes = np.zeros((count, len(laws.code_names)), bool)
        stay, group = now.groups.nonzero()
        codes[stay, draw_codes(laws.code_groups, laws.code_weights, group, rng)] = True
        now.pushes = now.pushes + (now.groups & (now.counts == 0)) @ laws.triggers.T
        now.counts = now.counts + now.groups
        columns = rng.normal(size=(count, len(laws.missing))).round(2)
        columns[rng.random(columns.shape) < laws.missing] = np.nan
        age = (np.floor(now.age).clip(max=90) - 63) / 15
        history = (
            np.full(count, np.log1p(min(number, 8))),
            np.nan_to_num(4.5 - np.log1p(now.gap_days)) / 1.5,
        )
        measures = np.column_stack([columns, age, (np.log(length_days) - 1.3) / 0.7, *history])
        scores = [_score(effects, now, codes, measures) for effects in (laws.lasting, laws.early, laws.dying)]
        charted = chart_laws and charts.draw_charts(chart_laws, count, rng)
        if charted:
            added = chart_laws.effects @ np.hstack(charted.terms()).T
            scores = [score + more[:, None] for score, more in zip(scores, added, strict=True)]
        centres = centres or [float(np.mean(score @ laws.class_chances)) for score in scores]
        hazards = _hazards(
            laws, now, *(score - centre for score, centre in zip(scores, centres, strict=True))
        )
        brought = _next_groups(laws, now, number, age)
        beliefs = special.softmax(now.beliefs, axis=1)[..., None, None]
        on_record = (beliefs * _incidence(hazards, 1 / laws.followed_days)).sum(axis=3)[..., :-1]
        coded = np.sum(on_record * (1 - np.prod(1 - brought, axis=3)), axis=(1, 2), keepdims=True)
        group_probs = np.einsum("nhr,nhrg->ng", on_record / coded, brought)
        risks = (beliefs * _incidence(hazards, 0.0))[:, :, :-1].sum(axis=(1, 2)) @ (
            _MIDDLES_DAYS[:, None] < TIMES_DAYS
        )

        wait_days, cause, evidence = _draw_wait(hazards, now.hidden, laws.followed_days, rng)
        if number == _MOST_STAYS - 1:
            wait_days, cause = np.zeros(count), np.full(count, _LOST)
        left = now.day + length_days
        groups = rng.random((count, size)) < brought[everyone, now.hidden, cause.clip(0)]
        rows = {"patient": now.patient, "number": number, "admit_day": now.day, "discharge_day": left}
        rows |= {
            "age": now.age.clip(max=90),
            "elective": now.is_frequent,
            "cause": cause,
            "gap_days": now.gap_days,
            "end_day": left + wait_days,
        }
        rows |= {f"column_{index + 1}": 50 + 10 * values for index, values in enumerate(columns.T)}
        yield (
            pd.DataFrame(rows).assign(has_next=(cause >= 0) & groups.any(axis=1)),
            codes,
            np.float32(group_probs),
            risks,
            charted,
        )

        now.groups = groups
        now.beliefs = now.beliefs + special.logsumexp(
            evidence + _log_chance(groups[:, None, None], brought), axis=2
        )
        now.pushes = now.pushes * np.exp(-wait_days[:, None] / laws.trigger_days)
        now.age, now.day, now.gap_days = (
            now.age + (length_days + wait_days) / 365,
            left + wait_days,
            wait_days,
        )
        now = now.only(cause >= 0)


def _score(effects: Effects, now: _Present, codes: np.ndarray, measures: np.ndarray) -> np.ndarray:
    """The (N, H) sum of effects."""
    known, ever = np.nan_to_num(measures).clip(-3, 3), now.counts > 0
    score = now.groups @ effects.now + ever @ effects.ever + codes @ effects.codes
    score += np.einsum("knm,mk->n", [known, known**2, measures > effects.thresholds], effects.curves)
    flags = np.hstack([ever, measures > 0.5])
    score += np.isnan(measures) @ effects.unknown + flags[:, effects.pairs].all(axis=2) @ effects.together
    return score[:, None] + effects.hidden


def _hazards(laws: Laws, now: _Present, *scores: np.ndarray) -> np.ndarray:
    """The (N, H, R + 1, bins) daily hazards of each cause of readmission, and last of death."""
    lasting, early, dying = (
        _MOST_LOG_RATIO * np.tanh(score[..., None] / _MOST_LOG_RATIO) for score in scores
    )
    years = (now.day[:, None, None] - _FIRST_DAY - _ENTRY_DAYS / 2) / 365
    kept = 1 - laws.fading * -np.expm1(-_MIDDLES_DAYS / laws.fade_days)
    illness = np.exp(laws.log_rates[0] + laws.drift * years + kept * lasting)
    illness += _FREQUENT_RATE * now.is_frequent[:, None, None]
    relapse = np.exp(laws.log_rates[1] + (lasting + early) / 2 - _MIDDLES_DAYS / laws.relapse_days)
    fades = np.exp(-_MIDDLES_DAYS / laws.trigger_days[:, None])
    complications = [push[:, None, None] * fade for push, fade in zip(now.pushes.T, fades, strict=True)]
    death = np.exp(laws.log_rates[2] + (lasting + dying) / 2)
    return np.stack(np.broadcast_arrays(illness, relapse, *complications, death), axis=2)


def _next_groups(laws: Laws, now: _Present, number: int, age: np.ndarray) -> np.ndarray:
    """The (N, H, R, G) chance of each group in the next stay, for each cause of it."""
    ever = now.counts > 0
    own = np.einsum("kng,kg->ng", [now.groups, ever, now.counts / (number + 2)], laws.persistence)
    others = np.column_stack([now.groups, ever, age, now.is_male - 0.5]) @ laws.links
    # Those with a long record would otherwise come to have every group.
    logits = own + 2 * np.tanh(others / 2) - np.log1p(number) / 2
    background = special.expit(np.float32(logits[:, None] + laws.group_logits))[:, :, None]
    brought = np.zeros((len(ever), 1, 2 + len(laws.brings), ever.shape[1]), np.float32)
    brought[:, 0, 1], brought[:, 0, 2:] = laws.relapse_repeats * now.groups, laws.brings
    return background + (1 - background) * brought


def _incidence(hazards: np.ndarray, lost_rate: float) -> np.ndarray:
    """The chance that each cause ends the wait in each bin."""
    total = hazards.sum(axis=2, keepdims=True) + lost_rate
    spent = total * _WIDTHS_DAYS
    return hazards / total * np.exp(spent - spent.cumsum(axis=3)) * -np.expm1(-spent)


def _draw_wait(
    hazards: np.ndarray, hidden: np.ndarray, followed_days: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each wait, its cause, and the (N, H, R) log chance of such a wait ending in each readmission."""
    everyone = np.arange(len(hidden))
    own = hazards[everyone, hidden]
    left = rng.exponential(size=(len(own), 1)) - np.cumsum(own.sum(axis=1) * _WIDTHS_DAYS, axis=1)
    last = np.minimum(np.sum(left > 0, axis=1), len(_WIDTHS_DAYS) - 1)
    rates = own[everyone, :, last]
    wait_days = _EDGES_DAYS[last + 1] + left[everyone, last] / rates.sum(axis=1)
    cause = (rates.cumsum(axis=1) < rng.random((len(own), 1)) * rates.sum(axis=1, keepdims=True)).sum(axis=1)
    spent = np.einsum("nhrb,nb->nh", hazards, (wait_days[:, None] - _EDGES_DAYS[:-1]).clip(0, _WIDTHS_DAYS))
    evidence = np.log(hazards[everyone, :, :-1, last] + 1e-30) - spent[..., None]
    lost_days = np.minimum(_EDGES_DAYS[0] + rng.exponential(followed_days, len(own)), _EDGES_DAYS[-1])
    cause = np.select([lost_days < wait_days, cause == rates.shape[1] - 1], [_LOST, _DIED], cause)
    return np.minimum(wait_days, lost_days), cause, evidence


def _log_chance(groups: np.ndarray, chances: np.ndarray) -> np.ndarray:
    return np.log(np.where(groups, chances, 1 - chances) + 1e-30).sum(axis=-1)
