"""What each kind of input adds to the risks, and what is lost while a stay has no codes or note yet."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from medcas_jax.evaluation.bootstrap import Resamples
from medcas_jax.evaluation.scores import Scores, score_risks
from medcas_jax.forecast import Forecast
from medcas_jax.records.schema import Cohort

CODED, UNCODED = "coded", "uncoded"
MOST_STAYS_UNCODED = 100
"""Each discharge's history is read anew to score it uncoded. Later ones hardly count in a score."""


class Succession(NamedTuple):
    """The scores of forecasts for the same discharges, by name. Each is set against the one before it."""

    scores: Mapping[str, Scores]

    @classmethod
    def of(cls, cohort: Cohort, forecasts: Mapping[str, Forecast], resamples: Resamples) -> Self | None:
        scores = {name: score_risks(cohort, one, resamples) for name, one in forecasts.items()}
        return cls(scores) if len(scores) > 1 else None

    @property
    def changes(self) -> dict[str, Scores]:
        """For all but the first, the paired differences from the one before."""
        pairs = itertools.pairwise(self.scores.items())
        return {name: scores - before for (_, before), (name, scores) in pairs}

    def as_json(self) -> dict[str, dict[str, Any]]:
        found = {name: {"test": one.estimates, "intervals": one.bounds} for name, one in self.scores.items()}
        for name, change in self.changes.items():
            found[name] |= {"difference": change.estimates, "difference_intervals": change.bounds}
        return found
