import json
import subprocess
from pathlib import Path

import pytest

from psan_flwr.live.mqtt import PASSWORD_VARIABLE
from tests.support.captures import as_dat, planted_stream
from tests.support.compose import wait_until
from tests.support.places import ROOT


@pytest.mark.home_assistant
def test_home_assistants_schemas_accept_every_payload(broker, model_file, psan, monkeypatch):
    Path("log").write_bytes(as_dat(planted_stream(["push", "wave"])))
    monkeypatch.setenv(PASSWORD_VARIABLE, "sésame")
    flags = "--mqtt", broker.url, "--name", "Küche 1"
    assert psan("listen", model_file, "log", "--cooldown", 9, "--activities", *flags)[0] == 0
    wait_until(lambda: sum(each[-1] == "offline" for each in broker.messages.values()) == 2, 30)
    command = [ROOT / ".venv/home-assistant/bin/python", Path(__file__).with_name("schemas.py")]
    done = subprocess.run(
        command, input=json.dumps(broker.messages), capture_output=True, text=True
    )
    assert sorted(done.stdout.split()) == ["binary_sensor", "event", *["sensor"] * 3], done.stderr
