"""Publishing events to an MQTT broker, as a Home Assistant `event` entity."""

import hashlib
import json
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from psan_flwr import __version__
from psan_flwr.errors import StreamError
from psan_flwr.live.events import Event
from psan_flwr.log import Once

PASSWORD_VARIABLE = "PSAN_MQTT_PASSWORD"
NO_GESTURE = "unknown"  # the event type of a movement without a label

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_PATIENCE = 5.0  # seconds, at the start and at the end


class Publisher:
    """A connection that comes back by itself. Close it to say that the sensor is offline."""

    def __init__(self, url: str, name: str, classes: Sequence[str], password: str | None) -> None:
        """Connect. A broker that is away is waited for, and one that refuses us is an error."""
        scheme, host, port, user = _parsed(url)
        if password and not user:
            raise StreamError("A password needs a user: mqtt://USER@HOST.")
        self._name, self._id, self._classes = name, _identifier(name), list(classes)
        self._troubles, self._is_available = Once(f"The broker {host}:{port} "), True
        self._answered, self._refusal = threading.Event(), ""
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        if user:
            client.username_pw_set(user, password)
        if scheme == "mqtts":
            client.tls_set()
        client.will_set(self._topic("availability"), "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 10)
        client.on_connect = lambda _, __, ___, reason, ____: self._connected(reason)
        client.on_connect_fail = client.on_disconnect = lambda *_: self._lost()
        client.connect_async(host, port, keepalive=30)
        client.loop_start()
        self._answered.wait(_PATIENCE)
        if self._refusal:
            client.loop_stop()
            raise StreamError(f"The broker {host}:{port} refuses us: {self._refusal}.")

    def publish(self, event: Event) -> None:
        """Send an event. While the broker is away it is dropped: a late one would mislead."""
        if self._client.is_connected():
            payload = {"event_type": event.label or NO_GESTURE, **asdict(event)}
            self._client.publish(self._topic("event"), json.dumps(payload), qos=1)
        else:
            self._lost()

    def update(self, classes: Sequence[str], is_available: bool) -> None:
        """Announce other classes, or that the radio has stopped or come back."""
        if (list(classes), is_available) != (self._classes, self._is_available):
            self._classes, self._is_available = list(classes), is_available
            if self._client.is_connected():
                self._announce()

    def close(self) -> None:
        """Say goodbye, after the events that are still on their way."""
        self._client.on_disconnect = None
        with suppress(RuntimeError, ValueError):  # if it is away, it has our will
            last = self._client.publish(self._topic("availability"), "offline", qos=1, retain=True)
            last.wait_for_publish(_PATIENCE)
        self._client.disconnect()
        self._client.loop_stop()

    def _topic(self, leaf: str) -> str:
        return f"psan/{self._id}/{leaf}"

    def _connected(self, reason: ReasonCode) -> None:
        if not reason.is_failure:
            self._troubles.forget("away")
            self._announce()
        elif self._answered.is_set():
            self._troubles.warn(f"refuses us: {reason}", "away")
        else:
            self._refusal = str(reason)
        self._answered.set()

    def _lost(self) -> None:
        if not self._refusal:
            self._troubles.warn("can't be reached. Events are dropped until it is back", "away")
        self._answered.set()

    def _announce(self) -> None:
        config = {
            "name": "Gesture",
            "unique_id": f"psan_{self._id}",
            "state_topic": self._topic("event"),
            "availability_topic": self._topic("availability"),
            "event_types": list(dict.fromkeys([*self._classes, NO_GESTURE])),
            "device": {"identifiers": [f"psan_{self._id}"], "name": self._name},
            "origin": {"name": "psan-flwr", "sw_version": __version__},
        }
        discovery = f"homeassistant/event/psan/{self._id}/config"
        self._client.publish(discovery, json.dumps(config), qos=1, retain=True)
        state = "online" if self._is_available else "offline"
        self._client.publish(self._topic("availability"), state, qos=1, retain=True)


def _parsed(url: str) -> tuple[str, str, int, str]:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.password is not None:
            raise StreamError(
                f"Anyone can read a password in a command. Put it in {PASSWORD_VARIABLE}, or in "
                "a file for --mqtt-password-file."
            )
        if parts.scheme in _PORTS and parts.hostname and parts.path in ("", "/"):
            port = parts.port or _PORTS[parts.scheme]
            return parts.scheme, parts.hostname, port, unquote(parts.username or "")
    raise StreamError("--mqtt takes mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS.")


def _identifier(name: str) -> str:
    """Give each name an id of its own, in the letters that Home Assistant allows."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return plain if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
