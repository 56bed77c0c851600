"""Fitting the wide path, and the trials on validation patients that set the shares of the blend."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from medcas_jax.inputs import encoding
from medcas_jax.inputs.vocabulary import Block
from medcas_jax.methods.contract import Problem
from medcas_jax.methods.wide import design
from medcas_jax.methods.wide.design import Design, Record
from medcas_jax.methods.wide.exposure import Exposure
from medcas_jax.methods.wide.groups import GroupsFit, Labelled, WideGroups
from medcas_jax.methods.wide.hazard import HazardFit, WideHazard
from medcas_jax.methods.wide.path import Views, WidePath
from medcas_jax.methods.wide.trees import TreeHazard, fit_trees
from medcas_jax.model.heads import hazard_knots
from medcas_jax.numerics.ragged import row_range
from medcas_jax.records.weights import stay_weights

_MOST_GROUPS, _MOST_CELLS = 1000, 30_000_000  # Past these, the network alone reads the rest.
_MOST_UNCODED_ROWS = 150_000  # That path reads less, and is fitted while the other holds its memory.
_REACH = 4  # Waits teach up to so many horizons: who comes back late was at risk early too.
_SHARES = np.linspace(0, 1, 21)
_USUAL_CHANGE = 0.05  # The deviation, in log odds or log hazard, that another model is expected to add.
_LEAST_SHARE = 0.1  # Trees with less are not worth loading for every forecast.
_FOR_GROUPS = (*Block, design.NOW, design.EVER, design.NEW)
_FOR_PRINCIPAL = (Block.OWN, design.NOW, design.NEW)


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

    def share(self, other: np.ndarray) -> float:
        """The posterior mean of the share that another model's scores deserve in a blend."""
        change = other - self.scores
        evidence = np.array([self.log_likelihood(self.scores + share * change) for share in _SHARES], float)
        deviation = np.sqrt(np.mean(change**2)) if change.size else np.inf
        return float(_SHARES @ special.softmax(evidence - min(deviation / _USUAL_CHANGE, 1e3) * _SHARES))


class _Rows(NamedTuple):
    """The stays that are learned from: the network's training stays, and then its validation stays."""

    stays: np.ndarray
    is_train: np.ndarray
    weights: np.ndarray
    record: Record
    layout: Design
    columns: sparse.csr_array


def fit_path(
    problem: Problem, memory: design.Memory, coded: bool, advance: Callable[[], Any]
) -> tuple[WidePath, list[Trial]]:
    """Fits on the training stays, makes the network's three trials, and then learns from validation's too.

    Args:
        problem: The data.
        memory: How much of a record is read.
        coded: If not, the path is for stays not yet coded. It stands alone, and has no trials.
        advance: Called between the parts. It may raise, to stop the work.
    """
    stays = problem.encoded()
    train, validation = (own[stays.has_wait[own]] for own in (problem.train_rows, problem.validation_rows))
    chosen, blocks = np.append(train, validation), problem.vocabulary.feature_blocks()
    chosen = chosen if coded else chosen[:: len(chosen) // _MOST_UNCODED_ROWS + 1]
    record = design.read(stays, chosen, blocks, memory, coded)
    layout = Design.learn(record, blocks, (stays.cause[chosen] == 0) / (1 + stays.log_days[chosen]))
    is_train, weights = np.arange(len(chosen)) < len(train), stay_weights(problem.cohort)[chosen]
    columns, record = layout.matrix(record), record._replace(numbers=np.zeros((len(chosen), 0)))
    rows = _Rows(chosen, is_train, weights, record, layout, columns)
    trials: list[Trial] = []
    readmission, trees, trees_share = _fit_hazard(problem, rows, 0, trials if coded else None, advance)
    death, *_ = _fit_hazard(problem, rows, 1, trials if coded else None, advance)
    groups = _fit_groups(problem, rows, trials if coded else None, advance)
    principal = _fit_principal(problem, rows, coded)
    advance()
    shares = np.array([0, 0, 0, trees_share], float)
    return WidePath(layout, readmission, death, groups, principal, trees, shares), trials


def _fit_hazard(
    problem: Problem, rows: _Rows, cause: int, trials: list[Trial] | None, advance: Callable[[], Any]
) -> tuple[WideHazard, TreeHazard | None, float]:
    """One cause's regression and, for readmission with `trials`, perhaps trees and their share."""
    horizon_days, columns, is_train = problem.cohort.rules.horizon_days, rows.columns, rows.is_train
    days, causes = (part[rows.stays] for part in encoding.waits(problem.cohort))
    knots = hazard_knots(horizon_days, min(_REACH * horizon_days, days.max())).astype(float)
    within = hazard_knots(horizon_days).astype(float)

    def exposure(knots: np.ndarray) -> Exposure:
        log_days = np.log1p(days)
        happened = (causes == cause) & (np.float32(log_days) <= knots[-1])
        return Exposure.of(knots, log_days.clip(max=knots[-1]), happened, rows.weights)

    is_main, whole, trees, share = trials is not None and cause == 0, exposure(knots), None, 0.0
    fit = HazardFit.start(knots, rows.layout.blocks, 2 if is_main else 1)
    if trials is not None:
        first, held = (
            (row_range(columns, slice(is_train.sum())), whole.only(is_train)),
            exposure(within).only(~is_train),
        )
        fit.improve(*first, 3 if is_main else 2)
        if is_main:
            fit.add_pairs(*first)
        scores = fit.model.log_rates(columns[~is_train])[:, : len(within)]
        trial = Trial(scores, held.log_likelihood, lambda views: views.log_rates[:, cause])
        advance()
        if is_main:
            trial, trees, share = _try_trees(rows, exposure(within), trial)
        trials.append(trial)
    fit.improve(columns, whole, 3 if trials is None else 2)
    if cause == 0:
        fit.add_pairs(columns, whole)
    advance()
    return fit.model, trees, share


def _try_trees(rows: _Rows, exposure: Exposure, trial: Trial) -> tuple[Trial, TreeHazard | None, float]:
    """The trial with trees blended in, those trees fitted again to all rows, and their share."""
    columns = rows.layout.plain(rows.columns)
    first = (row_range(columns, slice(rows.is_train.sum())), exposure.only(rows.is_train))
    held = (columns[~rows.is_train], exposure.only(~rows.is_train))
    trees, rounds = fit_trees(*first, held=held)
    scores = trees.log_rates(held[0])
    if (share := trial.share(scores)) < _LEAST_SHARE:
        return trial, None, 0.0
    blended = trial._replace(scores=trial.scores + share * (scores - trial.scores))
    return blended, fit_trees(columns, exposure, rounds)[0], share


def _fit_groups(
    problem: Problem, rows: _Rows, trials: list[Trial] | None, advance: Callable[[], Any]
) -> WideGroups:
    stays = problem.encoded()
    following = stays.next_stay[rows.stays]
    outcomes, has_next = (
        design.groups_of(stays, following)[:, : problem.vocabulary.num_targets],
        following >= 0,
    )
    if trials is None:
        return _regress(rows, outcomes, has_next, None).model
    fit, is_held = _regress(rows, outcomes, has_next & rows.is_train, _FOR_GROUPS), has_next & ~rows.is_train
    modelled, weights = fit.model.groups, rows.weights[is_held]
    happened, places = outcomes[is_held][:, modelled].toarray(), has_next[~rows.is_train]
    trials.append(
        Trial(
            fit.model.logits(rows.record.only(is_held), rows.columns[is_held]),
            lambda logits: weights @ np.sum(happened * logits - np.logaddexp(0, logits), axis=1),
            lambda views: views.logits[places][:, modelled],
        )
    )
    advance()
    fit.improve(_labelled(rows, outcomes, has_next), 0, 2)
    advance()
    return fit.model


def _fit_principal(problem: Problem, rows: _Rows, coded: bool) -> WideGroups | None:
    """For the next stay's first-listed group, if most training stays rank their diagnoses."""
    cohort, vocabulary = problem.cohort, problem.vocabulary
    code, following = cohort.stays["primary_code"].to_numpy(), problem.encoded().next_stay[rows.stays]
    has_choice = cohort.codes[problem.train_rows] @ cohort.is_target[cohort.code_groups].astype(int) > 1
    if 2 * np.sum(code[problem.train_rows[has_choice]] >= 0) <= has_choice.sum():
        return None
    group = vocabulary.group_ids(cohort)[cohort.code_groups[code[following]]]
    is_ranked = (following >= 0) & (code[following] >= 0) & (group >= 0) & (group < vocabulary.num_targets)
    cells, shape = (np.flatnonzero(is_ranked), group[is_ranked]), (len(group), vocabulary.num_targets)
    outcomes = sparse.csr_array((np.ones(len(cells[0]), np.float32), cells), shape)
    return _regress(rows, outcomes, is_ranked, _FOR_PRINCIPAL if coded else None).model


def _regress(rows: _Rows, outcomes: sparse.csr_array, kept: np.ndarray, kinds: tuple | None) -> GroupsFit:
    """Regresses the commonest outcomes on these kinds of column; without any, briefly on the own columns."""
    labelled, blocks = _labelled(rows, outcomes, kept), rows.layout.blocks
    commonest = np.argsort(-labelled.outcomes.sum(axis=0), kind="stable")[:_MOST_GROUPS]
    fit = GroupsFit.start(labelled, commonest, np.flatnonzero(np.isin(blocks, kinds or Block.OWN)), blocks)
    fit.improve(labelled, 4, 3 if kinds else 1)
    return fit


def _labelled(rows: _Rows, outcomes: sparse.csr_array, kept: np.ndarray) -> Labelled:
    most = _MOST_CELLS // min(outcomes.shape[1], _MOST_GROUPS)
    own = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(kept))[:most])
    return Labelled(rows.record.only(own), rows.columns[own], outcomes[own], rows.weights[own])
