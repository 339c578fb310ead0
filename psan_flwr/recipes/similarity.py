"""How alike one receiver's captures are.

Captures of a class cluster at one receiver even where a model from elsewhere misnames them. No
single measure finds those clusters in every room, so four are averaged.
"""

from itertools import product

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FRAMES
from psan_flwr.recipes.augmentation import frame_positions

_SHIFTS = (-4, -2, 0, 2, 4)  # frames
_STRETCHES = (-0.2, 0, 0.2)  # logarithms of a change of speed
_WARP = 3  # pairs of frames by which a warping path may stray from the diagonal


def similarities(spectrograms: Real, embeddings: Real) -> Real:
    """Give (captures, captures): 1 for equal captures, and 0 for a pair that is as alike as most.

    `spectrograms` is (captures, bins, frames), and `embeddings` a network's view of them.
    """
    less_image = spectrograms - spectrograms.mean(axis=0)
    less_spectrum = spectrograms - spectrograms.mean(axis=(0, 2), keepdims=True)
    directions = unit_rows(embeddings - embeddings.mean(axis=0))
    measures = [
        directions @ directions.T,
        _best_correlation(less_image),
        _best_correlation(less_spectrum),
        _warped_correlation(less_spectrum),
    ]
    mean = np.mean(measures, axis=0, dtype=float)
    usual = mean[~np.eye(len(mean), dtype=bool)].mean()
    scaled: Real = (mean - usual) / max(1 - usual, 1e-6)
    return scaled


def unit_rows(values: Real) -> Real:
    """Flatten each of `values` (rows, ...) to a vector of length 1."""
    rows = values.reshape(len(values), -1)
    units: Real = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return units


def _best_correlation(images: Real) -> Real:
    """Correlate each pair under the shift and stretch in time that suits it best."""
    fixed, best = unit_rows(images), np.full((len(images), len(images)), -1.0)
    for stretch, shift in product(_STRETCHES, _SHIFTS):
        positions = frame_positions(np.array([stretch]), np.array([shift]))
        blend = (1 - np.abs(positions - np.arange(FRAMES, dtype=np.float32)[:, None])).clip(min=0)
        best = np.maximum(best, fixed @ unit_rows(images @ blend).T)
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
