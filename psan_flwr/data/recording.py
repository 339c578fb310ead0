"""What every data set provides: a catalogue of recordings by receiver."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Capture, Real
from psan_flwr.csi.reading import parse_capture, read_bytes
from psan_flwr.seeds import stable_hash

SIDES = dict.fromkeys(("train", "training"), "train") | dict.fromkeys(
    ("test", "testing", "val", "valid", "validation"), "test"
)
"""The side of the split that each usual spelling stands for. Validation data is held out too."""
_FEWEST_KEPT = 12  # captures


@dataclass(frozen=True)
class Simulated:
    """A capture that is made when it is read."""

    identity: str
    """Stands for the content, since making that is the costly part."""
    make: Callable[[], bytes]


@dataclass(frozen=True)
class Sample:
    """An array in a file, which may hold many."""

    file: Path
    index: int
    shape: tuple[int, ...]
    load: Callable[[], Real]
    is_one_of_many: bool = False
    """Whether its set is too large to hold in memory."""


@dataclass(frozen=True)
class Recording:
    """One capture, not yet read."""

    name: str
    """What messages call it: its path within the data set."""
    instance: str
    """The same at every receiver that is known to have recorded this movement."""
    label: str | None
    origin: Path | Simulated | Sample
    projection: Real | None = None
    """For a velocity profile, this receiver's Doppler shift per velocity, (2,) Hz per m/s."""
    time: float | None = None
    """When it began, in seconds since 1970."""
    order: float = 0.0
    """Rises with time as far as the data tells, for captures that have no `time`."""
    session: str = ""
    person: str = ""
    split: str = ""
    """The side that the data itself puts it on, as the data spells it."""
    is_test: bool | None = None
    """The side that its room's receivers agreed on for its movement, if they did."""
    packet_rate: float = 0.0
    """Packets per second, if it may be a plain table."""
    was_rejected: bool = False
    """Whether the listener that recorded it took it for no gesture."""

    @property
    def side(self) -> str:
        """Its `split` as "train" or "test", or "" if that is empty or none of `SIDES`."""
        return SIDES.get(self.split.casefold(), "")

    def read(self) -> bytes:
        """Return the content."""
        if isinstance(self.origin, Simulated):
            return self.origin.make()
        return read_bytes(self.origin.file if isinstance(self.origin, Sample) else self.origin)

    def capture(self) -> Capture:
        """Read and decode it."""
        return parse_capture(self.read(), self.packet_rate)


def without_rejected(recordings: Sequence[Recording]) -> list[Recording]:
    """Leave out unlabelled everyday movements, unless a stale model has rejected nearly all."""
    kept = [each for each in recordings if each.label or not each.was_rejected]
    return kept if len(kept) >= _FEWEST_KEPT else list(recordings)


def movement_id(instance: str) -> int:
    """Return a number that stands for a movement at every receiver that recorded it."""
    return stable_hash("movement", instance) >> 1  # fits a signed 64-bit integer


def movement_ids(recordings: Iterable[Recording]) -> NDArray[np.int64]:
    """Return the `movement_id` of each recording."""
    return np.array([movement_id(recording.instance) for recording in recordings], np.int64)


@dataclass(frozen=True)
class Place:
    """Where a receiver stands. Empty text means that the data doesn't say."""

    room: str = ""
    position: str = ""
    """Its place in a layout that several rooms share."""
    has_instances: bool = False
    """Whether file names or the column `instance` match its captures with other receivers'."""


def places_of(rows: Iterable[tuple[str, str, str]], skipped: dict[str, str]) -> dict[str, Place]:
    """Return each receiver's place, from rows of (receiver, room, instance).

    A receiver that is listed in several rooms gets none, and is reported in `skipped`.
    """
    rooms: dict[str, set[str]] = {}
    spellings: dict[str, str] = {}
    with_instances = set()
    for receiver, room, instance in rows:
        rooms.setdefault(receiver, set()).update({spellings.setdefault(room.casefold(), room)})
        if instance:
            with_instances.add(receiver)
    places = {}
    for receiver, named in rooms.items():
        named.discard("")
        if len(named) > 1:
            skipped[f"The room of {receiver}"] = (
                f"is ambiguous, since it is listed as {', '.join(sorted(named))}"
            )
        room = named.pop() if len(named) == 1 else ""
        places[receiver] = Place(room, has_instances=receiver in with_instances)
    return places


@dataclass
class Catalog:
    """The recordings of each receiver, and what was skipped, with the reason."""

    receivers: dict[str, list[Recording]] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)
    """What the data says beyond a capture's receiver, label, room and instance."""
    is_partitioned: bool = False
    """Whether its receivers are made up."""

    def add(self, receiver: str, recording: Recording, place: Place) -> None:
        """File a recording under its receiver."""
        self.receivers.setdefault(receiver, []).append(recording)
        self.places[receiver] = place


@dataclass(frozen=True)
class Filters:
    """Which Widar3 captures to use. An empty tuple lets everything through."""

    gestures: tuple[str, ...] = ()
    rooms: tuple[int, ...] = ()
    dates: tuple[int, ...] = ()
    users: tuple[str, ...] = ()
    locations: tuple[int, ...] = ()
    orientations: tuple[int, ...] = ()
