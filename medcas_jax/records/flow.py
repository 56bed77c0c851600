"""The account of what each rule did: counts for the cohort flow, and the story of one patient."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import numpy as np

from medcas_jax.records.schema import FlowStep

Effect = Literal["read", "dropped", "changed", "kept"]


@dataclasses.dataclass
class Ledger:
    """Collects the flow and the assumptions as the rules run.

    Attributes:
        describe: Given visits, names those of the patient whose story is wanted.
    """

    steps: list[FlowStep] = dataclasses.field(default_factory=list)
    assumptions: list[str] = dataclasses.field(default_factory=list)
    story: list[str] = dataclasses.field(default_factory=list)
    describe: Callable[[np.ndarray], list[str]] | None = None

    def count(
        self, effect: Effect, reason: str, number: int | np.integer, unit: str, patients: int | None = None
    ) -> None:
        """Records a step, unless it dropped or changed nothing."""
        if number or effect in ("read", "kept"):
            self.steps.append(FlowStep(effect, reason, int(number), unit, patients))

    def visits(self, effect: Effect, reason: str, visits: np.ndarray, unit: str = "visits") -> None:
        """Records a step that touched these visits, or the stays that they begin."""
        self.count(effect, reason, len(visits), unit)
        if self.describe and effect in ("dropped", "changed"):
            self.story += [f"{name}: {reason[0].lower()}{reason[1:]}." for name in self.describe(visits)]
