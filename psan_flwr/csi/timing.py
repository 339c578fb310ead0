"""When a capture's packets came: its length, its rate, and the gaps in it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import MAX_SECONDS, UNKNOWN_RADIO, Capture, Real
from psan_flwr.errors import CaptureError

MIN_PACKETS = 32
_LEAP_SECONDS, _LEAP_STEPS = 2.0, 20  # a longer step than both is the clock's fault, not a pause
_BURSTY = 4  # times the mean step: random arrivals give 1.7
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

    @classmethod
    def of(cls, capture: Capture) -> "Radio":
        """Measure a capture."""
        times = steady_times(capture.times)
        _, subcarriers, antennas, _ = capture.csi.shape
        return cls(packet_rate(times), float(times[-1]), antennas, subcarriers, capture.radio)


def steady_times(times: Real) -> Real:
    """Return packet times in seconds from 0, with the clock's leaps replaced by a usual step."""
    if len(times) < MIN_PACKETS:
        raise CaptureError(f"has only {len(times)} usable packets; it needs {MIN_PACKETS}")
    steps = np.diff(times)
    if np.mean(steps > 1e-9) < 0.5:
        raise CaptureError("has a clock that stands still, so its packets can't be placed in time")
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


def packet_rate(times: Real) -> float:
    """Give packets per second from `steady_times`, unmoved by jitter and by a few pauses."""
    stride = 16
    return float(stride / np.median(times[stride:] - times[:-stride]))


def gap_between_bursts(times: Real) -> float:
    """Give the gap in seconds if most of the time lies between bursts of packets, or else 0."""
    steps = np.sort(np.diff(times))
    typical = float(steps[np.searchsorted(np.cumsum(steps), steps.sum() / 2)])
    return typical if typical > _BURSTY * steps.mean() else 0.0


def doubts(capture: Capture) -> list[str]:
    """Say what a usable capture lacks, in words that continue its name."""
    found = [f"lost {capture.lost} damaged packets"] if capture.lost else []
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
