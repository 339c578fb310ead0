"""What listening gives."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from psan_flwr.errors import SettingsError


@dataclass(frozen=True)
class Event:
    """One movement.

    Attributes
    ----------
    start, end : float
        Seconds from the stream's first packet.
    label : str or None
        Its class, or None if it seems to be none of the gestures.
    probability : float
        Of the most probable class. It is 0 if the model could not be asked.
    reason : str or None
        Why it has no label: "too long", "interrupted", "unusable", "other", "unfamiliar",
        "below threshold" or "cooldown".
    receivers : tuple of str
        In a room, those that heard it.
    """

    start: float
    end: float
    label: str | None
    probability: float
    reason: str | None = None
    receivers: tuple[str, ...] = ()


def as_json(event: Event) -> dict[str, Any]:
    """Give an event's fields, the last two only where they say something."""
    return {k: v for k, v in asdict(event).items() if v or k not in ("reason", "receivers")}


class Gate:
    """Takes the label off events that are too unsure, or too soon after the last gesture."""

    def __init__(self, threshold: float, cooldown: float) -> None:
        if not (0 <= threshold <= 1 and 0 <= cooldown < math.inf):
            raise SettingsError("threshold is from 0 to 1, and cooldown is 0 seconds or more.")
        self._threshold, self._cooldown = threshold, cooldown
        self._last_end = -math.inf

    def __call__(self, event: Event) -> Event:
        """Let the next event through, or give it without its label."""
        if event.label is None:
            return event
        if event.probability < self._threshold:
            return replace(event, label=None, reason="below threshold")
        if self._cooldown and event.start < self._last_end + self._cooldown:
            return replace(event, label=None, reason="cooldown")
        self._last_end = event.end
        return event
