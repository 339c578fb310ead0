from collections import Counter
from dataclasses import replace

import pytest

from psan_flwr.data.recording import Recording
from psan_flwr.data.splits import Rule, draw_targets, split

RECORDINGS = [Recording(f"{n}.dat", f"take {n}", "ab"[n % 2], bytes) for n in range(1000)]


def held_out(receiver, recordings, seed=0):
    return {recording.instance for recording in split(receiver, recordings, Rule(seed)).test}


def test_receivers_agree_whatever_their_labels_and_other_files():
    relabelled = [replace(recording, label="c") for recording in RECORDINGS[:500]]
    shared = {recording.instance for recording in relabelled}
    assert held_out("rx2", relabelled) == held_out("rx1", RECORDINGS) & shared


def test_each_seed_holds_out_its_own_share():
    first, second = (held_out("rx", RECORDINGS, seed) for seed in (0, 1))
    assert len(first) == pytest.approx(400, abs=45)
    assert len(first & second) == pytest.approx(160, abs=35)


def test_unlabelled_captures_are_never_for_testing():
    assert not held_out("rx", [replace(recording, label=None) for recording in RECORDINGS])


@pytest.mark.parametrize(("receivers", "count", "seeds"), [(18, 6, 3), (5, 1, 5), (10, 3, 4)])
def test_seeds_give_every_receiver_its_turn(receivers, count, seeds):
    names = [f"rx{number}" for number in range(receivers)]
    drawn = [draw_targets(names, count, seed) for seed in range(seeds)]
    assert {len(set(targets)) for targets in drawn} == {count}
    assert Counter(name for targets in drawn for name in targets).keys() == set(names)
