"""Radio paths in a room (eq. 1-3): the direct one, echoes, and reflections off a body."""

from dataclasses import dataclass

import numpy as np

from psan_flwr.csi.capture import Complex, Real
from psan_flwr.data.simulator.body import Movement
from psan_flwr.data.widar3_facts import CARRIER, LIGHT_SPEED, LOCATIONS, RECEIVERS

_HEIGHT = 1.1  # of every antenna, in metres
_TRANSMITTER = np.array([0.0, 0.0, _HEIGHT])
_WAVELENGTH = LIGHT_SPEED / CARRIER

# Classroom, hall and office: metres from the layout to the walls, the walls' reflection
# coefficient, and pieces of furniture.
_KINDS = ((1.8, 0.45, 14), (4.0, 0.55, 4), (0.7, 0.4, 22))


@dataclass(frozen=True)
class Room:
    """A box with furniture, and six receivers in Widar3's layout."""

    walls: Real
    """(3, 2) metres: where the two surfaces lie along each axis."""
    reflection: float
    furniture: Real
    """(pieces, 3) metres."""
    antennas: Real
    """(6 receivers, 3 antennas, 3) metres."""


def build_room(number: int, rng: np.random.Generator) -> Room:
    """Furnish a room. Receivers are set down by hand, so their place and aim vary a little."""
    margin, reflection, pieces = _KINDS[(number - 1) % len(_KINDS)]
    walls = np.array([[-0.6, 2.4], [-0.6, 2.4], [0, 2.9]])
    walls[:2] += np.array([-margin, margin]) * rng.uniform(0.6, 1.4, (2, 2))
    furniture = rng.uniform(walls[:, 0], [*walls[:2, 1], 2.0], (pieces, 3))
    places = np.array(list(RECEIVERS.values())) + rng.normal(0, 0.03, (6, 2))
    to_person = LOCATIONS[5] - places
    axes = np.arctan2(to_person[:, 1], to_person[:, 0]) + np.pi / 2 + rng.normal(0, 0.15, 6)
    along = np.stack([np.cos(axes), np.sin(axes), np.zeros(6)], axis=1)
    centres = np.column_stack([places, np.full(6, _HEIGHT)])
    antennas = centres[:, None] + along[:, None] * (np.arange(-1, 2) * _WAVELENGTH / 2)[:, None]
    return Room(walls, reflection, furniture, antennas)


def _with_mirror_images(points: Real, room: Room) -> tuple[Real, Real]:
    """Return `points` (..., 3) and their six images as (7, ..., 3), with each one's gain."""
    images = np.stack([points] * 7)
    for index, (axis, side) in enumerate(np.ndindex(3, 2), start=1):
        images[index, ..., axis] = 2 * room.walls[axis, side] - points[..., axis]
    return images, np.array([1.0] + [-room.reflection] * 6)


def _distance(a: Real, b: Real) -> Real:
    distance: Real = np.sqrt(sum((a[..., axis] - b[..., axis]) ** 2 for axis in range(3)))
    return distance


def _phasor(length: Real, frequency: Real | float) -> Complex:
    """Return exp(-j 2 pi f tau) of eq. 1 for a path `length` in metres and a frequency in Hz."""
    angle = (-2 * np.pi / LIGHT_SPEED * frequency * length).astype(np.float32)
    phasor: Complex = np.cos(angle) + np.complex64(1j) * np.sin(angle)
    return phasor


def static_paths(room: Room, receiver: int, frequencies: Real) -> Complex:
    """Sum the static paths of eq. 1-2, as (subcarriers, antennas), with unit gain at 1 m."""
    antennas = room.antennas[receiver - 1]
    images, gains = _with_mirror_images(_TRANSMITTER, room)
    mirrored = _distance(images[:, None], antennas)
    outward = _distance(room.furniture, _TRANSMITTER)[:, None]
    inward = _distance(room.furniture[:, None], antennas)
    lengths = np.vstack([mirrored, outward + inward])
    scattered = 0.2 / (np.maximum(outward, 0.7) * np.maximum(inward, 0.7))
    amplitudes = np.vstack([gains[:, None] / mirrored, scattered])
    paths = amplitudes * _phasor(lengths, CARRIER + frequencies[:, None, None])
    total: Complex = paths.sum(axis=1).astype(np.complex64)
    return total


def moving_paths(room: Room, receiver: int, body: Movement, frequencies: Real) -> Complex:
    """Sum the moving paths of eq. 1 and 3, as (steps, subcarriers, antennas).

    Each reflector reaches the receiver directly and by way of each wall. An arm moves far less
    than the 15 m that 20 MHz resolves, so across subcarriers a path keeps its mean delay.
    """
    images, gains = _with_mirror_images(room.antennas[receiver - 1], room)
    outward = _distance(body.positions, _TRANSMITTER)[:, None, :, None]
    inward = _distance(body.positions[:, None, :, None], images.swapaxes(0, 1)[:, None])
    lengths = outward + inward  # (steps, antennas, reflectors, images)
    amplitudes = body.reflections[:, None] * gains / (np.sqrt(4 * np.pi) * outward * inward)
    at_carrier = amplitudes.astype(np.float32) * _phasor(lengths, CARRIER)
    across = _phasor(lengths.mean(axis=(0, 1)).reshape(-1, 1), frequencies)
    total: Complex = at_carrier.reshape(-1, len(across)) @ across
    return total.reshape(len(body.times), -1, len(frequencies)).swapaxes(1, 2)
