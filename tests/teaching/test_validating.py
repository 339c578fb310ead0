"""`psan validate` and `psan label`."""

import json
from pathlib import Path
from threading import Thread

import numpy as np
import pytest

from psan_flwr.data.manifest_file import read_sheet
from psan_flwr.data.recorder import Recorder
from tests.support.captures import GESTURES, as_dat, path, planted, write_manifest
from tests.support.places import REAL, needs_real_data

MANIFEST = (
    '\ufeffLabel;path;receiver;notes\r\npush;a/1.npz;hall;"two\r\nlines"\r\n;a/2.npz;hall\r\n'
)


def validated(psan, *arguments):
    printed = psan("validate", *arguments, "--json")[1]
    (line,) = (line for line in printed.splitlines() if line.startswith("{"))
    return json.loads(line)


def write_sessions(shown_as, static=lambda label: None):
    """`shown_as` gives, for each session, the gesture that is made under each label."""
    rows = []
    for session, gestures in enumerate(shown_as):
        for label in np.repeat([0, 1], 5):
            capture = planted(GESTURES[gestures[label]], len(rows), static=static(label))
            rows.append([f"{len(rows)}.dat", "hall", "ab"[label], f"s{session}"])
            Path(rows[-1][0]).write_bytes(as_dat(capture))
    return write_manifest(Path(), rows, ["session"])


def test_it_tests_on_whole_sessions_so_a_change_between_them_shows(psan):
    result = validated(psan, write_sessions([("push", "wave"), ("wave", "push")]))
    assert (result["split"], result["accuracy"], result["confusion"]) == (
        "session",
        0,
        [[0, 10], [10, 0]],
    )
    assert "a and b are confused" in " ".join(result["advice"])


def test_one_session_flatters_and_a_telltale_room_is_named(psan):
    data = write_sessions([("push", "wave")], lambda label: path(1, 0, 0) + path(0.4, 1e-7, label))
    result = validated(psan, data)
    assert (result["split"], result["accuracy"], result["interval"][0] < 0.8) == ("time", 1, True)
    assert ["optimistic" in result["advice"][0], "still room" in result["advice"][1]] == [
        True,
        True,
    ]


def test_a_given_model_is_the_one_that_is_taught(psan, model_file, toy_data):
    result = validated(psan, toy_data, "--model", model_file)
    assert (result["receiver"], result["accuracy"] > 0.8) == ("rx4", True)


def test_one_class_is_a_message(psan):
    sheet = write_sessions([("push", "wave")]) / "manifest.csv"
    sheet.write_text(sheet.read_text().replace(",b,", ",a,"))
    status, printed = psan("validate", ".")
    assert (status, "has only 'a'" in printed) == (1, True)


@needs_real_data
def test_real_waves_and_circles_are_confused(psan):
    assert "circle_cw and wave are confused" in psan("validate", REAL / "esp32-gestures")[1]


@pytest.mark.parametrize(
    ("words", "labels"),
    [
        (["a/2.npz", "=wave"], ["push", "=wave"]),
        (["1", ""], ["", ""]),
        (["--last", "push"], ["push", "push"]),
        (["data/a/1.npz", "a;b"], ["a;b", ""]),
    ],
)
def test_label_changes_one_cell_and_leaves_the_rest(words, labels, psan):
    Path("data").mkdir()
    (sheet := Path("data/manifest.csv")).write_bytes(MANIFEST.encode())
    assert psan("label", "data", *words)[0] == 0
    assert [(row["label"], row["notes"]) for row in read_sheet(sheet).rows] == list(
        zip(labels, ["two\nlines", ""], strict=True)
    )
    assert sheet.read_bytes().startswith(MANIFEST.encode()[:30])


@pytest.mark.parametrize(
    ("words", "message"),
    [(["a/3.npz", "x"], "doesn't list a/3.npz"), (["2", "Push"], "spells"), (["2"], "its label")],
)
def test_label_refuses_and_changes_nothing(words, message, psan):
    Path("manifest.csv").write_bytes(MANIFEST.encode())
    status, printed = psan("label", ".", *words)
    assert (status, message in printed, Path("manifest.csv").read_bytes()) == (
        1,
        True,
        MANIFEST.encode(),
    )


def test_labelling_while_recording_loses_no_row_and_no_label(psan):
    recorder, capture = Recorder(Path("data"), "hall", "", 99), planted()
    recorder.add(capture, 0)
    thread = Thread(target=lambda: [recorder.add(capture, moment) for moment in range(1, 40)])
    thread.start()
    labelled = set()
    while thread.is_alive():
        labelled.add(psan("label", "data", "--last", "push")[1].partition(":")[0])
    rows = read_sheet(Path("data/manifest.csv")).rows
    assert (len(rows), {row.path for row in rows if row["label"]}) == (40, labelled)
