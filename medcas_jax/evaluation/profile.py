"""What a run remembers of its beginnings, for later data to be held against."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np

from medcas_jax.evaluation.censoring import Waits
from medcas_jax.evaluation.scores import HEADLINE_DAYS, resample_rows, risk_at
from medcas_jax.forecast import Forecast
from medcas_jax.inputs.drift import usual_shares
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.records.options import CohortRules
from medcas_jax.records.schema import Cohort

# A run that learned from few readmissions gets no more room than this: past it, recalibrating helps anyway.
_MOST_LEVEL_ERROR = 0.06


@dataclasses.dataclass(frozen=True)
class Profile:
    """The defaults stand for a run of format 1, which kept none of this. It holds no count under 11.

    Attributes:
        patients: How many it learned from, rounded up to tens.
        level_error: The standard error of its mean risk, as a share of that risk.
        auc: On its held-out discharges, at `watched_days`.
        auc_error: The standard error of that.
        shares: Of its discharges, with each group of codes, event and word of a note.
    """

    patients: int = 1000
    level_error: float = 0.03
    auc: float | None = None
    auc_error: float = 0.0
    shares: Mapping[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def learn(cls, vocabulary: Vocabulary, cohort: Cohort, rows: np.ndarray) -> Self:
        """Describes the discharges that a run learned from."""
        patients = -(-cohort.stays["patient"].iloc[rows].nunique() // 10) * 10
        return cls(patients, shares=usual_shares(vocabulary, cohort, rows)).levelled_on(cohort, rows)

    def levelled_on(self, cohort: Cohort, rows: np.ndarray) -> Self:
        """The profile of a run whose mean risk was set on these discharges, as by recalibration."""
        waits = Waits.of(cohort, rows)
        weights = (waits.weights * waits.readmitted_by(watched_days(cohort.rules))).astype(float)
        error = np.linalg.norm(weights) / weights.sum() if weights.any() else np.inf
        return dataclasses.replace(self, level_error=round(float(min(error, _MOST_LEVEL_ERROR)), 3))

    def tested_on(self, cohort: Cohort, forecast: Forecast) -> Self:
        """The profile with the AUC of a forecast for held-out discharges, if it has one."""
        days = watched_days(cohort.rules)
        if (risk := risk_at(forecast, days)) is None:
            return self
        status = Waits.of(cohort, forecast.rows).status_at(days)
        draws = resample_rows(cohort, forecast.rows).auc(risk, *status)
        if not np.isfinite(draws).all():
            return self
        return dataclasses.replace(self, auc=float(draws[0]), auc_error=float(draws[1:].std()))


def watched_days(rules: CohortRules) -> float:
    """The time at which a model in use is checked: 30 days, or its horizon if that is shorter."""
    return float(min(HEADLINE_DAYS[0], rules.horizon_days))
