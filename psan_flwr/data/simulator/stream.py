"""One receiver's endless view of a room: gestures, pauses with a breathing person, passers-by."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from psan_flwr.csi.capture import Complex, Real
from psan_flwr.data import widar3_facts as widar3
from psan_flwr.data.simulator import card
from psan_flwr.data.simulator.body import STEP, Movement, walk
from psan_flwr.data.simulator.dataset import body_of, room_of
from psan_flwr.data.simulator.room import Room, moving_paths, static_paths
from psan_flwr.data.widar3_facts import GestureInstance
from psan_flwr.seeds import seeded

PASSER_BY = "passer-by"

_PAUSE = (3.0, 6.0)  # seconds
_PASSING_SHARE = 0.2  # of the pauses
_BREATH, _BREATHS_PER_SECOND = 0.005, 0.25  # metres that the chest moves
_HAND_MOVES = 0.15  # m/s
_NEW_REPETITIONS = 10_000  # beyond those of any data set, so that no model has seen them


@dataclass(frozen=True)
class Piece:
    """A stretch of a stream."""

    log: bytes
    """As an Intel 5300 writes it."""
    seconds: float
    event: tuple[float, float, str] | None
    """What truly happens: its start and end in seconds of the stream, and its name."""


def simulated_stream(
    world: int, instances: Sequence[GestureInstance], receiver: int, seed: int
) -> Iterator[Piece]:
    """Go on for ever with new repetitions of `instances`, which are all by one person."""
    room, rng = room_of(world, instances[0]), seeded(world, "stream", seed, receiver)
    offsets = card.antenna_offsets(seeded(world, "boot", instances[0].user, receiver))
    static, elapsed = static_paths(room, receiver, card.FREQUENCIES), 0.0
    clock = int(rng.integers(2**32))
    for moving, event in _scenes(world, room, instances, receiver, seed):
        steps = STEP * np.arange(len(moving))
        times = card.packet_times(steps[-1], rng)
        channel = card.at_packets(static + moving, steps, times)
        log = card.record(channel, times, offsets, rng, clock + round(1e6 * elapsed))
        yield Piece(log, steps[-1], event and (elapsed + event[0], elapsed + event[1], event[2]))
        elapsed += steps[-1]


def _scenes(
    world: int, room: Room, instances: Sequence[GestureInstance], receiver: int, seed: int
) -> Iterator[tuple[Complex, tuple[float, float, str] | None]]:
    """Yield the moving paths of each pause and gesture. A room's receivers see the same ones."""
    rng, last = seeded(world, "scenes", instances[0].room, seed), None

    def paths(body: Movement) -> Complex:
        return moving_paths(room, receiver, body, card.FREQUENCIES)

    while True:
        instance = instances[int(rng.integers(len(instances)))]
        repetition = _NEW_REPETITIONS + int(rng.integers(2**31))
        body = body_of(world, replace(instance, repetition=repetition))
        passer = walk(rng) if rng.random() < _PASSING_SHARE else None
        before = round(rng.uniform(*_PAUSE) / STEP)
        steps = before if passer is None else 2 * before + len(passer.times)
        # One posture fades into the next, since each gesture has a stance of its own.
        share = (np.sin(np.linspace(0, np.pi / 2, steps)) ** 2).astype(np.float32)[:, None, None]
        pause = share * paths(_breathing(body, 0, steps))
        pause += (1 - share) * paths(_breathing(last or body, -1 if last else 0, steps))
        if passer is None:
            yield pause, None
        else:
            count = len(passer.times)
            presence = (2 * np.sin(np.linspace(0, np.pi, count))).clip(max=1)  # through doors
            pause[before : before + count] += presence[:, None, None] * paths(passer)
            yield pause, (before * STEP, (before + count) * STEP, PASSER_BY)
        speed = np.linalg.norm(np.gradient(body.positions[:, 0], STEP, axis=0), axis=1)
        active = body.times[speed > _HAND_MOVES]
        yield paths(body), (active[0], active[-1], instance.gesture)
        last = body


def _breathing(body: Movement, moment: int, steps: int) -> Movement:
    """Hold the posture that `body` has at step `moment`, for a whole number of breaths."""
    times = STEP * np.arange(steps)
    breaths = max(1, round(times[-1] * _BREATHS_PER_SECOND))
    swell: Real = _BREATH * np.sin(np.linspace(0, np.pi * breaths, steps)) ** 2
    toward_transmitter = -np.array([*widar3.LOCATIONS[5], 0]) / np.hypot(*widar3.LOCATIONS[5])
    positions = body.positions[moment] + swell[:, None, None] * toward_transmitter
    return Movement(times, positions, body.reflections)
