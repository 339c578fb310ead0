"""One event for a movement that several receivers heard."""

import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from psan_flwr.live import room
from psan_flwr.live.events import Event
from psan_flwr.live.listener import Verdict
from tests.support.captures import RECORD, as_dat, planted_stream

NAMES = ["push", "wave", "pull"]


def test_a_room_gives_one_event_and_outvotes_its_first_receiver(model, psan):
    arguments = []
    for seed, names in enumerate([["wave", "push"], NAMES, NAMES]):
        Path(f"{seed}.dat").write_bytes(as_dat(planted_stream(names, seed=seed)))
        replace(model, receiver=f"rx{seed}").save(f"{seed}.model")
        arguments += [f"{seed}.model", f"{seed}.dat"]
    status, printed = psan("listen", *arguments, "--room", "home", "--json", "--plot", "cuts.pdf")
    events = list(map(json.loads, printed.splitlines()))
    assert (status, [event["label"] for event in events]) == (0, NAMES)
    assert [len(event["receivers"]) for event in events] == [3, 3, 2]
    assert Path("cuts.pdf").read_bytes().startswith(b"%PDF")


def test_files_whose_loggers_began_apart_share_one_clock(model_file):
    early = as_dat(planted_stream(NAMES, pause=7))
    late = as_dat(planted_stream(NAMES, pause=7, seed=1))[600 * RECORD :]
    for name, data in (("early", early), ("late", late)):
        Path(name).write_bytes(data)
    command = [
        Path(sys.executable).with_name("psan"),
        "listen",
        "--follow",
        "--json",
        "--room=home",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, model_file, "late", model_file, "early"], **pipes) as process:
        assert b"no packets are coming" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        events = list(map(json.loads, process.stdout))
    assert [event["label"] for event in events] == NAMES
    assert [event["start"] for event in events] == pytest.approx([7, 15.4, 23.8], abs=0.4)


@pytest.mark.parametrize(("second", "expected"), [(0.55, 0.55), (0.99, 0.77)])
def test_what_receivers_give_to_other_stays_with_no_gesture(second, expected):
    answers = {"push": 0.55, "wave": 0.01}, {"push": second, "wave": 0.005}
    group = [
        room.Heard(n, str(n), Verdict(None, Event(0, 1, "push", a["push"]), a), 5, 6)
        for n, a in enumerate(answers)
    ]
    assert np.isclose(room._merged(group, 0).probability, expected, atol=0.02)
