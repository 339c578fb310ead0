"""Which captures of a room are of one performance, going by their receivers' clocks."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Real
from psan_flwr.data.recording import Recording

TOLERANCE = 1.0  # seconds between the first and the last start of one performance
_PROBES = 200  # captures that stand for a receiver when clocks are compared
_IN_STEP = 0.6  # of the captures that would coincide under the best offset between two clocks


def extend_timeline(known: Sequence[float], times: Mapping[str, Sequence[float]]) -> list[float]:
    """Give the middle of each performance's starts: those `known`, and those of other `times`."""
    events = sorted(
        (time, receiver)
        for receiver, own in times.items()
        for time in own
        if _nearest(known, time) is None
    )
    performances: list[dict[str, float]] = []
    for time, receiver in events:
        last = performances[-1] if performances else {}
        if last and receiver not in last and time - min(last.values()) <= TOLERANCE:
            last[receiver] = time
        else:
            performances.append({receiver: time})
    middles = ((min(each.values()) + max(each.values())) / 2 for each in performances)
    return sorted({*known, *middles})


def tied(recordings: Sequence[Recording], room: str, timeline: Sequence[float]) -> list[Recording]:
    """Name each timed recording's performance after its place on the room's timeline."""
    renamed = []
    for recording in recordings:
        time = None if recording.time is None else _nearest(timeline, recording.time)
        if time is None:
            renamed.append(recording)
        else:
            renamed.append(replace(recording, performance=f"{room} at {time:.3f}", time=time))
    return renamed


def out_of_step(times: Mapping[str, Sequence[float]]) -> dict[str, str]:
    """Name the receivers of a room whose captures coincide with no other's, with the cause."""
    strays = {}
    for receiver, own in times.items():
        probes = np.array(own[:: len(own) // _PROBES + 1])
        offsets = []
        for other, theirs in times.items():
            if other != receiver:
                offsets.append(_offset(probes, np.array(theirs)))
                if offsets[-1] == 0:
                    break
        if offsets and offsets[-1] != 0:
            strays[receiver] = (
                "has times that fit no other receiver's in its room. Its clock may be off by "
                f"{np.median(offsets):+.1f} s"
            )
    return strays


def could_be_off(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    """Tell whether another offset would fit about as well, as it does at a steady pace."""
    differences, alike = _differences(np.array(ours[:: len(ours) // _PROBES + 1]), np.array(theirs))
    elsewhere = alike[np.abs(differences) > 2 * TOLERANCE].max(initial=0)
    return bool(elsewhere >= _IN_STEP * np.sum(np.abs(differences) <= TOLERANCE))


def _differences(ours: Real, theirs: Real) -> tuple[Real, NDArray[np.intp]]:
    """Give all differences in order, and for each how many lie within one tolerance above it."""
    differences = np.sort(np.subtract.outer(ours, theirs).ravel())
    ends = np.searchsorted(differences, differences + TOLERANCE)
    return differences, ends - np.arange(len(differences))


def _offset(ours: Real, theirs: Real) -> float:
    """Give the seconds by which our clock seems ahead of theirs, or 0 if they are in step."""
    differences, alike = _differences(ours, theirs)
    if np.sum(np.abs(differences) <= TOLERANCE) >= _IN_STEP * alike.max():
        return 0.0
    best = alike.argmax()
    return float(np.median(differences[best : best + alike[best]]))


def _nearest(timeline: Sequence[float], time: float) -> float | None:
    place = bisect(timeline, time)
    around = timeline[max(place - 1, 0) : place + 1]
    nearest = min(around, key=lambda each: abs(each - time), default=None)
    return nearest if nearest is not None and abs(nearest - time) <= TOLERANCE else None
