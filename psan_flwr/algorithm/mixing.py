"""The server's step between rounds: each model moves toward the models near it (eq. 13-14)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psan_flwr.algorithm.distances import Real, pairs, pairwise_distances

LARGEST_STEP = 1e100


@dataclass(frozen=True)
class MixingRule:
    """How sigma and the step `alpha lambda` of eq. 14 are set. None means from each round."""

    self_weight: float
    """With no fixed step, the smallest share of its own model that any source keeps."""
    sigma: float | None = None
    step: float | None = None


@dataclass(frozen=True)
class Mixing:
    """One round's coefficients."""

    weights: Real
    """(K, K) `xi` of eq. 14: no entry is negative and each row sums to 1."""
    scaled_down: bool = False
    """Whether a fixed step had to shrink to keep that true."""


def median_sigma(distances: Real) -> float:
    """Return half the median of the pairs' `distances`: a sigma that tells near from far."""
    return max(0.5 * float(np.median(distances)), 1e-154)


def mixing_weights(
    squared: Real, rule: MixingRule, is_trusted: NDArray[np.bool_] | None = None
) -> Mixing:
    """Eq. 14: `xi[k, j] = 2 alpha lambda R'(squared[k, j])`, and `xi[k, k]` is the rest of 1.

    `squared` (K, K) holds squared Euclidean distances of models, and `R(x) = 1 - exp(-x / sigma)`.
    No model is drawn toward one that is not marked in `is_trusted` (K,).
    """
    if len(squared) < 2:
        return Mixing(np.eye(len(squared)))
    distances = pairs(squared)
    sigma = rule.sigma or median_sigma(distances)
    # A step that follows the round absorbs any common factor; taking one out avoids underflow.
    nearest = distances.min() if rule.step is None else 0.0
    with np.errstate(over="ignore"):
        pull = np.exp(-np.maximum(squared - nearest, 0) / sigma)
    np.fill_diagonal(pull, 0)
    pull = pull if is_trusted is None else pull * is_trusted
    most = float(pull.sum(axis=1).max())
    if most < 1e-300:  # no model feels another
        return Mixing(np.eye(len(squared)))
    scale = (1 - rule.self_weight) / most if rule.step is None else 2 * rule.step / sigma
    weights = pull * min(scale, 1 / most)
    np.fill_diagonal(weights, (1 - weights.sum(axis=1)).clip(min=0))
    return Mixing(weights, rule.step is not None and bool(scale * most > 1))


def mix(
    models: Real,
    rule: MixingRule,
    columns: NDArray[np.bool_] | None = None,
    is_trusted: NDArray[np.bool_] | None = None,
) -> tuple[Real, Mixing]:
    """Eq. 13: replace each row of `models` (K, d) by its convex combination of all rows.

    Only `columns` (d,) count toward the distances, but every column is mixed.
    """
    mixing = mixing_weights(pairwise_distances(models, "euclidean", columns), rule, is_trusted)
    return combine(mixing.weights, models), mixing


def combine(weights: Real, models: Real) -> Real:
    """Eq. 6: sum `models` (K, d) with `weights` (..., K), in the models' own precision."""
    # Subnormal weights change nothing and slow the product down many times over.
    return np.where(weights > 1e-20, weights, 0).astype(models.dtype) @ models
