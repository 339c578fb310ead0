"""Judging a model without labels, from its confidence on a receiver's captures."""

import numpy as np

from psan_flwr.algorithm.context import entropy
from psan_flwr.csi.capture import Real

_UNSURE = 0.5  # of the way from guessing to certainty
_LOPSIDED = 0.6  # the effective number of classes that it predicts, as a share of all
_FEWEST = 12  # captures to judge by
_LEAST_MARGIN = 4.5  # in logits
_LEAST_RELATIVE_MARGIN = 0.75  # of the highest logit's lead, since long training inflates both

DISSIMILAR = "dissimilar"
"""The flag of a target that no source resembles."""
ADVICE = (
    "Put the receiver beside a taught one, or show each gesture once and run `psan teach`. "
    "Then check it with `psan validate`."
)
"""What to do about a flagged model."""


def doubt(probabilities: Real) -> str:
    """Flag predictions (captures, classes) on a receiver's own captures, or return "".

    "unsure" is low mean confidence. "lopsided" is predicting only a few classes, which a good
    model also does if people use only a few.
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


def is_safe_to_adapt(log_probabilities: Real, pseudo_labels: Real) -> bool:
    """Return whether the captures form one group per class, which the model tells apart.

    Both arguments are (captures, classes). Label propagation assumes that the classes are about
    equally common. Where they are not, it splits one kind of movement to fill several classes.
    That shows in a small margin: the mean lead of the pseudo-label's logit over the others, after
    subtracting each class's mean logit, which is the model's bias at this receiver.
    """
    classes = log_probabilities.shape[1]
    leads = (log_probabilities - log_probabilities.mean(axis=1, keepdims=True)) / (1 - 1 / classes)
    margin = ((leads - leads.mean(axis=0)) * pseudo_labels).sum(axis=1).mean()
    least_margin = max(_LEAST_MARGIN, _LEAST_RELATIVE_MARGIN * leads.max(axis=1).mean())
    return bool(margin >= least_margin)
