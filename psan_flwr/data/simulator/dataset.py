"""The simulated data set: who performs what, where, and each receiver's log of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from psan_flwr.data import widar3_facts as widar3
from psan_flwr.data.recording import Catalog, Filters, Simulated
from psan_flwr.data.simulator import card
from psan_flwr.data.simulator.body import AVERAGE_STYLE, Movement, perform
from psan_flwr.data.simulator.room import Room, build_room, moving_paths, static_paths
from psan_flwr.data.widar3_facts import GestureInstance
from psan_flwr.seeds import seeded

_PHYSICS_VERSION = 1  # in the cache's keys: raise it with any change to the simulated bytes
_PEOPLE_PER_ROOM = 4
_REPETITION_SPREAD = 0.6  # relative to the spread between people

# Widar3 dates of rooms 1 to 3 on which gestures 1 to 6 are the common ones.
ROOM_DATES = (20181130, 20181204, 20181211)


@dataclass(frozen=True)
class Simulation:
    """A simulated world."""

    seed: int = 0
    rooms: int = 3
    repetitions: int = 5

    @property
    def captures(self) -> int:
        """How many captures it has before any filter."""
        per_room = _PEOPLE_PER_ROOM * len(widar3.COMMON_GESTURES) * len(widar3.RECEIVERS)
        return self.rooms * per_room * self.repetitions


def simulated_catalog(world: Simulation, filters: Filters) -> Catalog:
    """List the simulated captures, named as in a Widar3 folder. Each is made when it is read."""
    catalog = Catalog()
    for instance in instances_in(world, filters):
        p, identity = instance, instance.identity
        number = widar3.COMMON_GESTURES.index(p.gesture) + 1
        stem = f"user{p.user}-{number}-{p.location}-{p.orientation}-{p.repetition}"
        for receiver in widar3.RECEIVERS:
            origin = Simulated(
                f"simulated {_PHYSICS_VERSION} {world.seed} {identity} {receiver}",
                partial(simulate, world.seed, p, receiver),
            )
            name = f"{p.date}/user{p.user}/{stem}-r{receiver}.dat"
            catalog.add(
                widar3.receiver_name(p.room, receiver),
                p.recording(name, origin),
                widar3.place_of(p.room, receiver),
            )
    return catalog


def instances_in(world: Simulation, filters: Filters) -> Iterator[GestureInstance]:
    """Spread the chosen poses over the repetitions, so that more poses make no more captures."""
    poses = list(
        product(
            [n for n in filters.locations or range(1, 6) if n in widar3.LOCATIONS],
            [n for n in filters.orientations or range(1, 6) if n in widar3.ORIENTATIONS],
        )
    )
    for room, person, gesture in product(
        range(1, world.rooms + 1) if poses else (), range(_PEOPLE_PER_ROOM), widar3.COMMON_GESTURES
    ):
        user = str((room - 1) * _PEOPLE_PER_ROOM + person + 1)
        date = ROOM_DATES[(room - 1) % len(ROOM_DATES)]
        drawn = seeded(world.seed, "poses", user, gesture).integers(
            len(poses), size=world.repetitions
        )
        for repetition, pose in enumerate(drawn, start=1):
            location, orientation = poses[pose]
            instance = GestureInstance(room, date, user, gesture, location, orientation, repetition)
            if instance.passes(filters):
                yield instance


def room_of(seed: int, instance: GestureInstance) -> Room:
    """Build the room in which a gesture takes place."""
    return build_room(instance.room, seeded(seed, "room", instance.room))


def body_of(seed: int, instance: GestureInstance) -> Movement:
    """Return a gesture instance's movement, which is the same for every receiver."""
    person = AVERAGE_STYLE.varied(seeded(seed, "person", instance.user), 1)
    rng = seeded(seed, "performance", instance.identity)
    facing = np.deg2rad(225) - widar3.ORIENTATIONS[instance.orientation]
    place = widar3.LOCATIONS[instance.location]
    return perform(instance.gesture, person.varied(rng, _REPETITION_SPREAD), place, facing, rng)


def simulate(seed: int, instance: GestureInstance, receiver: int) -> bytes:
    """Make one receiver's Intel 5300 log of one gesture instance."""
    room, body = room_of(seed, instance), body_of(seed, instance)
    channel = static_paths(room, receiver, card.FREQUENCIES) + moving_paths(
        room, receiver, body, card.FREQUENCIES
    )
    rng = seeded(seed, "packets", instance.identity, receiver)
    times = card.packet_times(body.times[-1], rng)
    offsets = card.antenna_offsets(seeded(seed, "boot", instance.user, receiver))
    return card.record(card.at_packets(channel, body.times, times), times, offsets, rng)
