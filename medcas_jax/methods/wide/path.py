"""The whole wide path: both hazards, the groups and the principal diagnosis, and the network's shares."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from medcas_jax.inputs.encoding import EncodedStays
from medcas_jax.inputs.vocabulary import Block
from medcas_jax.methods.wide import design
from medcas_jax.methods.wide.design import Design, Record
from medcas_jax.methods.wide.groups import GroupsFit, Labelled, WideGroups
from medcas_jax.methods.wide.hazard import Exposure, HazardFit, WideHazard

_MOST_GROUPS, _MOST_CELLS = 1000, 30_000_000  # Past these, the network alone reads the rest.
_SHARES = np.linspace(0, 1, 21)
_USUAL_CHANGE = 0.05  # The deviation, in log odds or log hazard, that the network is expected to add.
_FOR_GROUPS = (*Block, design.NOW, design.EVER, design.NEW)
_FOR_PRINCIPAL = (Block.OWN, design.NOW, design.NEW)


class Learning(NamedTuple):
    """What the path learns from.

    Attributes:
        stays: The encoded cohort.
        blocks: The `Block` of each of its features.
        weights: What each stay counts for.
        knots: Of the hazards.
        num_targets: How many groups are forecast.
        principal: Each stay's first-listed group, or -1. `None` where the records do not rank diagnoses.
        memory: How much of a record is read.
    """

    stays: EncodedStays
    blocks: np.ndarray
    weights: np.ndarray
    knots: np.ndarray
    num_targets: int
    principal: np.ndarray | None
    memory: design.Memory


class Views(NamedTuple):
    """A forecast that can be blended: (N, 2, knots) log hazards, and (N, targets) logits of groups."""

    log_rates: np.ndarray
    logits: np.ndarray


class WidePath(NamedTuple):
    """A fitted path. `shares` are the network's, in readmission, death and the groups."""

    design: Design
    readmission: WideHazard
    death: WideHazard
    groups: WideGroups
    principal: WideGroups | None
    shares: np.ndarray

    def blend(self, record: Record, network: Views) -> tuple[Views, np.ndarray | None]:
        """The network's views, blended; and the (N, targets) chances of the principal diagnosis."""
        columns, own = self.design.matrix(record), self.groups.groups
        log_rates = np.stack([hazard.log_rates(columns) for hazard in (self.readmission, self.death)], axis=1)
        log_rates += self.shares[:2, None] * (network.log_rates - log_rates)
        logits = network.logits.copy()
        logits[:, own] += (1 - self.shares[2]) * (self.groups.logits(record, columns) - logits[:, own])
        if self.principal is None:
            return Views(log_rates, logits), None
        chances = np.zeros_like(logits)
        chances[:, self.principal.groups] = special.expit(self.principal.logits(record, columns))
        return Views(log_rates, logits), np.minimum(
            chances / chances.sum(axis=1, keepdims=True), special.expit(logits)
        )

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
    def restore(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> "WidePath":
        def part(name: str, kind: Any) -> Any:
            found = [arrays.get(f"{prefix}{name}/{field}") for field in kind._fields]
            return None if found[0] is None else kind(*found)

        kinds = (Design, WideHazard, WideHazard, WideGroups, WideGroups)
        return cls._make([*map(part, cls._fields, kinds), arrays[f"{prefix}shares"]])


class Trial(NamedTuple):
    """One part's scores for the validation stays, from before it learned from them.

    Attributes:
        scores: Log hazards or logits.
        log_likelihood: Of what happened, given such scores.
        pick: The same scores, out of the network's views.
    """

    scores: np.ndarray
    log_likelihood: Callable[[np.ndarray], Any]
    pick: Callable[[Views], np.ndarray]

    def share(self, network: Views) -> float:
        """The posterior mean of the network's share in a blend."""
        change = self.pick(network) - self.scores
        evidence = np.array([self.log_likelihood(self.scores + share * change) for share in _SHARES], float)
        deviation = np.sqrt(np.mean(change**2)) if change.size else np.inf
        return float(_SHARES @ special.softmax(evidence - min(deviation / _USUAL_CHANGE, 1e3) * _SHARES))


def fit_path(
    learning: Learning, train: np.ndarray, validation: np.ndarray, coded: bool, advance: Callable[[], Any]
) -> tuple[WidePath, list[Trial]]:
    """Fits on `train`, makes the trials that will set the `shares`, and then learns from `validation` too.

    Args:
        learning: The data.
        train: Stays that the network learns from.
        validation: Stays that it does not.
        coded: If not, the path is for stays not yet coded. It stands alone, and has no trials.
        advance: Called between the parts. It may raise, to stop the work.
    """
    stays, rows = learning.stays, np.append(train, validation)
    is_train, record = (
        np.arange(len(rows)) < len(train),
        design.read(stays, rows, learning.blocks, learning.memory, coded),
    )
    layout = Design.learn(record, learning.blocks, (stays.cause[rows] == 0) / (1 + stays.log_days[rows]))
    columns, blocks, weights = layout.matrix(record), layout.blocks, learning.weights[rows]
    trials, hazards = [], []
    for cause in (0, 1):
        whole = Exposure.of(learning.knots, stays.log_days[rows], stays.cause[rows] == cause, weights)
        first, held = (
            Exposure(whole.basis, whole.time[own], whole.events[own]) for own in (is_train, ~is_train)
        )
        is_main = coded and cause == 0
        fit = HazardFit.start(learning.knots, blocks, 2 if is_main else 1)
        if coded:
            fit.improve(columns[is_train], first, 3 if is_main else 2)
            own = fit.model.log_rates(columns[~is_train])
            trials.append(Trial(own, held.log_likelihood, functools.partial(_cause_of, cause)))
            advance()
        fit.improve(columns, whole, 2 if coded else 3)
        hazards.append(fit.model)
        advance()

    following, count = stays.next_stay[rows], learning.num_targets

    def labelled(outcomes: sparse.csr_array, kept: np.ndarray) -> Labelled:
        most, own = _MOST_CELLS // min(count, _MOST_GROUPS), np.flatnonzero(kept)
        own = np.sort(np.random.default_rng(0).permutation(own)[:most])
        return Labelled(record.only(own), columns[own], outcomes[own], weights[own])

    def start(first: Labelled, kinds: tuple[int, ...]) -> GroupsFit:
        commonest = np.argsort(-first.outcomes.sum(axis=0), kind="stable")[:_MOST_GROUPS]
        return GroupsFit.start(first, commonest, np.flatnonzero(np.isin(blocks, kinds)), blocks)

    outcomes, has_next = design.groups_of(stays, following)[:, :count], following >= 0
    early = labelled(outcomes, has_next & (is_train | (not coded)))
    groups = start(early, _FOR_GROUPS if coded else (Block.OWN,))
    groups.improve(early, 4, 3 if coded else 1)
    if coded:
        is_held, modelled = has_next & ~is_train, groups.model.groups
        happened = outcomes[is_held][:, modelled].toarray()
        trials.append(
            Trial(
                groups.model.logits(record.only(is_held), columns[is_held]),
                lambda logits: weights[is_held] @ np.sum(happened * logits - np.logaddexp(0, logits), axis=1),
                lambda views: views.logits[has_next[~is_train]][:, modelled],
            )
        )
        advance()
        groups.improve(labelled(outcomes, has_next), 0, 2)
    advance()

    principal = None
    if learning.principal is not None:
        main = np.where(has_next, learning.principal[following], -1)
        cells = (np.flatnonzero(main >= 0), main[main >= 0])
        ranked = labelled(
            sparse.csr_array((np.ones(len(cells[0]), np.float32), cells), outcomes.shape), main >= 0
        )
        fitted = start(ranked, _FOR_PRINCIPAL if coded else (Block.OWN,))
        fitted.improve(ranked, 4, 3 if coded else 1)
        principal = fitted.model
    advance()
    return WidePath(layout, hazards[0], hazards[1], groups.model, principal, np.zeros(3)), trials


def _cause_of(cause: int, views: Views) -> np.ndarray:
    return views.log_rates[:, cause]
