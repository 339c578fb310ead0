"""Gestures, activities and motion as the entities that Home Assistant discovers over MQTT."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence

from psan_flwr import __version__
from psan_flwr.live.events import Event, as_json
from psan_flwr.live.mqtt import Broker, Connection


def _no_gesture(classes: Sequence[str]) -> str:
    """Return the event type of a movement without a label, which no class may have."""
    names = ("unknown" + "_" * count for count in range(len(classes) + 1))
    return next(name for name in names if name not in classes)


class GestureSensor:
    """An `event` entity. Retained messages under the `obsolete` topics are removed."""

    def __init__(
        self,
        broker: Broker,
        name: str,
        classes: Sequence[str],
        is_available: bool,
        obsolete: Collection[str] = (),
    ) -> None:
        self._name, self._root = name, root_of(name)
        self._classes, states = classes, gesture_states(name, classes, is_available)
        self.connection = Connection(broker, f"{self._root}/availability", states, obsolete)

    def update(self, classes: Sequence[str], is_available: bool) -> None:
        """Announce other classes, or that the radio has stopped or come back."""
        self._classes = classes
        self.connection.retain(gesture_states(self._name, classes, is_available))

    def publish(self, event: Event) -> None:
        """Send an event, unless the broker is away."""
        payload = {"event_type": event.label or _no_gesture(self._classes), **as_json(event)}
        self.connection.send(f"{self._root}/event", json.dumps(payload))

    def show_activity(self, activity: str | None, since: str | None) -> None:
        """Keep a `sensor` with the activity, and since when it lasts."""
        topic = f"{self._root}/activity"
        entity = {
            "name": "Activity",
            "state_topic": topic,
            "value_template": "{{ value_json.activity or 'none' }}",
            "json_attributes_topic": topic,
            "availability_topic": f"{self._root}/availability",
        }
        state = {topic: json.dumps({"activity": activity, "since": since})}
        self.connection.retain(discovery("sensor", self._name, "_activity", entity) | state)


def activity_topics(name: str) -> list[str]:
    """Return the topics that `show_activity` retains."""
    return [*discovery("sensor", name, "_activity", {}), f"{root_of(name)}/activity"]


def gesture_states(name: str, classes: Sequence[str], is_available: bool) -> dict[str, str]:
    """Return a gesture sensor's retained messages by topic."""
    root, types = root_of(name), list(dict.fromkeys([*classes, _no_gesture(classes)]))
    topics = {"state_topic": f"{root}/event", "availability_topic": f"{root}/availability"}
    config = discovery("event", name, "", {"name": "Gesture", "event_types": types, **topics})
    return config | {f"{root}/availability": _availability(is_available)}


class MotionSensor:
    """A `binary_sensor`, with the packet rate and the level as diagnostics."""

    def __init__(self, broker: Broker, name: str, is_available: bool) -> None:
        self._root = f"{root_of(name)}/motion"
        states = motion_discovery(name) | self._states(False, is_available)
        self.connection = Connection(broker, f"{self._root}/availability", states)

    def update(self, is_moving: bool, is_available: bool) -> None:
        """Publish whichever has changed."""
        self.connection.retain(self._states(is_moving, is_available))

    def report(self, rate: float, level: float) -> None:
        """Publish the diagnostics."""
        figures = {"rate": round(rate, 1), "level": round(level, 1)}
        self.connection.send(f"{self._root}/diagnostics", json.dumps(figures))

    def _states(self, is_moving: bool, is_available: bool) -> dict[str, str]:
        state = "ON" if is_moving else "OFF"
        return {self._root: state, f"{self._root}/availability": _availability(is_available)}


def motion_discovery(name: str) -> dict[str, str]:
    """Return the messages that describe a motion sensor's entities, by topic."""
    root = f"{root_of(name)}/motion"
    shared = {"availability_topic": f"{root}/availability"}
    motion = {"name": "Motion", "device_class": "motion", "state_topic": root}
    messages = discovery("binary_sensor", name, "_motion", motion | shared)
    for key, title, unit in (
        ("rate", "Packet rate", "packets/s"),
        ("level", "Movement level", None),
    ):
        entity = {
            "name": title,
            "entity_category": "diagnostic",
            "state_class": "measurement",
            "state_topic": f"{root}/diagnostics",
            "value_template": f"{{{{ value_json.{key} }}}}",
        } | ({"unit_of_measurement": unit} if unit else {})
        messages |= discovery("sensor", name, f"_{key}", entity | shared)
    return messages


def root_of(name: str) -> str:
    """Return the topic under which a sensor publishes."""
    return f"psan/{_identifier(name)}"


def _availability(is_available: bool) -> str:
    return "online" if is_available else "offline"


def discovery(
    platform: str, name: str, suffix: str, entity: Mapping[str, object]
) -> dict[str, str]:
    """Describe one entity of the device `name`."""
    device = _identifier(name)
    config = {
        **entity,
        "unique_id": f"psan_{device}{suffix}",
        "device": {"identifiers": [f"psan_{device}"], "name": name},
        "origin": {"name": "psan-flwr", "sw_version": __version__},
    }
    return {f"homeassistant/{platform}/psan/{device}{suffix}/config": json.dumps(config)}


def _identifier(name: str) -> str:
    """Give each name an id of its own, in the letters that Home Assistant allows."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return plain if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
