"""`psan check`, `psan motion` and `psan score` on streams with a planted truth."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support import logs
from tests.support.captures import as_dat, planted, planted_stream
from tests.support.places import REAL, needs_real_data

BINS = logs.bins_of(planted_stream(["push"], pause=3.3))


def lines(outcome):
    return [json.loads(line) for line in outcome[1].splitlines() if line.startswith("{")]


def test_check_gives_each_second_and_counts_what_was_planted(psan):
    rows = [logs.esp32_row(bins, 10_000 * index, 25) for index, bins in enumerate(BINS)]
    rows[150] = rows[150][:99] + b"\n"
    del rows[620:680]
    Path("log").write_bytes(b"".join(rows))
    *seconds, whole = lines(psan("check", "log", "--json"))
    assert [(s["rate"], s["lost"]) for s in seconds] == [
        (100, 0),
        (99, 1),
        *[(100, 0)] * 4,
        (40, 60),
    ]
    assert [s["level"] > s["threshold"] for s in seconds] == [False] * 3 + [True] * 2 + [False] * 2
    assert (whole["lost"], whole["dips"], whole["rssi"], whole["verdict"]) == (61, 1, -60, "usable")


@pytest.mark.parametrize(
    ("log", "verdict", "advice"),
    [
        (lambda: logs.esp32(BINS), "good", "Verdict"),
        (lambda: logs.esp32((5 * BINS).clip(-128, 127)), "poor", "Move the boards apart"),
        (lambda: as_dat(planted([0], rate=21, seconds=5)), "poor", "raise the baud rate"),
        (lambda: logs.esp32(BINS).replace(b",-60,", b",-88,"), "usable", "closer together"),
    ],
)
def test_check_ends_with_a_verdict_and_advice(log, verdict, advice, psan):
    Path("log").write_bytes(log())
    status, printed = psan("check", "log")
    assert (status, f"the link is {verdict}" in printed, advice in printed) == (0, True, True)


@pytest.mark.parametrize("hold", [0, 2])
def test_motion_stays_on_through_a_lasting_movement_and_for_its_hold(hold, psan):
    Path("log").write_bytes(as_dat(planted([0] * 3 + [12, -12] * 15 + [0] * 4, seconds=37)))
    on, off = lines(psan("motion", "log", "--json", "--hold", hold))
    assert (on["moving"], off["moving"]) == (True, False)
    assert 3 < on["time"] < 3.6
    assert 33 + hold < off["time"] < 34 + hold


@pytest.mark.parametrize("command", ["check", "motion"])
@pytest.mark.parametrize(
    ("source", "message"), [("empty", "is empty"), ("ttyUSB9", "is not there")]
)
def test_an_empty_source_and_a_missing_port_are_named(command, source, message, psan):
    Path("empty").touch()
    status, printed = psan(command, source)
    assert (status, message in printed) == (1, True)


def test_score_counts_a_streams_events_an_hour_by_threshold(psan, model, model_file):
    Path("log").write_bytes(as_dat(planted_stream(["push", "wave"], pause=5.067)))
    (score,) = lines(psan("score", model_file, "log", "--json"))
    probabilities = np.array([event.probability for event in model.listen("log")])
    assert score["events_per_hour"] == pytest.approx(2 * 3600 / 18.1, rel=0.01)
    assert all(
        row["events"] == sum(probabilities >= row["threshold"]) for row in score["thresholds"]
    )


@needs_real_data
def test_real_still_rooms_give_no_motion_and_busy_ones_give_it_at_once(psan):
    for path in (REAL / "streams").glob("[qem]*/*.npz"):
        changes = lines(psan("motion", path, "--json"))
        assert [change["time"] < 1.2 for change in changes] == [True] * (
            path.parent.name == "moving"
        )


def test_check_and_motion_agree_about_brief_movements(psan):
    shifts = ([0] * 29 + [20] * 2 + [0] * 9) * 2
    Path("log").write_bytes(as_dat(planted(shifts, seconds=8)))
    assert psan("motion", "log", "--hold", 0)[1].count("moving") == 2
    assert "Nothing moved" not in psan("check", "log")[1]
