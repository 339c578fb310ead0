"""A connection to an MQTT broker that comes back by itself, and says why it is away."""

import ssl
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from psan_flwr.errors import StreamError
from psan_flwr.log import Once

PASSWORD_VARIABLE = "PSAN_MQTT_PASSWORD"
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_PATIENCE = 5.0  # seconds, at the start and at the end
_KEEPALIVE = 30  # seconds


@dataclass(frozen=True)
class Broker:
    """A broker, as a user names it."""

    url: str
    password: str | None = None
    ca_file: Path | None = None


class Connection:
    """Publishes for one sensor. Close it to say that the sensor is offline."""

    def __init__(self, broker: Broker, availability: str, states: Mapping[str, str]) -> None:
        """Connect. A broker that is away is waited for, and one that can never work is an error.

        `states` are the retained messages by topic, among them that of `availability`.
        """
        scheme, host, port, user = _parsed(broker.url)
        if broker.password and not user:
            raise StreamError("A password needs a user: mqtt://USER@HOST.")
        self._availability, self._states = availability, dict(states)
        self._troubles, self._lock = Once(f"The broker {host}:{port} "), threading.Lock()
        self._answered, self._refusal = threading.Event(), ""
        self._was_refused = False
        # Under a fixed id the broker ends our dead connection at once. Its will would else come
        # long after we are back, and leave the sensor offline.
        self._client = client = Client(CallbackAPIVersion.VERSION2, availability.replace("/", "."))
        if user:
            client.username_pw_set(user, broker.password)
        _set_tls(client, scheme, broker.ca_file)
        client.will_set(availability, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 10)
        client.on_connect = lambda _, __, ___, reason, ____: self._connected(reason)
        client.on_connect_fail = lambda *_: self._failed(sys.exception())
        client.on_disconnect = lambda *_: self._failed(None)
        client.connect_async(host, port, keepalive=_KEEPALIVE)
        client.loop_start()
        self._answered.wait(_PATIENCE)
        if self._refusal:
            client.loop_stop()
            raise StreamError(f"The broker {host}:{port} {self._refusal}.")

    def send(self, topic: str, payload: str) -> None:
        """Send a message once at most: one that came late, after a reconnection, would mislead."""
        if self._client.is_connected():
            self._client.publish(topic, payload, qos=0)
        else:
            self._failed(None)

    def retain(self, states: Mapping[str, str]) -> None:
        """Publish the states that have changed. All are published again after a reconnection."""
        with self._lock:
            changed = {
                topic: text for topic, text in states.items() if self._states.get(topic) != text
            }
            self._states |= changed
            if self._client.is_connected():
                self._publish(changed)

    def close(self) -> None:
        """Say goodbye, after the messages that are still on their way."""
        self._client.on_disconnect = None
        with suppress(RuntimeError, ValueError):  # if it is away, it has our will
            last = self._client.publish(self._availability, "offline", qos=1, retain=True)
            last.wait_for_publish(_PATIENCE)
        self._client.disconnect()
        self._client.loop_stop()

    def _publish(self, states: Mapping[str, str]) -> None:
        for topic, text in states.items():
            self._client.publish(topic, text, qos=0, retain=True)

    def _connected(self, reason: ReasonCode) -> None:
        self._was_refused = reason.is_failure
        if reason.is_failure:
            self._refused(f"refuses us: {reason}")
        else:
            self._troubles.forget("away")
            with self._lock:
                self._publish(self._states)
        self._answered.set()

    def _failed(self, error: BaseException | None) -> None:
        if isinstance(error, ssl.SSLCertVerificationError):
            cause = error.verify_message.rstrip(".")
            self._refused(f"has a certificate that can't be trusted ({cause}); see --mqtt-ca-file")
        elif isinstance(error, ssl.SSLError | ConnectionResetError):
            self._troubles.warn("can't be reached with TLS; is this port for mqtt://?", "away")
        elif not self._was_refused:
            self._troubles.warn("can't be reached. Events are dropped until it is back", "away")
        self._answered.set()

    def _refused(self, cause: str) -> None:
        self._was_refused = True
        if self._answered.is_set() and not self._refusal:
            self._troubles.warn(f"{cause}. Events are dropped")
        else:
            self._refusal = cause


def _set_tls(client: Client, scheme: str, ca_file: Path | None) -> None:
    if ca_file and scheme != "mqtts":
        raise StreamError("--mqtt-ca-file needs mqtts://, since mqtt:// is not encrypted.")
    try:
        if scheme == "mqtts":
            client.tls_set(str(ca_file) if ca_file else None)
    except OSError as error:
        raise StreamError(f"{ca_file} can't be read as certificates in PEM: {error}.") from error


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
