"""The laws of one hospital, drawn at random: what its patients have, and what brings them back."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from medcas_jax.simulation.vocabulary import categories

MOST_CODES_A_GROUP = 5


class Effects(NamedTuple):
    """What each part of a record adds to one log hazard. G groups, C codes, M measures and H classes.

    Attributes:
        now: (G,) a group of this stay.
        ever: (G,) a group of any stay so far.
        codes: (C,) a code of this stay, beyond its group.
        curves: (M, 3) each measure itself, its square, and its passing a threshold.
        thresholds: (M,) those thresholds.
        unknown: (M,) a measure that was not taken.
        pairs: (P, 2) places among the groups so far and the high measures, which matter together.
        together: (P,) what each pair adds.
        hidden: (H,) a class of hidden conditions.
    """

    now: np.ndarray
    ever: np.ndarray
    codes: np.ndarray
    curves: np.ndarray
    thresholds: np.ndarray
    unknown: np.ndarray
    pairs: np.ndarray
    together: np.ndarray
    hidden: np.ndarray


@dataclasses.dataclass(frozen=True)
class Laws:
    """A hospital. A readmission has one of R causes: new illness, relapse, or one of K complications.

    Attributes:
        num_patients: Its size.
        group_names: (G,) like `dx:108`.
        code_names: (C,) ICD-9 codes, in the order of their groups.
        code_groups: (C,) each one's group, and `code_weights` how common it is there.
        class_chances: (H,) of each set of hidden conditions, which a patient keeps for life.
        group_logits: (H, G) of a first stay's groups.
        persistence: (3, G) what a group adds to its own logit for being in this stay, in any, and by share.
        links: (2G + 2, G) what the groups now and ever, age and sex add to the logits of others.
        relapse_repeats: The chance that a relapse repeats each group of the stay before.
        triggers: (K, G) the daily hazard of each complication that a group sets off when it first appears.
        trigger_days: (K,) how fast that fades.
        brings: (K, G) the chance that a complication brings each group.
        lasting: The effects on new illness, of which `fading` fades over `fade_days` at home.
        early: The effects on relapse, whose hazard fades over `relapse_days`.
        dying: The effects on death.
        log_rates: (3,) the daily hazards of those three, for an average patient.
        missing: (columns,) how often each of the hospital's own columns is empty.
        drift: The yearly change in the log hazard of new illness.
        frequent: The share of patients who come very often.
        followed_days: The mean time at home before a patient is lost.
        kind: What was drawn, in words and numbers.
    """

    num_patients: int
    group_names: np.ndarray
    code_names: np.ndarray
    code_groups: np.ndarray
    code_weights: np.ndarray
    class_chances: np.ndarray
    group_logits: np.ndarray
    persistence: np.ndarray
    links: np.ndarray
    relapse_repeats: float
    triggers: np.ndarray
    trigger_days: np.ndarray
    brings: np.ndarray
    lasting: Effects
    fading: float
    fade_days: float
    early: Effects
    relapse_days: float
    dying: Effects
    log_rates: np.ndarray
    missing: np.ndarray
    drift: float
    frequent: float
    followed_days: float
    kind: dict[str, float]


def draw_laws(seed: int) -> Laws:
    rng = np.random.default_rng([seed, 0])
    between = functools.partial(log_uniform, rng=rng)
    num_patients, groups_a_stay, density = round(between(300, 50_000)), between(2, 30), between(0.03, 1)
    size = int(np.clip(groups_a_stay * between(6, 20), 30, 160))
    names, code_names, code_groups = _draw_codes(size, rng)
    shape = -rng.uniform(0.6, 1.2) * np.log(np.arange(size) + 3)
    level = optimize.brentq(lambda level: special.expit(shape + level).sum() - 0.8 * groups_a_stay, -20, 20)
    chances = special.expit(shape + level)

    conditions = int(rng.integers(3))
    classes = np.arange(2**conditions)[:, None] >> np.arange(conditions) & 1
    prevalence = rng.uniform(0.1, 0.4, conditions)
    signs = rng.uniform(0.8, 2.5, (conditions, size)) * (rng.random((conditions, size)) < between(0.04, 0.2))
    is_chronic = rng.random(size) < rng.uniform(0.15, 0.5)
    persistence = (
        rng.uniform(0, 1, (3, 1)) * np.where(is_chronic, 2.2, 0.5) * rng.uniform(0.5, 1.5, (3, size))
    )
    persistence += [[0.0], [0.6], [0.0]] * is_chronic
    variances = np.concatenate([chances * (1 - chances), 2 * chances * (1 - chances), [1, 0.25]])
    links = sparse_normal((len(variances), size), density / 4, rng)
    links *= between(0.3, 0.9) / np.sqrt(np.mean(variances @ links**2) + 1e-9)

    kinds = int(rng.integers(2) * rng.integers(2, 6))
    trigger_days = np.exp(rng.uniform(np.log(20), np.log(400), kinds))
    triggers = np.zeros((kinds, size))
    brings = rng.uniform(0.3, 0.9, (kinds, size)) * (rng.random((kinds, size)) < 3 / size)
    for kind in range(kinds):
        sources = rng.choice(np.flatnonzero(chances < 0.15), rng.integers(1, 4))
        triggers[kind, sources] = rng.uniform(0.1, 0.5) / trigger_days[kind]
        brings[kind, rng.integers(size)] = 0.95

    columns = int(rng.integers(9))
    code_weights = rng.dirichlet(np.ones(len(code_groups))) + 0.1 / len(code_groups)
    code_weights /= np.bincount(code_groups, code_weights)[code_groups]
    rates = (chances, chances[code_groups] * code_weights)
    strength, code_share, bends = between(0.4, 0.9), rng.integers(2) * rng.random(), rng.integers(2)

    def effects(scale: float) -> Effects:
        return _draw_effects(rates, columns, classes - prevalence, density, code_share, bends, scale, rng)

    relapse_days = between(4, 25)
    return Laws(
        num_patients=num_patients,
        group_names=names,
        code_names=code_names,
        code_groups=code_groups,
        code_weights=code_weights,
        class_chances=np.prod(np.where(classes, prevalence, 1 - prevalence), axis=1),
        group_logits=shape + level + (classes - prevalence) @ signs,
        persistence=persistence,
        links=links.clip(-3, 3),
        relapse_repeats=rng.uniform(0.2, 0.7),
        triggers=triggers,
        trigger_days=trigger_days,
        brings=brings,
        lasting=effects(strength),
        fading=rng.uniform(0, 0.7),
        fade_days=between(30, 300),
        early=effects(strength * rng.random()),
        relapse_days=relapse_days,
        dying=effects(strength),
        log_rates=np.log(
            [between(0.2, 0.6) / 365, between(0.02, 0.12) / relapse_days, between(0.02, 0.1) / 365]
        ),
        missing=rng.uniform(0, 0.5, columns) * rng.integers(2, size=columns),
        drift=rng.integers(2) * rng.normal(0, 0.01),
        frequent=rng.integers(2) * between(0.001, 0.005),
        followed_days=365 * between(1.5, 4),
        kind={
            "groups": size,
            "density": density,
            "hidden": conditions,
            "cascades": kinds,
            "columns": columns,
        },
    )


def _draw_codes(size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The names of `size` groups, a few real codes of each, and each code's place among those groups."""
    table = categories("icd9cm")
    table = table[table.index.str.fullmatch(r"\d+")]
    chosen = rng.choice(np.unique(table), size, replace=False)
    pools = [rng.permutation(table.index[table == category].to_numpy()) for category in chosen]
    codes = [pool[: rng.integers(1, MOST_CODES_A_GROUP + 1)] for pool in pools]
    names = np.array([f"dx:{category}" for category in chosen])
    return names, np.concatenate(codes), np.repeat(np.arange(size), [*map(len, codes)])


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sparse_normal(shape: tuple[int, ...] | int, density: float, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(size=shape) * (rng.random(shape) < density)


def _draw_effects(
    rates: tuple[np.ndarray, np.ndarray],
    columns: int,
    classes: np.ndarray,
    density: float,
    code_share: float,
    bends: int,
    scale: float,
    rng: np.random.Generator,
) -> Effects:
    """Effects that vary the log hazard by about `scale`, shared out at random among their kinds."""
    shares = scale * np.sqrt(rng.dirichlet(np.full(6, 1.5)))
    groups, measures = (
        len(rates[0]),
        columns + 4,
    )  # Also age, the length of stay, stays so far and the last wait.

    def of_flags(chances: np.ndarray, deviation: float) -> np.ndarray:
        values = sparse_normal(len(chances), density, rng)
        values += 0.5 * np.abs(values)
        return (deviation * values / np.sqrt(chances * (1 - chances) @ values**2 + 1e-9)).clip(-1.5, 1.5)

    curves = sparse_normal((measures, 3), 0.5, rng) * [1, 0.5 * bends, 2 * bends]
    curves[:, 1], curves[-2:] = np.abs(curves[:, 1]), np.abs(curves[-2:]) * [1, 0, 1]
    curves *= 1.5 * shares[3] / np.sqrt(np.sum(curves**2 * [1, 2, 0.2]) + 1e-9)
    common = np.concatenate([np.arange(min(groups, 25)), groups + np.arange(measures)])
    pairs = rng.choice(common, (bends * rng.integers(1, 8), 2))
    return Effects(
        now=of_flags(rates[0], shares[0]),
        ever=of_flags(rates[0], shares[1]),
        codes=of_flags(rates[1], 1.5 * code_share * shares[2]),
        curves=curves,
        thresholds=rng.uniform(-1, 1.5, measures),
        unknown=rng.normal(0, 0.15 * scale, measures),
        pairs=pairs,
        together=(rng.normal(0.5, 1, len(pairs)) * 4 * shares[4] / np.sqrt(max(len(pairs), 1))).clip(-1, 1.2),
        hidden=classes @ rng.uniform(0.5, 3, classes.shape[1]) * shares[5],
    )
