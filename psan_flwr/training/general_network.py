"""Small networks for inputs of any shape."""

import math
from functools import partial

from torch import nn

from psan_flwr.recipes.pipeline import Builder

_LARGEST_SIDE = 48  # a larger image is averaged down first, so that no input is slow
_FIRST, _SECOND, _HIDDEN = 16, 32, 64  # outputs of the two convolutions and of the hidden layer
_POOLED_SIDE = 4
_DROPOUT = 0.2


def builder(name: str, shape: tuple[int, ...]) -> Builder:
    """Return the function from the number of classes to such a network for inputs of `shape`."""
    return partial(_linear if name == "linear" else _general, shape)


def _linear(shape: tuple[int, ...], classes: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), classes))


def _general(shape: tuple[int, ...], classes: int) -> nn.Module:
    """Take the last two axes for an image, and any before them for channels."""
    layers: list[nn.Module] = []
    width = math.prod(shape)
    if len(shape) > 1:
        channels, sides = math.prod(shape[:-2]), shape[-2:]
        rows, columns = (min(side, _LARGEST_SIDE) for side in sides)
        pooled = min(rows, _POOLED_SIDE), min(columns, _POOLED_SIDE)
        layers = [
            nn.Unflatten(1, (channels, *sides)),
            nn.AdaptiveAvgPool2d((rows, columns)) if (rows, columns) != sides else nn.Identity(),
            nn.Conv2d(channels, _FIRST, 3, stride=2 if min(sides) > 16 else 1, padding=1),
            nn.ReLU(),
            nn.Conv2d(_FIRST, _SECOND, 3, padding=1),
            nn.ReLU(),
            nn.AdaptiveMaxPool2d(pooled),
            nn.Flatten(),
        ]
        width = _SECOND * math.prod(pooled)
    head = nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Dropout(_DROPOUT), nn.Linear(_HIDDEN, classes)
    return nn.Sequential(nn.Flatten(), *layers, *head)
