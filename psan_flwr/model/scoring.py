"""How a model does on labelled captures, and what can be told without labels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Real

_UNSURE = 0.75  # of the way from guessing to certainty
_LOPSIDED = 0.78  # the effective number of classes that it names, as a share of all
_FEWEST = 12  # captures to judge by

ADVICE = "Label a capture or two of each gesture, and run `psan teach`."
"""What to do about a model that `doubt` flags."""


@dataclass(frozen=True)
class Score:
    """A model's results on captures with labels. Accuracies are from 0 to 1."""

    count: int
    accuracy: float
    balanced_accuracy: float
    """The mean over the classes that occur of the accuracy within each."""
    loss: float
    confusion: list[list[int]]
    """Counts, with a row for each true class and a column for each predicted one."""


def score(probabilities: Real, labels: NDArray[np.int64], shares: Real | None = None) -> Score:
    """Score `probabilities` (captures, classes). `shares` (classes,) weigh the accuracy."""
    count, classes = probabilities.shape
    guesses = probabilities.argmax(axis=1)
    confusion = np.zeros((classes, classes), int)
    np.add.at(confusion, (labels, guesses), 1)
    totals = confusion.sum(axis=1)
    return Score(
        count,
        float(np.average(guesses == labels, weights=None if shares is None else shares[labels])),
        float(np.mean(confusion.diagonal()[totals > 0] / totals[totals > 0])),
        float(-np.log(probabilities[np.arange(count), labels] + 1e-12).mean()),
        confusion.tolist(),
    )


def entropy(probabilities: Real) -> Real:
    """Give the entropy in nats over the last axis."""
    nats: Real = -(probabilities * np.log(np.maximum(probabilities, 1e-12))).sum(axis=-1)
    return nats


def information(probabilities: Real) -> float:
    """Score predictions (captures, classes) that are confident yet varied, in nats.

    It is the entropy of their mean less their mean entropy, and so favours even classes.
    """
    return float(entropy(probabilities.mean(axis=0)) - entropy(probabilities).mean())


def doubt(probabilities: Real) -> str:
    """Flag predictions (captures, classes) on a receiver's own captures, or give "".

    "unsure" is low mean confidence. "lopsided" is naming only a few classes, which a good model
    also does if people use only a few.
    """
    count, classes = probabilities.shape
    if count < _FEWEST:
        return ""
    confidence = (probabilities.max(axis=1).mean() - 1 / classes) / (1 - 1 / classes)
    shares = np.bincount(probabilities.argmax(axis=1), minlength=classes) / count
    flags = {
        "unsure": confidence < _UNSURE,
        "lopsided": np.exp(entropy(shares)) < _LOPSIDED * classes,
    }
    return " and ".join(name for name, is_raised in flags.items() if is_raised)
