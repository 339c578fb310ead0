"""The CNN's shape, without torch. A model is one flat vector of these arrays, in this order."""

import math

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import BINS

HIDDEN, CHANNELS = 32, 48  # the outputs of the first and the second convolution
STRIDE = 2  # of the first
SEGMENTS = 4  # of the time axis, after pooling
DROPOUT = 0.2


def shapes(classes: int) -> dict[str, tuple[int, ...]]:
    """Give each array's shape. A convolution's weight is (outputs, taps in time, inputs)."""
    return {
        "conv1.weight": (HIDDEN, 3, BINS),
        "conv1.bias": (HIDDEN,),
        "conv2.weight": (CHANNELS, 7, HIDDEN),
        "conv2.bias": (CHANNELS,),
        "output.weight": (classes, SEGMENTS, CHANNELS),
        "output.bias": (classes,),
    }


def sizes(classes: int) -> list[int]:
    """Give each array's length within the flat vector."""
    return [math.prod(shape) for shape in shapes(classes).values()]


def class_count(parameters: int) -> int:
    """Tell how many classes a flat vector of this length scores."""
    return (parameters - sum(sizes(0))) // (sum(sizes(1)) - sum(sizes(0)))


def initial_weights(classes: int, rng: np.random.Generator) -> Real:
    """Draw He's initialisation, with a smaller output layer so that first guesses are even."""
    arrays = []
    for name, shape in shapes(classes).items():
        gain = 0 if name.endswith("bias") else 0.3 if name.startswith("output") else 1
        arrays.append(gain * math.sqrt(2 / math.prod(shape[1:])) * rng.standard_normal(shape))
    return np.concatenate(arrays, axis=None, dtype=np.float32)
