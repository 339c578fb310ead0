"""Guessing the labels of a receiver's captures, from a few demonstrations and a model's guess."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from psan_flwr.algorithm.context import entropy
from psan_flwr.csi.capture import Real

_ROUNDS = 12
_RIDGE = 0.1  # raising it makes a guess lean on more captures, and less on the nearest
_CAUTION = 0.3  # the share of `evenness` that applies until the classes have come out even
_SHARPNESS = 7.0  # from a regression's outputs to logits
_EVENING_STEPS = 20
_LEAST_DOUBT = 0.1  # that even a sure guess is taken to have
_NEARLY_EVEN = 0.17  # nats from even shares; with each class 0.55 of the last, six are 0.39 away
_LEAST_LOG_PROBABILITY = -8.0  # a log-probability: a model from elsewhere has no veto


@dataclass(frozen=True)
class Balance:
    """How much each kind of evidence counts toward a guessed label."""

    similarity_weight: float
    """Of the labels of similar captures. Raising it makes each cluster of captures agree."""
    model_weight: float
    """Of the model's log-probabilities. Raising it keeps the guesses near the model's own."""
    evenness: float
    """Raising it pushes the classes toward equal shares, which harms where use is uneven."""
    guess_weight: float
    """Of a guessed label, where a demonstration counts 1. Raising it lets guesses spread."""
    starts_from_demonstrations: bool = False
    """Whether guesses count for nothing at first, so that a wrong model can't name the clusters."""


def guess_labels(
    similarity: Real,
    labels: NDArray[np.int64],
    log_probabilities: Real,
    balance: Balance,
    may_be_absent: NDArray[np.bool_],
) -> Real:
    """Give probabilities (unlabelled, classes) for the captures that follow those with `labels`.

    Each round predicts every capture's label from all the others' by kernel ridge regression,
    adds `log_probabilities` (unlabelled, classes), and leans toward even class shares. No capture
    is pushed into a class that `may_be_absent` (classes,).
    """
    kernel = _nearest_kernel(np.exp(similarity - 1))
    # Supposing even shares helps much where it holds, and harms where it doesn't. So suppose it
    # only a little, and in full only if the shares then come out nearly even.
    cautious = replace(balance, evenness=_CAUTION * balance.evenness)
    guessed = _propagated(kernel, labels, log_probabilities, cautious, may_be_absent)
    if unevenness(guessed) > _NEARLY_EVEN:
        return guessed
    return _propagated(kernel, labels, log_probabilities, balance, may_be_absent)


def unevenness(probabilities: Real) -> float:
    """Give how far the classes' shares in (captures, classes) are from even, in nats."""
    return float(np.log(probabilities.shape[1]) - entropy(probabilities.mean(axis=0)))


def _propagated(
    kernel: Real,
    labels: NDArray[np.int64],
    log_probabilities: Real,
    balance: Balance,
    may_be_absent: NDArray[np.bool_],
) -> Real:
    classes = log_probabilities.shape[1]
    prior = balance.model_weight * np.maximum(log_probabilities, _LEAST_LOG_PROBABILITY)
    known = np.eye(classes)[labels]
    guessed: Real = softmax(log_probabilities, axis=-1)
    for number in range(_ROUNDS):
        growth = number / (_ROUNDS - 1) if balance.starts_from_demonstrations else 1.0
        weights = np.repeat(
            [1.0, max(growth * balance.guess_weight, 1e-4)], [len(known), len(guessed)]
        )
        predicted = left_out_predictions(kernel, np.vstack([known, guessed]) - 1 / classes, weights)
        scores = balance.similarity_weight * predicted[len(known) :] + prior
        latest = _evened(scores, balance.evenness, may_be_absent)
        guessed = (guessed + latest) / 2 if growth else latest
    return guessed


def left_out_predictions(kernel: Real, values: Real, weights: Real) -> Real:
    """Predict each row of `values` (n, classes) from the other rows, by weighted kernel ridge."""
    inverse = np.linalg.inv(kernel + np.diag(_RIDGE / weights))
    predictions: Real = values - inverse @ values / inverse.diagonal()[:, None]
    return predictions


def left_out_labels(similarity: Real, labels: NDArray[np.int64], classes: int) -> Real:
    """Give probabilities (captures, classes) for each labelled capture, from all the others'."""
    kernel, values = _nearest_kernel(np.exp(similarity - 1)), np.eye(classes)[labels] - 1 / classes
    predicted = left_out_predictions(kernel, values, np.ones(len(labels)))
    probabilities: Real = softmax(_SHARPNESS * predicted, axis=-1)
    return probabilities


def _nearest_kernel(matrix: Real) -> Real:
    """Drop the negative eigenvalues that taking each pair's best alignment leaves."""
    sizes, directions = np.linalg.eigh(matrix)
    kernel: Real = (directions * sizes.clip(min=0)) @ directions.T
    return kernel


def _evened(scores: Real, evenness: float, may_be_absent: NDArray[np.bool_]) -> Real:
    """Give the softmax of `scores` under biases of `-evenness` times each class's log share."""
    bias = np.zeros(scores.shape[1])
    for _ in range(_EVENING_STEPS):
        shares = softmax(scores + bias, axis=-1).mean(axis=0)
        wanted = -evenness * np.log(len(shares) * shares + 1e-6)
        bias += (wanted - bias) / (1 + evenness)
        bias[may_be_absent] = bias[may_be_absent].clip(max=0)
    probabilities: Real = softmax(scores + bias, axis=-1)
    return probabilities


def worth_labelling(similarity: Real, guessed: Real, count: int) -> list[int]:
    """Pick unlabelled captures whose labels would settle the most doubt among their likes.

    `similarity` begins with the demonstrations, and ends with the captures of `guessed`.
    """
    labelled = len(similarity) - len(guessed)
    reach = similarity.clip(0, 1)
    covered = reach[labelled:, :labelled].max(axis=1, initial=0)
    doubt = 1 + _LEAST_DOUBT - guessed.max(axis=1)
    picks: list[int] = []
    for _ in range(min(count, len(guessed))):
        gains = (reach[labelled:, labelled:] - covered).clip(min=0) @ doubt
        gains[picks] = -1
        picks.append(int(gains.argmax()))
        covered = np.maximum(covered, reach[labelled + picks[-1], labelled:])
    return picks
