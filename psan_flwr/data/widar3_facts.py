"""What the Widar3 release leaves out of its file names: rooms, gestures and the layout."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.data.recording import Filters, Place, Recording, Simulated

CARRIER = 5.825e9  # Hz
LIGHT_SPEED = 299_792_458.0  # m/s
PACKET_RATE = 1000.0  # per second

# In metres, with the transmitter at the origin. Every room has this layout.
RECEIVERS = {
    1: (0.455, -0.455),
    2: (1.365, -0.455),
    3: (2.0, 0.0),
    4: (-0.455, 0.455),
    5: (-0.455, 1.365),
    6: (0.0, 2.0),
}
LOCATIONS = {
    1: (1.365, 0.455),
    2: (0.455, 0.455),
    3: (0.455, 1.365),
    4: (1.365, 1.365),
    5: (0.91, 0.91),
    6: (2.275, 1.365),
    7: (2.275, 2.275),
    8: (1.365, 2.275),
}
# In radians, clockwise from facing the transmitter at location 5.
ORIENTATIONS = {number: (number - 3) * np.pi / 4 for number in range(1, 6)}

COMMON_GESTURES = ("push-pull", "sweep", "clap", "slide", "o-horizontal", "zigzag-horizontal")
_NINE = (*COMMON_GESTURES, "n-horizontal", "triangle", "rectangle")
_VERTICAL = (*_NINE[:3], "o-vertical", "zigzag-vertical", "n-vertical")
_DIGITS = tuple(f"digit-{digit}" for digit in "1234567890")

# The room of each date, and what its gesture numbers 1, 2, ... mean.
DATES = {
    20181109: (1, (*_NINE[:4], *_VERTICAL[4:])),
    20181112: (1, _DIGITS),
    20181115: (1, _VERTICAL),
    20181116: (1, _DIGITS),
    20181117: (2, _VERTICAL),
    20181118: (2, _VERTICAL),
    20181121: (1, _NINE[3:]),
    20181127: (2, _NINE[3:]),
    20181128: (2, (*_NINE[:3], *_NINE[4:7])),
    20181130: (1, _NINE),
    20181204: (2, _NINE),
    20181205: (2, _NINE[3:]),
    20181208: (2, _NINE[:4]),
    20181209: (2, COMMON_GESTURES),
    20181211: (3, COMMON_GESTURES),
}
GESTURES = tuple(dict.fromkeys(_NINE + _VERTICAL + _DIGITS))


def gesture_name(date: int, user: str, number: int) -> str | None:
    """Return the meaning of a gesture number in a file's name, or None if it has none."""
    names = _NINE[4:] if (date, user) == (20181205, "2") else DATES[date][1]
    if names is _DIGITS and number == 0:
        number = 10
    return names[number - 1] if 1 <= number <= len(names) else None


@dataclass(frozen=True)
class GestureInstance:
    """One gesture by one person, which the six receivers of a room all record."""

    room: int
    date: int
    user: str
    gesture: str
    location: int
    orientation: int
    repetition: int

    @property
    def identity(self) -> str:
        """A name for it that does not depend on the folder layout."""
        return "-".join(map(str, vars(self).values()))

    def recording(
        self, name: str, origin: Path | Simulated, projection: Real | None = None
    ) -> Recording:
        """Return one receiver's recording of it. A date is a session, and a user a person."""
        order = 100 * self.date + self.repetition
        return Recording(
            name,
            self.identity,
            self.gesture,
            origin,
            projection,
            None,
            order,
            str(self.date),
            self.user,
        )

    def passes(self, filters: Filters) -> bool:
        """Return whether the filters keep this instance."""
        return all(
            not allowed or getattr(self, plural.removesuffix("s")) in allowed
            for plural, allowed in vars(filters).items()
        )


def receiver_name(room: int, receiver: int) -> str:
    """Name one of a room's six receivers."""
    return f"room{room}-rx{receiver}"


@cache
def place_of(room: int, receiver: int) -> Place:
    """Say where one of a room's six receivers stands."""
    return Place(f"room{room}", f"rx{receiver}", has_instances=True)
