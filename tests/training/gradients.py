"""Saves one step's losses and gradients, on whatever devices the flags give. Run by test_processes.py."""

import functools
import sys

import jax
import numpy as np
from absl import flags

from medcas_jax.commands import cli, device_flags
from medcas_jax.methods.neural import programs
from medcas_jax.model.default import DefaultConfig
from medcas_jax.model.network import Sizes
from medcas_jax.training import batching, devices, step
from tests.model.invented import CODES, GROUPS, random_model, random_visits


def define_flags(values):
    flags.DEFINE_string("out", None, "The file.", flag_values=values)
    device_flags.define_device_flags(values)


def work(values):
    device_flags.start_jax(values)
    visits = random_visits([4, 2, 3, 4, 4, 2, 3, 4, 4])  # Five rows, which two devices cannot share evenly.
    config = DefaultConfig(marker_dim=6, state_dim=5, attention_dim=4, hidden_dim=8, beta=1.0)
    network, params, base = random_model(config, Sizes(CODES, GROUPS, GROUPS, 365.0), visits, scale=0.05)
    rows = np.flatnonzero(visits.has_wait)
    batches = batching.TrainingBatches(
        visits, rows, batch_visits=99, epochs=1, layout=batching.Layout(jax.device_count()), graph="own"
    )
    loss = functools.partial(programs.losses, network)
    state, schedule = step.initial_state(params, True), step.Schedule(1, 0, 0, np.uint32(3))
    program = devices.compile_over_shards(
        lambda batch, state: step.gradients(loss, batch, state, base, schedule), gather=False, optimised=False
    )
    result = program(devices.split(batches.build(batches.epoch(0, 0)[0])), devices.replicate(state))
    leaves = [np.ravel(np.asarray(leaf)) for leaf in jax.tree.leaves(result)]
    if devices.is_first_process():
        np.save(values.out, np.concatenate([[jax.device_count()], *leaves]))


if __name__ == "__main__":
    sys.exit(cli.run(__doc__, define_flags, work, None))
