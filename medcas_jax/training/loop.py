"""Epochs of steps, with the epoch to keep chosen on validation patients, and resuming after a stop."""

import contextlib
import dataclasses
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from medcas_jax.errors import UserError
from medcas_jax.evaluation import epochs
from medcas_jax.storage import checkpoint
from medcas_jax.training import devices
from medcas_jax.training.step import State

_log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30.0
FOR_TIME = "for_time"


@dataclasses.dataclass
class History:
    """How a training went.

    Attributes:
        epochs: How many were run.
        steps: How many updates were made.
        best_epoch: The one that was kept, from 1; 0 for the starting weights.
        curves: A value an epoch, by name.
        time_epoch: The one that was kept for the wait, where `best_epoch` is for the groups alone.
    """

    epochs: int = 0
    steps: int = 0
    best_epoch: int | None = None
    curves: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    time_epoch: int | None = None


class Course(NamedTuple):
    """What to train, as functions, so that the loop knows no model.

    Attributes:
        name: For the progress bar.
        epochs: How many to run.
        tolerance: A later epoch is kept if its validation loss is within this of the lowest.
        lots: The batches of an epoch, not yet built. It gives the same ones whenever it is asked.
        step: (lot, state) -> state.
        validate: params -> the losses on groups and on time.
        apart: Whether each of those two losses chooses its own epoch.
    """

    name: str
    epochs: int
    tolerance: float
    lots: Callable[[int], Sequence[Any]]
    step: Callable[[Any, State], State]
    validate: Callable[[Any], np.ndarray]
    apart: bool = False


def train(course: Course, state: State, folder: Path | None = None) -> tuple[Any, History]:
    """Trains, and returns the weights of the epoch that `Course.tolerance` chooses, as NumPy arrays.

    Where the wait chose another epoch than the groups, its weights are among them under `FOR_TIME`.

    Args:
        course: What to train.
        state: Where to start.
        folder: Where to keep a checkpoint, every `CHECKPOINT_SECONDS` and on Ctrl-C or SIGTERM. Training
            resumes from one that is there, and ends as if it had never stopped.

    Raises:
        UserError: If the loss stops being finite, or the checkpoint is damaged.
    """
    progress = _Progress(state, [_to_host(state.params)] * 2, [math.inf] * 2, History())
    if not progress.resume(folder):
        progress.keep_if_best(course, course.validate(state.params))
    history, per_epoch = progress.history, len(course.lots(0))
    # Hosts must stop at the same step, and asking each other makes them wait.
    poll_steps = 1 if jax.process_count() == 1 else 16
    bar = tqdm(
        desc=f"Training {course.name}",
        total=course.epochs * per_epoch,
        initial=history.steps,
        unit="step",
        leave=False,
        disable=None if jax.process_index() == 0 else True,
    )
    with bar, _deferred_interrupts() as interrupted:
        began = saved_at = time.monotonic()
        while history.epochs < course.epochs:
            for lot in course.lots(history.epochs)[history.steps - history.epochs * per_epoch :]:
                # Dispatch is asynchronous, so the next batch is built while this step runs.
                progress.state = course.step(lot, progress.state)
                history.steps += 1
                bar.update()
                stopping = history.steps % poll_steps == 0 and devices.in_any_process(interrupted.is_set())
                if stopping or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                    progress.save(folder)
                    saved_at = time.monotonic()
                if stopping:
                    raise KeyboardInterrupt
            progress.end_epoch(course, per_epoch)
            bar.set_postfix(validation=f"{epochs.validation_losses(history.curves)[-1]:.3f}", refresh=False)
        stopping = devices.in_any_process(interrupted.is_set())
        if stopping or time.monotonic() - began > CHECKPOINT_SECONDS:  # Scoring may yet be stopped.
            progress.save(folder)
    if stopping:
        raise KeyboardInterrupt
    kept, (params, for_time) = epochs.Kept.of(history), progress.best_params
    _log.log(logging.WARNING if kept.has_stalled else logging.INFO, "%s: %s", course.name, kept.describe())
    is_same = history.time_epoch in (None, history.best_epoch)
    return params if is_same else {**params, FOR_TIME: for_time}, history


@dataclasses.dataclass
class _Progress:
    """Everything that a checkpoint holds. The best weights and losses are the groups', and the wait's."""

    state: State
    best_params: list[Any]
    best_loss: list[float]
    history: History

    def end_epoch(self, course: Course, steps: int) -> None:
        validation = course.validate(self.state.params)
        training = _to_host(self.state.loss) / steps
        self.state = self.state._replace(loss=devices.replicate(np.zeros_like(training)))
        self.history.epochs += 1
        _require_finite([*training, *validation])
        for part, values in (("train", training), ("validation", validation)):
            for name, value in zip(("groups", "time", "graph"), values, strict=False):
                if value or f"{part} loss on {name}" in self.history.curves:
                    self.history.curves.setdefault(f"{part} loss on {name}", []).append(float(value))
        self.keep_if_best(course, validation)

    def keep_if_best(self, course: Course, validation: np.ndarray) -> None:
        is_apart = course.apart and validation.all()
        losses = validation if is_apart else [validation.sum()]
        for head, loss in enumerate(losses):
            self.best_loss[head] = min(self.best_loss[head], float(loss))
            if loss <= self.best_loss[head] + course.tolerance / len(losses):
                self.best_params[head] = _to_host(self.state.params)
                setattr(self.history, ("best_epoch", "time_epoch")[head], self.history.epochs)

    def save(self, folder: Path | None) -> None:
        _require_finite(self.state.loss)
        if folder is not None and jax.process_index() == 0:
            leaves = jax.tree.leaves((_to_host(self.state), self.best_params))
            notes = {"best_loss": self.best_loss, "history": dataclasses.asdict(self.history)}
            checkpoint.save(folder, {f"{index:04}": leaf for index, leaf in enumerate(leaves)}, notes)

    def resume(self, folder: Path | None) -> bool:
        def read() -> Any:
            if folder is None or not checkpoint.exists(folder):
                return None
            return list(checkpoint.load(folder, "Delete that folder to train from the start."))

        saved = devices.from_first_process(read)
        if saved is None:
            return False
        arrays, notes = saved
        structure = jax.tree.structure((self.state, self.best_params))
        state, self.best_params = jax.tree.unflatten(structure, [arrays[name] for name in sorted(arrays)])
        self.state = devices.replicate(state)
        self.best_loss, self.history = notes["best_loss"], History(**notes["history"])
        _log.info("Resuming from step %s.", f"{self.history.steps:,}")
        return True


def _require_finite(losses: Any) -> None:
    if not np.isfinite(np.asarray(losses)).all():
        raise UserError(
            "The loss stopped being a number, so no model was saved. "
            "Give a lower --learning_rate, with --overwrite or another --out."
        )


def _to_host(tree: Any) -> Any:
    """Copies, since the next step reuses the memory of what it is given."""
    return jax.tree.map(np.array, tree)


@contextlib.contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """Turns Ctrl-C and SIGTERM into an event, so that training stops between steps with its state whole."""
    interrupted = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = [signal.signal(number, lambda *_: interrupted.set()) for number in numbers]
    try:
        yield interrupted
    finally:
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)
