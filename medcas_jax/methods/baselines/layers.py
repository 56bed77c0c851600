"""What the network baselines share: their inputs and their recurrent layers."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from medcas_jax.model import graph
from medcas_jax.model.network import Batch, Sizes, unpack

KERNEL = nn.initializers.lecun_normal()
TABLE = nn.initializers.normal(0.02)
_CODE_SCALE = 0.3  # Beside their groups, single codes add little and overfit, so they learn more slowly.


class VisitInput(nn.Module):
    """A linear embedding of a visit. It gets what MEDCAS gets: codes, and by default groups and features."""

    sizes: Sizes
    dim: int

    def setup(self) -> None:
        self.table = self.param("table", TABLE, (self.sizes.codes, self.dim))
        self.bias = self.param("bias", nn.initializers.zeros, (self.dim,))
        self.known = nn.Dense(self.dim, use_bias=False, kernel_init=nn.initializers.normal(0.1))

    def __call__(self, batch: Batch) -> Array:
        """Returns (S, dim) embeddings of the grid's visits."""
        size = batch.position.size
        embedded = graph.sum_codes(self.table, batch.edges, len(batch.stay))[:size]
        if not self.sizes.gives_risks:
            return embedded + self.bias
        known = jnp.concatenate([unpack(batch.groups, self.sizes.groups), batch.features], axis=-1)
        return _CODE_SCALE * embedded + self.known(known.reshape(size, -1)) + self.bias


class Gru(nn.Module):
    """A GRU over each patient's visits, from (S, inputs) to (S, units)."""

    units: int
    sizes: Sizes

    @nn.compact
    def __call__(self, inputs: Array, position: Array) -> Array:
        from_input = nn.Dense(3 * self.units)(inputs).reshape(*position.shape, -1)
        kernel = self.param("state", KERNEL, (self.units, 3 * self.units))
        return self.sizes.kernels.encode(kernel, from_input, position).reshape(-1, self.units)


class Lstm(nn.Module):
    """An LSTM over each patient's visits, from (S, inputs) to (S, units).

    With a (T, R) `discount` it is time-aware: before each visit, the short-term part of the memory is scaled.
    """

    units: int

    @nn.compact
    def __call__(self, inputs: Array, position: Array, discount: Array | None = None) -> Array:
        units = self.units
        from_input = nn.Dense(4 * units, name="input")(inputs).reshape(*position.shape, -1)
        kernel = self.param("state", KERNEL, (units, 4 * units))
        if discount is not None:
            short_kernel = self.param("short_term", KERNEL, (units, units))
            short_bias = self.param("short_term_bias", nn.initializers.zeros, (units,))

        def visit(carry: tuple[Array, Array], inputs: tuple) -> tuple[tuple[Array, Array], Array]:
            from_input, position, discount = inputs
            state, memory = (jnp.where(position[:, None] > 0, part, 0.0) for part in carry)
            if discount is not None:
                memory += (discount[:, None] - 1) * jnp.tanh(memory @ short_kernel + short_bias)
            write, keep, read, new = jnp.split(from_input + state @ kernel, 4, axis=-1)
            memory = nn.sigmoid(keep + 1) * memory + nn.sigmoid(write) * jnp.tanh(new)
            state = nn.sigmoid(read) * jnp.tanh(memory)
            return (state, memory), state

        start = jnp.zeros_like(from_input[0, :, :units])
        return lax.scan(visit, (start, start), (from_input, position, discount))[1].reshape(-1, units)


def with_gap(inputs: Array, batch: Batch) -> Array:
    """Appends the log of the wait before each visit to (S, D) inputs, scaled to about their size."""
    return jnp.concatenate([inputs, batch.log_gap.reshape(-1, 1) / 3], axis=-1)


def ended_waits(batch: Batch) -> Batch:
    """The batch with weight only on the waits that ended in a readmission."""
    return batch._replace(time_weight=batch.time_weight * (batch.cause == 0))
