"""The maker's guide, command by command, with a pseudo-terminal for the board."""

import io
import json
import os
import pty
import subprocess
import sys
import time
import tty
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from psan_flwr import load_model, teach
from psan_flwr.data.manifest_file import read_sheet
from psan_flwr.live.mqtt import PASSWORD_VARIABLE
from tests.support import logs
from tests.support.captures import planted
from tests.support.compose import wait_until
from tests.support.guides import blocks, commands
from tests.support.sensors import SHIFTS
from tests.support.streams import heard as events_in
from tests.support.streams import labels, later


def rows(names, seed, seen_as=SHIFTS):
    still = [0] * 18
    shifts = [*still, *(s for name in names for s in [*np.repeat(seen_as[name], 7), *still])]
    bins = logs.bins_of(planted(shifts, seed, seconds=0.1 * len(shifts)))
    return b"".join(logs.esp32_row(b, 10_000 * i, 25, channel=6) for i, b in enumerate(bins))


@contextmanager
def board(command, broker, data):
    """Start a command on a new port, and send it `data` once it has opened that."""
    with started(command, broker) as (process, radio):
        later(send, radio, data)
        yield process


@contextmanager
def started(command, broker):
    """Start a command on a new port. Yield it, and the radio's end once it has opened the port."""
    radio, port = pty.openpty()
    tty.setraw(port)
    names = dict.fromkeys(("/dev/ttyUSB0", "/dev/ttyUSB1"), os.ttyname(port))
    names["mqtt://USER@BROKER"] = broker and broker.url
    words = [Path(sys.executable).with_name("psan"), *(names.get(word, word) for word in command)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    env = {**os.environ, PASSWORD_VARIABLE: "sésame"}
    with (
        open("stderr", "w") as log,
        subprocess.Popen(words, env=env, stderr=log, **pipes) as process,
    ):
        try:
            held = Path(f"/proc/{process.pid}/fd")
            wait_until(
                lambda: any(os.path.realpath(fd) == os.ttyname(port) for fd in held.iterdir()), 60
            )
            time.sleep(0.5)  # opening a port drops what has come before
            yield process, radio
        finally:
            process.terminate()
    os.close(port)
    os.close(radio)


def send(radio, data):
    with suppress(OSError), open(radio, "wb", closefd=False) as line:  # the command may end first
        line.write(data)


def test_the_guides_commands_lead_from_a_board_to_events(broker, psan):
    check, motion, first, second, *offline, listen, correct = commands("docs/esp32.md")[:-3]
    with board(check, broker, rows(["", "wave", "", "wave"], 0)) as process:
        assert "Verdict: the link is good" in process.communicate(timeout=60)[0]

    with board(motion, broker, rows(["wave", "", ""], 1)):
        wait_until(lambda: broker.under("psan/hall/motion") == ["OFF", "ON", "OFF"], 60)
    assert json.loads(broker.under("psan/hall/motion/diagnostics")[-1])["rate"] == pytest.approx(
        100, abs=2
    )
    assert broker.under("psan/hall/motion/availability")[:2] == ["offline", "online"]

    performed = ["push", "wave", "other"] * 8
    with_a_slip = [*performed[:5], "wave", *performed[6:]]
    for seed, (command, names) in enumerate([(first, with_a_slip), (second, performed)]):
        with board(command, broker, rows(names, seed)) as process:
            assert "Added 24 captures" in process.communicate(timeout=120)[0]

    outcomes = [psan(*command) for command in offline]
    assert [status for status, _ in outcomes] == [0] * 4
    assert "in a session that it was not taught" in outcomes[0][1]
    assert "hall/other-0002.npz is labelled other, and looks like wave" in outcomes[0][1]
    assert Path("captures.png").exists()
    assert read_sheet(Path("recordings/manifest.csv")).rows[5]["label"] == "wave"

    assert "listen --tolerance" in outcomes[0][1]

    def events(count):
        wait_until(lambda: len(broker.under("psan/hall/event")) >= count, 60)
        return list(map(json.loads, broker.under("psan/hall/event")))

    broker.under("psan/hall/motion").clear()
    with board(listen, broker, rows(["push", "wave", "push", "other"], 5)) as process:
        heard = events(4)
        assert [event["event_type"] for event in heard] == ["unknown", "unknown", "push", "unknown"]
        assert [event.get("reason") for event in heard] == ["asleep", "wake", None, "other"]
        assert abs(datetime.fromisoformat(heard[0]["time"]).timestamp() - time.time()) < 120
        assert "ON" in broker.under("psan/hall/motion")
        states = [json.loads(each)["activity"] for each in broker.under("psan/hall/activity")]
        assert {None, "wave", "push"} == set(states)
        maps = Path(f"/proc/{process.pid}/maps").read_text()
        assert "numpy" in maps
        assert "libtorch" not in maps

        assert f"{heard[2]['captures'][0]}: no label -> other" in psan(*correct)[1]
        assert len(list(Path().glob("hall.before-*"))) == 1
        wait_until(lambda: "Loaded the new model" in Path("stderr").read_text(), 60)

    unit = " ".join(blocks("docs/esp32.md", "ini")[0].split())
    assert " ".join(listen[3:]) in unit
    assert "Wants=network-online.target" in unit
    setting_up = blocks("docs/esp32.md", "bash")[0].splitlines()[0]
    subprocess.run(["bash", "-c", setting_up], input=b"a $b\\\n", check=True)
    assert Path("mqtt-password").read_text() == "a $b\\\n"
    assert Path("mqtt-password").stat().st_mode & 0o077 == 0


def test_the_guide_adds_a_board_from_a_day_in_which_half_the_movements_are_no_gesture(psan):
    *recording, teaching = commands("docs/esp32.md")[-3:]
    at_hall = SHIFTS | {"sit": (3, 3), "walk": (7, 17), "stretch": (5, 8)}
    # From the door, a push looks much like a wave does from the hall.
    at_door = {"push": (21, 5), "wave": (11, 11), "sit": (4, 2), "walk": (16, 7), "stretch": (2, 9)}
    rng, everyday = np.random.default_rng(0), ["sit", "walk", "stretch"]

    Path("lesson.csv").write_bytes(rows(["push", "wave", "sit"] * 6, 0, at_hall))
    flags = "--receiver", "hall", "--labels", "push,wave,other", "--repetitions", 6
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdin", io.StringIO())
        assert psan("record", "lesson.csv", "lesson", *flags)[0] == 0
    teach(None, "lesson").save("hall.safetensors")

    day = rng.permutation(["push", "wave"] * 9 + everyday * 6)
    streams = [rows(day, seed, view) for seed, view in enumerate([at_hall, at_door], 1)]
    with ExitStack() as stack:
        radios = [stack.enter_context(started(command, None))[1] for command in recording]
        for radio, data in zip(radios, streams, strict=True):
            later(send, radio, data)
        manifest = Path(teaching[2], "manifest.csv")
        wait_until(lambda: manifest.exists() and len(read_sheet(manifest).rows) >= 72, 120)
    status, printed = psan(*teaching)
    assert status == 0, printed

    names = ["push", "wave"] * 5 + everyday * 3 + ["sit"]
    expected = [name if name in ("push", "wave") else None for name in names]
    right = {
        name: np.equal(labels(events_in(load_model(name), rows(names, 9, at_door))), expected)
        for name in ("hall.safetensors", "door.safetensors")
    }
    assert right["hall.safetensors"][:10].mean() < 0.3
    assert min(right["door.safetensors"][:10].mean(), right["door.safetensors"][10:].mean()) >= 0.9
