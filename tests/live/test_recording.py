import io
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from psan_flwr import load_model
from psan_flwr.data import manifest_file, recorder
from psan_flwr.data.manifest import manifest_catalog
from psan_flwr.errors import StorageError
from tests.support.captures import RECORD, as_dat, planted, planted_stream
from tests.support.runs import contents
from tests.support.streams import later

PSAN = Path(sys.executable).with_name("psan")


@pytest.fixture
def record(psan):
    Path("stream.dat").write_bytes(as_dat(planted_stream(["push", "pull", "wave"])))
    start = ["--start", "2026-03-01T12:00:00+00:00"]
    return lambda *more: psan("record", "stream.dat", "data", "--receiver", "hall", *start, *more)


def recordings():
    return manifest_catalog(Path("data")).receivers["hall"]


def test_each_movement_becomes_a_timed_capture_and_none_is_overwritten(record, toy_run):
    assert record("--room", "home", "--plot", "cuts.png")[0] == 0
    model = load_model(toy_run / "models/rx4.safetensors")
    assert [model.predict(r.origin).label for r in recordings()] == ["push", "pull", "wave"]
    assert [r.time - 1772366400 for r in recordings()] == pytest.approx([2.2, 6.6, 11], abs=0.3)
    assert Path("cuts.png").exists()
    before = contents(Path("data/hall"))
    assert record()[0] == 0
    assert len(recordings()) == 6
    assert before.items() < contents(Path("data/hall")).items()


def test_it_prompts_and_lets_a_gesture_be_redone(record, toy_run, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("r\n\n\n"))
    status, printed = record("--labels", "=pull,../wave")
    assert status == 0
    assert printed.count("Now do: =pull") == 2
    assert [r.label for r in recordings()] == ["=pull", "../wave"]
    assert all(r.origin.parent == Path("data/hall") for r in recordings())
    assert ",=" not in Path("data/manifest.csv").read_text()
    assert (
        load_model(toy_run / "models/rx4.safetensors").predict(recordings()[0].origin).label
        == "pull"
    )
    assert "The stream ended before d" in record("--labels", "a,b,c,d")[1]


def test_it_stops_at_the_size_limit(record):
    status, printed = record("--max-size", "0.1")
    assert status == 0
    assert "reached --max-size" in printed
    assert 0 < sum(map(len, contents(Path("data/hall")).values())) <= 100_000


def test_a_spreadsheets_manifest_keeps_its_rows_and_its_form(record):
    Path("data").mkdir()
    Path("data/manifest.csv").write_bytes(
        "\ufeffLabel;path;receiver;notes\r\nx;1.dat;hall;ü".encode()
    )
    assert record()[0] == 0
    lines = Path("data/manifest.csv").read_bytes().decode().split("\r\n")
    assert lines[:2] == ["\ufeffLabel;path;receiver;notes;time;session", "x;1.dat;hall;ü"]
    assert [r.label for r in recordings()] == ["x", None, None, None]
    assert "spells the label 'X' as 'x'" in record("--labels", "X")[1]


@pytest.mark.parametrize("writes", [3, 4])
def test_dying_at_any_write_leaves_every_row_with_its_file(writes, record, monkeypatch):
    left = iter(range(writes))
    for module, name in (
        (recorder, "write_file"),
        (manifest_file, "write_file"),
        (manifest_file, "_append_whole"),
    ):
        write = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, write=write, **k: (next(left), write(*a, **k)))
    with pytest.raises(StopIteration):
        record()
    assert [r.origin.exists() for r in recordings()] == [True]


@pytest.mark.parametrize("labels", ["push,wave", "a,b,c,d"])
def test_a_file_with_another_count_of_movements_is_not_labelled(labels, record, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    status, printed = record("--labels", labels)
    assert (status, "Nothing is kept" in printed, contents(Path("data"))) == (1, True, {})


def test_a_replayed_pipe_with_more_movements_than_labels_fails():
    log = as_dat(planted_stream(["push", "pull", "wave"]))
    command = [PSAN, "record", "-", "data", "--receiver", "hall", "--labels", "push,wave"]
    done = subprocess.run(command, input=log, capture_output=True)
    assert (done.returncode, b"3 movements for 2 labels" in done.stderr) == (1, True)


def test_prompts_are_not_answered_by_what_a_followed_file_held_before(model):
    log = as_dat(planted_stream(["pull", "wave"]))
    Path("log").write_bytes(log[: 600 * RECORD])
    command = [PSAN, "record", "log", "data", "--receiver", "hall", "--follow", "--labels", "wave"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert b"Now do: wave" in process.stdout.readline()
        with Path("log").open("ab") as file:
            file.write(log[600 * RECORD :])
        assert process.wait(60) == 0
    assert [model.predict(r.origin).label for r in recordings()] == ["wave"]


@pytest.mark.parametrize("plumbing", ["| true", "<&- >&-"])
def test_closed_streams_end_no_recording(plumbing, record):
    command = f"{PSAN} record stream.dat data --receiver hall --labels a,b,c"
    done = subprocess.run(f"{command} {plumbing}", shell=True, stdin=-3, capture_output=True)
    assert (len(recordings()), b"Traceback" in done.stderr) == (3, False)


def test_a_full_disk_ends_no_listening(model_file, psan, monkeypatch):
    def full(path, content, private):
        raise StorageError(f"{path} can't be written: No space left on device.")

    monkeypatch.setattr(recorder, "write_file", full)
    os.mkfifo("fifo")
    later(Path("fifo").write_bytes, as_dat(planted_stream(["push", "wave"])))
    status, printed = psan("listen", model_file, "fifo", "--record", "data")
    assert (status, printed.count("No space left")) == (0, 1)
    assert "\tpush\t" in printed
    assert "\twave\t" in printed


def test_each_recording_is_a_session_and_a_private_manifest_stays_so(record):
    record()
    Path("data/manifest.csv").chmod(0o600)
    record()
    record("--session", "evening")
    sessions = [row["session"] for row in manifest_file.read_sheet(Path("data/manifest.csv")).rows]
    assert list(Counter(sessions).values()) == [3, 3, 3]
    assert Path("data/manifest.csv").stat().st_mode & 0o777 == 0o600


def test_a_tilde_is_expanded_and_escaped_names_come_back(record, psan, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr("sys.stdin", io.StringIO())
    psan("record", "stream.dat", "~/data", "--receiver", "a/b", "--labels", "=1,+up,c")
    assert not Path("~").exists()
    Path("home/data/manifest.csv").unlink()
    Path(os.fsdecode(b"home/data/a%2Fb/\xff-1.npz")).write_bytes(b"")
    assert "not UTF-8" in psan("manifest", "~/data")[1]
    listed = manifest_catalog(Path("home/data")).receivers["a/b"]
    assert {recording.label for recording in listed} == {"=1", "+up", "c"}


def test_a_long_walk_is_kept_as_other_but_not_as_a_gesture(psan, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    walk, wave = [0] * 30 + [14, 7] * 40, [0] * 30 + [30] * 7 + [5] * 7
    shifts = [*walk, *wave, *walk, *[0] * 30]
    Path("log").write_bytes(as_dat(planted(shifts, seconds=len(shifts) / 10)))
    printed = psan("record", "log", "data", "--receiver", "hall", "--labels", "wave,other")[1]
    assert [r.label for r in recordings()] == ["wave", "other"]
    assert printed.count("too long") == 1
