"""Random draws of what follows a discharge: the wait, what ends it, and the next visit's groups."""

import jax
import numpy as np
import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.methods.neural.network_method import NetworkMethod
from medcas_jax.model import point_process
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.run import Run
from medcas_jax.settings import Count, Seed, checked

_OUTCOMES = np.array(["readmitted", "died", "none"])
_GRID_POINTS = 48
_DRAWS_AT_ONCE = 20_000


def sample(run: Run, cohort: Cohort, rows: np.ndarray, num_samples: int, seed: int) -> pd.DataFrame:
    """`num_samples` draws for each of `rows`, with the columns that `Model.sample` documents."""
    rng = np.random.default_rng(checked("seed", seed, Seed))
    owner = np.repeat(np.arange(len(rows)), checked("num_samples", num_samples, Count))
    clock = np.linspace(0, np.log1p(run.rules.horizon_days), _GRID_POINTS)
    forecast = run.forecast(cohort, rows, np.expm1(clock).clip(max=run.rules.horizon_days))
    parts = np.array_split(owner, len(owner) // _DRAWS_AT_ONCE + 1)
    if forecast.readmitted is not None:
        died = np.zeros_like(forecast.readmitted) if forecast.died is None else forecast.died
        risks = np.stack([forecast.readmitted, died], axis=1)
        drawn = [_from_risks(risks[part], clock, rng) for part in parts]
        log_days, cause = map(np.concatenate, zip(*drawn, strict=True))
    else:
        log_days, cause = _from_hazards(run, cohort, rows, owner, seed)
    groups: list[str | None] = [None] * len(owner)
    if (chances := forecast.group_probs) is not None:
        groups = [
            " ".join(forecast.group_names[has])
            for part in parts
            for has in _draw_groups(chances[part], run.rules.traits.follows_discharges, rng)
        ]
    ids = cohort.stays[["patient_id", "visit_id"]].iloc[rows[owner]].reset_index(drop=True)
    return ids.assign(
        sample=np.arange(len(owner)) % num_samples,
        outcome=_OUTCOMES[cause],
        days=np.expm1(np.where(cause < 0, np.nan, log_days)),
        groups=pd.Series(groups, dtype="str").where(cause == 0),
    )


def _from_risks(
    risks: np.ndarray, clock: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Inverts (N, 2, K) cumulative risks: one draw picks a cause and an interval, another a time in it."""
    shares = np.diff(risks).reshape(len(risks), 2 * (len(clock) - 1)).cumsum(axis=1)
    cause, interval = np.divmod((shares < rng.random((len(risks), 1))).sum(axis=1), len(clock) - 1)
    return clock[interval] + rng.random(len(risks)) * clock[1], np.where(cause < 2, cause, -1)


def _from_hazards(
    run: Run, cohort: Cohort, rows: np.ndarray, owner: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    method = run.method
    hazard = (
        method.outputs(run.params, run.vocabulary, cohort, rows).hazard
        if isinstance(method, NetworkMethod)
        else None
    )
    if hazard is None:
        raise UserError(f"This run of {run.name} gives no distribution of the wait to draw from.")
    keys = jax.random.split(jax.random.key(seed), len(owner))
    log_days, cause = jax.jit(jax.vmap(point_process.sample))(
        keys, jax.tree.map(lambda part: part[owner], hazard)
    )
    return np.asarray(log_days, float), np.asarray(cause)


def _draw_groups(chances: np.ndarray, independently: bool, rng: np.random.Generator) -> np.ndarray:
    """Marks each group by its own chance; or else one in all, as the paper's softmax has it."""
    if independently:
        return rng.random(chances.shape) < chances
    chosen = (chances.cumsum(axis=1)[:, :-1] < rng.random((len(chances), 1))).sum(axis=1)
    return np.arange(chances.shape[1]) == chosen[:, None]
