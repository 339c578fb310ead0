"""Cutting one link's packets into single movements."""

import math
from collections import deque
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from psan_flwr.csi.capture import Capture, Real
from psan_flwr.csi.movement import FEWEST_PACKETS, HOP, WINDOW, Meter, profiles, switches
from psan_flwr.csi.packets import Packet, assemble
from psan_flwr.csi.timing import MIN_PACKETS
from psan_flwr.live.link import LONGEST_PAUSE

# Levels, as `Meter` gives them. Noise stays under 3.
_MOVING, _CERTAIN = 3.0, 5.0
_CERTAIN_HOPS = 4
_OF_PEAK = 0.7  # times the root of a movement's peak: below this it has died down
_OVER_BACKGROUND = 1.5
_BACKGROUND_HOPS, _FIRST_HOPS = 200, 30  # the background is the lowest fifth of the last 20 s

# In shares of a capture's usual length.
_PAUSE = 0.1  # that ends a movement
_BRIEF, _PAUSE_IF_BRIEF = 0.3, 0.25  # a brief movement may be a gesture's first stroke
_LONGEST_WAIT = 0.2  # for the packets that follow a movement
_LONGEST = 1.5  # that can still be a gesture

_MARGIN = 0.2  # seconds that a cut has at least on either side of its movement


@dataclass(frozen=True)
class Segment:
    """One movement, in seconds of the stream, and the packets around it."""

    start: float
    end: float
    capture: Capture
    capture_start: float
    is_too_long: bool
    """For a gesture. The capture then holds only the movement's last part."""


@dataclass
class _Movement:
    start: float
    end: float
    peak: float = 0.0
    certain_hops: int = 0


class Segmenter:
    """Finds movements in packets that come one at a time. Its memory is bounded."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        """How long a capture of one gesture usually is."""
        self.trace: list[tuple[float, float, float]] | None = None
        """If set, it is given each hop's time, level and threshold."""
        self._begin()

    def _begin(self) -> None:
        self._packets: deque[Packet] = deque()
        self._fresh: list[Packet] = []
        self._times: Real = np.zeros(0)
        self._profiles: Real | None = None
        self._meter, self._next_hop, self._last_end = Meter(), -math.inf, -math.inf
        self._levels: deque[float] = deque(maxlen=_BACKGROUND_HOPS)
        self._movement: _Movement | None = None

    @property
    def pending_since(self) -> float | None:
        """The start of a movement that is under way and may yet be a gesture."""
        movement = self._movement
        return None if movement is None or self._is_too_long(movement) else movement.start

    @property
    def rate(self) -> float | None:
        """Packets per second of late, once there are enough to tell."""
        span = self._packets[-1].time - self._packets[0].time if self._packets else 0
        return (len(self._packets) - 1) / span if span > LONGEST_PAUSE else None

    def add(self, packet: Packet) -> Segment | None:
        """Take the next packet, and give the movement that is thereby over."""
        cut, last = None, self._packets[-1] if self._packets else packet
        if packet.time - last.time > LONGEST_PAUSE or packet.layout != last.layout:
            cut = self.flush()
            self._begin()
        self._packets.append(packet)
        self._fresh.append(packet)
        if packet.time < self._next_hop:
            return cut
        self._next_hop = (math.floor(packet.time / HOP + 1e-6) + 1) * HOP - 1e-7
        while packet.time - self._packets[0].time > 2 * _LONGEST * self.seconds + LONGEST_PAUSE:
            self._packets.popleft()
        return cut or self._hop(packet.time)

    def flush(self) -> Segment | None:
        """End the movement that is under way, since no packets follow."""
        movement, self._movement = self._movement, None
        if movement is None or movement.certain_hops < _CERTAIN_HOPS:
            return None
        first, last = self._span(movement)
        first = max(first, self._last_end, last - _LONGEST * self.seconds - 2 * _MARGIN)
        first, self._last_end = min(first, movement.end - _MARGIN), movement.end
        recent = list(takewhile(lambda packet: packet.time >= first, reversed(self._packets)))
        packets = [packet for packet in reversed(recent) if packet.time <= last] or recent[::-1]
        packets, is_too_long = _between_switches(packets, movement), self._is_too_long(movement)
        return Segment(
            movement.start, movement.end, assemble(packets), packets[0].time, is_too_long
        )

    def _hop(self, now: float) -> Segment | None:
        window = self._window(now)
        if window is None:
            return None
        middle, level = (self._times[0] + now) / 2, self._meter.level(window)
        self._levels.append(level)
        levels = sorted(self._levels)
        background = levels[len(levels) // 5] if len(levels) > _FIRST_HOPS else 0
        threshold = max(_MOVING, _OVER_BACKGROUND * background)
        if self.trace is not None:
            self.trace.append((middle, level, threshold))

        movement = self._movement
        if level > max(threshold, _OF_PEAK * math.sqrt(movement.peak) if movement else 0):
            movement = self._movement = movement or _Movement(middle, middle)
            movement.end, movement.peak = middle, max(movement.peak, level)
            movement.certain_hops += level > threshold * _CERTAIN / _MOVING
        elif movement and self._is_over(movement, middle, now):
            return self.flush()
        return None

    def _window(self, now: float) -> Real | None:
        """Give the profiles of the last half second, or None until there is as much."""
        fresh, self._fresh = self._fresh, []
        added = profiles(np.array([packet.csi[:, :, :1] for packet in fresh]))
        values = added if self._profiles is None else np.concatenate([self._profiles, added])
        times = np.append(self._times, [packet.time for packet in fresh])
        first = min(int(np.searchsorted(times, now - WINDOW + 1e-7)), len(times) - FEWEST_PACKETS)
        self._times, self._profiles = times[max(first, 0) :], values[max(first, 0) :]
        return self._profiles if first > 0 else None

    def _is_over(self, movement: _Movement, middle: float, now: float) -> bool:
        is_sure = movement.certain_hops >= _CERTAIN_HOPS
        is_brief = is_sure and movement.end - movement.start < _BRIEF * self.seconds
        pause = max(2.5 * HOP, (_PAUSE_IF_BRIEF if is_brief else _PAUSE) * self.seconds)
        awaited = min(self._span(movement)[1], movement.end + _LONGEST_WAIT * self.seconds)
        return middle - movement.end >= pause - HOP / 2 and (now >= awaited or not is_sure)

    def _span(self, movement: _Movement) -> tuple[float, float]:
        """Give the stretch that has the movement in its middle, as a usual capture has."""
        middle = (movement.start + movement.end) / 2
        half = max(self.seconds / 2, movement.end - middle + _MARGIN)
        return middle - half, middle + half

    def _is_too_long(self, movement: _Movement) -> bool:
        return movement.end - movement.start > _LONGEST * self.seconds + WINDOW


def _between_switches(packets: list[Packet], movement: _Movement) -> list[Packet]:
    """Leave out what lies beyond a sudden change of the channel, which would drown the movement."""
    if len(packets) < 2 * MIN_PACKETS:
        return packets
    places = switches(np.array([packet.csi[:, :, :1] for packet in packets]))
    quarter = (movement.end - movement.start) / 4
    first = max((p for p in places if packets[p].time < movement.start + quarter), default=0)
    last = min((p for p in places if packets[p].time > movement.end - quarter), default=None)
    kept = packets[first:last]
    return kept if len(kept) >= MIN_PACKETS else packets
