"""When a capture's packets came: its length, its rate, and the gaps in it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import MAX_SECONDS, UNKNOWN_RADIO, Capture, Real
from psan_flwr.errors import CaptureError

MIN_PACKETS = 32
_LEAP_SECONDS, _LEAP_STEPS = 2.0, 20  # a longer step than both is the clock's fault, not a pause
_BURSTY = 4  # times the mean step: random arrivals give 1.7
_DIP_PACKETS = 16  # over which a dip in the rate is measured
_FAR = 2.5  # times longer or shorter than the usual capture
_MUCH = 0.2  # of the packets or of the time


@dataclass(frozen=True)
class Radio:
    """What captures are like, whatever they show."""

    rate: float
    """Packets per second."""
    seconds: float
    antennas: int
    subcarriers: int = 0
    name: str = UNKNOWN_RADIO
    carrier: float = 0.0
    """Hz, or 0 if the captures don't say."""
    slowest_rate: float = 0.0
    """Of several captures, the packet rate that nine in ten reach."""
    only_amplitudes: bool = False
    """Whether it has several antennas, and yet no phase."""

    @property
    def has_phase(self) -> bool:
        """Whether its captures have a phase between antennas."""
        return self.antennas > 1 and not self.only_amplitudes

    @classmethod
    def of(cls, capture: Capture) -> "Radio":
        """Measure a capture."""
        times = steady_times(capture.times)
        _, subcarriers, antennas, _ = capture.csi.shape
        return cls(
            packet_rate(times),
            float(times[-1]),
            antennas,
            subcarriers,
            capture.radio,
            capture.carrier or 0.0,
            only_amplitudes=antennas > 1 and not capture.has_phase,
        )

    def unlike(self, usual: "Radio", whose: str) -> Iterator[str]:
        """Say how such a capture differs from the `usual` ones, as text to follow its name."""
        if not 1 / _FAR < self.seconds / usual.seconds < _FAR:
            yield f"lasts {self.seconds:.1f} s, but {whose} knows captures of {usual.seconds:.1f} s"
        if self.name != usual.name and UNKNOWN_RADIO not in (self.name, usual.name):
            yield f"is from another radio ({self.name}) than {whose}'s ({usual.name})"
        elif (
            self.antennas != usual.antennas or not 0.8 < self.subcarriers / usual.subcarriers < 1.25
        ):
            yield (
                f"has {self.antennas} antennas and {self.subcarriers} subcarriers, but {whose}'s "
                f"radio has {usual.antennas} and {usual.subcarriers}"
            )


def steady_times(times: Real) -> Real:
    """Return packet times in seconds from 0, with the clock's leaps replaced by a usual step."""
    if len(times) < MIN_PACKETS:
        raise CaptureError(f"has only {len(times)} usable packets; it needs {MIN_PACKETS}")
    steps = np.diff(times)
    if np.mean(steps > 1e-9) < 0.5:
        raise CaptureError("has a clock that stands still, so its packets can't be placed in time")
    # This quick check spares most captures the cost of two medians.
    if not 0 < steps.min() <= steps.max() <= _LEAP_SECONDS:
        steps[_is_leap(steps)] = np.median(steps[steps > 0])
    if steps.sum() > MAX_SECONDS:
        raise CaptureError(
            f"lasts {steps.sum():,.0f} s and the limit is {MAX_SECONDS} s; "
            "cut it into single gestures, and give .npz timestamps in seconds"
        )
    return np.concatenate([[0.0], np.cumsum(steps)])


def _is_leap(steps: Real) -> NDArray[np.bool_]:
    usual = float(np.median(steps[steps > 0]))
    return (steps <= 0) | (steps > max(_LEAP_SECONDS, _LEAP_STEPS * usual))


def quick_median(rows: Real) -> Real:
    """Return the median over a few rows, in less time than NumPy's takes to start."""
    ordered = np.sort(rows, axis=0)
    middle: Real = (ordered[len(rows) // 2] + ordered[(len(rows) - 1) // 2]) / 2
    return middle


def packet_rate(times: Real) -> float:
    """Return packets per second from `steady_times`, unmoved by jitter and by a few pauses."""
    stride = 16
    return stride / float(quick_median(times[stride:] - times[:-stride]))


def gap_between_bursts(times: Real) -> float:
    """Return the gap in seconds if most of the time lies between bursts of packets, or else 0."""
    steps = np.sort(np.diff(times))
    typical = float(steps[np.searchsorted(np.cumsum(steps), steps.sum() / 2)])
    return typical if typical > _BURSTY * steps.mean() else 0.0


def lowest_rate(times: Real) -> float:
    """Return the packets per second in the worst stretch of `steady_times`."""
    return float(_DIP_PACKETS / (times[_DIP_PACKETS:] - times[:-_DIP_PACKETS]).max())


def doubts(capture: Capture) -> list[str]:
    """Say what a usable capture lacks, as text to follow its name."""
    found = [f"lost {capture.lost} damaged packets"] if capture.lost else []
    found += capture.doubts
    sound = len(capture.times) + capture.set_aside
    if capture.set_aside > _MUCH * sound:
        found.append(
            f"had {capture.set_aside} of {sound} packets set aside: they repeat a time, or have "
            "another sender, width or set of antennas"
        )
    if (blank := int(np.sum(~capture.csi.any(axis=(1, 2, 3))))) > _MUCH * len(capture.times):
        found.append(f"has {blank} of {len(capture.times)} packets that hold only zeros")
    if leaps := int(_is_leap(np.diff(capture.times)).sum()):
        found.append(f"has {leaps} leaps of its clock or long pauses, which were closed up")
    steps = np.diff(steady_times(capture.times))
    gaps = steps[steps > max(0.1, 8 * float(np.median(steps)))]
    if gaps.sum() > _MUCH * steps.sum():
        found.append(f"has gaps without packets for {gaps.sum():.1f} of its {steps.sum():.1f} s")
    return found
