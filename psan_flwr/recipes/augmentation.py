"""Random variations of spectrograms, in time and in level."""

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FRAMES

_STRETCH = 0.2  # the logarithm of the largest change of speed
# Standard deviations, for spectrograms of variance 1.
_GAIN = 0.2  # of the logarithm of a factor
_OFFSET, _OFFSET_COSINES = 0.12, 5  # of each cosine in a smooth offset along the Doppler axis
_NOISE = 0.25


def frame_positions(stretch: Real, shift: Real) -> Real:
    """Return positions (..., FRAMES) to read a spectrogram at, from `stretch` and `shift` (..., 1).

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


def with_noise(spectrograms: Real, rng: np.random.Generator) -> Real:
    """Give each of `spectrograms` (captures, bins, frames) a gain, a smooth offset and noise."""
    count, bins, _ = spectrograms.shape
    cosines = np.cos(np.outer(np.arange(_OFFSET_COSINES), np.linspace(0, np.pi, bins)))
    offsets = (rng.normal(0, _OFFSET, (count, _OFFSET_COSINES)) @ cosines).astype(np.float32)
    gains = rng.lognormal(0, _GAIN, (count, 1, 1)).astype(np.float32)
    noise = rng.standard_normal(spectrograms.shape, np.float32)
    varied: Real = gains * (spectrograms + offsets[:, :, None]) + _NOISE * noise
    return varied
