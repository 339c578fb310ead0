"""`psan teach --neighbour`, and the checks on a neighbour's predictions."""

from pathlib import Path

import numpy as np
import pytest

from psan_flwr import PSANError, load_model, teach
from psan_flwr.teaching.neighbours import UNLABELLED, Votes, consistency, pseudo_label
from tests.support.captures import GESTURES, as_dat, planted, read_manifest, write_manifest
from tests.support.rooms import write_room


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    return write_room(tmp_path_factory.mktemp("room") / "data")


@pytest.fixture(scope="module")
def neighbour(room):
    return teach(None, room, receiver="rx0")


def day(room, keep=lambda row: True, name="day"):
    """The captures of rx0 and rx4 without labels or rooms."""
    Path(name).mkdir()
    rows = [row for row in read_manifest(room) if row[1] in ("rx0", "rx4") and keep(row)]
    return write_manifest(Path(name), [[room / p, n, "", t] for p, n, _, _, t in rows], ["time"])


def accuracy(model, is_mirrored=True):
    """On new captures, as rx4 would see them."""
    right = []
    for seed, (label, shifts) in enumerate(3 * list(GESTURES.items())):
        sign = -1 if is_mirrored and label != "wave" else 1
        Path("new.dat").write_bytes(as_dat(planted(sign * np.array(shifts), [99, seed])))
        right.append(model.predict("new.dat").label == label)
    return np.mean(right)


def test_a_new_board_gets_its_first_model_and_keeps_it_through_a_correction(room, neighbour, psan):
    neighbour.save("rx0.safetensors")
    status, printed = psan(
        "teach", "--new", day(room), "--neighbour", "rx0.safetensors", "--out", "m"
    )
    assert (status, "Taught rx4 from 0 labelled" in printed) == (0, True)
    assert accuracy(neighbour) < 0.5
    assert accuracy(load_model("m")) == 1
    push = next(row[0] for row in read_manifest(Path("day")) if "rx4-push" in row[0])
    assert psan("correct", "m", "day", push, "push")[0] == 0
    assert accuracy(load_model("m")) == 1


def test_a_moved_board_is_repaired_and_an_unmoved_one_keeps_its_labels(room, neighbour, caplog):
    Path("before").mkdir()
    rows = [[room / p, "rx4", c] for p, n, c, *_ in read_manifest(room) if n == "rx1"]
    outdated = teach(None, write_manifest(Path("before"), rows))
    assert accuracy(outdated) < 0.5
    assert accuracy(teach(outdated, day(room), neighbours=[neighbour])) == 1
    assert "as it does when a board has been moved" in caplog.text

    caplog.clear()
    sound = teach(None, room, receiver="rx4")
    assert accuracy(teach(sound, "day", neighbours=[neighbour])) == 1
    assert "has been moved" not in caplog.text


def test_movements_that_the_neighbour_rejects_become_other(room):
    Path("two").mkdir()
    rows = [[room / p, n, c] for p, n, c, *_ in read_manifest(room) if n == "rx0" and c != "wave"]
    model = teach(None, day(room), neighbours=[teach(None, write_manifest(Path("two"), rows))])
    assert (model.other, model.gestures) == ("other", ["pull", "push"])
    answers = {
        (c, model.predict(room / p).label) for p, n, c, *_ in read_manifest(room) if n == "rx4"
    }
    assert answers == {("push", "push"), ("pull", "pull"), ("wave", "other")}


def test_a_neighbour_with_shuffled_labels_teaches_nothing(room, neighbour, caplog):
    Path("bad").mkdir()
    own = [row for row in read_manifest(room) if row[1] == "rx0"]
    labels = np.random.default_rng(0).permutation([row[2] for row in own])
    rows = [[room / row[0], "rx0", label] for row, label in zip(own, labels, strict=True)]
    bad = teach(None, write_manifest(Path("bad"), rows))
    with pytest.raises(PSANError, match="rx0 can't teach rx4: its labels fit"):
        teach(None, day(room), neighbours=[bad])
    with_it, alone = (teach(neighbour, "day", receiver="rx4", neighbours=n) for n in ([bad], []))
    assert np.array_equal(with_it.weights, alone.weights)
    assert "rx4 is taught without its neighbours" in caplog.text


@pytest.mark.parametrize(
    ("keep", "receiver", "message"),
    [
        (lambda row: row[1] == "rx4", None, "model is for rx0, but the manifest has rows only of"),
        (lambda row: True, "rx0", "can't be its own neighbour"),
        (lambda row: row[0][-6] == "-" and row[0][-5] < "5", None, "too few, or too alike"),
        (lambda row: int(row[0][-5]) % 2 == (row[1] == "rx0"), None, "No unlabelled capture of"),
    ],
)
def test_what_cannot_work_is_explained(keep, receiver, message, room, neighbour):
    with pytest.raises(PSANError, match=message):
        teach(None, day(room, keep), receiver=receiver, neighbours=[neighbour])


def test_consistency_is_a_z_score_under_random_labels():
    rng = np.random.default_rng(0)
    truth = np.arange(40) % 4
    similarity = (truth[:, None] == truth) + rng.normal(0, 0.1, (40, 40))
    by_chance = [consistency(similarity, rng.permutation(truth)) for _ in range(200)]
    assert (np.mean(by_chance), np.std(by_chance)) == pytest.approx((0, 1), abs=0.2)
    assert consistency(similarity, (truth + 1) % 4) > 10
    assert np.isnan(consistency(similarity, 0 * truth))


def test_of_neighbours_that_contradict_each_other_only_a_majority_is_believed():
    truth = np.arange(40) % 4
    similarity, ids = (truth[:, None] == truth) * 1.0, np.arange(40)
    right, rotated = (Votes(ids, np.eye(4)[(truth + n) % 4], np.zeros(40)) for n in (0, 1))
    found = pseudo_label(similarity, ids, {"a": rotated, "b": right, "c": right}, None, False)
    assert (found.teachers, list(found.labels)) == (["b", "c"], list(truth))
    found = pseudo_label(similarity, ids, {"a": rotated, "b": right}, None, False)
    assert (found.refused.keys(), set(found.labels)) == ({"a", "b"}, {UNLABELLED})
