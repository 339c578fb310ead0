"""Moving spectrograms in time."""

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FRAMES

_STRETCH = 0.2  # the logarithm of the largest change of speed


def frame_positions(stretch: Real, shift: Real) -> Real:
    """Give positions (..., FRAMES) to read a spectrogram at, from `stretch` and `shift` (..., 1).

    The stretch is the logarithm of a change of speed, and the shift is in frames.
    """
    middle = (FRAMES - 1) / 2
    positions: Real = (np.arange(FRAMES) - middle) * np.exp(stretch) + shift
    return (positions + middle).clip(0, FRAMES - 1).astype(np.float32)


def random_timing(count: int, rng: np.random.Generator, most_shift: float) -> Real:
    """Draw (count, FRAMES) positions, each stretched, and shifted by up to `most_shift` frames."""
    stretch, shift = rng.uniform(-1, 1, (2, count, 1))
    return frame_positions(_STRETCH * stretch, most_shift * shift)


def retimed(spectrograms: Real, positions: Real) -> Real:
    """Read `spectrograms` (..., bins, frames) at fractional frames, `positions` (..., frames)."""
    frames = np.arange(FRAMES, dtype=np.float32)[:, None]
    blend: Real = positions[..., None, :] - frames
    np.maximum(np.subtract(1, np.abs(blend, out=blend), out=blend), 0, out=blend)
    return spectrograms @ blend
