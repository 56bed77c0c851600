"""What a random hospital's charts hold beside codes, and what that adds to its hazards.

Each stay has results, drugs, emergency visits before it, and a note that reports or denies findings.
A few factors make them go together, as signs of one illness do.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.hospitals.laws import log_uniform, sparse_normal
from medcas_jax.simulation import plain

_FACTORS, _VISIT_DAYS, _SYLLABLES = 3, 90.0, [c + v for c in "bdfgklmprtv" for v in "aiou"]


class ChartLaws(NamedTuple):
    """L results, D drugs and W findings.

    Attributes:
        counts: L, D and W.
        loadings: (factors, L + D + W) how they go together.
        chances: (L + D + W,) that a result is taken, a drug given, or a finding present.
        mentioned: (W,) the chance that a note denies a finding that is absent.
        effects: (3, terms) of `Charts.terms` on the lasting, early and dying scores.
    """

    counts: np.ndarray
    loadings: np.ndarray
    chances: np.ndarray
    mentioned: np.ndarray
    effects: np.ndarray


class Charts(NamedTuple):
    """Of N stays. A result is NaN if it was not taken, and a finding is 1, or -1 if denied."""

    first: np.ndarray
    last: np.ndarray
    drugs: np.ndarray
    findings: np.ndarray
    visits: np.ndarray

    def terms(self) -> list[np.ndarray]:
        """The kinds of term that may bear on a hazard."""
        level, change = np.nan_to_num(self.last), np.nan_to_num(self.last - self.first)
        results = [level, level.clip(-2.5, 2.5) ** 2, change, np.isnan(self.last)]
        return [*results, self.drugs, np.log1p(self.visits)[:, None], self.findings > 0]


def draw_chart_laws(rng: np.random.Generator) -> ChartLaws:
    counts = np.array([round(log_uniform(*bounds, rng)) for bounds in ((5, 40), (10, 80), (10, 80))])
    chances = np.append(rng.uniform(0.1, 1, counts[0]), np.exp(rng.uniform(-4.5, -1, counts[1:].sum())))
    loadings = 0.5 * sparse_normal((_FACTORS, counts.sum()), 0.3, rng).clip(-1, 1)
    laws = ChartLaws(counts, loadings, chances, rng.uniform(0, 0.3, counts[2]), np.zeros(0))
    terms, density = draw_charts(laws, 4000, rng).terms(), log_uniform(0.05, 1, rng)

    def effects(scale: float) -> np.ndarray:
        shares = scale * np.sqrt(rng.dirichlet([2, 0.5, 0.7, 0.5, 1.5, 1, 3]))
        values = [sparse_normal(kind.shape[1], max(density, 1 / kind.shape[1]), rng) for kind in terms]
        parts = zip(shares, values, terms, strict=True)
        return np.concatenate([share * own / (np.std(kind @ own) + 1e-9) for share, own, kind in parts])

    strength = log_uniform(0.4, 0.9, rng)
    scales = (strength, strength * rng.random(), strength)
    return laws._replace(effects=np.array([effects(scale) for scale in scales]).clip(-1.5, 1.5))


def draw_charts(laws: ChartLaws, count: int, rng: np.random.Generator) -> Charts:
    factors = rng.normal(size=(count, _FACTORS))
    signs = factors @ laws.loadings + rng.normal(size=(count, len(laws.chances))) * np.sqrt(
        1 - np.sum(laws.loadings**2, axis=0)
    )
    ends = laws.counts.cumsum()[:2]
    last = np.where(rng.random((count, ends[0])) < laws.chances[: ends[0]], signs[:, : ends[0]], np.nan)
    _, drugs, findings = np.split(special.ndtr(-signs) < laws.chances, ends, axis=1)
    findings = np.where(findings, 1, -1 * (rng.random(findings.shape) < laws.mentioned))
    first = 0.6 * last + 0.8 * rng.normal(size=last.shape)
    return Charts(
        first.round(2), last.round(2), drugs, findings, rng.poisson(0.4 * np.exp(factors[:, 0] / 2))
    )


def events(stays: pd.DataFrame, charts: Charts, rng: np.random.Generator) -> pd.DataFrame:
    """The plain format's events, for stays with `patient`, `number`, their two days, and `gap_days`."""
    admit, length = stays["admit_day"].to_numpy(), (stays["discharge_day"] - stays["admit_day"]).to_numpy()
    patients = plain.identify(stays)["patient_id"].array

    def table(stay: np.ndarray, days: np.ndarray, code: object, value: object = np.nan) -> pd.DataFrame:
        return pd.DataFrame(
            {"patient_id": patients[stay], "time": plain.times(days), "code": code, "value": value}
        )

    def during(has: np.ndarray, share: float, prefix: str, values: np.ndarray | None = None) -> pd.DataFrame:
        stay, item = has.nonzero()
        names = plain.labels([f"{prefix}{number}" for number in range(has.shape[1])], item)
        value = np.nan if values is None else 50 + 10 * values[stay, item]
        return table(stay, admit[stay] + share * length[stay], names, value)

    taken, visitor = ~np.isnan(charts.last), np.repeat(np.arange(len(stays)), charts.visits)
    before = rng.uniform(0.1, 0.9, len(visitor)) * np.fmin(stays["gap_days"].to_numpy()[visitor], _VISIT_DAYS)
    parts = [during(taken, 0.1, "result", charts.first), during(taken, 0.9, "result", charts.last)]
    parts += [during(charts.drugs, 0.5, "drug"), table(visitor, admit[visitor] - before, "emergency")]
    return pd.concat(parts, ignore_index=True)


def notes(charts: Charts) -> list[str]:
    """A note for each stay, in invented words."""
    names = [f"{first}{second}x" for first in _SYLLABLES[:10] for second in _SYLLABLES[10:]]
    return [
        " ".join(
            [
                "Seen today.",
                *(f"{'Reports' if row[at] > 0 else 'Denies'} {names[at]}." for at in row.nonzero()[0]),
            ]
        )
        for row in charts.findings
    ]
