"""What listening gives."""

from dataclasses import dataclass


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
    """

    start: float
    end: float
    label: str | None
    probability: float
