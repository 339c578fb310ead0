"""What the receivers of a room agree on: which captures show one movement, and how it is split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from psan_flwr.data import timeline
from psan_flwr.data.recording import Recording, movement_id
from psan_flwr.data.splits import Split
from psan_flwr.data.timeline import TOLERANCE, ClockOffset


class Entry(NamedTuple):
    """One capture, as its receiver describes it to the neighbours. It has no name or label."""

    movement: int
    time: float | None
    """None unless captures are matched by time."""
    session: str
    is_test: bool | None
    """None if it has no label, or if the split is not settled yet."""


@dataclass(frozen=True)
class Inventory:
    """One receiver's captures."""

    entries: list[Entry]
    has_labels: bool
    tolerance: float
    """Seconds by which the start of a neighbour's capture of the same movement may differ."""

    @classmethod
    def of(
        cls, recordings: Sequence[Recording], split: Split, tolerance: float, is_timed: bool = True
    ) -> "Inventory":
        """Describe `recordings`. Labelled ones get their side in the receiver's own `split`."""
        sides = {r.name: False for r in split.rest if r.label} | {r.name: True for r in split.test}
        entries = [
            Entry(
                movement_id(r.instance), r.time if is_timed else None, r.session, sides.get(r.name)
            )
            for r in recordings
        ]
        return cls(entries, any(recording.label for recording in recordings), tolerance)

    @property
    def times(self) -> list[float]:
        """The captures' start times, sorted."""
        return sorted(entry.time for entry in self.entries if entry.time is not None)


@dataclass(frozen=True)
class Alignment:
    """The agreement of one room. Receivers that join later add to it, and change nothing."""

    room: str = ""
    timeline: Sequence[float] = ()
    """When each movement began, if captures are matched by time."""
    tolerance: float = TOLERANCE
    offsets: dict[str, float] = field(default_factory=dict)
    """For each receiver on the timeline, the seconds by which its clock is ahead."""
    sessions: dict[str, str] = field(default_factory=dict)
    """One name for all the sessions that share a movement."""
    is_test: dict[int, bool] = field(default_factory=dict)
    """The side of the split of each movement that some receiver has labelled."""

    def applied(self, receiver: str, recordings: Sequence[Recording]) -> list[Recording]:
        """Return a receiver's recordings with the agreed movements, sessions and sides."""
        aligned = []
        for recording in recordings:
            if (time := self._locate(receiver, recording.time)) is not None:
                recording = replace(recording, instance=self._name_at(time), time=time)
            session = self.sessions.get(recording.session.casefold(), recording.session)
            side = self.is_test.get(movement_id(recording.instance))
            aligned.append(replace(recording, session=session, is_test=side))
        return aligned

    def movement_of(self, receiver: str, entry: Entry) -> int:
        """Return the ID of the movement that one of a receiver's captures shows."""
        time = self._locate(receiver, entry.time)
        return entry.movement if time is None else movement_id(self._name_at(time))

    def _locate(self, receiver: str, time: float | None) -> float | None:
        if time is None or receiver not in self.offsets:
            return None
        return timeline.nearest(self.timeline, time - self.offsets[receiver], self.tolerance)

    def _name_at(self, time: float) -> str:
        return f"{self.room} at {time:.3f}"


def tolerance_for(capture_seconds: float) -> float:
    """Return the tolerance under which captures that overlap by half show the same movement."""
    return max(TOLERANCE, capture_seconds / 2)


def align(
    earlier: Alignment, inventories: Mapping[str, Inventory], checks_clocks: bool = True
) -> tuple[Alignment, dict[str, ClockOffset]]:
    """Add receivers to an alignment. Also return the clocks that differ from their neighbours'."""
    alignment, clocks = _with_times(earlier, inventories, checks_clocks)
    movements: dict[int, list[Entry]] = {}
    for receiver, inventory in inventories.items():
        for entry in inventory.entries:
            movements.setdefault(alignment.movement_of(receiver, entry), []).append(entry)
    # A movement that any receiver tests on is trained on by none.
    is_test = {
        movement: any(entry.is_test for entry in entries)
        for movement, entries in movements.items()
        if any(entry.is_test is not None for entry in entries)
    }
    sessions = _merged_sessions(earlier.sessions, list(movements.values()))
    return replace(alignment, sessions=sessions, is_test=is_test | earlier.is_test), clocks


def describe_clock(clock: ClockOffset) -> str:
    """Describe a clock's offset, as text to follow its receiver's name."""
    if clock.is_certain:
        return (
            f"has a clock that differs from its neighbours' by {clock.seconds:+.1f} s. Its times "
            "were corrected for that. Set the clocks by NTP"
        )
    return (
        f"has times that do not fit its neighbours': its clock may be off by {clock.seconds:+.1f} "
        "s. Its captures are not matched with theirs, so it neither teaches nor is taught, and "
        "may be tested on movements that they train on. Set the clocks by NTP"
    )


def _with_times(
    earlier: Alignment, inventories: Mapping[str, Inventory], checks_clocks: bool
) -> tuple[Alignment, dict[str, ClockOffset]]:
    times = {name: own for name, each in inventories.items() if (own := each.times)}
    if not times:
        return earlier, {}
    tolerance = min(inventories[name].tolerance for name in times)
    tolerance = earlier.tolerance if earlier.timeline else tolerance
    agreement, reference = timeline.coincidences(times), earlier.timeline
    offsets, clocks, corrected = dict(earlier.offsets), {}, {}

    def priority(name: str) -> tuple[object, ...]:
        """The first receiver sets the room's clock, so it should be one that most agree with."""
        return name not in earlier.offsets, -agreement[name], not inventories[name].has_labels, name

    for name in sorted(times, key=priority):
        if name not in offsets:
            clock = timeline.clock_offset(
                times[name], reference if checks_clocks else (), tolerance
            )
            if clock.seconds:
                clocks[name] = clock
            if not clock.is_certain:
                continue
            offsets[name] = clock.seconds
        corrected[name] = [time - offsets[name] for time in times[name]]
        reference = timeline.extend_timeline(reference, {name: corrected[name]}, tolerance)
    starts = timeline.extend_timeline(earlier.timeline, corrected, tolerance)
    return replace(earlier, timeline=starts, tolerance=tolerance, offsets=offsets), clocks


def _merged_sessions(known: dict[str, str], movements: list[list[Entry]]) -> dict[str, str]:
    """Give connected sessions one name. A session that is `known` keeps the name that it has."""
    connected = DisjointSet()
    for entries in movements:
        names = [entry.session.casefold() for entry in entries if entry.session]
        for name in names:
            connected.add(name)
            connected.merge(names[0], name)
    merged: dict[str, str] = {}
    for names in connected.subsets():
        first = min(names, key=lambda name: (name not in known, name))
        merged |= dict.fromkeys(names, known.get(first, first))
    return merged | known
