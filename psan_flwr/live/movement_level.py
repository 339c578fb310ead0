"""The level of movement along one link's packets, ten times a second."""

import math
from typing import NamedTuple

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.csi.movement import FEWEST_PACKETS, HOP, WINDOW, Meter, profiles
from psan_flwr.csi.odd_packets import odd_packets, without_switching
from psan_flwr.csi.packets import Block
from psan_flwr.live.link import LONGEST_PAUSE

_QUIET_RISE = 1.004  # a hop, by which the least power so far is forgotten
_QUIET_SPREAD = 2.0  # times that least power, which a still room usually has
_EARLY = 1e-7  # seconds: a packet on the very hop must count, however its time was rounded


class Reading(NamedTuple):
    """The level in one window of packets."""

    middle: float
    end: float
    level: float


class Levels:
    """Measures packets that come in blocks of any size, and starts afresh after a break.

    Several users may share one, if each has a block before any has the next. It is measured once.
    """

    def __init__(self) -> None:
        self._last: Block | None = None
        self._was_break = False
        self._readings: list[Reading] = []
        self._begin()

    def _begin(self) -> None:
        self._times: Real = np.zeros(0)
        self._profiles: Real | None = None
        self._fresh: list[Block] = []
        self._meter, self._next_hop = Meter(), -math.inf
        self._quiet = math.inf

    def is_break(self, block: Block) -> bool:
        """Return whether a pause or a change of link lies before this block."""
        last = self._last
        if block is last:
            return self._was_break
        return bool(
            last and (block.time - last.times[-1] > LONGEST_PAUSE or block.link != last.link)
        )

    def add(self, block: Block) -> list[Reading]:
        """Take the next packets, and return the readings of the windows that they complete."""
        if block is not self._last:
            self._was_break, self._last = self.is_break(block), block
            if self._was_break:
                self._begin()
            self._readings = self._measure(block)
        return self._readings

    def _measure(self, block: Block) -> list[Reading]:
        self._fresh.append(block)
        if block.times[-1] < self._next_hop:
            return []
        fresh, self._fresh = self._fresh, []
        values = profiles(np.concatenate([each.csi[..., :1] for each in fresh]))
        values = values if self._profiles is None else np.concatenate([self._profiles, values])
        times = np.concatenate([self._times, *(each.times for each in fresh)])
        readings, first = [], 0
        while (end := int(np.searchsorted(times, self._next_hop)) + 1) <= len(times):
            now = float(times[end - 1])
            self._next_hop = (math.floor(now / HOP + 10 * _EARLY) + 1) * HOP - _EARLY
            start = min(int(np.searchsorted(times, now - WINDOW + _EARLY)), end - FEWEST_PACKETS)
            if start > first:  # so the window is full
                first = start - 1
                level = self._level(values[start:end])
                readings.append(Reading((float(times[start]) + now) / 2, now, level))
        self._times, self._profiles = times[first:], values[first:]
        return readings

    def _level(self, window: Real) -> float:
        is_odd = odd_packets(window := without_switching(window))
        if is_odd.any() and len(window) - is_odd.sum() >= FEWEST_PACKETS:
            window = window[~is_odd]
        level = self._meter.level(window)
        if len(window) > FEWEST_PACKETS:
            return level
        # With so few packets, quick movement is as even over frequencies as noise, but stronger.
        power = float(np.median(np.square(np.diff(window, axis=0)).sum(axis=1))) + 1e-12
        self._quiet = min(power, self._quiet * _QUIET_RISE)
        return max(level, power / self._quiet / _QUIET_SPREAD)
