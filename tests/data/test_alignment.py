"""Seeded properties of matching captures across receivers."""

from dataclasses import replace

import numpy as np
import pytest

from psan_flwr.data.alignment import Alignment, Entry, Inventory, align
from psan_flwr.data.recording import Recording, movement_id
from psan_flwr.data.splits import Division, Rule, split
from psan_flwr.data.timeline import ClockOffset, clock_offset


def heard(starts, rng, missed=0.2, error=0.0):
    kept = starts[rng.random(len(starts)) >= missed]
    return sorted(kept + error + rng.uniform(-0.4, 0.4, len(kept)))


@pytest.mark.parametrize("seed", range(20))
def test_a_planted_clock_error_is_found_and_none_is_invented(seed):
    rng = np.random.default_rng(seed)
    starts, error = np.cumsum(rng.uniform(4, 40, rng.integers(40, 600))), rng.uniform(5, 4000)
    found = clock_offset(heard(starts, rng, error=error), heard(starts, rng), 1.0)
    assert (found.seconds, found.is_certain) == (pytest.approx(error, abs=0.5), True)
    assert clock_offset(heard(starts, rng), heard(starts, rng), 1.0) == ClockOffset()
    unrelated = np.cumsum(rng.uniform(4, 40, 100))
    assert clock_offset(heard(unrelated, rng), heard(starts, rng), 1.0) == ClockOffset()


def test_at_a_steady_pace_no_clock_is_corrected_and_few_are_doubted():
    rng, starts = np.random.default_rng(0), 5.0 * np.arange(100)
    found = [clock_offset(heard(starts[10:], rng), heard(starts, rng), 1.0) for _ in range(200)]
    doubted = [each for each in found if each.seconds]
    assert len(doubted) <= 4
    assert not any(each.is_certain for each in doubted)


def inventory(name, recordings, rule):
    sides = {}
    if rule:
        parts = split(name, recordings, rule)
        sides = {r.name: r in parts.test for r in parts.test + parts.rest if r.label}
    entries = [
        Entry(movement_id(r.instance), r.time, r.session, sides.get(r.name)) for r in recordings
    ]
    return Inventory(entries, True, 1.5)


@pytest.mark.parametrize("kind", ["random", "stratified", "time", "session", "person"])
@pytest.mark.parametrize("seed", range(6))
def test_no_movement_is_on_both_sides_whatever_the_receivers_call_it(kind, seed):
    rng = np.random.default_rng(seed)
    starts, labels = np.cumsum(rng.uniform(5, 30, 80)), rng.choice(list("abc"), 80)
    rooms = {}
    for name in ("rx0", "rx1", "rx2", "late"):
        first, per_session = rng.integers(20), rng.choice([20, 40])
        rooms[name] = [
            Recording(
                f"{name}/{n}",
                f"{name}/{n}",
                rng.choice([labels[n], "a", None], p=[0.7, 0.1, 0.2]),
                bytes,
                time=starts[n] + rng.uniform(-0.7, 0.7),
                session=f"{name}-{n // per_session}",
                person=f"{name}-{n % 2}",
            )
            for n in range(first, 80)
            if rng.random() > 0.15
        ]
    groups = sorted(
        {getattr(r, c) for c in ("session", "person") for v in rooms.values() for r in v}
    )
    rule = Rule(seed, 0.4, kind, Division({group: rng.random() < 0.4 for group in groups}))

    alignment = Alignment("hall")
    for names in (["rx0", "rx1", "rx2"], ["late"]):
        alignment, clocks = align(alignment, {n: inventory(n, rooms[n], None) for n in names})
        assert not clocks
        if kind != "random":
            own = {n: inventory(n, alignment.applied(n, rooms[n]), rule) for n in names}
            alignment, _ = align(alignment, own)
        if "late" not in names:
            before = split("rx0", alignment.applied("rx0", rooms["rx0"]), rule)

    parts = {name: split(name, alignment.applied(name, own), rule) for name, own in rooms.items()}
    tested = {r.name.split("/")[1] for each in parts.values() for r in each.test}
    trained = {r.name.split("/")[1] for each in parts.values() for r in each.rest if r.label}
    shared = {r.name.split("/")[1] for each in parts.values() for r in each.shared}
    assert not tested & (trained | shared)
    assert [replace(r, is_test=None) for r in before.test] == [
        replace(r, is_test=None) for r in parts["rx0"].test
    ]
