"""The visit-code graph: markers (Eq. 1) and the structural loss (Eq. 2), on ragged lists of edges."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from medcas_jax.model import noise

IN_BOUNDS = "promise_in_bounds"


class Edges(NamedTuple):
    """E edges between V visits and their codes.

    Attributes:
        code: (E,) each edge's code.
        visit: (E,) each edge's visit; V for padding.
    """

    code: Array
    visit: Array


def sum_codes(table: Array, edges: Edges, num_visits: int) -> Array:
    """W^T x for each of V visits, from a (codes, D) table, without building the multi-hot x."""
    sums = jnp.zeros((num_visits + 1, table.shape[1]))  # The last row takes the padding.
    return sums.at[edges.visit].add(rows(table, edges.code), mode=IN_BOUNDS)[:-1]


def draw_negatives(seed: Array, edges: Edges, visit_keys: Array, num_codes: int, num_negatives: int) -> Array:
    """(K, E) uniformly random codes, K for each edge (section III-C). (V,) integers key the draws."""
    keys = jnp.asarray(visit_keys).at[edges.visit].get(mode="clip")
    return (noise.bits(seed, keys, edges.code, jnp.arange(num_negatives)[:, None]) % num_codes).astype(int)


def edge_products(markers: Array, table: Array, visit: Array, codes: Array) -> Array:
    """The (K + 1, E) products of each edge's marker with the rows of its (K + 1, E) codes."""
    # Adding slices fuses with the gathers, so what is written out for the final sum is an eighth the size.
    parts, own = math.gcd(8, table.shape[1]), rows(markers, visit)
    folded = [sum(jnp.split(rows(table, ids) * own, parts, axis=1)) for ids in codes]
    return jnp.stack([products @ jnp.ones(table.shape[1] // parts) for products in folded])


def structural_loss(
    markers: Array,
    table: Array,
    bias: Array,
    edges: Edges,
    negatives: Array,
    weights: Array,
    products: Callable[..., Array] = edge_products,
) -> Array:
    """Eq. 2 by negative sampling, summed over edges.

    Args:
        markers: (V, D) visit embeddings v.
        table: (codes, D) W_c.
        bias: (D,) b_c.
        edges: The graph.
        negatives: (K, E) codes.
        weights: (V,) what each visit's edges count for.
        products: `edge_products`, or its equal with another gradient.
    """
    codes = jnp.concatenate([edges.code[None], negatives])
    visit = jnp.minimum(edges.visit, len(markers) - 1)
    logits = products(markers, table, visit, codes) + (markers @ bias)[visit]
    signs = jnp.where(jnp.arange(len(codes)) == 0, -1.0, 1.0)[:, None]
    return jnp.sum(rows(weights, visit) * (edges.visit < len(markers)) * jax.nn.softplus(signs * logits))


def rows(table: Array, ids: Array) -> Array:
    return jnp.asarray(table).at[ids].get(mode=IN_BOUNDS)
