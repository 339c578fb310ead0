"""A sensor's controls and status, as the entities that Home Assistant discovers over MQTT."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue

from psan_flwr.live.events import Event
from psan_flwr.live.home_assistant import discovery, root_of
from psan_flwr.live.mqtt import Broker, Connection

RANGES = {"sensitivity": (0.1, 10.0), "tolerance": (0.5, 2.0)}
PRESS = "PRESS"
_NUMBER = {"step": 0.01, "mode": "box", "entity_category": "config"}
# By key: the platform, the name, and further parts of the entity's configuration.
_CONTROLS: dict[str, tuple[str, str, dict[str, object]]] = {
    "pause": ("switch", "Pause", {"icon": "mdi:pause"}),
    "sensitivity": ("number", "Motion sensitivity", _NUMBER),
    "tolerance": ("number", "Gesture tolerance", _NUMBER),
    "wrong": ("button", "That was wrong", {"icon": "mdi:thumb-down"}),
    "undo": ("button", "Undo", {"icon": "mdi:undo"}),
    "examples": ("select", "Record examples", {"icon": "mdi:record-rec"}),
}
_INDICATORS: dict[str, tuple[str, str, dict[str, object]]] = {
    "last_gesture": ("sensor", "Last gesture", {}),
    "last_gesture_time": ("sensor", "Last gesture time", {"device_class": "timestamp"}),
    "feedback": ("sensor", "Feedback", {"icon": "mdi:message-text"}),
    "awake": ("binary_sensor", "Awake", {}),
    "recording_stopped": ("binary_sensor", "Recording stopped", {"device_class": "problem"}),
}
_LONGEST_STATE = 255  # characters that Home Assistant accepts


@dataclass(frozen=True)
class Status:
    """What the panel shows. A flag that is None has no entity."""

    pause: bool
    sensitivity: float
    tolerance: float
    labels: Sequence[str]
    """Those of which examples can be recorded."""
    examples: str | None
    feedback: str
    awake: bool | None
    recording_stopped: bool | None


def no_label(labels: Sequence[str]) -> str:
    """Return the select's option for recording nothing, which no label may equal."""
    return next(name for n in range(len(labels) + 1) if (name := "off" + "_" * n) not in labels)


class Panel:
    """Publishes the entities, and queues their commands for the thread that listens.

    It has a connection of its own, so that the controls stay available while the radio is silent.
    """

    def __init__(self, broker: Broker, name: str, status: Status) -> None:
        self._name, self._root = name, root_of(name)
        self._queue: SimpleQueue[tuple[str, bytes]] = SimpleQueue()
        self._availability, self._shown = f"{self._root}/controls/availability", status
        self._absent = [key for key in _INDICATORS if getattr(status, key, True) is None]
        obsolete = [f"{self._root}/{key}" for key in self._absent]  # of an earlier start
        for key in self._absent:
            obsolete += discovery(_INDICATORS[key][0], name, f"_{key}", {})
        states = self._messages(status) | {self._availability: "online"}
        handlers = {f"{self._root}/{key}/set": partial(self._put, key) for key in _CONTROLS}
        self.connection = Connection(broker, self._availability, states, obsolete, handlers)

    def show(self, status: Status) -> None:
        """Publish whatever has changed."""
        if status != self._shown:
            self.connection.retain(self._messages(status))
            self._shown = status

    def show_gesture(self, event: Event) -> None:
        """Show an event with a label as the last gesture."""
        states = {"last_gesture": event.label, "last_gesture_time": event.time}
        self.connection.retain({f"{self._root}/{k}": _as_state(v) for k, v in states.items() if v})

    def _put(self, key: str, payload: bytes) -> None:
        self._queue.put((key, payload))

    def commands(self) -> Iterator[tuple[str, str]]:
        """Yield the key and the text of each command that has come."""
        while not self._queue.empty():
            key, payload = self._queue.get()
            yield key, payload.decode(errors="replace")

    def _messages(self, status: Status) -> dict[str, str]:
        """Return the retained messages that describe the entities and their states, by topic."""
        messages, nothing = dict[str, str](), no_label(status.labels)
        for key, (platform, title, more) in (_CONTROLS | _INDICATORS).items():
            if key in self._absent:
                continue
            topic = f"{self._root}/{key}"
            entity = {"name": title, "availability_topic": self._availability, **more}
            entity |= {"command_topic": f"{topic}/set"} if key in _CONTROLS else {}
            entity |= {"state_topic": topic} if platform != "button" else {}
            entity |= {"options": [nothing, *status.labels]} if key == "examples" else {}
            if key in RANGES:  # a flag may have set a value outside the range
                ends = *RANGES[key], getattr(status, key)
                entity |= {"min": min(ends), "max": max(ends)}
            messages |= discovery(platform, self._name, f"_{key}", entity)
            if hasattr(status, key):
                value = getattr(status, key)
                messages[topic] = _as_state(nothing if value is None else value)
        return messages


def _as_state(value: object) -> str:
    return ("ON" if value else "OFF") if isinstance(value, bool) else str(value)[:_LONGEST_STATE]
