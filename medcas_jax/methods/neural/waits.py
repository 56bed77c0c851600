"""From hazards to risks and mean waits, in days."""

from typing import Any, NamedTuple

import jax
import numpy as np

from medcas_jax import runtime
from medcas_jax.methods.neural import programs
from medcas_jax.model.point_process import Hazard
from medcas_jax.training import devices

_USUAL_TIMES = 5  # Fewer are padded to this, and so share its program.
_FEW, _MANY = 4, 512  # Rows in a call: two compiled shapes, one for a single patient.


class WaitForecast(NamedTuple):
    """The like-named fields of a `Forecast`."""

    readmitted: np.ndarray | None
    died: np.ndarray | None
    expected_days: np.ndarray
    mean_log_days: np.ndarray


@runtime.caching_compilations
def summarise(
    hazard: Hazard,
    times_days: np.ndarray,
    horizon_days: float | None,
) -> WaitForecast:
    """Summarises N hazards.

    Args:
        hazard: Every field has a leading N.
        times_days: (K,) or (N, K) days since discharge. Risks past the horizon are those at the horizon.
        horizon_days: `None` under the paper's protocol, which gives no risks.
    """
    count = len(hazard.knots)
    times = np.log1p(np.asarray(times_days, np.float32))
    times = np.zeros(0, np.float32) if horizon_days is None or not times.size else times
    times = np.pad(times, [*[(0, 0)] * (times.ndim - 1), (0, max(0, _USUAL_TIMES - times.shape[-1]))])
    inputs = (hazard, np.broadcast_to(times, (count, times.shape[-1])))
    size = jax.device_count() * (_FEW if count <= _FEW else _MANY)
    program = programs.summarise_waits(horizon_days is not None)

    def piece(first: int) -> Any:
        return jax.tree.map(
            lambda array: np.resize(array[first : first + size], (size, *array.shape[1:])), inputs
        )

    parts = devices.in_turn(lambda first: program(devices.split(piece(first))), range(0, max(count, 1), size))
    risks, mean_days, mean_log_days = (np.concatenate(part)[:count] for part in zip(*parts, strict=True))
    if horizon_days is None:
        return WaitForecast(None, None, mean_days, mean_log_days)
    risks = risks[..., : np.shape(times_days)[-1]]
    return WaitForecast(risks[:, 0], risks[:, 1], mean_days, mean_log_days)
