"""How alike one receiver's captures are.

Captures of a class cluster at one receiver even where a model from elsewhere misnames them. No
single measure finds those clusters in every room, so several are averaged.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FRAMES
from psan_flwr.recipes.augmentation import frame_positions, retimed

_SHIFTS = (-4, -2, 0, 2, 4)  # frames
_STRETCHES = (-0.2, 0, 0.2)  # logarithms of a change of speed
_BANDS = 8  # of neighbouring Doppler bins, which have one rhythm
_WARP = 3  # pairs of frames by which a warping path may leave the diagonal


def blended(measures: Sequence[Real], of_equals: float = 1.0) -> Real:
    """Average `measures`, each (captures, captures) and `of_equals` for equal captures.

    The result is 1 for equal captures, and 0 for a pair that is as alike as most.
    """
    mean = np.mean(measures, axis=0, dtype=float)
    usual = mean[~np.eye(len(mean), dtype=bool)].mean() if len(mean) > 1 else 0.0
    scaled: Real = (mean - usual) / max(of_equals - usual, 1e-6)
    return scaled


def aligned_measures(spectrograms: Real, embeddings: Real) -> list[Real]:
    """Compare `spectrograms` (captures, bins, frames), and a network's `embeddings` of them."""
    less_image = spectrograms - spectrograms.mean(axis=0)
    less_spectrum = spectrograms - spectrograms.mean(axis=(0, 2), keepdims=True)
    return [
        cosines(embeddings),
        _best_correlation(less_image),
        _best_correlation(less_spectrum),
        _warped_correlation(less_spectrum),
    ]


def rhythms(spectrograms: Real) -> Real:
    """Return each band's spectrum over time, (captures, bands, FRAMES / 2)."""
    bands = spectrograms.reshape(len(spectrograms), _BANDS, -1, FRAMES).mean(axis=2)
    window = np.sqrt(np.hanning(FRAMES + 2)[1:-1])
    spectra = np.fft.rfft((bands - bands.mean(axis=2, keepdims=True)) * window, axis=2)
    roots: Real = np.sqrt(np.abs(spectra[..., 1:]))
    return roots


def cosines(values: Real) -> Real:
    """Return the cosines (captures, captures) of `values` (captures, ...) about their mean."""
    directions = unit_rows(values - values.mean(axis=0))
    return directions @ directions.T


def unit_rows(values: Real) -> Real:
    """Flatten each of `values` (rows, ...) to a vector of length 1."""
    rows = values.reshape(len(values), -1)
    units: Real = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return units


def best_correlation(images: Real, others: Real) -> Real:
    """Return (images, others): the correlation under the best shift and stretch of `images`."""
    fixed, best = unit_rows(others), np.full((len(images), len(others)), -1.0)
    for stretch, shift in product(_STRETCHES, _SHIFTS):
        positions = frame_positions(np.array([stretch]), np.array([shift]))
        best = np.maximum(best, (fixed @ unit_rows(retimed(images, positions)).T).T)
    return best


def _best_correlation(images: Real) -> Real:
    best = best_correlation(images, images)
    either_way: Real = np.maximum(best, best.T)
    return either_way


def _warped_correlation(images: Real) -> Real:
    """Compare each pair by dynamic time warping, which lets the parts of a gesture vary in pace.

    Without any warping this would be their correlation.
    """
    pooled = images[..., ::2] + images[..., 1::2]
    frames = unit_rows(pooled).reshape(pooled.shape).transpose(2, 0, 1).copy()
    energies, steps = (frames**2).sum(axis=2), len(frames)
    previous = {-1: np.zeros((len(images), len(images)), np.float32)}
    for ours in range(steps):
        current: dict[int, Real] = {}
        for theirs in range(max(0, ours - _WARP), min(steps, ours + _WARP + 1)):
            cost = energies[ours][:, None] + energies[theirs] - 2 * frames[ours] @ frames[theirs].T
            ways = previous.get(theirs - 1), previous.get(theirs), current.get(theirs - 1)
            current[theirs] = cost + np.min([way for way in ways if way is not None], axis=0)
        previous = current
    return 1 - previous[steps - 1] / 2
