"""Regression weights whose shrinkage the data chooses, be the effects few and strong or many and weak.

Each block of features has a prior that is a mixture of a narrow and a wide normal. Their widths and the share
of wide ones are unknown, and are averaged over a grid. The posterior means come from expectation propagation
(Minka, *Expectation Propagation for Approximate Bayesian Inference*), so no rows are set aside for tuning.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special
from scipy.sparse.linalg import LinearOperator, cg

from medcas_jax.numerics.ragged import row_range

DEVIATIONS = np.array([0.003, 0.01, 0.02, 0.04, 0.07, 0.12, 0.2, 0.35, 0.6, 1.0])
"""The widths that a prior may have, in log odds or log hazard for each unit of a feature."""
_WIDE_SHARES = (0.003, 0.01, 0.03, 0.1, 0.3)
_STEP, _TOLERANCE, _MOST_STEPS = 0.8, 1e-3, 100
_FULL_SHARE = 0.05
_LEAST_LOG = np.float32(
    -57
)  # Of a width's evidence against the best, so that single precision never gives 0.
_LEAST_RIDGE = 1 / DEVIATIONS[-1] ** 2
_ROUNDS, _JITTER, _ROWS_AT_ONCE, _MOST_WEIGHED = 2, 1e-4, 4096, 100_000


class Ridges(NamedTuple):
    """The normal priors that stand in for the true ones, as precisions.

    Attributes:
        means: (F, K) those that give each weight its posterior mean.
        variances: (F,) those that give a feature's weights their posterior variance, on average.
    """

    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def start(cls, features: int, outputs: int = 1) -> Ridges:
        precision = 1 / np.median(DEVIATIONS) ** 2
        return cls(np.full((features, outputs), precision), np.full(features, precision))


def _priors() -> np.ndarray:
    """(widths, priors) the share of each width in each prior of the grid."""
    single = np.eye(len(DEVIATIONS))
    pairs = [
        (narrow, wide) for narrow, wide in itertools.combinations(range(len(single)), 2) if wide > narrow + 1
    ]
    mixed = [
        (1 - share) * single[narrow] + share * single[wide]
        for narrow, wide in pairs
        for share in _WIDE_SHARES
    ]
    return np.array([*single, *mixed], np.float32).T


_PRIORS = _priors()
# A single normal is as likely beforehand as all the mixtures together.
_LOG_CHANCES = np.where(_PRIORS.max(axis=0) == 1, 0, np.log(len(DEVIATIONS) / _PRIORS.shape[1]))


def covariance(columns: sparse.csr_array, weights: np.ndarray) -> np.ndarray:
    """The (F, F) covariance of the columns, with each row counted by its weight.

    A few columns are full and most are nearly empty, so each kind has its own kind of product. The full are
    centred first, or single precision would not do.
    """
    shares = weights / weights.sum()
    mean, roots = columns.T @ shares.astype(np.float32), np.sqrt(shares[:, None], dtype=np.float32)
    sample = columns[:: len(shares) // _ROWS_AT_ONCE + 1]
    is_full = np.bincount(sample.indices, minlength=len(mean)) > _FULL_SHARE * sample.shape[0]
    is_full |= np.abs(mean) > _FULL_SHARE
    full, rare = np.flatnonzero(is_full), np.flatnonzero(~is_full)
    among_full, between = (np.zeros((len(part), len(full)), np.float32) for part in (full, rare))
    thin = []
    for rows in (slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(shares), _ROWS_AT_ONCE)):
        piece = row_range(columns, rows)
        centred, own = piece[:, full].toarray(), piece[:, rare]
        centred -= mean[full]
        centred *= roots[rows]
        own.data *= np.repeat(roots[rows], np.diff(own.indptr))
        among_full += centred.T @ centred
        between += own.T @ centred
        thin.append(own)
    rest = sparse.vstack(thin, "csr")
    among_rare = (rest.T.tocsr() @ rest).toarray() - np.outer(mean[rare], mean[rare])
    order = np.argsort(np.append(full, rare))
    return np.block([[among_full, between.T], [between, among_rare]])[np.ix_(order, order)]


def refine(
    covariance: np.ndarray,
    information: float,
    pull: np.ndarray,
    blocks: np.ndarray,
    usual: float,
    ridges: Ridges,
    most_freedom: float = np.inf,
) -> tuple[np.ndarray, Ridges]:
    """The (F, K) posterior means of K regressions whose log likelihoods are quadratic, and better ridges.

    Args:
        covariance: (F, F) of the features. Times `information`, it is the curvature of each log likelihood.
        information: How much the data tells.
        pull: (F, K) the gradients where all weights are zero.
        blocks: (F,) whole numbers. The features of a block share a prior.
        usual: The deviation that one block is expected to add to a score.
        ridges: `Ridges.start`, or what a similar problem gave.
        most_freedom: The priors are narrowed until they leave about so many degrees of freedom.
    """
    curvature, spreads = np.float32(information) * covariance, np.diag(covariance) / usual**2
    weights = _solve(curvature, ridges.means, pull, np.zeros(pull.shape))
    for _ in range(_ROUNDS):
        # In units of each weight's own curvature, single precision is enough.
        total = np.diag(curvature) + ridges.variances
        unit = (total**-0.5).astype(np.float32)
        scaled = curvature * unit
        scaled *= unit[:, None]
        np.fill_diagonal(scaled, 1 + _JITTER)
        factor = linalg.cholesky(scaled.T, lower=True, overwrite_a=True, check_finite=False)
        inverse = linalg.lapack.strtri(factor, lower=True, overwrite_c=True)[0]
        # What the data and all the other priors say of each weight.
        precision = (total / np.einsum("ij,ij->j", inverse, inverse) - ridges.variances).clip(
            0, np.diag(curvature)
        )
        shift, ridges = weights * (precision[:, None] + ridges.means), Ridges(*map(np.copy, ridges))
        for own in (blocks == block for block in np.unique(blocks)):
            for old, new in zip(
                ridges, _ridges_of(precision[own], shift[own], spreads[own].sum()), strict=True
            ):
                old[own] = old[own] ** (1 - _STEP) * new**_STEP
        known = np.diag(curvature)[:, None]
        excess = max(1.0, np.sum(known / (known + ridges.means)) / most_freedom)
        ridges = Ridges(*(excess * part for part in ridges))
        weights = _solve(curvature, ridges.means, pull, weights)
    return weights, ridges


def step_lengths(
    change: np.ndarray, curvature: np.ndarray, step: np.ndarray, covariance: np.ndarray, ridges: Ridges
) -> np.ndarray:
    """(K,) how much of a Newton step to take, where the likelihood bends more than its quadratic said.

    Args:
        change: (N, K) what the whole step does to each centred score.
        curvature: (N, K) of the log likelihood in those scores.
        step: (F, K) in the weights.
        covariance: (F, F) that the step was worked out with.
        ridges: On the weights.
    """
    penalty = np.sum(ridges.means * step**2, axis=0) + 1e-12
    assumed = curvature.sum(axis=0) * np.sum(step * (covariance @ np.float32(step)), axis=0)
    found = np.einsum("nk,nk->k", curvature * change, np.expm1(change.clip(-3, 3)))
    return np.minimum((assumed + penalty) / (found + penalty), 1 / np.abs(step).max(axis=0).clip(1)).clip(
        0, 1
    )


def _solve(curvature: np.ndarray, ridges: np.ndarray, pull: np.ndarray, start: np.ndarray) -> np.ndarray:
    """K ridge regressions at once, by conjugate gradients in units of each weight's own curvature."""
    unit = (np.diag(curvature)[:, None] + ridges) ** -0.5

    def times(point: np.ndarray) -> np.ndarray:
        weights = unit * point.reshape(unit.shape)
        return (unit * (curvature @ np.float32(weights) + ridges * weights)).ravel()

    system = LinearOperator((unit.size, unit.size), times, dtype=float)
    found = cg(system, (unit * pull).ravel(), (start / unit).ravel(), rtol=_TOLERANCE, maxiter=_MOST_STEPS)[0]
    return unit * found.reshape(unit.shape)


def _ridges_of(precision: np.ndarray, shift: np.ndarray, spread: float) -> Ridges:
    """One block's ridges, from each weight's own normal likelihood.

    Args:
        precision: (F,) of those likelihoods.
        shift: (F, K) their means, times that.
        spread: The sum of the features' variances, over the variance that the block is expected to add.
    """
    widths = DEVIATIONS[:, None]  # They come first, since NumPy is slow to reduce a short last axis.
    variances = 1 / (precision + widths**-2)
    logs = shift**2 * (variances / 2)[..., None]
    logs += np.log(np.sqrt(variances) / widths)[..., None]
    logs -= logs.max(axis=0)
    evidence = np.exp(logs.reshape(len(widths), -1).astype(np.float32).clip(_LEAST_LOG))
    under_each = _PRIORS.T @ evidence[:, :: evidence.shape[1] // _MOST_WEIGHED + 1]
    doubt = np.sqrt(spread * DEVIATIONS**2 @ _PRIORS)
    belief = special.softmax(_LOG_CHANCES - doubt + np.log(under_each).sum(axis=1, dtype=float))
    is_likely = belief > 1e-4  # Each weight's prior is then what all the others suggest.
    likely = _PRIORS[:, is_likely]
    prior = (likely * belief[is_likely].astype(np.float32)) @ (1 / (likely.T @ evidence))
    shares = (evidence * prior).astype(float).reshape(logs.shape)
    shares /= shares.sum(axis=0)
    kept, second = (np.einsum("mfk,mf->fk", shares, variances**power) for power in (1, 2))
    variance = np.mean(kept + shift**2 * (second - kept**2).clip(0), axis=1)
    return Ridges(
        (1 / kept - precision[:, None]).clip(_LEAST_RIDGE), (1 / variance - precision).clip(_LEAST_RIDGE)
    )
