"""The account of what each rule did: counts for the cohort flow, and the story of one patient."""

import dataclasses
from typing import Literal

import numpy as np
import polars as pl

from medcas_jax.records.schema import FlowStep

Effect = Literal["read", "dropped", "changed", "kept"]


@dataclasses.dataclass
class Ledger:
    """Collects the flow and the assumptions as the rules run.

    Attributes:
        why: The id of the patient whose story is wanted.
    """

    steps: list[FlowStep] = dataclasses.field(default_factory=list)
    assumptions: list[str] = dataclasses.field(default_factory=list)
    story: list[str] = dataclasses.field(default_factory=list)
    why: str | None = None

    def count(
        self, effect: Effect, reason: str, number: float | np.integer, unit: str, patients: int | None = None
    ) -> None:
        """Records a step, unless it dropped or changed nothing."""
        if number or effect in ("read", "kept"):
            self.steps.append(FlowStep(effect, reason, int(number), unit, patients))

    def total(self, effect: Effect, name: str, visits: pl.DataFrame) -> None:
        self.count(effect, name, len(visits), "visits", visits["patient"].n_unique())

    def note(
        self, effect: Effect, reason: str, visits: pl.DataFrame, mask: pl.Expr, unit: str = "visits"
    ) -> None:
        """Records a step that touched the visits, or stays, for which `mask` holds."""
        self.count(effect, reason, visits.select(mask.sum()).item(), unit)
        if self.why is not None:
            names = visits.filter(mask, pl.col("patient_id") == self.why)["visit_id"]
            self.story += [f"Visit {name}: {reason[0].lower()}{reason[1:]}." for name in names]

    def drop(self, reason: str, visits: pl.DataFrame, mask: pl.Expr) -> pl.DataFrame:
        """Returns the visits less those for which `mask` holds, and records that."""
        self.note("dropped", reason, visits, mask)
        return visits.remove(mask) if visits.select(mask.any()).item() else visits
