"""Training steps on this machine's devices: a batch whole, or in pieces whose gradients are added."""

import functools
from concurrent.futures import Executor, Future

import jax
import numpy as np

from medcas_jax.methods.neural import programs
from medcas_jax.methods.neural.workbench import Workbench
from medcas_jax.model.network import BaseRates, Batch
from medcas_jax.training import batching, devices, step

_CPU_PIECE_VISITS, _ACCELERATOR_PIECE_VISITS = 2048, 65_536


def fastest_layout() -> batching.Layout:
    """A CPU's pieces fit its cache. XLA runs a scan on one core, so other cores need pieces of their own."""
    if jax.default_backend() == "cpu":
        return batching.Layout(jax.device_count(), _CPU_PIECE_VISITS, lanes=2)
    return batching.Layout(jax.device_count(), _ACCELERATOR_PIECE_VISITS)


class Stepper:
    """(lot, state) -> state. Results do not depend on the number of cores."""

    def __init__(
        self,
        bench: Workbench,
        annealed: bool,
        state: step.State,
        base: BaseRates,
        schedule: step.Schedule,
        compilers: Executor,
    ) -> None:
        """Hands the `compilers` a program for each shape of batch. Of `state`, only the shapes are read."""
        self._build, self._base, self._schedule = bench.training.build, base, schedule
        optimised = devices.repays_optimising(bench.epochs * bench.training.visits)
        self._add, self._update = programs.add(optimised), programs.update(annealed, optimised)
        self._programs: dict[tuple, Future] = {}
        for shape, lot in {lot.shape: lot for lot in bench.training.epoch(bench.seed, 0)}.items():
            first, *others = lot.pieces(jax.device_count())
            inputs = (self._batch(first), state, base, schedule)
            if others:
                lowered = programs.gradients(bench.network, optimised).lower(*inputs, np.float32(1))
            else:
                lowered = programs.train_step(bench.network, annealed, optimised).lower(*inputs)
            self._programs[shape] = compilers.submit(lowered.compile)

    def __call__(self, lot: batching.Lot, state: step.State) -> step.State:
        program, pieces = self._programs[lot.shape].result(), lot.pieces(jax.device_count())
        shared = (state, self._base, self._schedule)
        if len(pieces) == 1:
            return program(self._batch(lot), *shared)

        def gradients(piece: batching.Lot) -> step.Gradients:
            return program(self._batch(piece), *shared, np.float32(len(pieces)))

        found = functools.reduce(self._add, devices.in_turn(gradients, pieces))
        return self._update(found, state, self._schedule)

    def _batch(self, lot: batching.Lot) -> Batch:
        return devices.split(self._build(lot))
