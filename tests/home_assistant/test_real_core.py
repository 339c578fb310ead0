"""Steps 6 and 7 of the maker's guide, against a real Home Assistant core and Mosquitto."""

import json
import re
import subprocess
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from psan_flwr.data.manifest_file import read_sheet
from psan_flwr.runs.local_flower import free_port
from tests.live.test_guide import started
from tests.support.compose import wait_until
from tests.support.guides import blocks, commands
from tests.support.places import ROOT
from tests.support.sensors import Radio, taught_at_hall

pytestmark = pytest.mark.home_assistant
GUIDE = "docs/esp32.md"


@contextmanager
def home_assistant(broker):
    """Yield a function that calls a service, if any, and returns all states."""
    Path("config").mkdir()
    Path("config/configuration.yaml").write_text("{}")
    login = {"broker": "127.0.0.1", "port": broker.port, "username": "home", "password": "sésame"}
    login["other_settings"] = {"set_client_cert": False, "set_ca_cert": "off"}
    config = {
        "http": {"server_host": ["127.0.0.1"], "server_port": free_port()},
        "automation": [yaml.safe_load(blocks(GUIDE, "yaml")[0])],
        "broker": login,
    }
    command = [ROOT / ".venv/home-assistant/bin/python", "-P", Path(__file__).with_name("core.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with (
        open("home-assistant.log", "w") as log,
        subprocess.Popen(command, cwd="config", stderr=log, **pipes) as process,
    ):

        def call(entity=None, service=None, **data):
            request = entity and [entity.split(".")[0], service, {"entity_id": entity, **data}]
            print(json.dumps(request), file=process.stdin)
            line = process.stdout.readline()
            assert line, Path(log.name).read_text()
            return json.loads(line)

        print(json.dumps(config), file=process.stdin)
        try:
            yield call
        finally:
            process.kill()


def test_home_assistant_discovers_the_sensor_fires_the_automation_and_uses_each_control(broker):
    def shows(entity, state):
        wait_until(lambda: re.fullmatch(state, call().get(entity, "")), 60)

    def reasons(*names, speed=1.0):
        count = len(broker.under("psan/hall/event"))
        radio.perform(*names, speed=speed)
        wait_until(lambda: len(broker.under("psan/hall/event")) == count + len(names), 60)
        return [json.loads(each).get("reason") for each in broker.under("psan/hall/event")[count:]]

    taught_at_hall()
    light = {"name": "Hall", "command_topic": "light/set", "optimistic": True}
    broker.client.publish("homeassistant/light/hall/config", json.dumps(light), retain=True)
    listen = next(command for command in commands(GUIDE) if "--wake" in command)
    with home_assistant(broker) as call:
        with started(listen, broker) as (_, port):
            (radio := Radio(port)).perform("")
            shows("switch.hall_pause", "off")
            named = re.findall(r"`(\w+\.hall_\w+)`", (ROOT / GUIDE).read_text())
            wait_until(lambda: set(named) <= call().keys(), 60)
            assert len(named) == 14

            assert reasons("wave") == ["wake"]
            shows("binary_sensor.hall_awake", "on")
            assert reasons("push") == [None]
            shows("light.hall", "on")
            shows("binary_sensor.hall_awake", "off")
            shows("sensor.hall_last_gesture", "push")
            assert datetime.fromisoformat(call()["sensor.hall_last_gesture_time"]).tzinfo

            call("button.hall_that_was_wrong", "press")
            shows("sensor.hall_feedback", "Rejecting.*push.*")
            assert reasons("wave", "push") == ["wake", "unfamiliar"]
            call("button.hall_undo", "press")
            shows("sensor.hall_feedback", "Undid.*")
            assert reasons("wave", "push") == ["wake", None]
            shows("light.hall", "off")

            call("select.hall_record_examples", "select_option", option="wave")
            shows("select.hall_record_examples", "wave")
            assert reasons(*["wave"] * 5) == ["example"] * 5
            shows("select.hall_record_examples", "off")

            assert reasons("wave", speed=0.82) == ["wake"]
            call("number.hall_motion_sensitivity", "set_value", value=2)
            call("number.hall_gesture_tolerance", "set_value", value=0.5)
            shows("number.hall_gesture_tolerance", "0.5")
            assert reasons("wave", speed=0.82) == ["unfamiliar"]
            shows("binary_sensor.hall_recording_stopped", "off")
            call("switch.hall_pause", "turn_on")
            shows("binary_sensor.hall_recording_stopped", "on")

        shows("switch.hall_pause", "unavailable")
        with started([word for word in listen if word != "--activities"], broker) as (_, port):
            Radio(port).perform("")
            shows("switch.hall_pause", "on")
            shows("number.hall_motion_sensitivity", "2(.0)?")
            shows("sensor.hall_last_gesture", "push")
            wait_until(lambda: "sensor.hall_activity" not in call(), 60)

    labels = [row["label"] for row in read_sheet(Path("recordings/manifest.csv")).rows]
    assert labels == [""] * 6 + ["wave"] * 5 + [""] * 2
    log = Path("home-assistant.log").read_text()
    assert not re.findall(r"^(?:WARNING|ERROR):homeassistant.components.(?:mqtt|auto).*", log, re.M)
