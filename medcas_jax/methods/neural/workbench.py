"""A network with all that training it needs, for our loop or for yours."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from medcas_jax.inputs.encoding import EncodedStays
from medcas_jax.model.network import BaseRates, Batch
from medcas_jax.training import batching


@dataclasses.dataclass(frozen=True, eq=False)
class Workbench:
    """An untrained network and its data.

    Attributes:
        network: A Flax module: `(batch, base_rates, seed=None) -> (Outputs, Losses)`.
        base_rates: Of the training patients. The network starts from them.
        stays: The encoded cohort.
        training: Deals the training patients into batches.
        validation_rows: The stays to stop on, and `validation_weights` what each counts for.
        epochs: As many as we would train for, and `weight_decay` what we would use.
        seed: Of the order of batches.
    """

    network: nn.Module
    base_rates: BaseRates
    stays: EncodedStays
    training: batching.TrainingBatches
    validation_rows: np.ndarray
    validation_weights: np.ndarray
    epochs: int
    weight_decay: float
    seed: int

    def init(self, key: jax.Array) -> Any:
        """The starting weights, as `network.apply` takes them."""
        return jax.jit(self.network.init)(key, self.example(), self.base_rates)

    def example(self) -> Batch:
        """A batch of one stay, which gives the weights their shapes."""
        codes, groups = self.stays.codes.shape[1], 8 * self.stays.groups.shape[1]
        return batching.build(
            self.stays, batching.Lot(self.validation_rows[:1].reshape(1, 1, 1), 1, 0, codes, groups)
        )

    def batches(self, epoch: int) -> Iterator[Batch]:
        """The training patients, dealt afresh for each epoch, in batches of very few shapes."""
        return map(self.training.build, self.training.epoch(self.seed, epoch))

    def validation_batches(self, shards: int = 1) -> Iterator[Batch]:
        """The validation patients. The weights of all the batches add up to 1."""
        weights = np.zeros(len(self.stays.position), np.float32)
        weights[self.validation_rows] = self.validation_weights / self.validation_weights.sum()
        lots = batching.forecast_lots(self.stays, self.validation_rows, shards)
        return (batching.build(self.stays, lot, weights) for lot in lots)
