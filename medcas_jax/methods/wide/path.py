"""The fitted wide path: both hazards, the trees, the groups and the principal diagnosis, and their blend."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from medcas_jax.methods.wide.design import Design, Record
from medcas_jax.methods.wide.groups import WideGroups
from medcas_jax.methods.wide.hazard import WideHazard
from medcas_jax.methods.wide.trees import TreeHazard


class Views(NamedTuple):
    """A forecast that can be blended: (N, 2, knots) log hazards, and (N, targets) logits of groups."""

    log_rates: np.ndarray
    logits: np.ndarray


class WidePath(NamedTuple):
    """A fitted path. `shares` are the network's, in readmission, death and groups, and then the trees'."""

    design: Design
    readmission: WideHazard
    death: WideHazard
    groups: WideGroups
    principal: WideGroups | None
    trees: TreeHazard | None
    shares: np.ndarray

    def blend_hazards(self, columns: sparse.csr_array, network: np.ndarray) -> np.ndarray:
        """The network's (N, 2, knots) log hazards, blended. `columns` are the design's."""
        knots, hazards = network.shape[-1], (self.readmission, self.death)
        log_rates = np.stack([hazard.log_rates(columns)[:, :knots] for hazard in hazards], axis=1)
        if self.trees is not None:
            trees = self.trees.log_rates(self.design.plain(columns))[:, :knots]
            log_rates[:, 0] += self.shares[3] * (trees - log_rates[:, 0])
        return log_rates + self.shares[:2, None] * (network - log_rates)

    def blend_groups(self, record: Record, columns: sparse.csr_array, network: np.ndarray) -> np.ndarray:
        """The network's (N, targets) logits, blended."""
        change = np.zeros_like(network)
        change[:, self.groups.groups] = self.groups.logits(record, columns) - network[:, self.groups.groups]
        return network + np.float32(1 - self.shares[2]) * change

    def principal_probs(self, record: Record, columns: sparse.csr_array, probs: np.ndarray) -> np.ndarray:
        """The (N, targets) chances of the principal diagnosis. None is above the group's own, in `probs`."""
        assert self.principal is not None
        chances = np.zeros_like(probs)
        chances[:, self.principal.groups] = special.expit(self.principal.logits(record, columns))
        return np.minimum(chances / chances.sum(axis=1, keepdims=True), probs)

    def arrays(self) -> dict[str, np.ndarray]:
        parts: dict[str, Any] = {
            name: part for name, part in self._asdict().items() if isinstance(part, tuple)
        }
        named = {
            f"{name}/{field}": values
            for name, part in parts.items()
            for field, values in part._asdict().items()
        }
        return named | {"shares": self.shares}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> WidePath:
        def part(name: str, kind: Any) -> Any:
            found = [arrays.get(f"{prefix}{name}/{field}") for field in kind._fields]
            return None if found[0] is None else kind(*found)

        kinds = (Design, WideHazard, WideHazard, WideGroups, WideGroups, TreeHazard)
        return cls._make([*map(part, cls._fields[:-1], kinds, strict=True), arrays[f"{prefix}shares"]])
