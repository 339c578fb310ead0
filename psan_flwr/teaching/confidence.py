"""What can be told of a model without labels."""

import numpy as np

from psan_flwr.algorithm.context import entropy
from psan_flwr.csi.capture import Real

_UNSURE = 0.75  # of the way from guessing to certainty
_LOPSIDED = 0.78  # the effective number of classes that it names, as a share of all
_FEWEST = 12  # captures to judge by

ADVICE = "Label a capture or two of each gesture, and run `psan teach` and `psan validate`."
"""What to do about a model that `doubt` flags."""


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
