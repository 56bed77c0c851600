"""Readmission from psychiatric discharge notes, on scikit-learn."""

from typing import TYPE_CHECKING

from medcas_jax import lazy

if TYPE_CHECKING:
    from notes_baseline.api import compare, evaluate, fit, predict, rate
    from notes_baseline.loading import load_notes
    from notes_baseline.models.runs import load_run

__all__ = ["compare", "evaluate", "fit", "load_notes", "load_run", "predict", "rate"]

__getattr__, __dir__ = lazy.exports(
    __name__,
    {
        "api": ("compare", "evaluate", "fit", "predict", "rate"),
        "loading": ("load_notes",),
        "models.runs": ("load_run",),
    },
)
