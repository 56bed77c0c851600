"""What every network takes and gives: the contract between batching, the models and training."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from medcas_jax.model.gradients import Kernels
from medcas_jax.model.graph import Edges
from medcas_jax.model.point_process import Hazard


class Batch(NamedTuple):
    """Packed patients: T steps by R rows, with V visits and E visit-code edges in all.

    Visits are numbered step by step through the grid; after the grid's T * R come visits that only the
    graph loss sees. Padding has position 0, no codes and no weight.

    Attributes:
        position: (T, R) place in the patient's history, from 0. A row holds patients end to end.
        stay: (V,) each visit's number in the cohort, -1 for padding. It seeds the visit's noise.
        code: (E,) each edge's code.
        code_visit: (E,) each edge's visit, in rising order; V for padding.
        groups: (T, R, B) the visit's groups as packed bits; see `unpack`.
        features: (T, R, F) standardised inputs such as age.
        log_gap: (T, R) log(1 + days) of the wait before the visit.
        next_groups: (T, R, B) the next visit's groups as packed bits.
        next_group: (P,) the same as a list: each group of each next visit.
        next_group_visit: (P,) the visit that each follows; T * R for padding.
        log_days: (T, R) log(1 + days) of the wait after the visit.
        cause: (T, R) what ended that wait: 0 a readmission, 1 death, -1 censoring.
        group_weight: (T, R) weight of the loss on `next_groups`.
        time_weight: (T, R) weight of the loss on the wait.
        graph_weight: (V,) weight of the loss on the visit's edges.
    """

    position: Array
    stay: Array
    code: Array
    code_visit: Array
    groups: Array
    features: Array
    log_gap: Array
    next_groups: Array
    next_group: Array
    next_group_visit: Array
    log_days: Array
    cause: Array
    group_weight: Array
    time_weight: Array
    graph_weight: Array

    @property
    def edges(self) -> Edges:
        return Edges(self.code, self.code_visit)


@dataclasses.dataclass(frozen=True)
class Sizes:
    """What the data and the device fix about a network.

    Attributes:
        codes: Codes that have an embedding.
        groups: Groups among the inputs.
        targets: Groups that are forecast; they are the first of the input groups.
        horizon_days: How far risks reach. `None` under the paper's protocol, which gives no risks.
        kernels: Which form of the scans it runs.
    """

    codes: int
    groups: int
    targets: int
    horizon_days: float | None
    kernels: Kernels = dataclasses.field(default_factory=Kernels)

    @property
    def gives_risks(self) -> bool:
        return self.horizon_days is not None


class BaseRates(NamedTuple):
    """What holds on average in the training data, for a network to start from.

    Attributes:
        group_logits: (targets,) log odds that a next visit has each group.
        knots: Of the hazards' splines, and `shapes` the ways in which a patient's may differ from these.
        log_rates: (2, knots) log intensities of readmission and death.
        mean_log_days: The mean of log(1 + days) over waits that ended in a readmission.
        num_rows: How many discharges are learned from, each counted by its weight.
    """

    group_logits: Any
    knots: Any
    shapes: Any
    log_rates: Any
    mean_log_days: Any
    num_rows: Any


class Outputs(NamedTuple):
    """Forecasts for the S = T * R visits of the grid. What a network cannot give is `None`.

    Attributes:
        group_probs: (S, targets) the next visit's groups.
        hazard: The wait's distribution on the clock log(1 + days), every field with a leading S.
        mean_log_days: (S,) the wait itself, from a network that has no distribution for it.
        internals: Named (S, ...) arrays, such as embeddings, computed only if asked for.
        principal_probs: (S, targets) the next visit's first-listed diagnosis.
    """

    group_probs: Array | None = None
    hazard: Hazard | None = None
    mean_log_days: Array | None = None
    internals: dict[str, Array] | None = None
    principal_probs: Array | None = None


class Losses(NamedTuple):
    """Weighted sums over a batch, and a `penalty` on the weights alone.

    Training lowers their total; `groups + time` chooses the epoch.
    """

    groups: Any = 0.0
    time: Any = 0.0
    graph: Any = 0.0
    penalty: Any = 0.0


def unpack(bits: Array, count: int) -> Array:
    """The first `count` of (..., B) packed bits, as zeros and ones."""
    ones = (bits[..., None] >> jnp.arange(7, -1, -1, dtype=jnp.uint8)) & 1
    return ones.reshape(*bits.shape[:-1], -1)[..., :count].astype(jnp.float32)
