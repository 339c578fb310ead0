"""Distances between models and between semantic vectors: `M` and `S` of eq. 12."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Real = NDArray[np.floating[Any]]
Distance = Literal["cosine", "euclidean"]

_BLOCK = 8192  # columns centred at a time, so that the models are never copied whole


def centred_gram(vectors: Real, columns: NDArray[np.bool_] | None = None) -> Real:
    """Return the inner products (K, K) of `vectors` (K, d) about their mean, over `columns`.

    Models from one start are nearly equal, so without centring every cosine is close to 1 and
    rounding swamps their differences.
    """
    gram = np.zeros((len(vectors), len(vectors)))
    for start in range(0, vectors.shape[1] if len(vectors) else 0, _BLOCK):
        block = vectors[:, start : start + _BLOCK]
        if columns is not None and not columns[start : start + _BLOCK].all():
            block = block[:, columns[start : start + _BLOCK]]
        with np.errstate(over="ignore", invalid="ignore"):
            centred = block - block.mean(axis=0)
            product = centred @ centred.T
        if not np.isfinite(product).all():  # a diverging model overflows single precision
            centred = block - block.mean(axis=0, dtype=np.float64)
            product = centred @ centred.T
        gram += product
    return gram


def _from_products(products: Real, left: Real, right: Real, distance: Distance) -> Real:
    """Turn inner products and the two sides' squared norms into distances."""
    if distance == "euclidean":
        result: Real = left + right - 2 * products
    else:
        result = 1 - products / np.maximum(np.sqrt(left * right), np.finfo(float).tiny)
    return result.clip(min=0)


def pairwise_distances(
    vectors: Real, distance: Distance, columns: NDArray[np.bool_] | None = None
) -> Real:
    """Return distances (K, K) among `vectors` (K, d): 1 - cosine about their mean, or squared."""
    gram = centred_gram(vectors, columns)
    norms = gram.diagonal()
    distances = _from_products(gram, norms[:, None], norms, distance)
    np.fill_diagonal(distances, 0)
    return distances


def distances_from(vectors: Real, distance: Distance) -> Callable[[Real], Real]:
    """Return a function from any vector (d,) to its distances (K,) from `vectors` (K, d).

    Cosines are taken about the mean of `vectors`, which are centred once for all calls.
    """
    mean = vectors.mean(axis=0)
    centred = vectors - mean
    norms = (centred**2).sum(axis=1)

    def distances_to(other: Real) -> Real:
        other = other - mean
        return _from_products(centred @ other, norms, other @ other, distance)

    return distances_to


def pairs(matrix: Real) -> Real:
    """List a symmetric matrix (K, K) by pairs k < j, as (K (K - 1) / 2,)."""
    return matrix[np.triu(np.ones(matrix.shape, bool), 1)]
