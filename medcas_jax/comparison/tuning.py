"""The same small grid for every method that has settings, judged on validation patients."""

from typing import Any, NamedTuple

from medcas_jax.methods.baselines.regression import Ridge, Trees
from medcas_jax.methods.contract import Method, configure

# Steps from the default along two axes, in the order in which they are tried.
_GRID = ((0, 0), (1, 0), (0, -1), (0, 1), (-1, 0), (1, -1), (1, 1), (-1, -1), (-1, 1))
_STEP = 3.0
DEFAULT_TRIALS, MAX_TRIALS = 5, len(_GRID)


class Trial(NamedTuple):
    """A method with its tuned settings, and their values by name."""

    method: Method
    settings: dict[str, float]


def trials(method: Method, count: int) -> list[Trial]:
    """The first `count` settings to try, the default first. A method with nothing to tune has one."""
    part = next((name for name in ("training", "learner") if hasattr(method, name)), None)
    if part is None:
        return [Trial(method, {})]
    moves = (_moved(getattr(method, part), *steps) for steps in _GRID[:count])
    return [Trial(configure(method, {part: settings}), settings) for settings in moves]


def _moved(default: Any, first: int, second: int) -> dict[str, float]:
    if isinstance(default, Ridge):
        return {"penalty": default.penalty * _STEP ** (3 * first + second)}
    if isinstance(default, Trees):
        weight = default.min_child_weight * _STEP**second
        return {"max_depth": default.max_depth + 2 * first, "min_child_weight": weight}
    # A compiled step reads both of these as data, so a network's trials share one program.
    return {
        "learning_rate": default.learning_rate * _STEP**first,
        "decay_factor": default.decay_factor * _STEP**second,
    }
