"""What every data set provides: a catalogue of recordings by receiver."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from psan_flwr.csi.capture import Real


class DataError(ValueError):
    """A data set can't be used. The message says what to change."""


@dataclass(frozen=True)
class Recording:
    """One capture, not yet read."""

    name: str
    """What messages call it: its path within the data set."""
    performance: str
    """The same at every receiver that recorded this performance."""
    label: str | None
    read: Callable[[], bytes]
    recipe: str | None = None
    """Stands for the content in cache keys, where making the content is the costly part."""
    projection: Real | None = None
    """For a velocity profile, this receiver's Doppler shift per velocity, (2,) Hz per m/s."""


@dataclass
class Catalog:
    """The recordings of each receiver, and the files that were passed over, with the reason."""

    receivers: dict[str, list[Recording]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def add(self, receiver: str, recording: Recording) -> None:
        """File a recording under its receiver."""
        self.receivers.setdefault(receiver, []).append(recording)


@dataclass(frozen=True)
class Filters:
    """Which Widar3 captures to use. An empty tuple lets everything through."""

    gestures: tuple[str, ...] = ()
    rooms: tuple[int, ...] = ()
    dates: tuple[int, ...] = ()
    users: tuple[str, ...] = ()
    locations: tuple[int, ...] = ()
    orientations: tuple[int, ...] = ()


def stable_hash(*parts: object) -> int:
    """Hash to 64 bits, alike on every machine and in every process."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "big")


def seeded(*parts: object) -> np.random.Generator:
    """Make a generator whose stream depends on `parts` alone."""
    return np.random.default_rng(stable_hash(*parts))
