"""What makes a sensor fit to live with: strangers, waking, activities, sockets and rooms."""

import json
import socket
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from psan_flwr import PSANError, load_model
from psan_flwr.csi.packets import Block
from psan_flwr.live import home_assistant
from psan_flwr.live.events import Event, Gate
from psan_flwr.live.motion import MotionDetector
from psan_flwr.live.movement_level import Levels
from psan_flwr.live.mqtt import PASSWORD_VARIABLE
from psan_flwr.live.segmenter import Segmenter
from psan_flwr.log import WarnOnce
from psan_flwr.runs.local_flower import free_port
from tests.support import logs
from tests.support.captures import (
    as_dat,
    changed,
    planted,
    planted_stream,
    write_manifest,
    write_receiver,
)
from tests.support.compose import wait_until
from tests.support.streams import heard, labels, later

STRANGER = planted([0] * 20 + [45, -2, -45, 2, 45, -2, -45] * 2 + [0] * 20, seconds=5.4)


def lines(printed):
    return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


@pytest.mark.parametrize("receiver", ["rx0", "rx4"])
def test_a_runs_models_leave_a_stranger_alone_unless_they_are_tolerant(receiver, toy_run):
    model = load_model(toy_run / f"models/{receiver}.safetensors")
    assert labels(heard(model, as_dat(planted_stream(["push", "wave"])))) == ["push", "wave"]
    assert [event.reason for event in heard(model, as_dat(STRANGER))] == ["unfamiliar"]
    assert heard(model, as_dat(STRANGER), tolerance=100)[0].label


def test_a_model_that_cannot_tell_a_stranger_says_so(model, caplog):
    heard(model, as_dat(STRANGER))
    assert "labels every movement" not in caplog.text
    assert heard(replace(model, detector=None), as_dat(STRANGER))[0].label
    assert caplog.text.count("labels every movement") == 1


def test_score_shows_the_trade(one_antenna_model, psan, tmp_path):
    rows = write_receiver(tmp_path, "hall", 2, antennas=1)
    for seed, (path, _, label) in enumerate(rows):
        if label == "pull":  # which the model was not taught
            Path(path).write_bytes(as_dat(planted([45, 2] * 4, seed, antennas=1)))
    (score,) = lines(psan("score", one_antenna_model, write_manifest(tmp_path, rows), "--json")[1])
    right, false = ([row[key] for row in score["trade"]] for key in ("right", "false"))
    assert (right, false) == (sorted(right), sorted(false))
    assert right[2] > 0.8 > 0.2 > false[2]


def test_only_the_next_movement_soon_after_the_waking_gesture_gets_a_label(model):
    gate = Gate(0, 0, "Wave", [model])
    script = [(0, "push"), (2, "wave"), (4, "push"), (6, "pull"), (8, "wave"), (20, "push")]
    script += [(22, "wave"), (24, None), (26, "push")]
    told = [gate(Event(start, start + 1, label, 1.0)).label for start, label in script]
    assert told == [None, None, "push", *[None] * 6]
    with pytest.raises(PSANError, match="pull, push, wave"):
        Gate(0, 0, "clap", [model])


def test_a_movement_under_way_at_the_start_is_interrupted(model):
    stream = as_dat(planted([12] * 7 + [-12] * 7 + [0] * 20, seconds=3.4))
    assert [event.reason for event in heard(model, stream)] == ["interrupted"]


def test_activities_and_motion_come_with_the_events(model_file, psan):
    Path("log").write_bytes(as_dat(planted_stream(["wave", "push"], pause=4)))
    told = lines(
        psan("listen", model_file, "log", "--activities", "--motion", "--hold", 0, "--json")[1]
    )
    changes = [(each["time"], each["activity"]) for each in told if "activity" in each]
    for moment, expected in ((2, None), (4.7, "wave"), (7.5, None), (10.1, "push"), (14, None)):
        assert [None, *(name for began, name in changes if began < moment)][-1] == expected
    assert [each["moving"] for each in told if "moving" in each] == [True, False] * 2
    assert [each["label"] for each in told if "label" in each] == ["wave", "push"]


def motion_in(capture, sensitivity=1.0):
    return list(MotionDetector(1, sensitivity).hear([Block.of(capture)]))


@pytest.mark.parametrize("run", [2, 10, 40])
def test_a_router_that_switches_antennas_is_no_motion(run):
    def switching(capture):
        states = np.cumsum(np.random.default_rng(run).random(len(capture.times)) < 1 / run) % 2
        other = 1 + 0.3 * np.cos(np.arange(30) / 4)
        return changed(capture, capture.csi * np.where(states[:, None], other, 1)[..., None, None])

    assert not motion_in(switching(planted([0], seconds=20, antennas=1)))
    assert motion_in(moving := switching(planted_stream(["wave"], antennas=1)))
    assert not motion_in(moving, sensitivity=1e-6)


def test_users_of_one_meter_get_what_their_own_would_give():
    whole = Block.of(planted_stream(["wave", "push"]))
    blocks = [whole.part(slice(first, first + 7)) for first in range(0, len(whole.times), 7)]
    del blocks[len(blocks) // 3 : 2 * len(blocks) // 3]  # a break
    own, shared = Levels(), Levels()
    expected = [(own.is_break(block), own.add(block)) for block in blocks]
    assert sum(is_break for is_break, _ in expected) == 1
    for block, answer in zip(blocks, expected, strict=True):
        assert [(shared.is_break(block), shared.add(block)) for _ in range(3)] == [answer] * 3


def test_quick_movement_is_found_on_a_sparse_link():
    shifts = np.r_[np.zeros(160), np.random.default_rng(0).uniform(-60, 60, 80), np.zeros(160)]
    segmenter = Segmenter(8, WarnOnce())
    (cut,) = segmenter.add(Block.of(planted(shifts, rate=20, seconds=20))) + segmenter.flush()
    assert (cut.start, cut.end) == pytest.approx((8, 12), abs=0.6)


@pytest.mark.parametrize("scheme", ["tcp", "udp"])
def test_a_boards_rows_come_over_the_network(scheme, one_antenna_model):
    bins, address = logs.bins_of(planted_stream(["wave"] * 2)), ("127.0.0.1", free_port())
    rows = [logs.esp32_row(each, 10_000 * n, 25) for n, each in enumerate(bins)]

    def send():
        wait_until(
            lambda: address in [each.laddr for each in psutil.Process().net_connections()], 60
        )
        for part in (rows[:150], rows[150:]):  # a board that loses its connection comes back
            kind = socket.SOCK_STREAM if scheme == "tcp" else socket.SOCK_DGRAM
            with suppress(ConnectionError), socket.socket(type=kind) as line:
                line.connect(address)
                for row in part:
                    line.sendall(row)
                    time.sleep(0.001)

    events = load_model(one_antenna_model).listen(
        "{}://{}:{}".format(scheme, *address), tolerance=9
    )
    later(send)
    assert next(events).label == "wave"
    events.close()


def test_boards_fuse_only_under_room(toy_run, psan, broker, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "sésame")
    Path("log").write_bytes(as_dat(planted_stream(["wave"])))
    first, second = ([toy_run / f"models/{name}.safetensors", "log"] for name in ("rx0", "rx4"))
    apart = lines(psan("listen", *first, *second, "--json")[1])
    assert sorted(each["receivers"] for each in apart) == [["rx0"], ["rx4"]]
    (fused,) = lines(psan("listen", *first, *second, "--json", "--room", "home")[1])
    assert fused["receivers"] == ["rx0", "rx4"]
    for pair in (first, second):  # as on two machines: a shared name would be a shared client id
        psan("listen", *pair, "--room", "home", "--mqtt", broker.url)
    wait_until(lambda: broker.under("psan/rx0/event") and broker.under("psan/rx4/event"), 30)


def test_a_class_called_unknown_differs_from_no_gesture(model, psan, broker, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "sésame")
    replace(model, classes=("pull", "push", "unknown"), inherited=()).save("model")
    Path("log").write_bytes(as_dat(planted_stream(["wave", "wave"])))
    psan("listen", "model", "log", "--cooldown", 9, "--mqtt", broker.url)
    wait_until(lambda: len(broker.under("psan/rx4/event")) == 2, 30)
    types = [json.loads(each)["event_type"] for each in broker.under("psan/rx4/event")]
    assert types == ["unknown", "unknown_"]
    assert "unknown_" in next(iter(home_assistant.gesture_states("a", ["unknown"], True).values()))
