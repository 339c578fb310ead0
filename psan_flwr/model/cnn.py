"""The paper's CNN in NumPy: two convolutions with ReLUs, and a softmax layer.

The convolutions run along time, with the Doppler bins as channels: a gesture may come sooner or
later, but a shift of the opposite sign is another movement.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import BINS
from psan_flwr.model.network import Outputs, Shapes, as_arrays

HIDDEN, CHANNELS = 32, 48  # the outputs of the first and the second convolution
STRIDE = 2  # of the first
SEGMENTS = 4  # of the time axis, after pooling
DROPOUT = 0.2  # between the convolutions, in training


@dataclass(frozen=True)
class Cnn:
    """The built-in `Network`."""

    classes: int
    name = "cnn"
    statistics = 0
    head = frozenset({4, 5})

    @property
    def shapes(self) -> Shapes:
        """A convolution's weight is (outputs, taps in time, inputs)."""
        return {
            "conv1.weight": (HIDDEN, 3, BINS),
            "conv1.bias": (HIDDEN,),
            "conv2.weight": (CHANNELS, 7, HIDDEN),
            "conv2.bias": (CHANNELS,),
            "output.weight": (self.classes, SEGMENTS, CHANNELS),
            "output.bias": (self.classes,),
        }

    def for_classes(self, count: int) -> "Cnn":
        """Return the same network with another number of outputs."""
        return Cnn(count)

    def initial_weights(self, rng: np.random.Generator) -> Real:
        """Draw He's initialisation, with a smaller output layer for even first predictions."""
        arrays = []
        for name, shape in self.shapes.items():
            gain = 0.3 if name == "output.weight" else float(name.endswith("weight"))
            arrays.append(gain * math.sqrt(2 / math.prod(shape[1:])) * rng.standard_normal(shape))
        return np.concatenate(arrays, axis=None, dtype=np.float32)

    def outputs(self, weights: Real, inputs: Real) -> Outputs:
        """Run on `inputs`, which are spectrograms (captures, bins, frames)."""
        weight1, bias1, weight2, bias2, weight3, bias3 = as_arrays(weights, self.shapes).values()
        hidden = np.maximum(_convolve(inputs.swapaxes(1, 2), weight1, STRIDE) + bias1, 0)
        hidden = np.maximum(_convolve(hidden, weight2, 1) + bias2, 0)
        count = len(inputs)
        pooled = hidden.reshape(count, SEGMENTS, -1, CHANNELS).max(axis=2).reshape(count, -1)
        return Outputs(pooled @ weight3.reshape(self.classes, -1).T + bias3, pooled)


def _convolve(inputs: Real, weight: Real, stride: int) -> Real:
    """Convolve (captures, frames, channels) along frames, padded with zeros."""
    (count, frames, channels), width = inputs.shape, weight.shape[1]
    padded = np.zeros((count, frames + width - 1, channels), inputs.dtype)
    padded[:, width // 2 : width // 2 + frames] = inputs
    # One frame's taps lie side by side in memory, so this is a single matrix product.
    taps = sliding_window_view(padded.reshape(count, -1), width * channels, axis=1)
    rows = taps[:, :: stride * channels].reshape(-1, width * channels)
    outputs: Real = rows @ weight.reshape(len(weight), -1).T
    return outputs.reshape(count, -1, len(weight))
