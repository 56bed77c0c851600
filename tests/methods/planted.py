"""Invented records with a signal that any method can find."""

import dataclasses

import numpy as np
import pandas as pd

from medcas_jax.methods import registry
from medcas_jax.methods.contract import configure

START = pd.Timestamp("2015-01-01")


def planted_records(num_patients=400, seed=0):
    """Each patient always has one of four conditions. With two of them, stays are long and waits short."""
    rng, rows = np.random.default_rng(seed), []
    for patient in range(num_patients):
        condition, day = patient % 4, 0.0
        wait_days, length_days = (6, 15) if condition < 2 else (120, 1)
        for visit in range(rng.integers(2, 8)):
            codes = [f"chronic{condition}", f"noise{rng.integers(12)}", *["common"] * int(rng.random() < 0.5)]
            rows += [(f"p{patient:03}", f"v{visit}", day, day + length_days, code) for code in codes]
            day += length_days + wait_days * rng.uniform(0.6, 1.6)
    return plain(rows)


def plain(rows):
    """The plain format, from (patient, visit, admission day, discharge day, code)."""
    frame = pd.DataFrame(rows, columns=["patient_id", "visit_id", "admit_time", "discharge_time", "code"])
    for name in ("admit_time", "discharge_time"):
        frame[name] = START + pd.to_timedelta(frame[name], "D").dt.round("s")
    return frame.assign(code_system="invented")


def small_method(name, protocol):
    """The named method with narrow layers, and few large steps."""
    method = registry.get_method(name, protocol)
    method = registry.with_training(method, {"epochs": 11, "batch_patients": 30, "learning_rate": 0.02})
    holder = getattr(method, "embedder", None) or method
    if not hasattr(holder, "network"):
        return method
    narrow = {"network": {name: 16 for name in dataclasses.asdict(holder.network) if name.endswith("dim")}}
    return configure(method, narrow if holder is method else {"embedder": narrow})
