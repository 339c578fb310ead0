"""Sharing by context during the warm-up, and the evidence for how narrowly."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from psan_flwr.algorithm.distances import Real

Mask = NDArray[np.bool_]

_LEAST_GAIN = 0.06  # of the mean score, by which a bandwidth must beat a wider one
_STANDARD_ERRORS = 1.5  # and so many of these


def context_weights(distances: Real, bandwidth: float, is_trusted: Mask, with_own: bool) -> Real:
    """Return shares (K, K) in proportion to `exp(-S[k,j] / bandwidth)`, for trusted sources.

    If `with_own`, a source's own model weighs as much as its nearest neighbour's, and otherwise 0.
    """
    offered = np.where(is_trusted & ~np.eye(len(distances), dtype=bool), distances, np.inf)
    if with_own:
        np.fill_diagonal(offered, offered.min(axis=1))
    scaled = np.where(np.isfinite(offered), -np.nan_to_num(offered, posinf=0) / bandwidth, -np.inf)
    weights: Real = softmax(scaled, axis=1)
    return weights


def best_bandwidth(scores: Real) -> int:
    """Pick a column of `scores` (sources, bandwidths). A later one must be clearly better."""
    best = 0
    for column in range(1, scores.shape[1]):
        gains = scores[:, column] - scores[:, best]
        error = gains.std(ddof=1) / np.sqrt(len(gains))
        if gains.mean() > max(_LEAST_GAIN * scores[:, best].mean(), _STANDARD_ERRORS * error):
            best = column
    return best
