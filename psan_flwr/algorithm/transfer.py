"""Zero-shot transfer: a target's share of each source's model (eq. 15)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from psan_flwr.algorithm.distances import Distance, Real, distances_from, pairs, pairwise_distances
from psan_flwr.algorithm.mapping import Mapping, fit_mapping
from psan_flwr.algorithm.mixing import median_sigma


@dataclass(frozen=True)
class Transfer:
    """What the server has learnt from the sources about semantics and models."""

    semantic_distances: Callable[[Real], Real]
    """From any `phi` (p,) to its distance `S` from each source's (K,)."""
    semantic_pairs: Real
    """(pairs,) `S` of eq. 12."""
    model_pairs: Real
    """(pairs,) `M` of eq. 12."""
    mapping: Mapping
    spread: float
    """The standard deviation of G over the pairs."""

    def weights(self, target: Real, bandwidth: float | None) -> Real:
        """Eq. 15, normalised: weights (K,) in proportion to `R'(G(S(phi_k, target)))`.

        Sigma is `bandwidth` times the spread of G, so a smaller one is sharper. With None it is
        set as in eq. 14, which is the paper's way, and comes close to the plain mean.
        """
        predicted = self.mapping(self.semantic_distances(target))
        sigma = median_sigma(self.model_pairs) if bandwidth is None else bandwidth * self.spread
        if sigma <= 1e-9 * self.model_pairs.mean():  # G is flat: the semantics predict nothing
            return np.full(len(predicted), 1 / len(predicted))
        weights: Real = softmax(-predicted / sigma)
        return weights


def fit_transfer(
    semantics: Real, models: Real, distance: Distance, columns: NDArray[np.bool_] | None = None
) -> Transfer:
    """Fit G to two or more sources' `semantics` (K, p) and final `models` (K, d)."""
    semantic_pairs = pairs(pairwise_distances(semantics, distance))
    model_pairs = pairs(pairwise_distances(models, distance, columns))
    mapping = fit_mapping(semantic_pairs, model_pairs)
    spread = float(mapping(semantic_pairs).std())
    return Transfer(
        distances_from(semantics, distance), semantic_pairs, model_pairs, mapping, spread
    )
