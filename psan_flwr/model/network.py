"""What a model needs of its network, and the networks that come with the package."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from psan_flwr.csi.capture import Real

Shapes = Mapping[str, tuple[int, ...]]

NETWORKS = ("cnn", "general", "linear")
"""The built-in networks: the paper's CNN, and a small and a linear one for any shape."""


class Outputs(NamedTuple):
    """A network's view of some captures."""

    logits: Real
    """(captures, classes)"""
    embeddings: Real
    """(captures, any): what the output layer was given."""


class Network(Protocol):
    """A network for a fixed number of classes. Its weights are passed in as one flat vector."""

    @property
    def name(self) -> str:
        """One of `NETWORKS`, "module:function", or "recipe" for a recipe's own."""

    @property
    def shapes(self) -> Shapes:
        """The arrays in the flat vector, in order."""

    @property
    def statistics(self) -> int:
        """How many numbers at the vector's end are counted, not learned, such as BatchNorm's."""

    @property
    def head(self) -> frozenset[int]:
        """The places among `shapes` of the output layer's arrays."""

    def for_classes(self, count: int) -> "Network":
        """Return the same network with another number of outputs."""

    def initial_weights(self, rng: np.random.Generator) -> Real:
        """Draw weights to start training from."""

    def outputs(self, weights: Real, inputs: Real) -> Outputs:
        """Run on `inputs` (captures, ...)."""


def as_arrays(weights: Real, shapes: Shapes) -> dict[str, Real]:
    """Return views of a flat vector's arrays."""
    arrays, start = {}, 0
    for name, shape in shapes.items():
        arrays[name] = weights[start : (start := start + math.prod(shape))].reshape(shape)
    return arrays
