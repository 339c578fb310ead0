"""Cutting one link's packets into single movements."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Literal

from psan_flwr.csi.assembly import assemble, joined
from psan_flwr.csi.capture import Capture
from psan_flwr.csi.movement import HOP, WINDOW, switches
from psan_flwr.csi.packets import Block
from psan_flwr.csi.timing import MIN_PACKETS
from psan_flwr.live.link import LONGEST_PAUSE
from psan_flwr.live.movement_level import Levels, Reading
from psan_flwr.log import WarnOnce

# Levels, as `Meter` gives them.
_STILL = 1.0
_MOVING = 3.0  # which noise stays under
_CERTAIN, _CERTAIN_HOPS = 5.0, 4  # which a movement must pass, and for how long
_OF_PEAK = 0.7  # times the root of a movement's peak: below this it has died down
_OVER_BACKGROUND = 1.5
_RESTLESS = 6.0  # which a room with only breathing or a fan in it stays under
_BACKGROUND_HOPS, _FIRST_HOPS = 200, 30

# In shares of a capture's usual length.
_PAUSE = 0.1  # that ends a movement
_BRIEF, _PAUSE_IF_BRIEF = 0.3, 0.25  # a brief movement may be a gesture's first stroke
_LONGEST_WAIT = 0.2  # for the packets that follow a movement
_LONGEST = 1.5  # that can still be a gesture

_MARGIN = 0.2  # seconds that a segment has at least on either side of its movement
_SPARSE = 40.0  # packets per second, below which a hand's movement looks much like noise

Flaw = Literal["too long", "interrupted"]


@dataclass(frozen=True)
class Segment:
    """One movement, in seconds of the stream, and the packets around it."""

    start: float
    end: float
    capture: Capture
    capture_start: float
    flaw: Flaw | None
    """Why it can't be a whole gesture. The capture then holds only a part of it."""


@dataclass
class _Movement:
    start: float
    end: float
    began_unseen: bool
    peak: float = 0.0
    certain_hops: int = 0


class Segmenter:
    """Finds movements in packets that come in blocks of any size. Its memory is bounded."""

    def __init__(self, seconds: float, warnings: WarnOnce, lowest_rate: float = 0.0) -> None:
        self.seconds = seconds
        """How long a capture of one gesture usually is."""
        self.lowest_rate = lowest_rate
        """The packets per second that a model needs."""
        self.trace: list[tuple[float, float, float]] | None = None
        """If set, it is given each hop's time, level and threshold."""
        self._warnings, self.meter = warnings, Levels()
        self._blocks: deque[Block] = deque()
        self._movement: _Movement | None = None
        self._last: Reading | None = None
        self._last_end = -math.inf
        self._forget_background()

    def _forget_background(self) -> None:
        self._levels: deque[float] = deque(maxlen=_BACKGROUND_HOPS)

    @property
    def pending_since(self) -> float | None:
        """The start of a movement that is under way and may yet be a gesture."""
        movement = self._movement
        return None if movement is None or self._is_too_long(movement) else movement.start

    def add(self, block: Block) -> list[Segment]:
        """Take the next packets, and return the movements that are thereby over."""
        segments = []
        if self.meter.is_break(block):
            segments = self.interrupt()
            self._blocks.clear()
            self._forget_background()
        self._blocks.append(block)
        readings = self.meter.add(block)
        for reading in readings:
            segments += self._hop(reading)
        if readings:
            self._check_rate()
            oldest = readings[-1].end - 2 * _LONGEST * self.seconds - LONGEST_PAUSE
            while self._blocks[0].times[-1] < oldest:
                self._blocks.popleft()
        return segments

    def flush(self) -> list[Segment]:
        """End the movement that is under way, since the stream has ended."""
        return self._cut(math.inf)

    def interrupt(self) -> list[Segment]:
        """End the movement that is under way, though it may go on unheard."""
        movement, last = self._movement, self._last
        segments = self._cut(math.inf, bool(movement and last and movement.end == last.middle))
        self._last = None
        return segments

    def _hop(self, reading: Reading) -> list[Segment]:
        middle, now, level = reading
        is_first, self._last = self._last is None, reading
        threshold = max(_MOVING, _OVER_BACKGROUND * self._background(level))
        if self.trace is not None:
            self.trace.append((middle, level, threshold))
        movement = self._movement
        if level > max(threshold, _OF_PEAK * math.sqrt(movement.peak) if movement else 0):
            movement = self._movement = movement or _Movement(middle, middle, is_first)
            movement.end, movement.peak = middle, max(movement.peak, level)
            movement.certain_hops += level > threshold * _CERTAIN / _MOVING
        elif movement and self._is_over(movement, middle, now):
            return self._cut(now)
        return []

    def _background(self, level: float) -> float:
        """Take the next level, and return the lowest fifth of the recent ones."""
        levels = self._levels
        levels.append(level)
        background = sorted(levels)[len(levels) // 5] if len(levels) >= _FIRST_HOPS else _STILL
        if len(levels) == _FIRST_HOPS and background > _RESTLESS:
            # That is a movement which was under way at the start, and no background.
            levels.extendleft([background := _STILL] * (_BACKGROUND_HOPS - _FIRST_HOPS))
        return background

    def _cut(self, now: float, is_interrupted: bool = False) -> list[Segment]:
        movement, self._movement = self._movement, None
        # A meter that is new to a radio's noise reads high at first.
        if movement is None or movement.certain_hops < _CERTAIN_HOPS * (1 + movement.began_unseen):
            return []
        first, last = self._span(movement)
        first = max(first, self._last_end, last - _LONGEST * self.seconds - 2 * _MARGIN)
        first, self._last_end = min(first, movement.end - _MARGIN), movement.end
        packets = self._packets(first, min(last, now)) or self._packets(first, now)
        kept = _between_switches(joined(packets), movement)
        flaw: Flaw | None = "too long" if self._is_too_long(movement) else None
        if is_interrupted or movement.began_unseen:
            flaw = flaw or "interrupted"
        capture = assemble([kept], is_live=True)
        for doubt in capture.doubts:
            self._warnings.warn(f"a movement {doubt}")
        return [Segment(movement.start, movement.end, capture, kept.time, flaw)]

    def _packets(self, first: float, last: float) -> list[Block]:
        near = (block for block in self._blocks if block.times[-1] >= first and block.time <= last)
        parts = (block.part((block.times >= first) & (block.times <= last)) for block in near)
        return [part for part in parts if len(part.times)]

    def _check_rate(self) -> None:
        span = self._blocks[-1].times[-1] - self._blocks[0].time
        rate = sum(len(block.times) for block in self._blocks) / span
        if span > LONGEST_PAUSE and rate < self.lowest_rate:
            self._warnings.warn(
                f"{rate:.0f} packets/s are too few for the model, which needs "
                f"{self.lowest_rate:.0f}; movements get no label",
                "rate",
            )
        elif span > LONGEST_PAUSE and rate < _SPARSE:
            self._warnings.warn(
                f"only {rate:.0f} packets/s are coming, so quick gestures can be missed"
            )

    def _is_over(self, movement: _Movement, middle: float, now: float) -> bool:
        is_sure = movement.certain_hops >= _CERTAIN_HOPS
        is_brief = is_sure and movement.end - movement.start < _BRIEF * self.seconds
        pause = max(2.5 * HOP, (_PAUSE_IF_BRIEF if is_brief else _PAUSE) * self.seconds)
        awaited = min(self._span(movement)[1], movement.end + _LONGEST_WAIT * self.seconds)
        return middle - movement.end >= pause - HOP / 2 and (now >= awaited or not is_sure)

    def _span(self, movement: _Movement) -> tuple[float, float]:
        """Return the stretch that has the movement in its middle, as a usual capture has."""
        middle = (movement.start + movement.end) / 2
        half = max(self.seconds / 2, movement.end - middle + _MARGIN)
        return middle - half, middle + half

    def _is_too_long(self, movement: _Movement) -> bool:
        return movement.end - movement.start > _LONGEST * self.seconds + WINDOW


def _between_switches(packets: Block, movement: _Movement) -> Block:
    """Leave out what lies beyond a sudden change of the channel, which would drown the movement."""
    times = packets.times
    if len(times) < 2 * MIN_PACKETS:
        return packets
    places, quarter = switches(packets.csi), (movement.end - movement.start) / 4
    first = max((place for place in places if times[place] < movement.start + quarter), default=0)
    last = min((place for place in places if times[place] > movement.end - quarter), default=None)
    kept = packets.part(slice(first, last))
    return kept if len(kept.times) >= MIN_PACKETS else packets
