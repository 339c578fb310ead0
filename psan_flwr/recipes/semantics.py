"""The embedding `phi` of a receiver's P- and G-semantics, made without labels.

Paths have no order, so they enter as smooth histograms. Each block of `phi` is scaled to unit
length and then weighted. Histograms differ more between receivers, so their weights are small.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.csi.paths import AMPLITUDE, ANGLE, DELAY, DOPPLER

Parts = Literal["both", "static", "moving", "paths", "doppler"]
"""All of `phi`; its P- or its G-semantics; the path estimates or the Doppler statistics alone."""

_ANGLES = np.linspace(-np.pi, np.pi, 12, endpoint=False)
_DELAYS = np.linspace(-100e-9, 300e-9, 9)
_STATIC, _MOVING_BY_DELAY, _MOVING_BY_SIGN = 0.02, 0.1, 0.15
_SPECTRUM, _SPREAD, _COVARIANCE = 1.5, 1.0, 0.6


def embed(spectrograms: Real, paths: Sequence[tuple[Real, Real]], parts: Parts = "both") -> Real:
    """Return `phi` from captures' spectrograms (captures, bins, frames) and path estimates.

    `paths` holds each capture's static and moving paths, and is empty for velocity profiles.
    """
    blocks = []
    if paths and parts in ("both", "static", "paths"):
        echoes = np.vstack([static[1:] for static, _ in paths])  # the strongest is the reference
        blocks.append(_STATIC * _histogram(echoes, _by_delay(echoes)))
    if paths and parts in ("both", "moving", "paths"):
        moving = np.vstack(
            [table / [table[:, AMPLITUDE].sum() or 1, 1, 1, 1] for _, table in paths]
        )
        towards = moving[:, [DOPPLER]] > 0
        blocks.append(_MOVING_BY_DELAY * _histogram(moving, _by_delay(moving)))
        blocks.append(_MOVING_BY_SIGN * _histogram(moving, np.hstack([towards, ~towards]) * 1.0))
    if not paths or parts in ("both", "moving", "doppler"):
        blocks += _doppler_statistics(spectrograms.astype(float))
    return np.concatenate(blocks)


def _doppler_statistics(spectrograms: Real) -> list[Real]:
    """Return the mean spectrum, and where and how the spectrograms vary between captures.

    Gestures of opposite sign cancel in a mean, but the geometry still shows in what varies.
    """
    changes = spectrograms - spectrograms.mean(axis=0)
    spread = _pooled(spectrograms.std(axis=0, keepdims=True), 16, 16)
    _, sizes, directions = np.linalg.svd(_pooled(changes, 8, 4), full_matrices=False)
    root = (directions.T * sizes) @ directions  # the covariance's square root
    return [
        _SPECTRUM * _unit(spectrograms.mean(axis=(0, 2))),
        _SPREAD * _unit(spread),
        _COVARIANCE * _unit(root),
    ]


def _pooled(images: Real, rows: int, columns: int) -> Real:
    """Average (images, bins, frames) down to (images, rows x columns)."""
    cells = images.reshape(len(images), rows, -1, columns, images.shape[2] // columns)
    pooled: Real = cells.mean(axis=(2, 4)).reshape(len(images), -1)
    return pooled


def _by_delay(paths: Real) -> Real:
    shares: Real = np.exp(-0.5 * ((paths[:, [DELAY]] - _DELAYS) / np.diff(_DELAYS)[0]) ** 2)
    return shares


def _histogram(paths: Real, shares: Real) -> Real:
    """Spread the paths' amplitudes over angle and over the columns of `shares` (paths, bins)."""
    by_angle = np.exp(4 * np.cos(paths[:, [ANGLE]] - _ANGLES))
    return _unit((paths[:, [AMPLITUDE]] * by_angle).T @ shares)


def _unit(block: Real) -> Real:
    return block.ravel() / (np.linalg.norm(block) or 1.0)
