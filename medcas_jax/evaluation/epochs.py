"""Which epoch of a training was kept and why, read from its learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Curves = Mapping[str, Sequence[float]]
"""A value an epoch, by name. Those whose names begin with `validation` add up to what chooses the epoch."""


def validation_losses(curves: Curves) -> np.ndarray:
    """Returns each epoch's validation loss. A curve begins at the first epoch in which it is not zero."""
    parts = [np.array(values, float) for name, values in curves.items() if name.startswith("validation")]
    total = np.zeros(max(map(len, parts), default=0))
    for part in parts:
        total[len(total) - len(part) :] += part
    return total


class Kept(NamedTuple):
    """The kept epoch, from 1 or 0 for the starting weights, and its losses: by head, or under "" for all."""

    heads: dict[str, tuple[int, np.ndarray]]

    @classmethod
    def of(cls, history: Any) -> Kept:
        """From anything that has the fields of a training's `History`."""
        if history.time_epoch is None:
            return cls({"": (history.best_epoch or 0, validation_losses(history.curves))})
        groups, time = (np.array(history.curves[f"validation loss on {name}"]) for name in ("groups", "time"))
        return cls(
            {"For the groups, ": (history.best_epoch, groups), "For the wait, ": (history.time_epoch, time)}
        )

    @property
    def has_stalled(self) -> bool:
        """Whether every head kept the starting weights, or did no better after the first epoch."""
        return all(kept == 0 or (len(own) > 1 and own.argmin() == 0) for kept, own in self.heads.values())

    @property
    def loss(self) -> float:
        """Of the kept weights, or the best epoch's if those are the starting ones. Zero if unknown."""
        return float(
            sum(own[kept - 1] if kept else own.min() for kept, own in self.heads.values() if len(own))
        )

    def describe(self) -> str:
        sentences = (name + _describe(*head) for name, head in self.heads.items())
        text = " ".join(sentence[0].upper() + sentence[1:] for sentence in sentences)
        if self.has_stalled and any(kept for kept, _ in self.heads.values()):
            text += (
                " The validation loss never fell after epoch 1, so the model may have learned little. "
                "Give more records, or a lower --learning_rate."
            )
        return text


def _describe(kept: int, losses: np.ndarray) -> str:
    if kept == 0:
        return "no epoch beat the starting weights on validation patients, so those were kept."
    if len(losses) < kept:
        return f"epoch {kept} was kept."
    text = f"epoch {kept} of {len(losses)} was kept: its validation loss, {losses[kept - 1]:.3f}, was "
    if losses[kept - 1] == losses.min():
        return text + "the lowest of any epoch."
    return text + f"above epoch {losses.argmin() + 1}'s {losses.min():.3f} by no more than chance allows."
