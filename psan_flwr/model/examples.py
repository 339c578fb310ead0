"""Labelled spectrograms, and moving spectrograms in time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import BINS, FRAMES

_SHIFT = 2.0  # frames either way
_STRETCH = 0.2  # the logarithm of the largest change of speed


def stacked(spectrograms: Iterable[Real]) -> Real:
    """Give any number of spectrograms, even none, as (captures, bins, frames)."""
    return np.array(list(spectrograms), np.float32).reshape(-1, BINS, FRAMES)


@dataclass(frozen=True)
class Examples:
    """Spectrograms (captures, bins, frames) and their class indices (captures,)."""

    spectrograms: Real
    labels: NDArray[np.int64]

    @classmethod
    def of(cls, pairs: Iterable[tuple[Real, int]] = ()) -> "Examples":
        """Collect pairs of a spectrogram and its class index."""
        pairs = list(pairs)
        return cls(stacked(x for x, _ in pairs), np.array([y for _, y in pairs], np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        """Put several sets together."""
        spectrograms = np.concatenate([part.spectrograms for part in parts])
        return cls(spectrograms, np.concatenate([part.labels for part in parts]))

    def __len__(self) -> int:
        return len(self.labels)

    def holds(self, spectrogram: Real) -> bool:
        """Tell whether this capture is among the examples, allowing for another machine's bits."""
        differences = np.abs(self.spectrograms - spectrogram).max(axis=(1, 2))
        return bool((differences < 0.01).any())


def frame_positions(stretch: Real, shift: Real) -> Real:
    """Give positions (..., FRAMES) to read a spectrogram at, from `stretch` and `shift` (..., 1).

    The stretch is the logarithm of a change of speed, and the shift is in frames.
    """
    middle = (FRAMES - 1) / 2
    positions: Real = (np.arange(FRAMES) - middle) * np.exp(stretch) + shift
    return (positions + middle).clip(0, FRAMES - 1).astype(np.float32)


def random_timing(count: int, rng: np.random.Generator) -> Real:
    """Draw (count, FRAMES) positions for augmentation: each shifted and stretched."""
    stretch, shift = rng.uniform(-1, 1, (2, count, 1))
    return frame_positions(_STRETCH * stretch, _SHIFT * shift)
