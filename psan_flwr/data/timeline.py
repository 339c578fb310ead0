"""Matching the captures of a room's receivers by their start times. All times are in seconds."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

TOLERANCE = 1.0
"""The least time by which two receivers' captures of one movement may differ."""

_WINDOW = 1.0  # time differences this close together support the same clock offset
_LARGEST_OFFSET = 86_400.0  # covers a wrong time zone
_MOST_PROBES = 200  # captures that represent a receiver when clocks are compared
_FEWEST_MATCHES = 8  # needed to claim an offset
_LEAST_MATCHED_SHARE = 0.5  # of the probes, also needed to claim an offset
_CLEAR_LEAD = 1.15  # factor by which an offset must beat all others to be corrected
_NOISE = 2.5  # times the root of the unmatched probes: what a wrong offset can gain by chance


@dataclass(frozen=True)
class ClockOffset:
    """How far one clock seems to be ahead of another."""

    seconds: float = 0.0
    is_certain: bool = True
    """False if other offsets fit almost as well, as they do when movements have a steady pace."""


def clock_offset(ours: Sequence[float], theirs: Sequence[float], tolerance: float) -> ClockOffset:
    """Find the offset under which most captures coincide. Without clear evidence it is zero."""
    sign, probes, others = (1, ours, theirs) if len(ours) <= len(theirs) else (-1, theirs, ours)
    probes = probes[:: len(probes) // _MOST_PROBES + 1]
    differences = sign * np.subtract.outer(probes, others).ravel()
    differences = np.sort(differences[np.abs(differences) <= _LARGEST_OFFSET])
    if not len(differences):
        return ClockOffset()
    starts, ends = np.arange(len(differences)), np.searchsorted(differences, differences + _WINDOW)
    matches, offsets = ends - starts, differences[(starts + ends) // 2]
    best, offset = matches.max(), float(offsets[matches.argmax()])
    if best < max(_FEWEST_MATCHES, _LEAST_MATCHED_SHARE * len(probes)):
        return ClockOffset()

    def coinciding(centre: float) -> int:
        """Count in a wider window, so that differently cut captures add no noise."""
        return int(np.sum(np.abs(differences - centre) <= _WINDOW))

    with_offset, without = coinciding(offset), coinciding(0.0)
    noise = _NOISE * np.sqrt(max(1, len(probes) - (with_offset + without) / 2))
    if abs(offset) <= tolerance or without >= with_offset - noise:
        return ClockOffset()
    runner_up = matches[np.abs(offsets - offset) > 2 * _WINDOW].max(initial=0)
    lead = _NOISE * np.sqrt(max(1, len(probes) - best))
    return ClockOffset(offset, bool(best >= max(_CLEAR_LEAD * runner_up, runner_up + lead)))


def coincidences(times: Mapping[str, Sequence[float]]) -> dict[str, int]:
    """Count, for each receiver, the other receivers' captures that began together with its own."""

    def count(own: Sequence[float], among: Sequence[float]) -> int:
        edges = np.searchsorted(among, np.add.outer([-_WINDOW / 2, _WINDOW / 2], own))
        return int(np.diff(edges, axis=0).sum())

    pooled = sorted(time for own in times.values() for time in own)
    return {name: count(own, pooled) - count(own, sorted(own)) for name, own in times.items()}


def extend_timeline(
    known: Sequence[float], times: Mapping[str, Sequence[float]], tolerance: float
) -> list[float]:
    """Return the start of each movement: those `known`, and new ones from receivers' `times`."""
    events = sorted(
        (time, receiver)
        for receiver, own in times.items()
        for time in own
        if nearest(known, time, tolerance) is None
    )
    movements: list[dict[str, float]] = []
    for time, receiver in events:
        last = movements[-1] if movements else {}
        if last and receiver not in last and time - min(last.values()) <= tolerance:
            last[receiver] = time
        else:
            movements.append({receiver: time})
    middles = ((min(each.values()) + max(each.values())) / 2 for each in movements)
    return sorted({*known, *middles})


def nearest(timeline: Sequence[float], time: float, tolerance: float) -> float | None:
    """Return the closest time on a sorted timeline, or None if none is within `tolerance`."""
    place = bisect(timeline, time)
    around = timeline[max(place - 1, 0) : place + 1]
    closest = min(around, key=lambda each: abs(each - time), default=None)
    return closest if closest is not None and abs(closest - time) <= tolerance else None
