"""Which captures are for testing, and which receivers are targets. No label has a say."""

from collections.abc import Iterable
from dataclasses import dataclass

from psan_flwr.data.recording import Recording, stable_hash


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
        drawn = stable_hash("test", seed, recording.performance) < test_fraction * 2**64
        (parts.test if drawn and recording.label is not None else parts.rest).append(recording)
    return parts


def shuffled(recordings: Iterable[Recording], *key: object) -> list[Recording]:
    """Order recordings at random, in a way that other files' presence doesn't change."""
    return sorted(recordings, key=lambda r: (stable_hash(*key, r.performance), r.name))


def draw_targets(receivers: Iterable[str], count: int, seed: int) -> list[str]:
    """Draw `count` targets, so that from seed 0 on every receiver gets its turn."""
    names = sorted(receivers)
    if not count or not names:
        return []
    cycle, turn = divmod(seed, -(-len(names) // count))
    names.sort(key=lambda name: stable_hash("targets", cycle, name))
    return sorted((names * 2)[turn * count : (turn + 1) * count])
