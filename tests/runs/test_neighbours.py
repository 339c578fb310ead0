"""Runs in which receivers recorded the same movements."""

import json
import re
from base64 import b64decode
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import psan_flwr
from psan_flwr import load_model, predict_room
from psan_flwr.app import client
from psan_flwr.app.node import Memory
from psan_flwr.app.server import run_federation
from psan_flwr.errors import DataError
from psan_flwr.receiver.encryption import RoomCipher
from tests.support.captures import read_manifest, write_manifest
from tests.support.rooms import FIRST_START, write_room
from tests.support.runs import (
    arrays_in,
    assert_same_models,
    config,
    models_in,
    receivers_in,
    run,
    run_on_nodes,
    summary_in,
)
from tests.support.toy_app import UnrulyGrid

COLUMNS = ["room", "time"]


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    return write_room(tmp_path_factory.mktemp("room") / "data")


def edited(room, name, edit, columns=COLUMNS):
    """Write a manifest of the room's files, with the rows that `edit` returns."""
    Path(name).mkdir(exist_ok=True)
    rows = [[str(room / path), *rest] for path, *rest in read_manifest(room)]
    return write_manifest(Path(name).absolute(), edit(rows), columns)


def notes_of(folder, name):
    return " ".join(summary_in(folder)["notes"].get(name, []))


def sides_of(folder):
    """Return, for each movement, whether its captures were used for testing."""
    tables = pd.concat(pd.read_csv(path) for path in (folder / "captures").iterdir())
    return (tables["use"] == "test").groupby(
        tables["capture"].str.extract(r"-(\d+)\.dat")[0].values
    )


def test_by_default_neighbours_teach_a_badly_placed_target(room):
    alone = run(room, "alone", targets="rx4", neighbours=False)
    assert receivers_in(alone).at["rx4", "accuracy"] < 0.6
    assert receivers_in(alone).at["rx4", "room_accuracy"] > 0.9
    assert summary_in(alone)["settings"]["method"] == "psan-adapt"

    taught, carried = run_on_nodes(config(room, "taught", targets="rx4"), 5)
    assert receivers_in(taught).at["rx4", "accuracy"] > 0.9
    assert summary_in(taught)["taught-by"] == {"rx4": ["rx0", "rx1", "rx2", "rx3"]}
    assert not summary_in(taught)["notes"]
    assert not any(".dat" in repr(dict(message.content.config_records)) for message in carried)
    assert set(sides_of(taught).mean()) == {0, 1}
    assert not load_model(taught / "models/rx4.safetensors").demonstrations


@pytest.mark.parametrize("keys", [{"method": "psan"}, {"preset": "paper"}, {"adapt": False}])
def test_the_papers_method_stays_zero_shot(keys, room):
    assert not summary_in(run(room, "run", targets="rx4", **keys))["taught-by"]


def test_a_targets_labels_have_no_effect_on_its_model(room):
    def rotate(rows):
        following = {"push": "pull", "pull": "wave", "wave": "push"}
        return [[p, n, following[c] if n == "rx4" else c, *rest] for p, n, c, *rest in rows]

    first = run(edited(room, "same", list), "first", targets="rx4", split="random")
    second = run(edited(room, "rotated", rotate), "second", targets="rx4", split="random")
    assert_same_models(first, second)


def test_a_gesture_that_the_room_never_uses_is_kept_and_the_others_are_learned(room):
    def edit(rows):
        rows = [row for row in rows if row[1] != "rx4" and row[1:3] != ["rx3", "wave"]]
        return [[p, n, "" if n == "rx3" else c, *rest] for p, n, c, *rest in rows]

    folder = run(edited(room, "data", edit), "run", targets="rx3")
    assert summary_in(folder)["taught-by"] == {"rx3": ["rx0", "rx1", "rx2"]}
    assert "shares no movement of wave" in notes_of(folder, "rx3")
    model = load_model(folder / "models/rx3.safetensors")
    right = [
        model.predict(room / p).label == c for p, n, c, *_ in read_manifest(room) if n == "rx3"
    ]
    assert np.mean(right) > 0.9


def test_one_labelled_receiver_is_enough(room):
    folder = run(room, "run", targets="rx1,rx2,rx3,rx4", num_server_rounds=20)
    assert receivers_in(folder)["accuracy"].min() > 0.9


@pytest.mark.parametrize("error", [3600.0, -60.0, 2.5])
def test_a_clock_that_is_off_is_corrected_and_named(error, tmp_path):
    folder = run(write_room(tmp_path / "data", error), "run", targets="rx4")
    found = re.search(r"differs from its neighbours' by (\S+) s", notes_of(folder, "rx4"))
    assert float(found[1]) == pytest.approx(error, abs=0.6)
    assert receivers_in(folder).at["rx4", "accuracy"] > 0.9
    assert set(sides_of(folder).mean()) == {0, 1}


@pytest.mark.parametrize(("error", "is_cyclic"), [(6.0, False), (60.0, False), (60.0, True)])
def test_at_a_steady_pace_a_wrong_clock_leaves_the_target_as_if_alone(error, is_cyclic, tmp_path):
    data = write_room(tmp_path / "data", error, pace=6.0, is_cyclic=is_cyclic)
    alone = run(data, "alone", targets="rx4", method="psan-adapt")
    default = run(data, "default", targets="rx4")
    assert "clock may be off" in notes_of(default, "rx4")
    assert_same_models(alone, default)


def shuffled_at(name):
    def edit(rows):
        own = [row for row in rows if row[1] == name]
        labels = np.random.default_rng(0).permutation([row[2] for row in own])
        return [row for row in rows if row[1] != name] + [
            [path, receiver, label, *rest]
            for (path, receiver, _, *rest), label in zip(own, labels, strict=True)
        ]

    return edit


def test_a_neighbour_with_shuffled_labels_is_named_and_the_others_teach(room):
    data = edited(room, "data", shuffled_at("rx1"))
    folder = run(data, "run", targets="rx4", context_widths="")
    assert "did not learn from rx1" in notes_of(folder, "rx4")
    assert summary_in(folder)["taught-by"]["rx4"] == ["rx0", "rx2", "rx3"]
    assert receivers_in(folder).at["rx4", "accuracy"] > 0.9


def test_if_the_only_neighbours_labels_are_shuffled_the_target_is_as_if_alone(room):
    def edit(rows):
        rows = shuffled_at("rx1")(rows)
        return [[p, n, c, r if n in ("rx1", "rx4") else "lab", t] for p, n, c, r, t in rows]

    data, keys = edited(room, "data", edit), {"targets": "rx4", "context_widths": ""}
    default = run(data, "default", **keys)
    assert "no better than random labels" in notes_of(default, "rx4")
    assert_same_models(run(data, "alone", method="psan-adapt", **keys), default)


def test_sessions_that_recorders_named_differently_are_held_out_together(room):
    def edit(rows):
        days = {row[0]: int(row[0].rpartition("-")[2][:-4]) // 14 for row in rows}
        return [[*row, f"s2026030{days[row[0]]}-140{row[1][-1]}"] for row in rows]

    data = edited(room, "data", edit, [*COLUMNS, "session"])
    for seed in range(3):
        folder = run(data, f"run{seed}", targets="rx4", seed=seed, num_server_rounds=1, adapt=False)
        sides = sides_of(folder).mean()
        assert summary_in(folder)["split"] == "session"
        assert (set(sides), sides.sum()) == ({0, 1}, 14)


def test_rows_that_put_one_movement_on_both_sides_are_refused(room):
    def edit(rows):
        return [[*row, "test" if row[0].endswith(f"{row[1][-1]}.dat") else "train"] for row in rows]

    with pytest.raises(psan_flwr.PSANError, match=r"split 'train' for .*\.dat, but a neighbour's"):
        run(edited(room, "data", edit, [*COLUMNS, "split"]), "run", targets="rx4")


def test_arrays_are_matched_by_room_and_instance(tmp_path):
    rng = np.random.default_rng(0)
    receiver, instance = np.indices((4, 90)).reshape(2, -1)
    labels = instance % 3
    # The last receiver sees each class as the others see the next.
    x = 3 * np.eye(12)[(labels + (receiver == 3)) % 3] + rng.normal(0, 0.5, (360, 12))
    columns = {"receiver": receiver, "room": ["hall"] * 360, "instance": instance}
    np.savez(tmp_path / "data.npz", x=x, y=labels, **columns)
    keys = {"dataset": "arrays", "targets": "3", "num_server_rounds": 20}
    assert receivers_in(run(tmp_path, "linked", **keys))["accuracy"].min() > 0.9
    as_released = run(tmp_path, "unlinked", link_receivers=False, **keys)
    assert receivers_in(as_released)["accuracy"].min() < 0.2


def test_a_room_outvotes_one_receiver_and_goes_on_without_a_bad_capture(toy_run, toy_data, psan):
    models = [toy_run / f"models/rx{number}.safetensors" for number in (0, 2, 4)]
    captures = [toy_data / name for name in ("rx0/push-0.dat", "rx2/push-0.dat", "rx4/pull-0.dat")]
    assert predict_room(list(map(load_model, models)), captures).label == "push"
    status, printed = psan("room", models[0], captures[0], models[1], "missing.dat")
    assert (status, printed[:5]) == (0, "push\t")
    assert "Left out at rx2: missing.dat does not exist" in printed


def deployed(room, output, keys_of, **keys):
    """Run with a node for each receiver in `keys_of`, whose sessions are named after a time."""
    nodes = {}
    for number, (name, secret) in enumerate(keys_of.items()):

        def own(rows, name=name):
            return [[*row, f"s{row[4][:15]}"] for row in rows if row[1] == name]

        folder = edited(room, name, own, [*COLUMNS, "session"])
        nodes[2 + number] = {"name": name, "data-dir": str(folder), "model-dir": str(folder)}
        if secret:
            (folder / "key").write_text(32 * secret)
            nodes[2 + number]["neighbour-key"] = str(folder / "key")
    grid = UnrulyGrid(client.build_app(Memory()), nodes)
    keys = {key: value for key, value in config("", output, **keys).items() if value is not None}
    return run_federation(grid, keys, has_nodes=False), grid.carried


EVERYONE = {f"rx{number}": "a" for number in range(5)}


@pytest.mark.parametrize("split", ["session", "time", "random"])
def test_the_server_sees_and_stores_no_time_and_no_prediction(split, room, monkeypatch):
    plaintexts, encrypt = [], RoomCipher.encrypt

    def spy(cipher, content, *context):
        plaintexts.append((context[0], content))
        return encrypt(cipher, content, *context)

    monkeypatch.setattr(RoomCipher, "encrypt", spy)
    folder, carried = deployed(room, "run", EVERYONE, targets="rx4", split=split)
    assert receivers_in(folder).at["rx4", "accuracy"] > 0.9

    date = datetime.fromtimestamp(FIRST_START, UTC)
    a_time = re.compile(
        rb"(?<![\d.])%d\d{4}|%s" % (FIRST_START // 1e4, f"{date:%Y-%m-%d}".encode())
    )
    assert any(a_time.search(content) for _, content in plaintexts)  # so the search can succeed
    seen = [repr(dict(message.content.config_records)).encode() for message in carried]
    seen += [repr(dict(message.content.metric_records)).encode() for message in carried]
    seen += [path.read_bytes() for path in folder.rglob("*") if path.suffix in (".json", ".csv")]
    assert not any(map(a_time.search, seen))

    layers = set(load_model(folder / "models/rx4.safetensors").network.shapes)
    assert {name for record in arrays_in(carried) for name in record} == {*layers, "capture-ids"}
    relayed = [
        b64decode(text)
        for message in carried
        if "neighbours" in message.content
        for text in json.loads(message.content["neighbours"]["encrypted"])["by_receiver"].values()
    ]
    assert any(b"probabilities" in content for purpose, content in plaintexts if purpose == "votes")
    assert np.bincount(np.frombuffer(b"".join(set(relayed)), np.uint8)).std() < 0.3 * (
        sum(map(len, set(relayed))) / 256
    )
    assert not any(b"probabilities" in each or 32 * b"a" in each for each in (*seen, *relayed))
    assert not (folder / "captures").exists()


def test_a_message_opens_only_with_its_key_room_and_context():
    cipher = RoomCipher(b"secret", "hall")
    text = cipher.encrypt(b"content", "votes", "rx0")
    assert cipher.decrypt(text, "votes", "rx0") == b"content"
    altered = ("B" if text[0] == "A" else "A") + text[1:]
    for attempt in (
        lambda: cipher.decrypt(text, "votes", "rx1"),
        lambda: cipher.decrypt(altered, "votes", "rx0"),
        lambda: RoomCipher(b"", "hall").decrypt(text, "votes", "rx0"),
        lambda: RoomCipher(b"secret", "lab").decrypt(text, "votes", "rx0"),
    ):
        with pytest.raises(DataError, match="can't decrypt"):
            attempt()


@pytest.mark.parametrize(("secret", "problem"), [("", "has no"), ("b", "has a different")])
def test_a_node_without_the_rooms_key_is_named_and_gets_no_predictions(secret, problem, room):
    folder, carried = deployed(room, "run", EVERYONE | {"rx4": secret}, targets="rx4")
    assert list(summary_in(folder)["notes"]) == ["rx4"]
    assert f"{problem} neighbour key" in notes_of(folder, "rx4")
    assert not any("neighbours" in message.content for message in carried)


@pytest.mark.parametrize("split", ["auto", "random"])
def test_a_target_that_joins_later_learns_from_the_sources_that_are_online(split, room):
    first, _ = deployed(room, "first", dict.fromkeys(["rx0", "rx1"], "a"), targets="", split=split)
    later = {"from_run": str(first), "num_server_rounds": None}
    folder, _ = deployed(room, "late", {"rx0": "a", "rx4": "a"}, targets="rx4", **later)
    assert summary_in(folder)["taught-by"] == {"rx4": ["rx0"]}
    assert receivers_in(folder).at["rx4", "accuracy"] > 0.9
    source, target = (
        pd.read_csv(f"{name}/captures/{name}.csv").assign(
            movement=lambda table: table["capture"].str.rpartition("-")[2]
        )
        for name in ("rx0", "rx4")
    )
    trained = source.loc[source["use"] == "trained", "movement"]
    assert set(trained).isdisjoint(target.loc[target["use"] == "test", "movement"])
    assert models_in(Path("rx4")).keys() == {"rx4"}
