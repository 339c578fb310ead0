"""Against a real Mosquitto on loopback."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from psan_flwr import Event, PSANError
from psan_flwr.deploy.keys import make_server_keys
from psan_flwr.live import mqtt
from psan_flwr.live.home_assistant import GestureSensor
from psan_flwr.live.mqtt import PASSWORD_VARIABLE
from psan_flwr.runs.local_flower import free_port
from tests.support.broker import Broker
from tests.support.captures import as_dat, planted_stream
from tests.support.compose import wait_until


def sensor(url, name="a", ca_file=None):
    return GestureSensor(mqtt.Broker(url, "sésame", ca_file), name, ["push"], is_available=True)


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
    publisher = sensor(broker.url)
    with closing(publisher.connection):
        broker.close()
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
    with closing(sensor(broker.url, "küche/#").connection):
        wait_until(lambda: len(broker.messages) == 3, 30)
    assert all("/k_che__-" in topic for topic in broker.messages)
    with pytest.raises(PSANError, match=PASSWORD_VARIABLE):
        sensor(broker.url.replace("@", ":secret@"))


def test_a_dead_connection_ends_when_its_successor_comes_and_events_go_once(broker):
    dead = sensor(broker.url)
    dead.connection._client.loop_stop()  # its socket stays open, as after a power cut
    with closing((alive := sensor(broker.url)).connection):
        dead.connection._client.socket().close()
        qualities = []
        broker.client.message_callback_add("psan/a/event", lambda _, __, m: qualities.append(m.qos))
        alive.publish(Event(0, 1, "push", 0.9))
        wait_until(lambda: qualities, 30)
        assert (broker.under("psan/a/availability")[-1], qualities) == ("online", [0])


def test_a_private_authority_is_named_and_can_be_trusted(tmp_path):
    make_server_keys(tmp_path / "authority.key", tmp_path / "keys", ["127.0.0.1"])
    port, keys = free_port(), {path.name for path in Path("keys").iterdir()}
    assert {"server.crt", "server.key"} <= keys
    broker = Broker(
        f"listener {port} 127.0.0.1\ncertfile keys/server.crt\nkeyfile keys/server.key\n"
    )
    broker.start()
    with closing(broker):
        with pytest.raises(PSANError, match=r"certificate that can't be trusted.*--mqtt-ca-file"):
            sensor(f"mqtts://home@127.0.0.1:{port}")
        with closing(
            sensor(f"mqtts://home@127.0.0.1:{port}", ca_file=Path("keys/ca.crt")).connection
        ):
            wait_until(lambda: broker.under("psan/a/availability") == ["online"], 30)


def test_a_sensor_whose_board_is_missing_waits_and_is_offline(broker, model_file):
    command = [
        Path(sys.executable).with_name("psan"),
        "listen",
        model_file,
        "ttyUSB7",
        "--mqtt",
        broker.url,
    ]
    with subprocess.Popen(
        command, env={PASSWORD_VARIABLE: "sésame"}, stderr=subprocess.PIPE
    ) as process:
        assert b"Waiting for it" in process.stderr.readline()
        wait_until(lambda: broker.under("psan/rx4/availability"), 30)
        process.terminate()
    assert (process.returncode, set(broker.under("psan/rx4/availability"))) == (0, {"offline"})


def test_two_sensors_with_one_name_are_told_so(broker, caplog):
    with closing(sensor(broker.url).connection), closing(sensor(broker.url).connection):
        wait_until(lambda: "another sensor at psan/a" in caplog.text, 30)
    assert "can't be reached" not in caplog.text


def test_a_broker_that_denies_publishing_is_named(caplog):
    Path("acl").write_text("user home\ntopic readwrite psan/#\n")
    with closing(Broker("acl_file acl\n")) as broker:
        broker.start()
        sensor(broker.url).connection.close()
    assert "does not pass on what is published to homeassistant/" in caplog.text


def test_an_entity_that_a_restart_no_longer_has_is_removed(broker, model_file, psan, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "sésame")
    Path("log").write_bytes(as_dat(planted_stream(["wave"])))
    for flags in (["--activities"], []):
        assert psan("listen", model_file, "log", "--mqtt", broker.url, *flags)[0] == 0
    configs = broker.under("homeassistant/sensor/psan/rx4_activity/config")
    wait_until(lambda: len(configs) == 2, 30)
    assert ("Activity" in configs[0], configs[1]) == (True, "")
