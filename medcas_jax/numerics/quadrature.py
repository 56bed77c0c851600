"""Fixed quadrature rules on [0, 1]. Their nodes are constants, so an integral is one vectorised sum."""

from functools import cache
from typing import NamedTuple

import numpy as np


class Rule(NamedTuple):
    """Nodes, one minus each node (exact even where the node rounds to 1), and weights that sum to 1."""

    nodes: np.ndarray
    complements: np.ndarray
    weights: np.ndarray


@cache
def gauss_legendre(num_nodes: int) -> Rule:
    """The rule for smooth integrands, such as an intensity over time."""
    nodes, weights = np.polynomial.legendre.leggauss(num_nodes)
    return _rule((1 + nodes) / 2, (1 - nodes) / 2, weights)


@cache
def tanh_sinh(num_nodes: int) -> Rule:
    """The rule for integrands that are singular at an end, such as a wait as a function of its quantile."""
    steps = np.linspace(-2.6, 2.6, num_nodes)  # The outermost nodes are 1e-9 from the ends.
    angles = np.pi * np.sinh(steps)
    nodes, complements = 1 / (1 + np.exp(-angles)), 1 / (1 + np.exp(angles))
    return _rule(nodes, complements, np.cosh(steps) * nodes * complements)


def _rule(nodes: np.ndarray, complements: np.ndarray, weights: np.ndarray) -> Rule:
    return Rule(*(part.astype(np.float32) for part in (nodes, complements, weights / weights.sum())))
