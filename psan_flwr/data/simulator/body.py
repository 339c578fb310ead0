"""A person performing a gesture, as a few moving reflectors."""

from dataclasses import dataclass

import numpy as np

from psan_flwr.csi.capture import Real

STEP = 0.005  # seconds between a body's positions

# Where the right hand goes, in metres from its shoulder: forward, left, up.
_WAYPOINTS = {
    "push-pull": [(0.18, 0.03, -0.12), (0.55, 0.03, -0.03), (0.18, 0.03, -0.12)],
    "sweep": [(0.28, -0.32, -0.1), (0.5, 0, -0.08), (0.3, 0.34, -0.1)],
    "clap": [(0.3, -0.15, -0.18), (0.36, 0.17, -0.15), (0.3, -0.15, -0.18)],
    "slide": [(0.38, 0.22, -0.15), (0.36, -0.28, -0.15)],
    "o-horizontal": [
        (0.36 - 0.16 * np.cos(angle), 0.05 + 0.18 * np.sin(angle), -0.15)
        for angle in np.linspace(0, 2 * np.pi, 9)
    ],
    "zigzag-horizontal": [
        (0.5, 0.2, -0.15),
        (0.5, -0.14, -0.15),
        (0.24, 0.2, -0.15),
        (0.24, -0.14, -0.15),
    ],
}
_ONE_STROKE = {"sweep", "o-horizontal"}  # the hand doesn't stop at these gestures' waypoints
_REST = np.array([0.12, 0.0, -0.42])
_HALF_SHOULDERS = 0.19

# Hand, forearm, upper arm and chest: how much of the hand's movement each follows, and its
# reflection as the square root of a radar cross-section in square metres.
_FOLLOWS = np.array([1.0, 0.7, 0.35, 0.14])
_REFLECTS = np.array([0.05, 0.08, 0.14, 0.3])


@dataclass(frozen=True)
class Style:
    """How a gesture is made. A person has one, and each repetition varies it."""

    size: Real
    """(3,) scale forward, left and up."""
    seconds: float
    turn: float
    """Radians off the nominal orientation."""
    stance: Real
    """(3,) metres off the nominal location and shoulder height."""

    def varied(self, rng: np.random.Generator, amount: float) -> "Style":
        """Draw a style near this one. An amount of 1 is the spread between people."""
        return Style(
            self.size * np.exp(rng.normal(0, 0.15 * amount, 3)),
            self.seconds * np.exp(rng.normal(0, 0.12 * amount)),
            self.turn + rng.normal(0, 0.2 * amount),
            self.stance + rng.normal(0, 0.06 * amount, 3),
        )


AVERAGE_STYLE = Style(np.ones(3), 1.3, 0.0, np.zeros(3))


@dataclass(frozen=True)
class Movement:
    """Reflectors on a moving body."""

    times: Real
    """(steps,) seconds, covering the whole capture."""
    positions: Real
    """(steps, reflectors, 3) metres in the room."""
    reflections: Real
    """(reflectors,) metres."""


def perform(
    gesture: str, style: Style, place: tuple[float, float], facing: float, rng: np.random.Generator
) -> Movement:
    """Raise the hand, make the gesture and lower the hand. `facing` is in radians from x."""
    lead, tail = rng.uniform(0.05, 0.3, 2)
    times = np.arange(0, lead + style.seconds + tail, STEP)
    hand = _hand_path(gesture, style, (times - lead) / style.seconds, rng)
    follows = _FOLLOWS * np.exp(rng.normal(0, [0, 0.1, 0.15, 0.25]))
    arm = hand[:, None] * follows[:, None] + [0, -_HALF_SHOULDERS, 0]
    arm[:, -1] += [0.08, 0.1, -0.15]  # the chest lies inward of the shoulder
    reflections = _REFLECTS
    if gesture == "clap":
        arm = np.concatenate([arm, arm * [1, -1, 1]], axis=1)
        reflections = np.tile(_REFLECTS, 2) * 0.7
    arm += _sway(times, rng)[:, None]
    cos, sin = np.cos(facing + style.turn), np.sin(facing + style.turn)
    to_room = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    positions = arm @ to_room + [*place, 1.4] + style.stance
    return Movement(times, positions, reflections * np.exp(rng.normal(0, 0.3, len(reflections))))


def walk(rng: np.random.Generator) -> Movement:
    """Walk past the layout's far side, as a torso and two swinging legs."""
    speed, side = rng.uniform(0.9, 1.4), rng.uniform(1.9, 2.3)
    times = np.arange(0, rng.uniform(3, 5), STEP)
    along = 1 + rng.choice([-1, 1]) * speed * (times - times[-1] / 2)
    swing = 0.25 * np.sin(2 * np.pi * 0.9 * times)[:, None] * [0, 1, -1]
    parts = np.broadcast_arrays(along[:, None] + swing, side, np.array([1.2, 0.5, 0.5]))
    positions = np.stack(parts, axis=-1)[..., [0, 1, 2] if rng.random() < 0.5 else [1, 0, 2]]
    return Movement(times, positions, np.array([0.6, 0.2, 0.2]))


def _sway(times: Real, rng: np.random.Generator) -> Real:
    """Return the slow wander (steps, 3) of a standing body, about a centimetre each way."""
    hertz, phases = rng.uniform(0.3, 1.5, (2, 3)), rng.random((2, 3))
    waves = np.sin(2 * np.pi * (times[:, None, None] * hertz + phases))
    sway: Real = (waves * rng.normal(0, [0.007, 0.007, 0.002], (2, 3))).sum(axis=1)
    return sway


def _hand_path(gesture: str, style: Style, progress: Real, rng: np.random.Generator) -> Real:
    """Return the hand's position (steps, 3) as `progress` runs from 0 to 1."""
    waypoints = np.array(_WAYPOINTS[gesture]) * style.size
    waypoints += rng.normal(0, 0.025, waypoints.shape)
    rest = _REST + rng.uniform(0.2, 0.9) * (waypoints[0] - _REST)  # people wait half ready
    points = np.vstack([rest, waypoints, rest])
    along = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])
    stops = along[[0, 1, -2, -1]] if gesture in _ONE_STROKE else along
    durations = np.diff(stops) ** 0.6 * np.exp(rng.normal(0, 0.15, len(stops) - 1))
    ends = np.concatenate([[0], np.cumsum(durations)]) / durations.sum()
    stroke, part = np.divmod(np.interp(progress, ends, np.arange(len(ends))), 1)
    eased = part**3 * (10 - 15 * part + 6 * part**2)  # minimum jerk, as arms move
    travelled = np.interp(stroke + eased, np.arange(len(stops)), stops)
    return np.stack([np.interp(travelled, along, axis) for axis in points.T], axis=1)
