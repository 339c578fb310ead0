"""`psan correct` changes the capture that was meant or nothing, and does no harm."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from psan_flwr import load_model, teach
from psan_flwr.data.manifest_file import read_sheet
from psan_flwr.data.recorder import Recorder
from psan_flwr.errors import StorageError
from psan_flwr.teaching import saving
from tests.support.captures import GESTURES, as_dat, planted, read_manifest, write_manifest
from tests.support.runs import contents, run, summary_in

NOON = 1_800_000_000


def everyday(seed):
    """Return a movement of one of five kinds, none of which is a gesture."""
    shifts = np.random.default_rng(seed % 5).uniform(-35, 35, 4)
    return planted(shifts * np.random.default_rng(seed).uniform(0.9, 1.1), [7, seed])


def gesture(name, seed):
    return planted(np.random.default_rng(seed).uniform(0.9, 1.1) * np.array(GESTURES[name]), seed)


def labelled(model, captures):
    features = np.array([model.predict_with_features(each)[1] for each in captures])
    return int(np.sum(model.tolerance_needed(features) <= 1))


FRESH = [everyday(seed) for seed in range(100, 130)]
TRUE = [gesture(name, seed) for name in GESTURES for seed in range(50, 55)]


@pytest.fixture
def day(model_file):
    """The model `m` of rx4, and a day of its gestures and of everyday movements."""
    shutil.copy(model_file, "m")
    recorder = Recorder(Path("day"), "rx4", "", 99)
    captures = [gesture(name, seed) for name in GESTURES for seed in range(4)]
    for number, capture in enumerate([*captures, *map(everyday, range(30))]):
        recorder.add(capture, NOON + 10 * number)
    return recorder


def stored():
    return Path("m").read_bytes(), contents(Path("day"))


@pytest.mark.parametrize("words", [["--last", "other"], ["rx4/unlabelled-0001.npz", "push"]])
def test_one_correction_among_everyday_movements_adds_no_false_gestures(words, day, model, psan):
    status, printed = psan("correct", "m", "day", *words)
    assert status == 0, printed
    assert labelled(load_model("m"), FRESH) <= labelled(model, FRESH) + (words[-1] != "other")
    assert labelled(load_model("m"), TRUE) >= 0.8 * labelled(model, TRUE)


def test_a_false_gesture_is_rejected_until_its_label_is_cleared(day, psan):
    path = day.add(TRUE[0], NOON + 999, event="push")
    counts = [labelled(load_model("m"), TRUE[:1])]
    for label in ("other", ""):
        assert psan("correct", "m", "day", path, label)[0] == 0
        counts.append(labelled(load_model("m"), TRUE[:1]))
    assert counts == [1, 0, 1]


def test_last_is_the_last_event_with_a_label_and_is_shown_with_its_time(day, psan):
    path = day.add(gesture("wave", 9), NOON + 990, event="push")
    day.add(everyday(77), NOON + 999, event="(too long)")
    printed = psan("correct", "m", "day", "--last", "wave")[1]
    assert f"{path}: no label -> wave" in printed
    assert "(heard as push at 2027-01-1" in printed
    assert [row.path for row in read_sheet(Path("day/manifest.csv")).rows if row["label"]] == [path]


def test_last_is_refused_once_recording_has_stopped(day, psan):
    assert Recorder(Path("day"), "rx4", "", 0.1).add(everyday(77), NOON + 999) is None
    before, (status, printed) = stored(), psan("correct", "m", "day", "--last", "other")
    assert (status, "Recording has stopped" in printed, stored()) == (1, True, before)


@pytest.mark.parametrize("capture", ["--last", "door/push-0001.npz"])
def test_another_receivers_capture_is_refused(capture, model_file, psan):
    shutil.copy(model_file, "m")
    Recorder(Path("day"), "door", "", 99).add(planted(), NOON, "push")
    before, (status, printed) = stored(), psan("correct", "m", "day", capture, "other")
    assert (status, "rx4" in printed, stored()) == (1, True, before)


def test_a_model_that_cannot_be_saved_leaves_the_label_as_it_was(day, psan, monkeypatch):
    def fail(*_):
        raise StorageError("The disk is full.")

    monkeypatch.setattr(saving, "write_file", fail)
    before = stored()
    assert (psan("correct", "m", "day", "--last", "other")[0], stored()) == (1, before)


def test_two_corrections_at_once_both_count(day, psan, monkeypatch):
    command = [Path(sys.executable).with_name("psan"), "correct", "m", "day"]
    write_file, second = saving.write_file, []

    def write_after_starting_the_second(*arguments, **keywords):
        if not second:
            second.append(subprocess.Popen([*command, "unlabelled-0005", "pull"]))
            with suppress(subprocess.TimeoutExpired):
                second[0].wait(10)  # Without a lock it finishes now, and is then overwritten.
        write_file(*arguments, **keywords)

    monkeypatch.setattr(saving, "write_file", write_after_starting_the_second)
    assert psan("correct", "m", "day", "unlabelled-0001", "push")[0] == 0
    assert second[0].wait() == 0
    assert sorted(each.label for each in load_model("m").demonstrations) == ["pull", "push"]


def test_a_run_learns_no_everyday_movement_as_a_gesture(toy_data):
    rows = [[toy_data / p, n, c * (n != "rx4")] for p, n, c in read_manifest(toy_data)]
    alone = teach(None, write_manifest(Path(), rows), receiver="rx0")
    for seed in range(41):
        Path(f"{seed}.dat").write_bytes(as_dat(everyday(seed)))
        rows.append([f"{seed}.dat", "rx0", ""] if seed < 40 else ["40.dat", "rx4", "other"])
    folder = run(write_manifest(Path(), rows), "out", targets="", test_fraction=0.0)
    federated = load_model(folder / "models/rx0.safetensors")
    assert labelled(federated, FRESH) <= labelled(alone, FRESH) + 1
    assert labelled(federated, TRUE) >= 12
    assert summary_in(folder)["plan"]["targets"] == ["rx4"]  # its one label is a correction
