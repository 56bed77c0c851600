"""When each discharged patient will be back, and with what.

model = medcas_jax.fit(visits)
forecasts = model.predict(visits)
model.save("runs/first")
"""

from typing import TYPE_CHECKING

from medcas_jax import lazy

if TYPE_CHECKING:
    from medcas_jax.api.cohorts import build_cohort, simulate
    from medcas_jax.api.model import Model, load
    from medcas_jax.api.training import compare, fit, workbench
    from medcas_jax.errors import UserError
    from medcas_jax.records.loading import load_cohort
    from medcas_jax.records.options import CohortRules

__all__ = [
    "CohortRules",
    "Model",
    "UserError",
    "build_cohort",
    "compare",
    "fit",
    "load",
    "load_cohort",
    "simulate",
    "workbench",
]

__getattr__, __dir__ = lazy.exports(
    __name__,
    {
        "api.cohorts": ("build_cohort", "simulate"),
        "api.model": ("Model", "load"),
        "api.training": ("compare", "fit", "workbench"),
        "errors": ("UserError",),
        "records.loading": ("load_cohort",),
        "records.options": ("CohortRules",),
    },
)
