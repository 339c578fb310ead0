"""A connection to an MQTT broker that comes back by itself, and says why it is away."""

import secrets
import ssl
import sys
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from psan_flwr.errors import StreamError
from psan_flwr.log import WarnOnce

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

    @cached_property
    def warnings(self) -> WarnOnce:
        """Shared by all connections to it, so that each problem is reported once."""
        _, host, port, _ = _parsed(self.url)
        return WarnOnce(f"The broker {host}:{port} ")


class Connection:
    """Publishes for one sensor. Close it to say that the sensor is offline."""

    def __init__(
        self,
        broker: Broker,
        availability: str,
        states: Mapping[str, str],
        obsolete: Collection[str] = (),
        commands: Mapping[str, Callable[[bytes], None]] | None = None,
    ) -> None:
        """Connect. A broker that is away is waited for, and one that can never work is an error.

        `states` are the retained messages by topic, among them that of `availability`. Retained
        messages under the `obsolete` topics are removed. `commands` are called, in another thread,
        with each new message of their topic.
        """
        scheme, host, port, user = _parsed(broker.url)
        if broker.password and not user:
            raise StreamError("A password needs a user: mqtt://USER@HOST.")
        # Reading its own messages back shows a broker that drops them, and a second sensor that
        # has this name. MQTT 3.1.1 reports neither.
        self._instance, self._token = f"{availability}/instance", secrets.token_hex(8)
        self._availability, self._states = availability, {self._instance: self._token, **states}
        self._obsolete, self._commands = obsolete, commands or {}
        self._unconfirmed, self._confirmed = set(self._states), threading.Event()
        self._check = threading.Timer(_PATIENCE, self._check_confirmed)
        self._check.daemon = True
        self._warnings, self._lock = broker.warnings, threading.Lock()
        self._answered, self._refusal = threading.Event(), ""
        self._was_refused = self._was_accepted = self._has_twin = False
        # Under a fixed id the broker ends our dead connection at once. Otherwise its last
        # will would arrive long after we are back, and leave the sensor offline.
        self._client = client = Client(CallbackAPIVersion.VERSION2, availability.replace("/", "."))
        if user:
            client.username_pw_set(user, broker.password)
        _set_tls(client, scheme, broker.ca_file)
        client.will_set(availability, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 10)
        client.on_connect = lambda _, __, ___, reason, ____: self._connected(reason)
        client.on_connect_fail = lambda *_: self._failed(sys.exception())
        client.on_disconnect = lambda *_: self._disconnected()
        client.on_message = lambda _, __, message: self._received(message)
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
        elif not self._has_twin:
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
        """Publish that the sensor is offline, after any pending messages, and disconnect."""
        self._client.on_disconnect = None
        self._check.cancel()
        if self._client.is_connected():
            self._confirmed.wait(_PATIENCE / 5)
            self._check_confirmed()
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
            self._refused(f"refuses the connection: {reason}")
        else:
            self._warnings.forget("away")
            self._was_accepted = True
            topics = {self._instance, *self._unconfirmed, *self._obsolete, *self._commands}
            self._client.subscribe([(topic, 0) for topic in sorted(topics)])
            with self._lock:
                self._publish(self._states)
            if self._check.ident is None:
                self._check.start()
        self._answered.set()

    def _disconnected(self) -> None:
        if not self._was_accepted:  # otherwise the next attempt will show why
            self._failed(None)
        self._was_accepted = False

    def _received(self, message: MQTTMessage) -> None:
        topic, is_new = message.topic, not message.retain
        if topic in self._commands and is_new:  # a retained command would repeat at each start
            self._commands[topic](bytes(message.payload))
        elif topic in self._obsolete and message.payload:
            self._publish({topic: ""})
        elif topic == self._instance and message.payload != self._token.encode():
            self._has_twin = topic not in self._unconfirmed  # else it is our predecessor's
            if self._has_twin:
                self._warnings.warn(
                    f"has another sensor at {'/'.join(topic.split('/')[:2])}, and the two "
                    "keep disconnecting each other. Stop one, or give it another --name"
                )
        elif is_new:
            self._unconfirmed = self._unconfirmed - {topic}
            if not self._unconfirmed:
                self._confirmed.set()

    def _check_confirmed(self) -> None:
        if (topics := self._unconfirmed) and self._client.is_connected():
            self._warnings.warn(
                f"does not pass on what is published to {min(topics)}. Its ACL must let this user "
                "read and write psan/# and homeassistant/#",
                "denied",
            )

    def _failed(self, error: BaseException | None) -> None:
        if isinstance(error, ssl.SSLCertVerificationError):
            cause = error.verify_message.rstrip(".")
            self._refused(f"has a certificate that can't be trusted ({cause}); see --mqtt-ca-file")
        elif isinstance(error, ssl.SSLError | ConnectionResetError):
            self._warnings.warn("can't be reached with TLS; is this port for mqtt://?", "away")
        elif not self._was_refused:
            self._warnings.warn("can't be reached. Events are dropped until it is back", "away")
        self._answered.set()

    def _refused(self, cause: str) -> None:
        self._was_refused = True
        if self._answered.is_set() and not self._refusal:
            self._warnings.warn(f"{cause}. Events are dropped")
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
