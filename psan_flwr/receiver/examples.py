"""Labelled spectrograms, and the random changes that training makes to them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FRAMES

_SHIFT = 2.0  # frames either way
_STRETCH = 0.2  # the logarithm of the largest change of speed


@dataclass(frozen=True)
class Examples:
    """Spectrograms (captures, bins, frames) and their class indices (captures,)."""

    spectrograms: Real
    labels: NDArray[np.int64]


def random_timing(count: int, rng: np.random.Generator) -> Real:
    """Draw (count, FRAMES) positions to read spectrograms at: each shifted and stretched."""
    middle = (FRAMES - 1) / 2
    stretch, shift = rng.uniform(-1, 1, (2, count, 1))
    positions: Real = (np.arange(FRAMES) - middle) * np.exp(_STRETCH * stretch) + _SHIFT * shift
    return (positions + middle).clip(0, FRAMES - 1).astype(np.float32)
