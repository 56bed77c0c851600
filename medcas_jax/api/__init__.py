"""Every job that a command does, for Python. `medcas_jax` exports these."""
