"""How good a link is, second by second, and what to do about it."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from psan_flwr.csi.assembly import MOST_CLIPPED
from psan_flwr.csi.capture import Real
from psan_flwr.csi.packets import Block
from psan_flwr.live.motion import THRESHOLD, MotionDetector
from psan_flwr.live.movement_level import Levels
from psan_flwr.live.stream import Stream

_GOOD_RATE, _LEAST_RATE = 50.0, 25.0  # packets per second: for all of a hand's band, and for half
_DIP = 0.5  # of the usual rate
_MOST_DIPS, _MOST_LOST = 0.05, 0.05  # of the seconds, and of the packets
_MOSTLY = 0.8  # of the seconds
_WEAK, _STRONG = -80.0, -25.0  # dBm
_EVEN_PACE = 0.125  # of the usual step, within which steps count as even, so that one loss shows
_GAP = 10  # times the mean step: at an uneven pace, only a longer step is taken for losses
_LONG_PAUSE = 10  # seconds
_BITS_PER_BYTE, _FULL_PORT = 10, 0.9  # on a serial line; the share of its capacity


@dataclass(frozen=True)
class Health:
    """One second of a link, or all of them."""

    time: float
    """Seconds of the stream, at its end."""
    rate: float
    """Packets per second."""
    lost: int
    """Packets that were damaged, or are missing from the radio's own pace."""
    senders: int
    rssi: float | None
    """dBm, if the radio logs it."""
    clipped: float
    """The share of the values."""
    level: float
    threshold: float = THRESHOLD


@dataclass(frozen=True)
class Verdict:
    """The outcome of a whole check."""

    whole: Health
    lowest_rate: float
    dips: int
    """Seconds with under half the usual rate."""
    moving: float
    """The share of the seconds in which `psan motion` would have detected movement."""
    verdict: str
    """It is "good", "usable" or "poor"."""
    advice: list[str]


class Monitor:
    """Measures a stream by the seconds of its own clock."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._meter = stream, Levels()
        self._motion, self._moving_seconds = MotionDetector(0, meter=self._meter), set[float]()
        self._blocks: list[Block] = []
        self._levels: list[float] = []
        self._before: Real = np.zeros(0)  # the time of the last second's last packet
        self._damaged, self._senders = 0, Counter[str]()
        self._end = 1.0
        self.seconds: list[Health] = []

    def step(self) -> Iterator[Health]:
        """Hear a little more, and yield each second that is thereby over."""
        for block in self._stream.step():
            while len(block.times):
                count = int(np.searchsorted(block.times, self._end - 1e-6))
                if count:
                    self._blocks.append(block.part(slice(count)))
                    self._levels += [each.level for each in self._meter.add(self._blocks[-1])]
                    if list(self._motion.hear(self._blocks[-1:])) or self._motion.is_moving:
                        self._moving_seconds.add(self._end)
                block = block.part(slice(count, None))
                if len(block.times):
                    yield self._close_second()
                    if block.time > self._end + _LONG_PAUSE:  # a long pause gets one line
                        self._end = math.floor(block.time) + 1.0

    def _close_second(self, length: float = 1.0) -> Health:
        blocks, stream = self._blocks, self._stream
        times = np.concatenate([self._before, *(block.times for block in blocks)])
        counts = [len(block.times) for block in blocks]
        rssi = np.concatenate(
            [np.zeros(0), *(block.rssi[~np.isnan(block.rssi)] for block in blocks)]
        )
        health = Health(
            round(self._end - 1 + length, 2),
            round(sum(counts) / length, 1),
            max(stream.decoder.lost - self._damaged, 0, _missing(times)),
            max(len(stream.link.senders - self._senders), min(len(blocks), 1)),
            float(np.median(rssi)) if len(rssi) else None,
            round(float(np.average([b.clipped() for b in blocks], weights=counts)), 3)
            if blocks
            else 0.0,
            round(float(np.median(self._levels or [0])), 1),
        )
        self.seconds.append(health)
        self._blocks, self._levels, self._before, self._end = [], [], times[-1:], self._end + 1
        self._damaged, self._senders = stream.decoder.lost, stream.link.senders.copy()
        return health

    def verdict(self) -> Verdict:
        """Summarise the check so far. At least one packet must have come."""
        if not self.seconds:
            self._close_second(max(self._stream.seconds_heard, 1e-3))
        seconds = self.seconds
        rates, levels = np.array([(each.rate, each.level) for each in seconds]).T
        strengths = [each.rssi for each in seconds if each.rssi is not None]
        whole = Health(
            round(self._stream.seconds_heard, 2),
            round(float(rates.mean()), 1),
            max(self._stream.decoder.lost, sum(each.lost for each in seconds)),
            len(self._stream.link.senders),
            float(np.median(strengths)) if strengths else None,
            round(float(np.mean([each.clipped for each in seconds])), 3),
            round(float(np.median(levels)), 1),
        )
        dips = int((rates < _DIP * np.median(rates)).sum())
        moving = min(1.0, len(self._moving_seconds) / len(seconds))
        source = self._stream.source
        bits = _BITS_PER_BYTE * self._stream.decoder.bytes_fed / max(whole.time, 1)
        is_full = source.path.is_char_device() and bits > _FULL_PORT * source.baud
        faults = list(
            _faults(whole, dips / len(seconds), whole.lost / (whole.lost + rates.sum()), is_full)
        )
        is_poor = whole.rate < _LEAST_RATE or whole.clipped > 4 * MOST_CLIPPED
        word = "poor" if is_poor else "usable" if faults else "good"
        return Verdict(
            whole,
            float(rates.min()),
            dips,
            math.ceil(100 * moving) / 100,
            word,
            [*faults, *_hints(whole, moving)],
        )


def _missing(times: Real) -> int:
    """Count the packets that the steps between these times leave room for."""
    steps = np.diff(times)
    if len(steps) < 2:
        return 0
    usual = np.median(steps)
    is_even = np.mean(np.abs(steps / usual - np.rint(steps / usual).clip(min=1)) < _EVEN_PACE) > 0.9
    usual = usual if is_even else steps.mean()
    gaps = steps[steps > (1.5 if is_even else _GAP) * usual]
    return int((np.rint(gaps / usual) - 1).sum())


def _faults(whole: Health, dips: float, lost: float, is_port_full: bool) -> Iterator[str]:
    if is_port_full and (whole.rate < _GOOD_RATE or lost > _MOST_LOST):
        yield "The serial port is full. Raise the baud rate, in the firmware and with --baud."
    elif whole.rate < _GOOD_RATE:
        yield (
            f"{whole.rate:.0f} packets/s miss quick gestures, which need {_GOOD_RATE:.0f}. Send "
            "faster or, on a serial port, raise the baud rate."
        )
    if lost > _MOST_LOST:
        yield f"{lost:.0%} of the packets are lost. Raise the baud rate, or try a quieter channel."
    if dips > _MOST_DIPS:
        yield (
            f"The rate dips in {dips:.0%} of the seconds. Try a quieter channel, or a sender of "
            "its own."
        )
    if whole.clipped > MOST_CLIPPED or (whole.rssi or -math.inf) > _STRONG:
        yield (
            f"The signal is too strong, and {whole.clipped:.0%} of the values clip. Move the "
            "boards apart."
        )
    if (whole.rssi or 0) < _WEAK:
        yield f"The signal is weak, at {whole.rssi:.0f} dBm. Move the boards closer together."


def _hints(whole: Health, moving: float) -> Iterator[str]:
    if whole.senders > 1:
        yield f"{whole.senders} senders are heard, and one is used. Name yours with --sender."
    if not moving:
        yield "Nothing moved. If you did, stand nearer to the line between the boards."
    elif moving > _MOSTLY:
        yield (
            "Something moved nearly all the time. If the room was still, look for a fan or a "
            "loose board."
        )
