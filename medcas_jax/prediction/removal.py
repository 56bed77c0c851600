"""What moves a risk: each part of the record in turn is taken out, and the forecast is made again."""

from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from medcas_jax.prediction.causes import Causes
from medcas_jax.prediction.choice import Choice
from medcas_jax.records import histories
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.run import Run
from medcas_jax.training import devices

SOON_DAYS = 30.0
"""The risk that ranks a call list and that reasons explain is within so many days, or by the horizon."""


class Effects(NamedTuple):
    """M effects, by forecast, and then the largest of either sign first.

    Attributes:
        owners: (M,) which forecast each is on.
        causes: (M,) what was taken out, as `Causes` numbers it.
        changes: (M,) the risk with it, less the risk without it.
    """

    owners: np.ndarray
    causes: np.ndarray
    changes: np.ndarray

    def largest(self, is_wanted: np.ndarray, size: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The (size, count) causes and changes of each forecast's first wanted effects; else -1 and NaN."""
        owners, causes, changes = (part[is_wanted] for part in self)
        place = np.arange(len(owners)) - np.searchsorted(owners, owners)
        kept = place < count
        found, sizes = np.full((size, count), -1), np.full((size, count), np.nan)
        found[owners[kept], place[kept]], sizes[owners[kept], place[kept]] = causes[kept], changes[kept]
        return found, sizes


def find_effects(
    run: Run, cohort: Cohort, choice: Choice, risks: np.ndarray, chosen: np.ndarray, is_long: np.ndarray
) -> Effects:
    """The effect of every cause in the records of some forecasts.

    Args:
        run: A model that gives risks.
        cohort: The records.
        choice: N discharges that were forecast from.
        risks: (N,) their risks within `SOON_DAYS`.
        chosen: The places of those to explain.
        is_long: (N,) where only the last stay's codes and events are to be tried.
    """
    kinds = Causes(run, cohort)
    places, causes = kinds.of(choice.rows[chosen], is_long[chosen])
    owners = chosen[places]
    lengths = histories.lengths_of(cohort, choice.rows)[owners]
    chunks, changes, days = histories.parts(lengths), np.empty(len(owners)), np.array([SOON_DAYS])

    def risks_without(chunk: np.ndarray) -> np.ndarray:
        whose = choice.take(owners[chunk])
        edited, rows = kinds.without(whose.rows, causes[chunk])
        forecast = run.look_ahead(edited, rows, days, whose.elapsed_days, with_groups=False).forecast
        return np.asarray(forecast.readmitted)[:, 0]

    found = tqdm(
        devices.in_turn(risks_without, chunks), "Reasons", len(chunks), leave=False, disable=None, delay=2
    )
    for chunk, without in zip(chunks, found, strict=True):
        changes[chunk] = risks[owners[chunk]] - without
    order = np.lexsort((causes, -np.abs(changes).round(6), owners))
    return Effects(owners[order], causes[order], changes[order])
