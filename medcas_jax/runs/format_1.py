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
from medcas_jax.model.format_1 import Format1Config
from medcas_jax.model.heads import hazard_knots, hazard_shapes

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
    rules = description["rules"]
    knots = hazard_knots(365.0 if rules["protocol"] == "paper" else rules["horizon_days"])
    for prefix in [
        name.removesuffix("log_rates") for name in arrays if name.endswith("base_rates/log_rates")
    ]:
        arrays = {**arrays, f"{prefix}knots": knots, f"{prefix}shapes": hazard_shapes(len(knots))}
    # The cohort rules have changed since, so its fingerprint may be that of no data.
    origin = {**description["origin"], "earlier_rules": True}
    settings = _settings(description["settings"], rules["protocol"])
    changed = {"vocabulary": vocabulary, "origin": origin, "settings": settings, "split_digest": None}
    return {**description, **changed}, arrays


def method_for(method: Any, settings: Mapping[str, Any]) -> Any:
    """The method, with the default network of format 1 wherever its saved `settings` are that network's."""
    if settings.get("embedder"):
        return dataclasses.replace(method, embedder=method_for(method.embedder, settings["embedder"]))
    is_released = "format" in settings.get("network", {})
    return dataclasses.replace(method, network=Format1Config()) if is_released else method


def _settings(settings: Mapping[str, Any], protocol: str) -> dict[str, Any]:
    """Format 1 had one class of settings for both MEDCAS models, its own network, and no wide path."""
    if settings.get("embedder"):
        return {**settings, "embedder": _settings(settings["embedder"], protocol)}
    network = dict(settings.get("network", {}))
    if "num_reasons" not in network:
        return dict(settings)
    if protocol == "paper":
        return {**settings, "network": {name: network[name] for name in network.keys() - _DEFAULT_ONLY}}
    return {**settings, "network": network | {"format": 1}, "wide": False}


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
