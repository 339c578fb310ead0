"""Gestures and motion as the entities that Home Assistant discovers over MQTT."""

import hashlib
import json
import re
from collections.abc import Sequence

from psan_flwr import __version__
from psan_flwr.live.events import Event, as_json
from psan_flwr.live.mqtt import Broker, Connection

NO_GESTURE = "unknown"  # the event type of a movement without a label


class GestureSensor:
    """An `event` entity."""

    def __init__(
        self, broker: Broker, name: str, classes: Sequence[str], is_available: bool
    ) -> None:
        self._name, self._root = name, f"psan/{_identifier(name)}"
        states = gesture_states(name, classes, is_available)
        self.connection = Connection(broker, f"{self._root}/availability", states)

    def update(self, classes: Sequence[str], is_available: bool) -> None:
        """Announce other classes, or that the radio has stopped or come back."""
        self.connection.retain(gesture_states(self._name, classes, is_available))

    def publish(self, event: Event) -> None:
        """Send an event, unless the broker is away."""
        payload = {"event_type": event.label or NO_GESTURE, **as_json(event)}
        self.connection.send(f"{self._root}/event", json.dumps(payload))


def gesture_states(name: str, classes: Sequence[str], is_available: bool) -> dict[str, str]:
    """Give a gesture sensor's retained messages by topic."""
    root, types = f"psan/{_identifier(name)}", list(dict.fromkeys([*classes, NO_GESTURE]))
    topics = {"state_topic": f"{root}/event", "availability_topic": f"{root}/availability"}
    discovery = _discovery("event", name, "", {"name": "Gesture", "event_types": types, **topics})
    return discovery | {f"{root}/availability": _availability(is_available)}


def _availability(is_available: bool) -> str:
    return "online" if is_available else "offline"


def _discovery(platform: str, name: str, suffix: str, entity: dict[str, object]) -> dict[str, str]:
    """Describe one entity of the device `name`."""
    device = _identifier(name)
    config = entity | {
        "unique_id": f"psan_{device}{suffix}",
        "device": {"identifiers": [f"psan_{device}"], "name": name},
        "origin": {"name": "psan-flwr", "sw_version": __version__},
    }
    return {f"homeassistant/{platform}/psan/{device}{suffix}/config": json.dumps(config)}


def _identifier(name: str) -> str:
    """Give each name an id of its own, in the letters that Home Assistant allows."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return plain if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
