"""Naming whole clusters of captures: a model from elsewhere errs less in sum than on each one."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from psan_flwr.csi.capture import Real
from psan_flwr.recipes.similarity import unit_rows

_CLUSTERINGS = 16  # every other one has a cluster to spare, for what is no class
_CONTRAST = 1.5  # from similarities to a graph's weights
_SOFTENING = 6.0  # divides the logits, so that a second choice counts too
_LOOSE, _CRISP = 0.72, 0.85  # agreements of the clusterings: at which they count nil, and in full


def named_clusters(similarity: Real, log_probabilities: Real, rng: np.random.Generator) -> Real:
    """Give the share (captures, classes) of spectral clusterings that give a capture each name."""
    count, classes = log_probabilities.shape
    graph = np.exp(_CONTRAST * (similarity - 1)) * ~np.eye(count, dtype=bool)
    scales = graph.sum(axis=1) ** -0.5
    directions = np.linalg.eigh(graph * scales * scales[:, None])[1][:, ::-1]
    opinions = softmax(log_probabilities / _SOFTENING, axis=1)
    opinions /= opinions.sum(axis=0)  # so that the model's favourite class gains nothing
    shares: Real = np.zeros_like(opinions)
    for number in range(_CLUSTERINGS):
        size = min(classes + number % 2, count)
        with warnings.catch_warnings(action="ignore"):  # of an empty cluster, which does no harm
            members = kmeans2(unit_rows(directions[:, :size]), size, minit="++", seed=rng)[1]
        sums = np.eye(size)[members].T @ opinions
        names = sums.argmax(axis=1)
        matched, matches = linear_sum_assignment(sums, maximize=True)
        names[matched] = matches
        shares[np.arange(count), names[members]] += 1 / _CLUSTERINGS
    return shares


def crispness(shares: Real) -> float:
    """Give how far `named_clusters` can be trusted, from 0 to 1, by how well they agree."""
    return float(np.interp(shares.max(axis=1).mean(), [_LOOSE, _CRISP], [0, 1]))
