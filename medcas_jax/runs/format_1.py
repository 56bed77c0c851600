"""Brings a run of format 1 up to format 2, in memory. Its forecasts stay as they were.

Format 1 standardised each number by its mean and deviation, and kept nothing of what was usual in training.
So such a run refuses only the plainest changes in its inputs.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from medcas_jax.inputs.columns import COVARIATE, Category, Number
from medcas_jax.inputs.scale import Scale

_NAMES = {
    "length of stay": "length_of_stay",
    "length": "length_of_stay",
    "visits so far": "visits_so_far",
    "visits": "visits_so_far",
    "admission type": "admission_type",
}
_NETWORK_DEVIATIONS, _COUNTS_DEVIATIONS = 5.0, 6.0
# In place of what was not kept: the share of patients with a value, and of values that had no level.
_FILLED, _UNLISTED = 0.1, 0.5
_COUNTS_LAYOUT = "model/about"

_DEFAULT_ONLY = {"hidden_dim", "num_reasons", "dropout"}
_GAINS = {
    **{
        "groups": 1.8,
        "inputs": 0.5,
        "gap": 1 / 3,
        "states": 5.5,
        "markers": 0.7,
        "memory_days": [60.0, 365.0],
    },
    **{"own_history": 2.0, "commonness": 0.5, "history_bias": 6.0, "history_gates": 0.2, "group_bias": 1.7},
    **{"unseen": 0.75, "seen_change": -0.35, "seen": 0.4, "start_rate": 1.5, "brings_offset": -9.0},
    **{"brings_bias": 20.0, "triggers": [32.0, 23.0, 39.0, 44.0], "reason_bias": 5.0, "reason_state": 0.15},
    **{"spline_states": 1.2, "spline_hidden": 0.06, "pressure": 0.65},
}

Arrays = dict[str, np.ndarray]


def migrate(description: Mapping[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Takes `run.json` and the weights, and gives them as format 2 has them."""
    vocabulary = dict(description["vocabulary"])
    vocabulary |= {
        "inputs": _inputs(vocabulary.pop("numbers"), vocabulary.pop("levels"), _NETWORK_DEVIATIONS, True),
        "deaths": "death_time" if arrays["constant/died"].any() else None,
        "coded": _FILLED,
        "unnamed": 0.0,
    }
    if _COUNTS_LAYOUT in arrays:
        about = json.loads(arrays[_COUNTS_LAYOUT].tobytes())
        groups, numbers, levels = about["layout"]
        about["layout"] = [groups, _inputs(numbers, levels, _COUNTS_DEVIATIONS, False)]
        arrays = {**arrays, _COUNTS_LAYOUT: np.frombuffer(json.dumps(about).encode(), np.uint8)}
    # The cohort rules have changed since, so its fingerprint may be that of no data.
    origin = {**description["origin"], "earlier_rules": True}
    settings = _settings(description["settings"], description["rules"]["protocol"])
    changed = {"vocabulary": vocabulary, "origin": origin, "settings": settings, "split_digest": None}
    return {**description, **changed}, arrays


def _settings(settings: Mapping[str, Any], protocol: str) -> dict[str, Any]:
    """Format 1 had one class of settings for both MEDCAS models, its gains in the code, and no wide path."""
    if settings.get("embedder"):
        return {**settings, "embedder": _settings(settings["embedder"], protocol)}
    network = dict(settings.get("network", {}))
    if "num_reasons" not in network:
        return dict(settings)
    if protocol == "paper":
        return {**settings, "network": {name: network[name] for name in network.keys() - _DEFAULT_ONLY}}
    return {**settings, "network": network | {"gains": _GAINS}, "wide": False}


def _inputs(
    numbers: Mapping[str, list[float]], levels: Mapping[str, list[str]], reach: float, ignores_case: bool
) -> list[dict[str, Any]]:
    inputs: list[Number | Category] = []
    for name, (mean, deviation) in numbers.items():
        scale = Scale([mean - reach * deviation, mean + reach * deviation], [-reach, reach])
        inputs.append(Number(_renamed(name), scale, True, True, [], _FILLED, 0.0, []))
    for name, words in levels.items():
        shares = [0.0] * len(words) + [_UNLISTED]
        inputs += [Category(_renamed(name), words, False, _FILLED, shares, ignores_case)] if words else []
    return [dataclasses.asdict(one) for one in inputs]


def _renamed(name: str) -> str:
    return COVARIATE + name.removeprefix("own:") if name.startswith("own:") else _NAMES.get(name, name)
