"""From a planted stream's bytes to its events."""

import os
import pty
import signal
import socket
import subprocess
import sys
import time
import tty
from contextlib import closing
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import psan_flwr
from psan_flwr import Listener, PSANError
from psan_flwr.csi.reading import parse_capture
from psan_flwr.live.sources import Chunk, StreamSource
from psan_flwr.runs.local_flower import free_port
from tests.support import logs
from tests.support.captures import RECORD, as_dat, as_npz, planted, planted_stream
from tests.support.compose import wait_until
from tests.support.places import REAL, needs_real_data
from tests.support.streams import heard, labels, later, segments, spans

NAMES = ["push", "wave", "pull"]
STREAM = planted_stream(NAMES)
LOG = as_dat(STREAM)
BINS = logs.bins_of(planted_stream(["push"], pause=1.5))
PSAN = Path(sys.executable).with_name("psan")


@pytest.mark.parametrize("data", [LOG, as_npz(csi=STREAM.csi, timestamps=STREAM.times)])
def test_each_gesture_gives_one_event_at_its_time(data, model, caplog):
    events = heard(model, data)
    assert labels(events) == NAMES
    assert [event.start for event in events] == pytest.approx([3, 7.4, 11.8], abs=0.35)
    assert [event.end for event in events] == pytest.approx([4.4, 8.8, 13.2], abs=0.35)
    assert not caplog.text


@pytest.mark.parametrize("seed", range(4))
def test_any_chopping_gives_the_same_events(seed, model, monkeypatch):
    rng = np.random.default_rng(seed)
    data = LOG[:50_000] + rng.bytes(300) + LOG[50_100:]
    whole = heard(model, data)
    sizes = rng.choice([0, 1, 2, 30, 215, 4000], len(data) // 100)
    cuts = np.cumsum([0, *sizes, len(data)])
    pieces = (Chunk(data[a:b], None) for a, b in pairwise(cuts))
    monkeypatch.setattr(StreamSource, "chunks", lambda *_: pieces)
    assert list(model.listen("stream")) == whole
    assert labels(whole) == NAMES


def test_noise_and_breathing_give_nothing_and_take_bounded_memory(model):
    breathing = 0.3 * np.sin(np.arange(1200) * 2 * np.pi / 40)  # Hz
    still, listener = parse_capture(as_dat(planted(breathing, seconds=120))), Listener(model)
    for part in np.array_split(np.arange(12_000), 100):
        assert listener.feed(still.csi[part], still.times[part]) == []
    assert sum(len(block.times) for block in listener._judge.segmenter._blocks) < 1000


def test_a_long_movement_has_no_label(model):
    walking = planted([0] * 2 + [12, -12] * 4 + [0] * 2, seconds=12)
    assert labels(heard(model, as_dat(walking))) == [None]


def test_a_taught_class_of_other_movements_has_no_label(model, toy_data):
    taught = psan_flwr.teach(model, toy_data, other="wave")
    assert labels(heard(taught, LOG)) == ["push", None, "pull"]


TROUBLES = {
    "skipped": LOG[:20_000] + b"rubbish\n" + LOG[20_000:130_000] + b"more" + LOG[130_000:],
    "clock wrapped": as_dat(STREAM, 2**32 - 3_500_000),
    "clock restarted": as_dat(STREAM, 10**9)[: 600 * RECORD] + LOG[600 * RECORD :],
    "no packets for 60 s": LOG[: 600 * RECORD] + as_dat(STREAM, 60 * 10**6)[600 * RECORD :],
}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_a_trouble_is_said_once_and_listening_goes_on(trouble, model, caplog):
    assert labels(heard(model, TROUBLES[trouble])) == NAMES
    assert len(caplog.messages) == 1
    assert trouble in caplog.text


def test_too_low_a_rate_is_said_once_and_gives_no_label(model, caplog):
    slow = planted([0, 0, 3, 0, 0, 0, 3, 0, 0], rate=30, seconds=12)
    assert labels(heard(model, as_dat(slow))) == [None, None]
    assert caplog.messages == [
        "stream: 30 packets/s are too few for the model, which needs 50; movements get no label"
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "is empty"), (b"<html>", "web page"), (logs.esp32(BINS), "has one antenna")],
)
def test_a_stream_that_can_never_work_is_an_error(data, cause, model):
    with pytest.raises(PSANError, match=cause):
        heard(model, data)


def test_other_senders_are_left_out_unless_picked(tmp_path, caplog):
    other, rows = "11:22:33:44:55:66", []
    for index, bins in enumerate(BINS):
        rows.append(logs.esp32_row(bins, 10_000 * index, 25))
        if index % 2:
            rows.append(logs.esp32_row(BINS[index % 100], 10_000 * index + 99, 25, other))
    (tmp_path / "two").write_bytes(b"".join(rows))
    assert len(spans("two")) == 1
    assert caplog.text.count(f"only packets from {logs.SENDER}") == 1
    assert spans("two", sender=other.replace(":", "-")) == []


def test_a_serial_port_is_framed_and_survives_a_pulled_cable(tmp_path, caplog):
    def plug_in():
        radio, port = pty.openpty()
        tty.setraw(port)
        (tmp_path / "new").symlink_to(os.ttyname(port))
        (tmp_path / "new").replace(tmp_path / "tty")
        return radio, port

    def send(radio, port, start):
        with open(radio, "wb") as line:
            line.write(b"\n" * 10)
            time.sleep(1.5)  # opening a port drops what has come before
            line.write(b"ets Jun  8 2016\xff\xfe boot\r\n" + logs.esp32(BINS, 25, start)[40:])
            line.flush()
            wait_until(lambda: len(cuts) > (start > 0), 60)
        os.close(port)

    def radio_twice(first):
        send(*first, 0)
        wait_until(lambda: "cable" in caplog.text, 60)
        send(*plug_in(), 10**9)

    cuts = []
    later(radio_twice, plug_in())
    with closing(segments("tty")) as found:
        cuts.extend(islice(found, 2))
    assert [cut.end - cut.start for cut in cuts] == pytest.approx([1.4, 1.4], abs=0.5)
    assert caplog.text.count("is the cable pulled?") == 1


def test_nexmons_datagrams_are_heard_only_at_the_given_address(caplog):
    address, is_done = ("127.0.0.1", free_port()), []

    def send():
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as radio:
            for index in range(20 * len(BINS)):
                if not is_done:
                    radio.sendto(logs.datagram(BINS[index % len(BINS)], index), address)
                    time.sleep(0.01)
                    radio.sendto(b"hello", address)  # which is then most likely the first

    later(send)
    with closing(segments("udp://{}:{}".format(*address))) as found:
        cut = next(found)
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as neighbour:
            neighbour.bind(("127.0.0.2", address[1]))  # which a wider binding would prevent
    is_done.append(True)
    assert cut.capture.radio == "Nexmon 43455c0"
    assert caplog.text.count("not Nexmon's") == 1
    with pytest.raises(PSANError, match="is not udp://HOST:PORT"):
        spans("udp://:5500")


def test_a_growing_file_is_followed_through_a_stop(model, tmp_path, caplog):
    (tmp_path / "log").write_bytes(LOG[: 600 * RECORD + 7])

    def go_on():
        wait_until(lambda: "no packets are coming" in caplog.text, 60)
        with (tmp_path / "log").open("ab") as file:
            file.write(LOG[600 * RECORD + 7 :])

    later(go_on)
    with closing(model.listen("log", follow=True)) as events:
        assert labels(islice(events, 3)) == NAMES
    assert len(caplog.messages) == 1


def test_a_fifo_ends_with_its_writer(model, tmp_path):
    os.mkfifo("fifo")
    later((tmp_path / "fifo").write_bytes, LOG)
    assert list(model.listen("fifo")) == heard(model, LOG)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, "closed pipe"])
def test_the_command_takes_up_a_new_model_and_ends_cleanly(ending, model, tmp_path):
    model.save("model")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([PSAN, "listen", "model", "-"], bufsize=0, **pipes) as process:
        process.stdin.write(LOG[: 600 * RECORD])
        assert b"\tpush\t" in process.stdout.readline()
        object.__setattr__(model, "classes", ("a", "b", "c"))
        model.save("model")
        process.stdin.write(LOG[600 * RECORD : 1050 * RECORD])
        assert b"\tc\t" in process.stdout.readline()
        if ending == "closed pipe":
            process.stdout.close()
            process.stdin.write(LOG[1050 * RECORD : 1450 * RECORD])
        else:
            process.send_signal(ending)
        assert process.wait(60) == 0
        assert b"Traceback" not in process.stderr.read()


def test_a_simulated_streams_movements_are_found_at_their_true_times(psan):
    assert psan("simulate", "s.dat", "--stream", "room1-rx3", "--seconds", 40)[0] == 0
    truth, found = pd.read_csv("s.events.csv"), spans("s.dat", 1.6)
    assert len(truth) > 4
    assert np.mean(found, axis=1) == pytest.approx(truth[["start", "end"]].mean(axis=1), abs=0.6)
    assert psan("simulate", "s.dat", "--stream", "room1-rx3")[0] == 1


@needs_real_data
def test_real_quiet_rooms_give_nothing_and_busy_ones_something():
    for kind, is_busy in (("quiet", False), ("empty-room", False), ("moving", True)):
        for path in (REAL / "streams" / kind).iterdir():
            assert bool(spans(str(path), 3.0)) == is_busy, path
