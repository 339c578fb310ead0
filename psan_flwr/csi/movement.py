"""How much something moves, with no calibration.

A radio's noise is unrelated from one packet to the next, and so spreads evenly over all
frequencies. Movement gathers at low ones. So the power from 2 to 7 Hz, over the power in the upper
half of the spectrum, is about 1 in a still room whatever the radio and its noise.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct
from scipy.ndimage import median_filter

from psan_flwr.csi.capture import Capture, Complex, Real
from psan_flwr.csi.odd_packets import running_median
from psan_flwr.csi.timing import quick_median, steady_times

HOP, WINDOW = 0.1, 0.5  # seconds
FEWEST_PACKETS = 16  # in a window, which grows to hold them

_GROUPS = 12  # of neighbouring subcarriers, which see the same movement
_BAND = slice(2, 8)  # cosines, in half cycles per window: breathing lies below
_MEMORY = 0.9  # of the noise's covariance, from one hop to the next
_NOISE_FLOOR = 0.3  # of the mean noise, in every direction
_JUMP, _AROUND_JUMP = 2.0, 5  # times a usual change between packets; packets on either side
_FAST_BANDS, _FAST_DISCOUNT = 12, 2.0  # bands as wide as `_BAND`, which reach 80 Hz
_SWITCH = 8.0  # times the changes around it
_SUSTAINED = 2  # windows in which a capture must pass the level of stillness
_STILL, _STILL_IF_SPARSE = 3.0, 2.0  # with few packets, fast movement looks much like noise


def profiles(csi: Complex) -> Real:
    """Reduce (packets, subcarriers, antennas, streams) to amplitudes (packets, values).

    They are relative to each antenna's mean, which takes out the radio's gain control. Only the
    first stream is used, since a sender changes its count of streams with its rate.
    """
    amplitudes = np.abs(csi[..., 0]).transpose(0, 2, 1).astype(float, order="C")
    means = amplitudes.reshape(-1, csi.shape[1]) @ _averaging(csi.shape[1])
    groups: Real = means[:, :-1] / (means[:, -1:] + 1e-300)
    return groups.reshape(len(csi), -1)


@cache
def _averaging(subcarriers: int) -> Real:
    """Return the matrix (subcarriers, groups + 1) that takes each group's mean, and that of all."""
    edges = np.unique(np.linspace(0, subcarriers, _GROUPS + 1).astype(int))
    places = np.arange(subcarriers)[:, None]
    members = (places >= [*edges[:-1], 0]) & (places < [*edges[1:], subcarriers])
    matrix: Real = members / members.sum(axis=0)
    return matrix


class Meter:
    """Measures successive windows of one stream."""

    def __init__(self) -> None:
        self._noise: Real | None = None

    def level(self, window: Real) -> float:
        """Return the level of movement in `window`, which is `profiles` (packets, values).

        Directions in which the radio is noisy count for less, so that faint gestures show.
        """
        ramp = np.arange(1 - len(window), len(window), 2, dtype=np.float32)
        window = _without_jumps((window - window[0]).astype(np.float32))  # changes need few digits
        window -= np.outer(ramp / (ramp @ ramp), ramp @ window)
        cosines = dct(window, axis=0, norm="ortho", overwrite_x=True)
        slow, fast = cosines[_BAND], cosines[len(window) // 2 :]
        now = (fast.T @ fast).astype(float) / len(fast)
        self._noise = now if self._noise is None else _MEMORY * self._noise + (1 - _MEMORY) * now
        floor = _NOISE_FLOOR * now.trace() / len(now) + 1e-12
        weights = np.linalg.inv(self._noise + floor * np.eye(len(now)))
        power = np.sum(slow @ weights * slow) / len(slow)
        return max(float(power / max(np.sum(weights * now), 1e-3)), _fast_level(cosines))


def _fast_level(cosines: Real) -> float:
    """Return the strongest higher band over the median one, for movement that is never slow."""
    width = _BAND.stop - _BAND.start
    powers = (cosines[_BAND.start :] ** 2).mean(axis=1)
    bands = powers[: len(powers) // width * width].reshape(-1, width).mean(axis=1)
    return float(bands[1 : 1 + _FAST_BANDS].max() / (quick_median(bands) + 1e-9) / _FAST_DISCOUNT)


def _without_jumps(window: Real) -> Real:
    """Take out steps from one packet to the next. No body is that fast: the radio has switched."""
    steps = np.diff(window, axis=0)
    changes = np.sqrt(np.einsum("tv,tv->t", steps, steps))
    limit = _JUMP * np.sort(changes)[int(0.8 * len(changes))]
    for place in np.flatnonzero(changes > limit)[:3] + 1:
        before = window[max(0, place - _AROUND_JUMP) : place]
        jump = quick_median(window[place : place + _AROUND_JUMP]) - quick_median(before)
        if np.linalg.norm(jump) > limit:
            window[place:] -= jump
    return window


def switches(csi: Complex) -> NDArray[np.intp]:
    """Return the packets at which the channel changes abruptly, as after a change of rate."""
    smoothed = running_median(profiles(csi), _AROUND_JUMP // 2, "edge")
    changes = np.linalg.norm(np.diff(smoothed, axis=0), axis=1)
    return np.flatnonzero(changes > _SWITCH * median_filter(changes, 21) + 1e-3) + 1


def is_still(capture: Capture) -> bool:
    """Return whether a capture shows nothing but noise. When in doubt, it shows movement."""
    times, raised = steady_times(capture.times), 0
    still = _STILL if len(times) / times[-1] > 2 * FEWEST_PACKETS / WINDOW else _STILL_IF_SPARSE
    for level in _levels(times, profiles(capture.csi)):
        raised += level > still
        if raised == _SUSTAINED:
            return False
    return True


def _levels(times: Real, values: Real) -> Iterator[float]:
    meter = Meter()
    size = max(FEWEST_PACKETS, int(np.searchsorted(times, min(WINDOW, times[-1] / 2))))
    for start in range(0, len(times) - size + 1, round(size * HOP / WINDOW)):
        yield meter.level(values[start : start + size])
