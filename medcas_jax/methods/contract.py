"""What every method is: frozen settings that can fit and forecast."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from medcas_jax.errors import UserError
from medcas_jax.forecast import Forecast
from medcas_jax.inputs.encoding import EncodedStays, encode
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.records.schema import Cohort
from medcas_jax.records.splits import Split
from medcas_jax.training.loop import History

Params = dict[str, np.ndarray]


class Problem(NamedTuple):
    """What a method may learn from. It is never told which rows are the test patients'.

    Attributes:
        cohort: The records.
        vocabulary: Learned from training and validation patients.
        train_rows: Stays to learn from.
        validation_rows: Stays to tune and stop on.
        seed: Of all the method's randomness.
        done: What `once` has worked out. Copies of the problem share it.
        chore: Other work, which keeps its own result. A method may call it where it leaves a core idle.
    """

    cohort: Cohort
    vocabulary: Vocabulary
    train_rows: np.ndarray
    validation_rows: np.ndarray
    seed: int
    done: dict[Hashable, tuple]
    chore: Callable[[], Any] | None = None

    @classmethod
    def of(cls, cohort: Cohort, split: np.ndarray, seed: int) -> Problem:
        """Sets the problem for a `Split` of each patient."""
        seen = np.flatnonzero(split[cohort.stays["patient"].to_numpy()] != Split.TEST)
        rows = (split_rows(cohort, split, part) for part in (Split.TRAIN, Split.VALIDATION))
        return cls(cohort, Vocabulary.learn(cohort, seen), next(rows), next(rows), seed, {})

    def encoded(self) -> EncodedStays:
        return self.once("encoded", lambda: encode(self.cohort, self.vocabulary))

    def once(self, name: Hashable, work: Callable[[], Any]) -> Any:
        """The result of work that no seed changes, so that tuning trials and other methods can share it."""
        data = self[:4]
        if (key := (name, *map(id, data))) not in self.done:
            self.done[key] = (work(), data)  # Kept alive, so that no other data gets their ids.
        return self.done[key][0]


class Fitted(NamedTuple):
    """What a method learned, as named numeric arrays, and how it went."""

    params: Params
    history: History


class Method(Protocol):
    """A frozen dataclass whose fields are its settings: JSON values, or dataclasses of them."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def fit(self, problem: Problem, scratch: Path | None = None, name: str = "") -> Fitted:
        """Learns. Long work keeps checkpoints in `scratch`, and shows `name` on its progress bar."""

    def forecast(
        self, params: Params, vocabulary: Vocabulary, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray
    ) -> Forecast:
        """Forecasts from the stays in `rows` of any cohort, each from what was known at its discharge."""


def split_rows(cohort: Cohort, split: np.ndarray, part: Split) -> np.ndarray:
    """The stays of one part of the split that are forecast from."""
    return np.flatnonzero(
        cohort.stays["is_row"].to_numpy() & (split[cohort.stays["patient"].to_numpy()] == part)
    )


def configure(settings: Any, changes: Mapping[str, Any], prefix: str = "") -> Any:
    """A copy of a frozen dataclass with `changes`, nested as `dataclasses.asdict` nests them.

    The values are not checked, so that a saved run opens with whatever its release allowed.

    Raises:
        UserError: If a name is unknown, or the nesting is wrong.
    """
    names = [field.name for field in dataclasses.fields(settings)]
    if not isinstance(changes, Mapping):
        raise UserError(f"Give {prefix[:-1] or 'settings'} as a dict with any of: {', '.join(names)}.")

    def changed(name: str, value: Any) -> Any:
        if name not in names:
            raise UserError(f"There is no setting {prefix}{name}. Choose from: {', '.join(names)}.")
        current = getattr(settings, name)
        if dataclasses.is_dataclass(current):
            return configure(current, value, f"{prefix}{name}.")
        return tuple(value) if isinstance(value, list) else value

    return dataclasses.replace(settings, **{name: changed(name, value) for name, value in changes.items()})
