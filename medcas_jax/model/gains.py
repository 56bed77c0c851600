"""The default's numbers. They are settings, so a saved run holds its own."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from medcas_jax.model.network import BaseRates, Sizes
from medcas_jax.settings import NonNegative, Positive


@dataclasses.dataclass(frozen=True)
class Gains:
    """Adam moves all weights at about the same pace, so each block is multiplied by a gain that sets its own.

    Most are named for the block of `RiskHeads` that they multiply.

    Attributes:
        gap: On the log of the gap, as an input.
        memory_days: How fast `GroupHistory.weeks` and `months` fade.
        unseen: On the state's view of a group that the patient has not had; `seen_change` is added once had.
        start_rate: A reason's rate before the softplus, where it is nearly linear in its inputs.
        brings_offset: How far below its base rate a reason starts to bring a group.
        triggers: On a group in this stay, ever, and fading over weeks and over months.
        pressure: How much the reasons' total raises the hazard of readmission.
    """

    groups: NonNegative = 1.8
    inputs: NonNegative = 0.5
    gap: NonNegative = 1 / 3
    states: NonNegative = 5.5
    markers: NonNegative = 0.7
    memory_days: tuple[Positive, Positive] = (60.0, 365.0)
    own_history: NonNegative = 2.0
    commonness: NonNegative = 0.5
    history_bias: NonNegative = 6.0
    history_gates: NonNegative = 0.2
    group_bias: NonNegative = 1.7
    unseen: NonNegative = 0.75
    seen_change: float = -0.35
    seen: NonNegative = 0.4
    start_rate: NonNegative = 1.5
    brings_offset: float = -9.0
    brings_bias: NonNegative = 20.0
    triggers: tuple[Positive, Positive, Positive, Positive] = (32.0, 23.0, 39.0, 44.0)
    reason_bias: NonNegative = 5.0
    reason_state: NonNegative = 0.15
    spline_states: NonNegative = 1.2
    spline_hidden: NonNegative = 0.06
    pressure: NonNegative = 0.65


@dataclasses.dataclass(frozen=True)
class Priors:
    """Penalties, each named for its block. They are divided by the number of training discharges.

    So they hold a small cohort near the base rates, and let go of a large one. Most switch whole groups off,
    since few groups predict any other. A `_power` is that of `scarcity`.

    Attributes:
        usual_rows: The number of discharges that these centre on.
        most_scarcity: How many times fewer, or more, still make a difference.
        usual_groups: The number of groups that these centre on.
        joint_share: Of the loss on groups while training, that on their whole set. The rest is Eq. 8.
        anchor: Each reason starts with this much of one common group, and `anchor_noise` of all.
    """

    usual_rows: Positive = 25_000.0
    most_scarcity: Positive = 30.0
    usual_groups: Positive = 250.0
    alpha_power: NonNegative = 0.4
    joint_share: NonNegative = 0.55
    anchor: NonNegative = 0.5
    anchor_noise: NonNegative = 0.12
    embeddings: NonNegative = 72.0
    embeddings_power: NonNegative = 0.18
    background: NonNegative = 33.0
    own_history: NonNegative = 0.45
    triggers: NonNegative = 78.0
    triggers_power: NonNegative = 0.25
    brings: NonNegative = 6.0
    spline: NonNegative = 300.0
    spline_power: NonNegative = 0.2
    spline_shapes: NonNegative = 12.0

    def scarcity(self, base: BaseRates) -> Array:
        """How many times fewer training discharges there are than `usual_rows`."""
        return jnp.clip(self.usual_rows / base.num_rows, 1 / self.most_scarcity, self.most_scarcity)

    def breadth(self, sizes: Sizes) -> float:
        """1 for `usual_groups`, less for fewer: each of a few groups is likelier to matter."""
        return min(1.0, sizes.groups / self.usual_groups) ** 0.5
