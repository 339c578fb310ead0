"""What a client can compute without labels: its context vector, and a score for a model."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from psan_flwr.algorithm.distances import Real

_STRETCHES = 512  # into which samples of any shape are pooled


Role = Literal["source", "target"]


@dataclass(frozen=True)
class Profile:
    """A client's name, role and context vector.

    Attributes
    ----------
    name : str
        Unique, and the same after a restart.
    role : "source" or "target"
        A source has labels and trains. A target has none and is given a model.
    vector : array-like
        Describes the client without labels (`phi`), with one length at every client. Clients
        with close vectors should want close models.
    """

    name: str
    role: Role
    vector: ArrayLike


def context_vector(samples: ArrayLike) -> Real:
    """Describe a client by the means and the deviations of its samples, for its `Profile`.

    Parameters
    ----------
    samples : array (samples, ...)
        The model's inputs, of one shape at every client, and without labels.

    Returns
    -------
    array
        Up to 1,024 numbers. A large sample's values are pooled in stretches.
    """
    inputs = np.asarray(samples)
    rows = inputs.reshape(len(inputs), -1)
    starts = np.unique(np.linspace(0, rows.shape[1], _STRETCHES, endpoint=False).astype(int))
    moments = rows.mean(axis=0, dtype=float), rows.std(axis=0).astype(float)
    pooled = (np.add.reduceat(moment, starts) for moment in moments)
    return np.concatenate([each / (np.linalg.norm(each) or 1.0) for each in pooled])


def entropy(probabilities: Real) -> Real:
    """Return the entropy in nats over the last axis."""
    nats: Real = entr(probabilities).sum(axis=-1)
    return nats


def information(probabilities: Real) -> float:
    """Score predictions (samples, classes) that are confident yet varied, in nats.

    It is the entropy of their mean less their mean entropy, and so favours even classes.
    """
    return float(entropy(probabilities.mean(axis=0)) - entropy(probabilities).mean())
