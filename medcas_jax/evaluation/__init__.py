"""Scores with intervals by patient, and recalibration, for any `Forecast`. Imports no JAX."""

from medcas_jax.evaluation.scores import score

__all__ = ["score"]
