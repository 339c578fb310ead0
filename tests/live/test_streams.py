"""Streams as real links deliver them: cut, stalled, restarted and shared."""

import os
import pty
import time
import tty
from contextlib import closing
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pytest
import serial

from psan_flwr import Listener, PSANError, load_model
from psan_flwr.live.sources import Chunk, StreamSource
from tests.support import logs
from tests.support.captures import RECORD, as_dat, as_npz, planted, planted_stream
from tests.support.compose import wait_until
from tests.support.streams import heard, labels, later, segments, spans

STREAM = planted_stream(["push", "wave"], pause=2)
BINS = logs.bins_of(STREAM)
CHAIN = BINS[:, np.argsort(logs.TONES)][:, 4:60, None, None]
LOGS = {
    "intel": lambda: as_dat(STREAM),
    "atheros": lambda: logs.atheros(values=CHAIN),
    "feitcsi": lambda: logs.feitcsi(CHAIN),
    "nexmon": lambda: logs.nexmon(BINS),
    "esp32": lambda: logs.esp32(BINS),
    "esp-csi": lambda: logs.esp32(BINS, 25),
    "esp-csi without line ends": lambda: logs.esp32(BINS, 25).replace(b'"\n', b'"'),
    "npz": lambda: as_npz(csi=STREAM.csi, timestamps=STREAM.times),
}


def arriving(monkeypatch, pieces):
    """Let every source give `pieces`: bytes, or the seconds of a stall."""

    def chunks(*_):
        now = 1e9
        for piece in pieces:
            for data in [piece] if isinstance(piece, bytes) else [b""] * round(piece / 0.1):
                now += 0.001 if data else 0.1
                yield Chunk(data, now)

    monkeypatch.setattr(StreamSource, "chunks", chunks)


def rows(bins, start=0, step=10_000, **options):
    ticks = start + step * np.arange(len(bins))
    return [
        (tick, logs.esp32_row(b, tick, 25, **options)) for b, tick in zip(bins, ticks, strict=True)
    ]


def merged(*links):
    Path("log").write_bytes(b"".join(row for _, row in sorted(chain(*links))))
    return "log"


@pytest.mark.parametrize("radio", LOGS)
def test_any_cuts_and_stalls_give_the_events_of_the_whole_file(
    radio, one_antenna_model, monkeypatch
):
    model, data = load_model(one_antenna_model), LOGS[radio]()
    whole = heard(model, data)
    assert [event.start for event in whole] == pytest.approx([2, 5.4], abs=0.35)
    for seed in range(3):
        rng = np.random.default_rng(seed)
        cuts = [0, *sorted(rng.integers(len(data), size=10 * 8**seed)), len(data)]
        pieces = [data[a:b] for a, b in pairwise(cuts)]
        arriving(
            monkeypatch,
            [
                p
                for piece in pieces
                for p in (piece, rng.choice([0, 2.6, 8], p=[0.8, 0.1, 0.1]) * (radio != "npz"))
            ],
        )
        assert list(model.listen("stream")) == whole


def test_a_movement_that_is_cut_off_gets_no_label_in_either_half(model, monkeypatch):
    data, middle = as_dat(STREAM), 270 * RECORD
    gap = heard(model, data[:middle] + as_dat(STREAM, 5 * 10**6)[middle:])
    arriving(monkeypatch, [data[:middle], 12, data[middle:]])
    for events in (gap, list(model.listen("stream"))):
        assert labels(events)[-1] == "wave"
        assert {event.reason for event in events[:-1]} == {"interrupted"}


def test_a_listener_gives_the_same_events_however_it_is_fed(model):
    whole = Listener(model).feed(STREAM.csi, STREAM.times)
    assert labels(whole) == ["push", "wave"]
    listener, buffer, events = Listener(model), STREAM.csi[0].copy(), []
    for packet, moment in zip(STREAM.csi, STREAM.times, strict=True):
        buffer[:] = packet
        events += listener.feed(buffer, moment) + listener.feed([], [])
    assert events == whole
    listener = Listener(model)
    assert listener.feed(STREAM.csi[:345], STREAM.times[:345]) == []
    assert labels(listener.flush()) == ["push"]


@pytest.mark.parametrize(
    ("tuning", "reasons"),
    [
        ({"threshold": 1.0}, ["below threshold"] * 2),
        ({"cooldown": 3}, [None, "cooldown"]),
        ({"cooldown": 1}, [None, None]),
    ],
)
def test_a_threshold_and_a_cooldown_take_labels_off_and_say_so(tuning, reasons, model):
    events = heard(model, as_dat(STREAM), **tuning)
    assert [event.reason for event in events] == reasons
    assert [label is None for label in labels(events)] == list(map(bool, reasons))


def test_a_movement_unlike_all_that_were_taught_gets_no_label(one_antenna_model):
    stranger = planted([0] * 20 + [45, 2, 45, 2, 45, 2, 45] * 2 + [0] * 20, seconds=5.4, antennas=1)
    (event,) = heard(load_model(one_antenna_model), as_dat(stranger))
    assert (event.label, event.reason) == (None, "unfamiliar")


def test_a_stream_leaves_a_sender_that_stops_unless_it_was_picked(caplog):
    log = merged(rows(BINS[:150]), rows(BINS[150:], 1_500_000, sender="11:22:33:44:55:66"))
    assert len(spans(log)) == 2
    assert "changed sender from aa:bb:cc:dd:ee:ff to 11:22" in caplog.text
    assert spans(log, sender=logs.SENDER) == []


def test_a_stream_leaves_slow_frames_that_came_first_but_not_a_good_link():
    slow = rows(BINS[:88] * 0 + 9, 7, 100_000, sender="11:22:33:44:55:66")
    assert len(spans(merged(slow, rows(BINS, 2_000_000)))) == 2
    busy = rows(np.tile(BINS[:150], (10, 1, 1)), 1_000_007, 3_000, sender="11:22:33:44:55:66")
    assert len(spans(merged(busy, rows(BINS)))) == 2


def test_a_reboot_after_half_the_clocks_range_is_a_restart(caplog):
    log = b"".join(row for _, row in rows(BINS[:150], 3 * 10**9) + rows(BINS[150:], 300_000))
    Path("log").write_bytes(log)
    assert [start for start, _ in spans("log")] == pytest.approx([2, 5.4], abs=0.35)
    assert caplog.messages == ["log: the radio's clock restarted at 1.5 s"]


def test_a_walk_that_is_under_way_at_the_start_is_one_long_movement(psan):
    Path("walk").write_bytes(as_dat(planted([12, -12] * 6 + [0] * 3, seconds=15)))
    (walk,) = segments("walk", 3.0)
    assert (walk.end - walk.start > 11, walk.flaw) == (True, "too long")
    status, printed = psan("record", "walk", "data", "--receiver", "a", "--labels", "push")
    assert (status, "too long" in printed, Path("data/manifest.csv").exists()) == (1, True, False)


@pytest.mark.parametrize("order", [("esp-csi", "intel"), ("intel", "nexmon"), ("atheros", "esp32")])
def test_a_change_of_format_is_said_and_followed(order, caplog):
    Path("log").write_bytes(b"".join(LOGS[radio]() for radio in order))
    assert len(spans("log")) == 4
    assert "its format changes" in caplog.text


def test_the_gain_that_csi_recv_logs_is_no_damage(caplog):
    Path("log").write_bytes(
        logs.esp32(BINS, 25).replace(b'"\n', b'"\nI (9) csi_recv: compensate_gain 1.0\n')
    )
    assert (len(spans("log")), caplog.text) == (2, "")


def test_a_sparse_stream_is_named_without_any_model(caplog):
    Path("log").write_bytes(as_dat(planted([0], rate=21, seconds=9)))
    assert spans("log") == []
    assert "only 21 packets/s" in caplog.text


def test_our_own_delay_is_not_taken_for_silence(model, monkeypatch, caplog):
    data, now = as_dat(STREAM), time.time() + 30
    chunks = [
        Chunk(data[:99], now),
        Chunk(data[99:9999], now),
        Chunk(b"", now + 9),
        Chunk(data[9999:], now + 9),
    ]
    monkeypatch.setattr(StreamSource, "chunks", lambda *_: (chunk for chunk in chunks))
    assert (len(list(model.listen("stream"))), caplog.text) == (2, "")


def test_a_port_is_waited_for_released_from_reset_held_alone_and_its_baud_doubted(
    monkeypatch, caplog
):
    radio, port = pty.openpty()
    tty.setraw(port)
    lines, refusals = [], []
    for name in ("rts", "dtr"):
        monkeypatch.setattr(
            serial.Serial, name, property(fset=lambda _, on, name=name: lines.append((name, on)))
        )

    def board():
        wait_until(lambda: "is not there" in caplog.text, 60)
        Path("ttyUSB0").symlink_to(os.ttyname(port))
        wait_until(lambda: lines, 60)
        with pytest.raises(PSANError) as refusal:
            spans("ttyUSB0")
        refusals.append(str(refusal.value))
        os.write(radio, b"\x78\xf8\x80\x00" * 500)
        wait_until(lambda: "--baud" in caplog.text, 60)
        with open(radio, "wb", closefd=False) as line:
            line.write(logs.esp32(BINS[:450], 25))

    later(board)
    with closing(segments("ttyUSB0", waits=True)) as found:
        assert next(found).flaw is None
    assert lines == [("rts", False), ("dtr", False)]
    assert "in use by another program" in refusals[0]
    os.close(radio)
    os.close(port)
