"""The next stay's groups as logistic regressions: on each group's own history, and on everything else.

The weights of a group's own history are drawn toward those of groups that are about as common, so a rare
group borrows from the others.
"""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from medcas_jax.methods.wide.design import Record
from medcas_jax.numerics import shrinkage
from medcas_jax.numerics.shrinkage import Ridges

_USUAL_DEVIATION = 0.3  # Of a logit, that one block adds.
_TERMS, _SHARED_TERMS = 7, 2
_PRIOR_GROUPS, _PRIOR_VARIANCE, _POOLING_ROUNDS = 3, 0.1, 15  # What is assumed of how the groups differ.
_LONGEST_STEP = 2.0


class OwnHistory(NamedTuple):
    """The terms of N rows for G groups. A row's first two hold for every group; the rest where it was had.

    Attributes:
        shared: (N, 2) one, and the log of the number of stays.
        cells: The row and the group of each of E cells, group by group.
        terms: (E, 7) those two, and the five of the cell's own.
    """

    shared: np.ndarray
    cells: tuple[np.ndarray, np.ndarray]
    terms: np.ndarray

    @classmethod
    def of(cls, record: Record, groups: np.ndarray) -> OwnHistory:
        counts = record.counts[:, groups].tocsc().tocoo()
        cells, stays = (counts.row, counts.col), record.stays[counts.row]
        now, recent = (
            part[counts.row, groups[counts.col]] if counts.nnz else stays
            for part in (record.now, record.recent)
        )
        shared = np.column_stack([np.ones(len(record.stays)), np.log(record.stays)]).astype(np.float32)
        own = [np.ones(counts.nnz), now, recent, counts.data / (stays + 1), np.log1p(stays - counts.data)]
        return cls(shared, cells, np.column_stack([shared[counts.row], *own]).astype(np.float32))

    def logits(self, weights: np.ndarray) -> np.ndarray:
        """(N, G) from (G, 7) weights."""
        weights = weights.astype(np.float32)
        logits = self.shared @ weights[:, :_SHARED_TERMS].T
        logits[self.cells] = np.einsum("ek,ek->e", self.terms, weights[self.cells[1]])
        return logits

    def newton(self, slope: np.ndarray, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (G, 7) gradient and (G, 7, 7) curvature in the weights, from (N, G) ones in the logits."""
        size, slopes, curvatures = slope.shape[1], slope[self.cells], curvature[self.cells]
        gradient, hessian = np.zeros((size, _TERMS)), np.zeros((size, _TERMS, _TERMS))
        for group, ends in enumerate(itertools.pairwise(np.searchsorted(self.cells[1], np.arange(size + 1)))):
            own = slice(*ends)
            terms = self.terms[own].astype(float)
            gradient[group], hessian[group] = slopes[own] @ terms, terms.T * curvatures[own] @ terms
        gradient[:, :_SHARED_TERMS] = slope.T @ self.shared
        products = (self.shared[:, None] * self.shared[..., None]).reshape(len(slope), -1)
        hessian[:, :_SHARED_TERMS, :_SHARED_TERMS] = (curvature.T @ products).reshape(size, _SHARED_TERMS, -1)
        return gradient, hessian


class WideGroups(NamedTuple):
    """Fitted regressions.

    Attributes:
        groups: The G that are modelled.
        own: (G, 7) weights of each one's `OwnHistory`.
        columns: The F of the design that are read, and `means` what is first taken from them.
        weights: (F, G) of those.
    """

    groups: np.ndarray
    own: np.ndarray
    columns: np.ndarray
    means: np.ndarray
    weights: np.ndarray

    def logits(self, record: Record, columns: sparse.csr_array) -> np.ndarray:
        return OwnHistory.of(record, self.groups).logits(self.own) + self.others(
            columns[:, self.columns], self.weights
        )

    def others(self, columns: sparse.csr_array, weights: np.ndarray) -> np.ndarray:
        return columns @ weights.astype(np.float32) - (self.means @ weights).astype(np.float32)


class Labelled(NamedTuple):
    """N rows of a design, their (N, all groups) outcomes, and their (N,) weights."""

    record: Record
    columns: sparse.csr_array
    outcomes: sparse.csr_array
    weights: np.ndarray


@dataclasses.dataclass
class GroupsFit:
    """Regressions being fitted by Newton's method, each part in turn. It can carry on with more rows."""

    blocks: np.ndarray
    commonness: np.ndarray
    model: WideGroups
    ridges: Ridges
    spread: np.ndarray

    @classmethod
    def start(cls, rows: Labelled, groups: np.ndarray, columns: np.ndarray, blocks: np.ndarray) -> GroupsFit:
        """For the outcomes `groups`, from the design's `columns`. `blocks` is of all the design's columns."""
        total = rows.weights.sum()
        share = (np.sum(rows.outcomes.T @ rows.weights) + 1) / (total * len(groups) + len(groups) + 1)
        logits = special.logit(
            ((rows.outcomes[:, groups].T @ rows.weights + 0.5) / (total + 0.5 / share)).clip(max=0.999)
        )
        own = np.pad(logits[:, None], ((0, 0), (0, _TERMS - 1)))
        means = rows.columns[:, columns].T @ rows.weights / max(total, 1)
        model = WideGroups(groups, own, columns, means, np.zeros((len(columns), len(groups))))
        commonness = np.column_stack([np.ones(len(groups)), logits - logits.mean()])
        return cls(
            blocks[columns],
            commonness,
            model,
            Ridges.start(len(columns), len(groups)),
            3 * _PRIOR_VARIANCE * np.eye(_TERMS),
        )

    def improve(self, rows: Labelled, own_steps: int, steps: int) -> None:
        """Takes `own_steps` in the own histories, and then so many `steps` in both parts."""
        if not len(rows.weights):
            return
        model, row_weights = self.model, rows.weights.astype(np.float32)[:, None]
        history, columns = OwnHistory.of(rows.record, model.groups), rows.columns[:, model.columns]
        outcomes, others = rows.outcomes[:, model.groups].toarray(), model.others(columns, model.weights)

        def derivatives() -> tuple[np.ndarray, np.ndarray]:
            probs = 1 / (1 + np.exp(-(history.logits(model.own) + others).clip(-15, 15)))
            return row_weights * (outcomes - probs), row_weights * probs * (1 - probs)

        for _ in range(own_steps):
            self._step_own(*history.newton(*derivatives()))
        covariance = None
        for _ in range(steps):
            slope, curvature = derivatives()
            totals = curvature.sum(axis=0, dtype=float)
            if covariance is None:
                covariance = shrinkage.covariance(columns, curvature @ np.float32(1 / totals))
            gradient = columns.T @ (slope - curvature * np.float32(slope.sum(axis=0) / totals))
            # In these units every group has one curvature, so one factorisation serves them all.
            unit = np.sqrt(totals.mean() / totals)
            pull = gradient * unit + totals.mean() * (covariance @ np.float32(model.weights / unit))
            found, self.ridges = shrinkage.refine(
                covariance, totals.mean(), pull, self.blocks, _USUAL_DEVIATION, self.ridges
            )
            step = found * unit - model.weights
            change = model.others(columns, step)
            level = np.einsum("ng,ng->g", change, curvature) / totals
            ridges = self.ridges._replace(means=self.ridges.means / unit**2)
            lengths = shrinkage.step_lengths(change - np.float32(level), curvature, step, covariance, ridges)
            model.weights[:] += lengths * step
            model.own[:, 0] -= lengths * level
            others += np.float32(lengths) * change
            self._step_own(*history.newton(*derivatives()))

    def _step_own(self, gradient: np.ndarray, hessian: np.ndarray) -> None:
        """A Newton step under a normal prior, whose mean and spread are fitted to the groups by EM."""
        own, commonness = self.model.own, self.commonness
        pull, found, fitted = gradient + (hessian @ own[..., None])[..., 0], own, np.linalg.pinv(commonness)
        for _ in range(_POOLING_ROUNDS):
            # The mean is itself drawn toward zero, which matters only where the groups are very few.
            trust = np.append(1, np.full(_TERMS - 1, len(own) / (len(own) + 0.1)))
            mean, precision = commonness @ (fitted @ found) * trust, np.linalg.inv(self.spread)
            variances = np.linalg.inv(hessian + precision)
            found = (variances @ (pull + mean @ precision)[..., None])[..., 0]
            scatter = (found - mean).T @ (found - mean) + variances.sum(axis=0)
            self.spread = (scatter + _PRIOR_GROUPS * _PRIOR_VARIANCE * np.eye(_TERMS)) / (
                len(own) + _PRIOR_GROUPS
            )
        own += (found - own) / np.maximum(1, np.abs(found - own).sum(axis=1, keepdims=True) / _LONGEST_STEP)
