"""A control that sees no movement: how well the static channel alone names a capture's class.

A room drifts, so captures that were recorded class by class give their labels away.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from psan_flwr.algorithm.context import context_vector
from psan_flwr.csi.capture import Capture, Real
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.errors import RecipeError
from psan_flwr.recipes import semantics
from psan_flwr.recipes.pipeline import Analysis, Paths, Pipeline
from psan_flwr.recipes.scale import Scale
from psan_flwr.recipes.spectrograms import SecondRecipe

STILL_ROOM = "still-room"
_ANTENNAS, _TONES = 3, 30
_RIDGE = 0.02  # of a capture's mean squared length
_SHARPNESS = 8.0  # from a regression's outputs to logits
_LEAK = 0.4  # of the way from guessing to certainty


class StillRoom(SecondRecipe):
    """The mean amplitudes of the captures that recipe 2 can use."""

    name = STILL_ROOM
    shape = (_ANTENNAS * _TONES, 1)
    network = "linear"
    # These features have no time axis to align.
    similarity, descriptors = Pipeline.similarity, Pipeline.descriptors

    def analyse(self, capture: Capture, spec: FeatureSpec, accepts_still: bool = False) -> Analysis:
        """Return each antenna's mean amplitudes, without the radio's gain."""
        amplitudes = np.abs(capture.csi[:, :, :_ANTENNAS, 0])
        means = (amplitudes / (amplitudes.mean(axis=(1, 2), keepdims=True) + 1e-30)).mean(axis=0)
        features, places = np.zeros((_ANTENNAS, _TONES), np.float32), np.arange(len(means))
        for antenna, tones in enumerate(means.T):
            features[antenna] = np.interp(np.linspace(0, places[-1], _TONES), places, tones)
        analysis = super().analyse(capture, spec, accepts_still)
        return analysis._replace(features=features.reshape(self.shape), channel=None)

    def of_profile(self, power: Real, shifts: Real, rate: float, spec: FeatureSpec) -> Real:
        """Refuse."""
        raise RecipeError("still-room needs CSI, and velocity profiles have no static channel")

    def fit_scale(self, features: Real) -> Scale:
        """Take the receiver's mean channel out."""
        mean = features.mean(axis=0)
        return Scale(
            tuple(mean.ravel().tolist()), float((features - mean).std()) or 1.0, len(features)
        )

    def phi(self, inputs: Real, paths: Sequence[Paths], parts: semantics.Parts) -> Real:
        """Return a placeholder, since this control transfers no model."""
        return context_vector(inputs)


def ridge_weights(inputs: Real, labels: NDArray[np.int64], classes: int) -> Real:
    """Fit a linear layer by ridge regression: its weights (classes, features), then its biases."""
    rows, targets = inputs.reshape(len(inputs), -1).astype(float), np.eye(classes)[labels]
    mean, shares = rows.mean(axis=0), targets.mean(axis=0)
    rows = rows - mean
    penalty = _RIDGE * (rows**2).sum() / len(rows) + 1e-12
    weights = np.linalg.solve(
        rows.T @ rows + penalty * np.eye(len(mean)), rows.T @ (targets - shares)
    )
    return _SHARPNESS * np.concatenate(
        [weights.T, shares - mean @ weights], axis=None, dtype=np.float32
    )


def is_leak(balanced_accuracy: float, classes: int) -> bool:
    """Return whether this control is far above chance."""
    return balanced_accuracy - 1 / classes > _LEAK * (1 - 1 / classes)
