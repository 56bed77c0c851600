"""Running a trained network over records."""

import functools
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util
from tqdm import tqdm

from medcas_jax import runtime
from medcas_jax.inputs.encoding import EncodedStays
from medcas_jax.methods.contract import Params
from medcas_jax.methods.neural import programs
from medcas_jax.model.network import BaseRates, Outputs
from medcas_jax.training import batching, devices, loop

BASE = "base_rates"
"""Where those are kept among the weights."""
_USUAL_CALLS = 15
_MANY_LOTS = 64  # For these, a program that gives only the wait saves more than it takes to compile.


@runtime.caching_compilations
def forward(
    network: nn.Module,
    params: Params,
    visits: EncodedStays,
    rows: np.ndarray,
    internals: tuple[str, ...],
    with_groups: bool,
) -> Any:
    """See `NetworkMethod.outputs`."""
    # With no rows, the first stay is run to learn the outputs' shapes.
    lots = batching.forecast_lots(visits, rows if len(rows) else np.array([0]), jax.device_count())
    optimised = is_optimised(lots[0].rows.size)
    program = programs.outputs(network, internals, with_groups, optimised)
    of_wait = program if len(lots) < _MANY_LOTS else programs.outputs(network, (), False, optimised)
    weights, for_time, base = _on_devices(_Weights(params))
    if for_time is not None and not (with_groups or internals):
        weights, for_time = for_time, None

    def run(lot: batching.Lot) -> Outputs:
        batch = devices.split(batching.build(visits, lot))
        found = program(batch, weights, base)[0]
        timed = found if for_time is None else of_wait(batch, for_time, base)[0]
        return found._replace(hazard=timed.hazard, mean_log_days=timed.mean_log_days)

    results: Any = devices.in_turn(run, lots)
    if len(lots) > 1:
        results = tqdm(results, "Forecasting", len(lots), leave=False, unit="batch", disable=None, delay=2)
    gathered: Outputs | None = None
    for (own, cells), result in zip(batching.locate(visits, lots, rows), results, strict=True):
        if gathered is None:
            gathered = jax.tree.map(lambda part: np.empty((len(rows), *part.shape[1:]), part.dtype), result)
        for whole, part in zip(jax.tree.leaves(gathered), jax.tree.leaves(result), strict=True):
            whole[own] = np.asarray(part)[cells]
    return gathered


def is_optimised(batch_visits: int) -> bool:
    """It goes by the shape alone, so that validating, scoring and trying out reasons share their programs."""
    return devices.repays_optimising(batch_visits * _USUAL_CALLS)


class _Weights:
    """Parameters as a key: equal to others that hold the very same arrays, which it keeps alive."""

    def __init__(self, params: Params) -> None:
        self.params = dict(params)
        self._identity = tuple(zip(params, map(id, params.values()), strict=True))

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Weights) and self._identity == other._identity


@functools.lru_cache(maxsize=4)
def _on_devices(weights: _Weights) -> tuple[Any, Any, BaseRates]:
    """Keeps the latest models' weights on the devices. Sending them takes longer than one patient does."""
    tree = traverse_util.unflatten_dict(weights.params, sep="/")
    return devices.replicate((tree, tree.pop(loop.FOR_TIME, None), BaseRates(**tree.pop(BASE))))
