"""Events, and the gate that applies the threshold, the cooldown and the wake gesture."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from psan_flwr.errors import SettingsError
from psan_flwr.model.classifier import Classifier
from psan_flwr.model.novelty import WAKE_LENIENCY
from psan_flwr.text import find_name

_AWAKE_SECONDS = 5.0  # after the waking gesture, or a capture's length if that is more
_BRIEF = 0.25  # of a capture's usual length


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
        "below threshold", "cooldown", "wake", "asleep" or "example".
    receivers : tuple of str
        In a room, those that heard it.
    time : str or None
        From `psan listen` on a live source, when it began, in ISO 8601.
    captures : tuple of str
        Under `--record`, its paths in the manifest.
    """

    start: float
    end: float
    label: str | None
    probability: float
    reason: str | None = None
    receivers: tuple[str, ...] = ()
    time: str | None = None
    captures: tuple[str, ...] = ()


def as_json(event: Event) -> dict[str, Any]:
    """Return an event's fields, the optional ones only where they say something."""
    return {
        k: v for k, v in asdict(event).items() if v or k in ("start", "end", "label", "probability")
    }


class Gate:
    """Removes the label of an event that fails the threshold, the cooldown or the wake gesture."""

    def __init__(
        self, threshold: float, cooldown: float, wake: str | None, models: Sequence[Classifier]
    ) -> None:
        if not (0 <= threshold <= 1 and 0 <= cooldown < math.inf):
            raise SettingsError("threshold must be from 0 to 1, and cooldown 0 seconds or more.")
        self._threshold, self._cooldown = threshold, cooldown
        self._last_end = self._woken = -math.inf
        gestures = sorted({name for model in models for name in model.gestures})
        self._wake = wake and find_name(wake, gestures)
        if wake and not (self._wake and len(gestures) > 1):
            raise SettingsError(
                f"Unknown gesture {wake!r} for --wake. This model knows: {', '.join(gestures)}."
                if not self._wake
                else f"--wake needs a second gesture, and the model has only {wake!r}."
            )
        self.awake_seconds = max(_AWAKE_SECONDS, *(model.usual_seconds for model in models))
        self._brief = _BRIEF * min(model.usual_seconds for model in models)
        self.leniency = WAKE_LENIENCY if wake else 1.0
        """What to multiply the tolerance by."""

    @property
    def expects_command(self) -> bool:
        """Whether the last movement was the wake gesture, however long ago."""
        return self._woken > -math.inf

    def __call__(self, event: Event) -> Event:
        """Let the next event through, or return it without its label."""
        if event.label is None and event.end - event.start < self._brief:
            return event  # such as lowering the arm after the wake gesture
        woken, self._woken = self._woken, -math.inf  # any other movement ends the waiting
        if event.label is None:
            return event
        if event.probability < self._threshold:
            return replace(event, label=None, reason="below threshold")
        if self._cooldown and event.start < self._last_end + self._cooldown:
            return replace(event, label=None, reason="cooldown")
        if self._wake and find_name(event.label, [self._wake]):
            self._woken = event.end
            return replace(event, label=None, reason="wake")
        if self._wake and event.start > woken + self.awake_seconds:
            return replace(event, label=None, reason="asleep")
        self._last_end = event.end
        return event
