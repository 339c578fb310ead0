"""Single packets that describe another channel, as when a router sends from its other antenna."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from psan_flwr.csi.capture import Complex, Real

_COMPARED_TONES = 12
_ODD_DISTANCE = 0.12  # of the mean amplitude, by which an odd packet differs at least
_ODD_STEPS = 8.0  # times the usual change from one packet to the next, by which it differs too
_ALIKE = 0.6  # of an odd packet's leap, by which one from the same antenna differs at most
_LEAP = 2.5  # times a small step, below which no switch is looked for
_ABRUPT, _APART = 0.7, 5.0  # of the gap, that one step crosses; and that gap in spreads of a state
_AROUND = 8  # packets on either side that say what is usual. A longer run is a switch


def odd_doubt(count: int) -> str:
    """Say that odd packets were left out, as text to follow a capture's name."""
    return f"had {count} packets set aside that are unlike the rest, as from a second antenna"


def odd_packets(shapes: Real) -> NDArray[np.bool_]:
    """Return a mask of packets that jump away from their neighbours and straight back.

    `shapes` (packets, values) holds amplitudes over their packet's mean.
    """
    is_odd, changes = np.zeros(len(shapes), bool), np.diff(shapes, axis=0)
    steps = np.sqrt(np.einsum("ij,ij->i", changes, changes) / shapes.shape[1])
    if len(steps) <= 2 * _AROUND:
        return is_odd
    least = max(_ODD_DISTANCE, _ODD_STEPS * np.partition(steps, len(steps) // 4)[len(steps) // 4])
    leaps = np.flatnonzero(steps > least)
    if not len(leaps):
        return is_odd
    suspects = np.unique((leaps[:, None] + np.arange(-1, 3)).clip(0, len(steps)))
    centres = suspects.clip(_AROUND, len(steps) - _AROUND)
    around = centres[:, None] + np.arange(-_AROUND, _AROUND + 1)
    offsets = shapes[suspects] - np.median(shapes[around], axis=1)
    # The livelier side counts, or a movement's first packets would seem odd.
    sides = np.sort(steps[around[:, :-1]].reshape(-1, 2, _AROUND), axis=2)
    usual = sides[:, :, _AROUND // 4].max(axis=1)
    is_odd[suspects] = np.sqrt((offsets**2).mean(axis=1)) > np.maximum(least, _ODD_STEPS * usual)
    return is_odd | _like(shapes, offsets[is_odd[suspects]]) if is_odd.any() else is_odd


def _like(shapes: Real, offsets: Real) -> NDArray[np.bool_]:
    """Find packets that leap as the odd ones do, which a lively movement may have hidden."""
    usual_offset = offsets.mean(axis=0)
    leaps = shapes - running_median(shapes, _AROUND, "reflect")
    misses: Real = np.linalg.norm(leaps - usual_offset, axis=1)
    return misses < _ALIKE * float(np.linalg.norm(usual_offset))


def without_switching(shapes: Real, depth: int = 2) -> Real:
    """Align the packets of a sender that switches between antennas, so that they look alike.

    Packets are of two states if they form two tight groups, and pass between those in one step.
    """
    changes = np.diff(shapes, axis=0)
    steps = np.einsum("ij,ij->i", changes, changes)
    if not depth or steps.max() <= _LEAP**2 * np.partition(steps, len(steps) // 4)[len(steps) // 4]:
        return shapes
    largest = int(steps.argmax())
    gap, middle = changes[largest], shapes[largest : largest + 2].mean(axis=0)
    for _ in range(2):  # two-means, from the ends of the largest step
        is_upper = (shapes - middle) @ gap > 0
        upper, lower = shapes[is_upper].mean(axis=0), shapes[~is_upper].mean(axis=0)
        gap, middle = upper - lower, (upper + lower) / 2
    aligned = shapes - np.outer(is_upper, gap)
    crossings = np.abs(changes[is_upper[1:] != is_upper[:-1]] @ gap)
    if np.median(crossings) < _ABRUPT * (gap @ gap):
        return shapes
    aligned = without_switching(aligned, depth - 1)
    return aligned if gap @ gap > _APART * (aligned @ gap).std() else shapes


def running_median(values: Real, reach: int, padding: Literal["reflect", "edge"]) -> Real:
    """Return the median of `values` (packets, columns) over `reach` packets on either side."""
    padded = np.pad(values.T, ((0, 0), (reach, reach)), padding)
    # SciPy is ten times as fast on one long row.
    medians: Real = median_filter(padded.ravel(), 2 * reach + 1).reshape(padded.shape)
    return medians[:, reach:-reach].T


def shapes_of(csi: Complex) -> Real:
    """Reduce `csi` (packets, subcarriers, antennas, streams) to what `odd_packets` compares."""
    amplitudes = np.abs(csi[:, :: max(1, csi.shape[1] // _COMPARED_TONES), :, 0])
    amplitudes = amplitudes.reshape(len(amplitudes), -1)
    totals = amplitudes @ np.ones(amplitudes.shape[1], np.float32) / amplitudes.shape[1]
    shapes: Real = amplitudes / (totals[:, None] + 1e-30)
    return shapes
