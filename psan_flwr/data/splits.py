"""Which captures are for testing, and which receivers are targets. No label has a say."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil

from psan_flwr.data.recording import Recording
from psan_flwr.seeds import stable_hash


@dataclass(frozen=True)
class Split:
    """One receiver's recordings, each part in a random order of the receiver's own."""

    test: list[Recording]
    rest: list[Recording]


def split(receiver: str, recordings: Iterable[Recording], seed: int, test_fraction: float) -> Split:
    """Set test captures aside, by a hash of the seed and the performance alone.

    So receivers agree without talking, and what one trains on is never another's test capture.
    """
    parts = Split([], [])
    for recording in shuffled(recordings, seed, receiver):
        if recording.label is not None and is_held_out(recording, seed, test_fraction):
            parts.test.append(recording)
        else:
            parts.rest.append(recording)
    return parts


def is_held_out(recording: Recording, seed: int, test_fraction: float) -> bool:
    """Tell whether a recording's performance lies on the test side."""
    return _is_drawn(test_fraction, "test", seed, recording.performance)


def class_shares(classes: Sequence[str], ratio: float, seed: int) -> dict[str, float]:
    """Put the classes in a random order, and make each `ratio` times as common as the last."""
    order = sorted(classes, key=lambda name: stable_hash("uneven", seed, name))
    return {name: ratio ** order.index(name) for name in classes}


def thinned(
    recordings: Iterable[Recording], shares: dict[str, float], seed: int
) -> list[Recording]:
    """Keep each class's share of its performances, the same ones at every receiver."""
    return [
        recording
        for recording in recordings
        if _is_drawn(shares.get(recording.label or "", 1), "kept", seed, recording.performance)
    ]


def _is_drawn(probability: float, *key: object) -> bool:
    return stable_hash(*key) < probability * 2**64


def shuffled(recordings: Iterable[Recording], *key: object) -> list[Recording]:
    """Order recordings at random, in a way that other files' presence doesn't change."""
    return sorted(recordings, key=lambda r: (stable_hash(*key, r.performance), r.name))


def draw_targets(receivers: Iterable[str], count: int, seed: int) -> list[str]:
    """Draw `count` targets, so that from seed 0 on every receiver gets its turn."""
    names = sorted(receivers)
    if not count or not names:
        return []
    seeds_per_cycle = ceil(len(names) / count)
    cycle, turn = divmod(seed, seeds_per_cycle)
    names.sort(key=lambda name: stable_hash("targets", cycle, name))
    # A cycle's last turn may run short, and is then filled from the start.
    places = range(turn * count, turn * count + min(count, len(names)))
    return sorted(names[place % len(names)] for place in places)
