"""Label propagation: pseudo-labels for a receiver's captures, from how alike they are."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from psan_flwr.algorithm.context import entropy
from psan_flwr.csi.capture import Real

CONFIDENT = 0.5
"""The probability from which a pseudo-label is trusted."""

_ITERATIONS = 12
_RIDGE = 0.1  # raising it makes a prediction depend on more captures, and less on the nearest
_SHARPNESS = 7.0  # from a regression's outputs to logits
_BALANCING_STEPS = 20
_CAUTIOUS_EVENNESS = 0.5
_CLEARLY_UNEVEN = 0.25  # nats from equal shares. With each class 0.55 of the last, six are at 0.39
_LEAST_LOG_PROBABILITY = -8.0  # so that a model from elsewhere can't rule a class out
_LEAST_DOUBT = 0.1  # that even a confident pseudo-label is taken to have
_NEAR_QUANTILE = 0.25  # of the similarities of labelled captures to their nearest in the class


def propagate_labels(
    similarity: Real,
    labels: NDArray[np.int64],
    log_probabilities: Real,
    may_be_absent: NDArray[np.bool_],
    *,
    similarity_weight: float = 6.0,
    model_weight: float = 0.35,
    evenness: float = 3.0,
) -> Real:
    """Return class probabilities (unlabelled, classes) for the unlabelled captures.

    Each iteration predicts every capture's label from those of all the others by kernel ridge
    regression, adds the model's prediction, and moves the classes toward equal shares.

    Parameters
    ----------
    similarity : array (captures, captures)
        The captures that have `labels` come first.
    log_probabilities : array (unlabelled, classes)
        A model's predictions.
    may_be_absent : array (classes,)
        No capture is moved into these classes only to make the shares equal.
    similarity_weight, model_weight, evenness : float
        How much the labels of similar captures, the model, and equal shares count.
    """
    classes, kernel = log_probabilities.shape[1], _kernel(similarity)
    prior = model_weight * np.maximum(log_probabilities, _LEAST_LOG_PROBABILITY)
    known, smoother = np.eye(classes)[labels], left_out_smoother(kernel)[len(labels) :]
    start: Real = softmax(log_probabilities, axis=-1)
    if known.any(axis=0).all():  # start from the labels, so that a wrong model names no cluster
        among, to_rest = np.split(kernel[:, : len(labels)], [len(labels)])
        fitted = np.linalg.solve(among + _RIDGE * np.eye(len(labels)), known - 1 / classes)
        start = softmax(_SHARPNESS * to_rest @ fitted, axis=-1)

    def iterate(evenness: float) -> Real:
        probabilities = start
        for _ in range(_ITERATIONS):
            predicted = smoother @ (np.vstack([known, probabilities]) - 1 / classes)
            latest = _balanced(similarity_weight * predicted + prior, evenness, may_be_absent)
            probabilities = (probabilities + latest) / 2
        return probabilities

    if len(labels):  # labels can show that the shares are far from equal
        cautious = iterate(_CAUTIOUS_EVENNESS)
        if np.log(classes) - entropy(cautious.mean(axis=0)) > _CLEARLY_UNEVEN:
            return cautious
    return iterate(evenness)


def nearby_pseudo_labels(
    similarity: Real, labels: NDArray[np.int64]
) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """Return the indices of the unlabelled captures that are safe to train on, and their labels.

    A capture must be about as similar to a labelled capture of its class as those are to each
    other, which leaves out most movements that are no gesture. That can't be judged with one
    label per class. In `similarity` (captures, captures), the labelled captures come first.
    """
    count, (classes, known) = len(labels), np.unique(labels, return_inverse=True)
    if len(classes) == count or count == len(similarity):
        return np.zeros(0, np.intp), labels[:0]
    no_model = np.zeros((len(similarity) - count, len(classes)))
    probabilities = propagate_labels(similarity, known, no_model, np.zeros(len(classes), bool))
    predicted = classes[probabilities.argmax(axis=1)]
    is_near = is_near_its_class(similarity, labels, predicted)
    kept = np.flatnonzero(is_near & (probabilities.max(axis=1) > CONFIDENT))
    return kept, predicted[kept]


def is_near_its_class(
    similarity: Real, labels: NDArray[np.int64], predicted: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Return whether each unlabelled capture is as near a label of its class as most labels are."""
    count = len(labels)
    is_peer = (labels[:, None] == labels) & ~np.eye(count, dtype=bool)
    if not is_peer.any():
        return np.zeros(len(predicted), bool)
    of_labelled = np.where(is_peer, similarity[:count, :count], -np.inf).max(axis=1)
    limit = np.quantile(of_labelled[is_peer.any(axis=1)], _NEAR_QUANTILE)
    to_own_class = np.where(predicted[:, None] == labels, similarity[count:, :count], -np.inf)
    is_near: NDArray[np.bool_] = to_own_class.max(axis=1) >= limit
    return is_near


def left_out_smoother(kernel: Real) -> Real:
    """Return the matrix (n, n) that predicts each value from the others by kernel ridge."""
    inverse = np.linalg.inv(kernel + _RIDGE * np.eye(len(kernel)))
    smoother: Real = np.eye(len(kernel)) - inverse / inverse.diagonal()[:, None]
    return smoother


def left_out_labels(similarity: Real, labels: NDArray[np.int64], classes: int) -> Real:
    """Return probabilities (captures, classes) for each labelled capture, from all the others."""
    predicted = left_out_smoother(_kernel(similarity)) @ (np.eye(classes)[labels] - 1 / classes)
    probabilities: Real = softmax(_SHARPNESS * predicted, axis=-1)
    return probabilities


def _kernel(similarity: Real) -> Real:
    """Drop the negative eigenvalues that come from aligning each pair of captures separately."""
    sizes, directions = np.linalg.eigh(np.exp(similarity - 1))
    kernel: Real = (directions * sizes.clip(min=0)) @ directions.T
    return kernel


def _balanced(scores: Real, evenness: float, may_be_absent: NDArray[np.bool_]) -> Real:
    """Return the softmax of `scores` under biases of `-evenness` times each class's log share."""
    bias = np.zeros(scores.shape[1])
    for _ in range(_BALANCING_STEPS):
        shares = softmax(scores + bias, axis=-1).mean(axis=0)
        wanted = -evenness * np.log(len(shares) * shares + 1e-6)
        bias += (wanted - bias) / (1 + evenness)
        bias[may_be_absent] = bias[may_be_absent].clip(max=0)
    probabilities: Real = softmax(scores + bias, axis=-1)
    return probabilities


def worth_labelling(similarity: Real, probabilities: Real, count: int) -> list[int]:
    """Pick the unlabelled captures whose labels would remove the most uncertainty.

    `similarity` begins with the demonstrations, and ends with the captures of `probabilities`.
    """
    labelled = len(similarity) - len(probabilities)
    reach = similarity.clip(0, 1)
    covered = reach[labelled:, :labelled].max(axis=1, initial=0)
    doubt = 1 + _LEAST_DOUBT - probabilities.max(axis=1)
    picks: list[int] = []
    for _ in range(min(count, len(probabilities))):
        gains = (reach[labelled:, labelled:] - covered).clip(min=0) @ doubt
        gains[picks] = -1
        picks.append(int(gains.argmax()))
        covered = np.maximum(covered, reach[labelled + picks[-1], labelled:])
    return picks
