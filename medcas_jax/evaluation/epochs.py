"""Which epoch of a training was kept and why, read from its learning curves."""

from collections.abc import Mapping, Sequence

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


def has_stalled(kept: int, curves: Curves) -> bool:
    """Returns whether the starting weights were kept, or no later epoch did better than the first."""
    losses = validation_losses(curves)
    return kept == 0 or (len(losses) > 1 and losses.argmin() == 0)


def describe_kept(kept: int, curves: Curves) -> str:
    """Returns sentences on the `kept` epoch, which is counted from 1, and is 0 for the starting weights."""
    losses = validation_losses(curves)
    if kept == 0:
        return "No epoch beat the starting weights on validation patients, so those were kept."
    if len(losses) < kept:
        return f"Epoch {kept} was kept."
    lowest = int(losses.argmin()) + 1
    text = f"Epoch {kept} of {len(losses)} was kept: its validation loss, {losses[kept - 1]:.3f}, was "
    if losses[kept - 1] == losses.min():
        text += "the lowest of any epoch."
    else:
        text += (
            f"above epoch {lowest}'s {losses.min():.3f} by no more than chance allows, and the latest such "
            "epoch is preferred."
        )
    if has_stalled(kept, curves):
        text += (
            f" The validation loss never fell after epoch 1, and ended at {losses[-1]:.3f}, so the model may "
            "have learned little. Give more records, or a lower --learning_rate."
        )
    return text
