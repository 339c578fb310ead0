"""The network G, from semantic distance to model distance (eq. 12)."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from psan_flwr.algorithm.distances import Real

_HIDDEN_UNITS = 6
_WEIGHT_DECAY = 0.3  # in pairs' worth of evidence: it smooths G when there are few pairs


@dataclass(frozen=True)
class Mapping:
    """A feed-forward network with one layer of tanh units and a direct connection.

    No output weight is negative, so G never falls, and beyond the distances that it saw it
    goes on as a straight line.
    """

    centres: Real
    width: float
    weights: Real
    bias: float

    def __call__(self, semantic: Real) -> Real:
        """Predict model distances from semantic distances of any shape."""
        return _activations(semantic, self.centres, self.width) @ self.weights + self.bias


def _activations(semantic: Real, centres: Real, width: float) -> Real:
    offsets = (np.asarray(semantic)[..., None] - centres) / width
    return np.concatenate([np.tanh(offsets), offsets.mean(axis=-1, keepdims=True)], axis=-1)


def fit_mapping(semantic: Real, model: Real) -> Mapping:
    """Eq. 12: fit G by least squares to the source pairs' distances, both (pairs,).

    The hidden units are spread evenly over the semantic distances and the output layer is solved
    exactly. So the fit needs no seed, and twelve sources' 66 pairs can't make it wild.
    """
    centres = np.linspace(semantic.min(), semantic.max(), _HIDDEN_UNITS)
    width = float(centres[1] - centres[0]) or 1.0
    hidden = _activations(semantic, centres, width)
    mean = hidden.mean(axis=0)
    hidden -= mean
    root = np.linalg.cholesky(hidden.T @ hidden + _WEIGHT_DECAY * np.eye(len(mean)))
    weights, _ = nnls(root.T, np.linalg.solve(root, hidden.T @ (model - model.mean())))
    return Mapping(centres, width, weights, float(model.mean() - mean @ weights))
