"""Labelled spectrograms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import BINS, FRAMES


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
