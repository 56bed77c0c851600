"""How one stay leads to the next in the simulated hospital.

After a discharge several clocks race: death, a new illness, and each relapse or complication that the latest
stay for each reason has set off. Those keep running through later stays, so a stay's parent is often not the
one before it. Every clock has a finite cumulative hazard, so some patients never return. All rates depend on
the record alone, which makes the true risks computable.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.simulation.conditions import CHRONIC, REASONS, column, tables

STUDY_DAYS = 3650.0
"""First visits are spread evenly over this many days before the end of follow-up."""
MIN_WAIT_DAYS = 1.0
DEATH = -2
NEW_ILLNESS = -1

_RECORDED_AGAIN = 0.75


class PatientState(NamedTuple):
    """What the record shows of N patients at a discharge, over R reasons and C chronic conditions.

    Attributes:
        patient: (N,) rows of the table of people.
        day: (N,) the discharge.
        age: (N,) whole years at the admission.
        male: (N,) 0 or 1.
        chronic: (N, C) whether each has ever been recorded.
        risk: (N,) multiplies every hazard of readmission.
        fragility: (N,) also multiplies the hazard of an early relapse.
        mortality: (N,) the cumulative hazard of death.
        last_day: (N, R) the discharge of the latest stay for each reason, or NaN.
        last_number: (N, R) that stay's number.
    """

    patient: np.ndarray
    day: np.ndarray
    age: np.ndarray
    male: np.ndarray
    chronic: np.ndarray
    risk: np.ndarray
    fragility: np.ndarray
    mortality: np.ndarray
    last_day: np.ndarray
    last_number: np.ndarray


class Clocks(NamedTuple):
    """Competing hazards, each `mass` times a log-logistic density, as flat arrays.

    Attributes:
        row: Whose clock it is, as a row of the state.
        reason: The reason for the admission that it rings for, or `DEATH` or `NEW_ILLNESS`.
        parent: The number of the stay that set it off, or -1.
        mass: Its cumulative hazard over all time.
        median_days: The time by which half of that has passed.
        shape: Below 1 the hazard falls from the start; above 1 it peaks after a delay.
        elapsed_days: How long it has run already.
    """

    row: np.ndarray
    reason: np.ndarray
    parent: np.ndarray
    mass: np.ndarray
    median_days: np.ndarray
    shape: np.ndarray
    elapsed_days: np.ndarray

    def remaining(self, days: float) -> np.ndarray:
        """Returns the cumulative hazard that is left after a further `days`."""
        return self.mass / (1 + ((self.elapsed_days + days) / self.median_days) ** self.shape)


class Round(NamedTuple):
    """Every patient's n-th stay.

    Attributes:
        visits: The columns that `plain_rows` takes, `parent` (a stay's number, or -1) and `death_day`.
        groups: Boolean, those stays by groups.
        state: Those of the patients who left alive before the end of follow-up.
    """

    visits: pd.DataFrame
    groups: np.ndarray
    state: PatientState


def clocks_after(state: PatientState) -> Clocks:
    """Returns every clock that runs after these discharges."""
    rows, names = np.arange(len(state.patient)), list(REASONS)
    parts: list[tuple[np.ndarray | float, ...]] = [
        (rows, DEATH, -1, state.mortality, 700.0, 0.75, 0.0),
        (rows, NEW_ILLNESS, -1, state.risk * illness_weights(state.chronic).sum(axis=1), 900.0, 0.95, 0.0),
    ]
    for index, reason in enumerate(REASONS.values()):
        had = np.flatnonzero(~np.isnan(state.last_day[:, index]))
        parent, risk = state.last_number[had, index], state.risk[had]
        elapsed = state.day[had] - state.last_day[had, index]
        parts.append((had, index, parent, reason.relapse * risk * state.fragility[had], 11.0, 1.4, elapsed))
        for name, mass, median_days in reason.sets_off:
            parts.append((had, names.index(name), parent, mass * risk, median_days, 3.5, elapsed))
    return Clocks(*map(np.concatenate, zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)))


def illness_weights(chronic: np.ndarray) -> np.ndarray:
    """Returns (N, R) the cumulative hazard of a new illness for each reason, before `risk`."""
    frequency = column(REASONS, "frequency")
    return 0.5 * frequency / frequency.sum() + 0.16 * chronic @ tables().admits_with


def background_probs(age: np.ndarray, male: np.ndarray, chronic: np.ndarray) -> np.ndarray:
    """Returns (N, G) the chance that the next stay records each group, whatever its reason brings."""
    probs = tables().incidental[male] * np.exp((age[:, None] - 65) / 80).astype(np.float32)
    probs[:, tables().chronic_groups] = np.where(chronic, _RECORDED_AGAIN, probs[:, tables().chronic_groups])
    return probs


def rounds(people: pd.DataFrame, rng: np.random.Generator) -> Iterator[Round]:
    """Follows people, whose index numbers them, from a first stay until none of them comes back."""
    count = len(people)
    entry_day = -rng.uniform(0, STUDY_DAYS, count)
    birth_day = entry_day - 365.25 * people["age"].to_numpy()
    male = (people["sex"] == "M").to_numpy(int)
    last_day, last_number = np.full((count, len(REASONS)), np.nan), np.full((count, len(REASONS)), -1)
    chronic = _first_chronic(people["age"].to_numpy(), rng)
    who, admit_day, parent = np.arange(count), entry_day, np.full(count, -1)
    reason = _draw_columns(illness_weights(chronic), rng)
    background = background_probs(people["age"].to_numpy(), male, chronic)
    background[:, tables().chronic_groups] = chronic

    number = 0
    while len(who):
        missed = (1 - background) * (1 - tables().given_reason[reason])
        groups = rng.random(missed.shape, np.float32) >= missed
        chronic[who] |= groups[:, tables().chronic_groups]
        age = np.floor((admit_day - birth_day[who]) / 365.25)
        severity = column(REASONS, "severity")[reason]
        elective = rng.random(len(who)) < column(REASONS, "elective")[reason]
        length_days = 0.4 + np.exp(1.1 + 0.35 * severity + 0.65 * rng.standard_normal(len(who)))
        day = admit_day + length_days
        last_day[who, reason], last_number[who, reason] = day, number
        burden = chronic[who] @ column(CHRONIC, "mortality")
        mortality = np.exp(-1.9 + 0.045 * (age - 65) + 0.15 * male[who] + 0.7 * (severity + burden))
        dies = rng.random(len(who)) < -np.expm1(-0.08 * mortality)
        risk = np.exp(0.04 + 0.004 * (age - 65) + 0.12 * np.log1p(number))
        fragility = (length_days / 4) ** 0.45 * np.where(elective, 0.6, 1.0)
        home = np.flatnonzero(~dies & (day < 0))
        now = (people.index.to_numpy()[who], day, age, male[who], chronic[who], risk, fragility, mortality)
        state = PatientState(*(values[home] for values in (*now, last_day[who], last_number[who])))

        next_day, next_reason, next_parent = _race(state, rng)
        death_day = np.where(dies, day, np.nan)
        death_day[home] = np.where(next_reason == DEATH, next_day, np.nan)
        visits = {"patient": now[0], "number": number, "admit_day": admit_day, "discharge_day": day}
        visits |= {"age": age, "elective": elective, "parent": parent, "death_day": death_day}
        yield Round(pd.DataFrame(visits), groups, state)

        back = (next_reason != DEATH) & (next_day < 0)
        who, admit_day, reason, parent = who[home][back], next_day[back], next_reason[back], next_parent[back]
        background = background_probs(state.age[back], state.male[back], state.chronic[back])
        number += 1


def _race(state: PatientState, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the day (infinite for never), reason and parent of the clock that rings first."""
    clocks = clocks_after(state)
    left = clocks.remaining(0.0) - rng.standard_exponential(len(clocks.row))
    rings = np.flatnonzero(left > 0)
    wait_days = np.full(len(left), np.inf)
    odds = clocks.mass[rings] / left[rings] - 1
    wait_days[rings] = clocks.median_days[rings] * odds ** (1 / clocks.shape[rings])
    wait_days -= clocks.elapsed_days
    first = pd.Series(wait_days).groupby(clocks.row).idxmin().to_numpy(int)
    reason = clocks.reason[first]
    reason = np.where(reason == NEW_ILLNESS, _draw_columns(illness_weights(state.chronic), rng), reason)
    return state.day + MIN_WAIT_DAYS + wait_days[first], reason, clocks.parent[first]


def _first_chronic(age: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws chronic conditions, which cluster: a patient with one is likelier to have others."""
    log_scale = np.outer((age - 65) / 10, column(CHRONIC, "per_decade")) + rng.normal(0, 0.5, (len(age), 1))
    return rng.random(log_scale.shape) < -np.expm1(-column(CHRONIC, "prevalence") * np.exp(log_scale))


def _draw_columns(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.argmax(weights / rng.standard_exponential(weights.shape), axis=1)
