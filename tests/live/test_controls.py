"""The controls of `psan listen`, through a real Mosquitto."""

import json
import stat
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from psan_flwr import load_model
from psan_flwr.data.manifest_file import read_sheet
from psan_flwr.data.recorder import Recorder
from tests.live.test_guide import started
from tests.support import logs
from tests.support.captures import planted
from tests.support.compose import wait_until
from tests.support.sensors import Radio, taught_at_hall


@contextmanager
def sensor(broker, *flags):
    def shows(key, text):
        wait_until(lambda: text in "".join(broker.under(f"psan/hall/{key}")[-1:]), 60)

    def send(key, text):
        broker.client.publish(f"psan/hall/{key}/set", text).wait_for_publish(30)

    def hears(*names):
        count = len(events := broker.under("psan/hall/event"))
        radio.perform(*names)
        wait_until(lambda: len(events) >= count + len(names), 60)
        return [json.loads(each)["label"] for each in events[count:]]

    broker.under("psan/hall/pause").clear()
    command = ["listen", "hall.safetensors", "/dev/ttyUSB0", "--mqtt", broker.url, *flags]
    with started(command, broker) as (process, port):
        radio = Radio(port)
        shows("pause", "O")
        yield SimpleNamespace(shows=shows, send=send, hears=hears, radio=radio)
        assert "libtorch" not in Path(f"/proc/{process.pid}/maps").read_text()


def test_feedback_acts_at_once_survives_a_restart_and_reaches_the_next_teaching(broker, psan):
    taught_at_hall()
    with sensor(broker) as hall:
        assert hall.hears("push", "other") == ["push", None]
        hall.send("wrong", "PRESS")
        hall.shows("feedback", "Rejecting movements like the push")
        assert hall.hears("push", "wave") == [None, "wave"]
        hall.send("wrong", "PRESS")
        hall.send("undo", "PRESS")
        hall.shows("feedback", "Undid rejecting the wave")
    broker.client.publish("psan/hall/wrong/set", "PRESS", retain=True)
    with sensor(broker) as hall:
        assert hall.hears("wave", "push", "wave") == ["wave", None, "wave"]
    assert psan("teach", "hall.safetensors", "lesson", "--out", "new")[0] == 0
    assert [each.label for each in load_model("new").demonstrations].count("other") == 1


def test_settings_survive_a_restart_and_bad_commands_do_nothing(broker):
    taught_at_hall()
    broker.client.publish("psan/hall/pause/set", "ON", retain=True)
    with sensor(broker, "--record", "day") as hall:
        for text in ("nan", "-1", "1e9", "", b"\xff", "{}"):
            for key in ("pause", "tolerance", "sensitivity", "wrong", "undo", "examples"):
                hall.send(key, text)
        assert hall.hears("push") == ["push"]
        hall.send("sensitivity", "2.5")
        hall.send("tolerance", "1.2")
        hall.send("pause", "ON")
        hall.shows("recording_stopped", "ON")
        assert broker.under("psan/hall/tolerance") == ["1.0", "1.2"]
    with sensor(broker, "--record", "day", "--sensitivity", "3") as hall:
        hall.shows("pause", "ON")
        hall.shows("tolerance", "1.2")
        hall.shows("sensitivity", "3.0")  # a flag that was changed wins
        broker.under("psan/hall/motion").clear()
        hall.radio.perform("wave", "", "", "")
        assert "ON" not in broker.under("psan/hall/motion")
        hall.send("pause", "OFF")
        hall.shows("pause", "OFF")
        assert hall.hears("push") == ["push"]
    assert [row["event"] for row in read_sheet(Path("day/manifest.csv")).rows] == ["push"] * 2


def test_examples_get_their_label_and_trigger_nothing(broker):
    taught_at_hall()
    with sensor(broker, "--record", "day", "--max-size", "0.001") as hall:
        hall.send("examples", "wave")
        hall.shows("examples", "wave")
        assert hall.hears(*["wave"] * 6) == [None] * 5 + ["wave"]
        hall.shows("examples", "off")
        hall.shows("recording_stopped", "ON")
        hall.shows("last_gesture", "wave")
    assert [row["label"] for row in read_sheet(Path("day/manifest.csv")).rows] == ["wave"] * 5


def test_recordings_are_private_and_only_old_unlabelled_ones_are_deleted(psan):
    recorder, now = Recorder(folder := Path("day"), "hall", "", 99), time.time()
    old, relabelled, labelled, recent = (
        recorder.add(planted(), now - days * 86_400, label)
        for days, label in [(9, ""), (9, ""), (9, "push"), (1, "")]
    )
    others = Recorder(folder, "door", "", 99).add(planted(), now - 9 * 86_400)
    assert not any(stat.S_IMODE(p.stat().st_mode) & 0o077 for p in [folder, *folder.rglob("*")])
    psan("label", folder, relabelled, "wave")
    newest = Recorder(folder, "hall", "", 99, keep_days=7).add(planted(), now)
    kept = {relabelled, labelled, recent, others, newest}
    assert {row.path for row in read_sheet(folder / "manifest.csv").rows} == kept
    assert {str(path.relative_to(folder)) for path in folder.rglob("*.npz")} == kept
    assert old not in kept
    assert stat.S_IMODE((folder / "manifest.csv").stat().st_mode) == 0o600


@pytest.mark.parametrize("pace", [(7, 17), (18, 24)], ids=["walking", "running"])
def test_walking_or_running_is_no_gestures_activity(pace, psan):
    taught_at_hall()
    walk = planted([0] * 20 + list(pace) * 40 + [0] * 20, seconds=12)
    Path("log").write_bytes(logs.esp32(logs.bins_of(walk), 25))
    printed = psan("listen", "hall.safetensors", "log", "--activities")[1]
    assert ("too long" in printed, "since" in printed) == (True, False)
