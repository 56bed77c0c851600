"""From a cohort to what every method sees of it, and what was usual in training. No JAX."""
