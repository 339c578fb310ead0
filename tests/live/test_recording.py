import io
from pathlib import Path

import pytest

from psan_flwr import load_model
from psan_flwr.data import recorder
from psan_flwr.data.manifest import manifest_catalog
from tests.support.captures import as_dat, planted_stream
from tests.support.runs import contents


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
    assert lines[:2] == ["\ufeffLabel;path;receiver;notes;time", "x;1.dat;hall;ü"]
    assert [r.label for r in recordings()] == ["x", None, None, None]
    assert "spells the label 'X' as 'x'" in record("--labels", "X")[1]


@pytest.mark.parametrize("writes", [3, 4])
def test_dying_at_any_write_leaves_every_row_with_its_file(writes, record, monkeypatch):
    write, left = recorder.write_file, iter(range(writes))
    monkeypatch.setattr(recorder, "write_file", lambda *given: (next(left), write(*given)))
    with pytest.raises(StopIteration):
        record()
    assert [r.origin.exists() for r in recordings()] == [True]
