"""MEDCAS as published: the trunk on codes and gaps alone, a softmax, and the intensity of Eq. 9."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from medcas_jax.model import heads
from medcas_jax.model.network import BaseRates, Batch, Losses, Outputs, Sizes
from medcas_jax.model.trunk import Trunk, TrunkConfig


@dataclasses.dataclass(frozen=True)
class PaperConfig(TrunkConfig):
    """The paper's settings for MIMIC."""

    def build(self, sizes: Sizes) -> nn.Module:
        return Medcas(self, sizes)


class Medcas(Trunk):
    @nn.compact
    def __call__(self, batch: Batch, base: BaseRates, seed: Array | None = None) -> tuple[Outputs, Losses]:
        """Forecasts from every visit of the batch. A `seed` turns on the graph loss."""
        markers, graph_loss = self.settle(self.embed(batch)[0], batch, seed)
        encoded, decoded, attention = self.read(markers, batch)
        probs, group_loss = heads.GroupHead(self.sizes, name="what")(decoded, batch, base)
        states = jnp.hstack([encoded, decoded, markers])
        hazard, time_loss = heads.TimeHead(self.sizes, name="when")(states, batch, base)
        internals = {"visit": markers, "patient": decoded}
        internals |= dict.fromkeys(("ancestors", "parents"), attention)
        return Outputs(probs, hazard, internals=internals), Losses(
            group_loss, self.config.alpha * time_loss, graph_loss
        )
