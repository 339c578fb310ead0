"""Against a real Mosquitto on loopback."""

import json
import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from psan_flwr import Event, PSANError
from psan_flwr.live.mqtt import PASSWORD_VARIABLE, Publisher
from psan_flwr.runs.local_flower import free_port, stop_tree, wait_for_port
from tests.support.captures import as_dat, planted_stream
from tests.support.compose import wait_until


class Broker:
    """Mosquitto with one user, and a client that keeps all messages by topic."""

    def __init__(self):
        self.port, self.messages = free_port(), {}
        self.url = f"mqtt://home@127.0.0.1:{self.port}"
        subprocess.run(["mosquitto_passwd", "-b", "-c", "users", "home", "sésame"], check=True)
        settings = f"listener {self.port} 127.0.0.1\npassword_file users\nuser root\n"
        Path("mosquitto.conf").write_text(settings)

    def start(self):
        program = shutil.which("mosquitto", path=os.environ["PATH"] + ":/usr/sbin")
        self.process = subprocess.Popen([program, "-c", "mosquitto.conf"])
        assert wait_for_port(self.port, self.process)
        self.client, subscribed = Client(CallbackAPIVersion.VERSION2), []
        self.client.username_pw_set("home", "sésame")
        self.client.on_connect = lambda client, *_: client.subscribe("#", 1)
        self.client.on_subscribe = lambda *_: subscribed.append(True)
        self.client.on_message = lambda _, __, m: self.under(m.topic).append(m.payload.decode())
        self.client.connect("127.0.0.1", self.port)
        self.client.loop_start()
        wait_until(lambda: subscribed, 30)

    def under(self, topic):
        return self.messages.setdefault(topic, [])

    def stop(self):
        self.client.disconnect()
        self.client.loop_stop()
        stop_tree(self.process, grace=0)


@pytest.fixture
def broker():
    broker = Broker()
    broker.start()
    yield broker
    broker.stop()


def test_events_reach_home_assistant_as_its_discovery_announces(broker, toy_run, psan, monkeypatch):
    Path("stream.dat").write_bytes(as_dat(planted_stream(["push", "wave"])))
    command = ["listen", toy_run / "models/rx4.safetensors", "stream.dat", "--mqtt", broker.url]
    monkeypatch.setenv(PASSWORD_VARIABLE, "wrong")
    status, printed = psan(*command)
    assert (status, "Not authorized" in printed) == (1, True)

    Path("password").write_text("sésame\r\n", "utf-8-sig")
    assert psan(*command, "--mqtt-password-file", "password")[0] == 0
    wait_until(lambda: broker.under("psan/rx4/availability") == ["online", "offline"], 30)
    config = json.loads(broker.under("homeassistant/event/psan/rx4/config")[0])
    assert config["event_types"] == ["pull", "push", "wave", "unknown"]
    assert config["availability_topic"] == "psan/rx4/availability"
    events = list(map(json.loads, broker.under(config["state_topic"])))
    assert [event["event_type"] for event in events] == ["push", "wave"]


def test_it_reconnects_and_sends_no_stale_event(broker, caplog):
    with closing(Publisher(broker.url, "a", ["push"], "sésame")) as publisher:
        broker.stop()
        wait_until(lambda: "can't be reached" in caplog.text, 30)
        publisher.publish(Event(0, 1, "push", 0.9))
        broker.messages.clear()
        broker.start()
        wait_until(lambda: broker.under("psan/a/availability") == ["online"], 60)
        publisher.publish(Event(5, 6, None, 0.4))
        wait_until(lambda: broker.under("psan/a/event"), 30)
    assert [json.loads(m)["event_type"] for m in broker.under("psan/a/event")] == ["unknown"]
    assert len(caplog.messages) == 1


def test_any_name_gives_a_plain_topic_and_a_password_stays_out_of_the_url(broker):
    with closing(Publisher(broker.url, "küche/#", ["push"], "sésame")):
        wait_until(lambda: len(broker.messages) == 2, 30)
    assert all("/k_che__-" in topic for topic in broker.messages)
    with pytest.raises(PSANError, match=PASSWORD_VARIABLE):
        Publisher(broker.url.replace("@", ":secret@"), "a", [], None)
