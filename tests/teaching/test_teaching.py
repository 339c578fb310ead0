"""`psan teach` and its keys. The toy's odd receivers see halved shifts, which misleads a model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import psan_flwr
from psan_flwr import PSANError, load_model
from tests.support import logs
from tests.support.captures import (
    as_dat,
    planted,
    planted_stream,
    read_manifest,
    write_manifest,
    write_receiver,
)
from tests.support.places import REAL, needs_real_data
from tests.support.receivers import receiver_at
from tests.support.runs import (
    assert_same_models,
    contents,
    edited_copy,
    models_in,
    receivers_in,
    run,
)
from tests.support.streams import heard


def own_rows(
    data, name="own", receiver="rx4", labelled=lambda path: True, listed=lambda path: True
):
    rows = [row for row in read_manifest(data) if row[1] == receiver and listed(row[0])]
    Path(name).mkdir(exist_ok=True)
    return write_manifest(Path(name), [[data / p, n, c * labelled(p)] for p, n, c in rows])


def accuracy(model, data, receiver="rx4"):
    rows = [row for row in read_manifest(data) if row[1] == receiver]
    return np.mean([model.predict(data / path).label == label for path, _, label in rows])


@pytest.fixture
def confused(toy_run):
    """A delivered model that takes each gesture for another."""
    model = load_model(toy_run / "models/rx4.safetensors")
    object.__setattr__(model, "classes", ("push", "wave", "pull"))
    model.save("confused.safetensors")
    return model


def test_one_demonstration_mends_a_wrong_model_and_leaves_its_file(confused, toy_data, psan):
    own, before = (
        own_rows(toy_data, labelled=lambda path: "-0" in path),
        Path("confused.safetensors").read_bytes(),
    )
    status, printed = psan("teach", "confused.safetensors", own, "--out", "better.safetensors")
    assert status == 0
    assert "from 3 labelled and 21 unlabelled" in printed
    assert printed.count("\tperhaps ") == 5
    assert accuracy(confused, toy_data) == 0
    assert accuracy(load_model("better.safetensors"), toy_data) == 1
    assert psan("teach", "confused.safetensors", own, "--out", "own/manifest.csv")[0] == 1
    assert Path("confused.safetensors").read_bytes() == before
    assert psan("teach", "confused.safetensors", own, "--out", "confused.safetensors")[0] == 0
    assert [kept.read_bytes() for kept in Path().glob("confused.before-*")] == [before]


def test_a_first_model_needs_no_federation(toy_data, psan):
    own = own_rows(toy_data, labelled=lambda path: "-0" in path)
    assert psan("teach", "--new", own, "--out", "first")[0] == 0
    score = json.JSONDecoder().raw_decode(psan("score", "first", toy_data, "--json")[1])[0]
    assert score["receivers"]["rx4"]["count"] == 21  # without those that it was shown
    assert score["receivers"]["rx4"]["accuracy"] == 1


@pytest.mark.parametrize("labelled", ["nothing", "wave-0"])
def test_some_labels_or_none_will_do(labelled, toy_run, toy_data):
    model = load_model(toy_run / "models/rx4.safetensors")
    taught = psan_flwr.teach(model, own_rows(toy_data, labelled=lambda path: labelled in path))
    assert not np.array_equal(taught.weights, model.weights)
    assert accuracy(taught, toy_data) == 1


def test_with_too_little_it_declines_and_says_why(toy_run, toy_data):
    own = write_manifest(Path(), [[toy_data / "rx4/push-0.dat", "rx4", ""]])
    with pytest.raises(PSANError, match="no labels, and only 1 of 12 captures"):
        psan_flwr.teach(load_model(toy_run / "models/rx4.safetensors"), own)


def test_a_new_gesture_becomes_a_class_and_survives_a_delivery(toy_run, toy_data, caplog):
    own = own_rows(toy_data, labelled=lambda path: False)
    for seed in range(3):
        (own / f"{seed}.dat").write_bytes(as_dat(planted((-30, -30, 3), seed)))
    write_manifest(own, [*read_manifest(own), ["0.dat", "rx4", "hop"], ["1.dat", "rx4", "hop"]])
    delivered = load_model(toy_run / "models/rx4.safetensors")
    psan_flwr.teach(delivered, own).save("models/rx4.safetensors")
    assert "'hop' becomes a new class, from 2 labelled captures" in caplog.text
    for _ in range(2):
        model = load_model("models/rx4.safetensors")
        assert model.predict(own / "2.dat").label == "hop"
        assert accuracy(model, toy_data) == 1
        receiver_at(toy_data, "rx4").keep(delivered, Path("models"))


@pytest.fixture(scope="module")
def demo_run(toy_data, tmp_path_factory):
    return run(toy_data, tmp_path_factory.mktemp("demo"), method="psan-demo")


def test_demonstrations_change_targets_only(demo_run, toy_run):
    taught, plain = models_in(demo_run / "models"), models_in(toy_run / "models")
    assert [n for n in plain if not np.array_equal(taught[n], plain[n])] == ["rx4", "rx5"]
    uses = pd.read_csv(demo_run / "captures/rx4.csv").groupby("use")["label"].apply(sorted)
    assert uses["trained"] == ["pull", "push", "wave"]
    assert len(uses["test"]) == receivers_in(demo_run).at["rx4", "test_examples"]


def test_test_labels_undrawn_labels_and_test_captures_change_no_model(demo_run, toy_data, tmp_path):
    tables = pd.concat(pd.read_csv(path) for path in (demo_run / "captures").iterdir())
    tested = set(tables.query("use == 'test'")["capture"])
    # Captures are drawn in a fixed order, so these are not drawn under any label.
    order = [each.name for each in receiver_at(toy_data, "rx4").local_data.split.rest]
    drawn = set(tables.query("use == 'trained'")["capture"])
    undrawn = order[max(map(order.index, drawn.intersection(order))) + 1 :]
    assert len(undrawn) > 5

    def relabel(rows):
        return [[p, n, "push" if p in tested or p in undrawn else c] for p, n, c in rows]

    data = edited_copy(toy_data, tmp_path / "data", relabel)
    for seed, name in enumerate(sorted(tested)):
        (data / name).write_bytes(as_dat(planted((-30, -30), seed)))
    assert_same_models(run(data, "run", method="psan-demo"), demo_run)


def test_a_doubtful_model_is_flagged_with_advice(toy_data, psan):
    shutil.copytree(
        run(toy_data, "run", num_server_rounds=1, learning_rate=1e-4, method="psan"), "copy"
    )
    assert "unsure" in receivers_in(Path("run")).at["rx4", "doubt"]
    assert "run `psan teach`" in psan("report", "copy")[1]
    assert "may be poor" in Path("copy/report.html").read_text()


@pytest.mark.parametrize(
    "others", [0, 3, 8], ids=["alone", "few unlabelled", "all of its own class"]
)
def test_a_lesson_on_one_class_never_erases_the_rest(others, model, toy_data):
    paths = [f"rx4/wave-{n}.dat" for n in range(min(8, 1 + others))]
    own = own_rows(toy_data, labelled=lambda path: "-0" in path, listed=paths.__contains__)
    with pytest.raises(PSANError, match=r"it would forget .*pull"):
        psan_flwr.teach(model, own)


@needs_real_data
def test_one_real_demonstration_keeps_what_a_zero_shot_model_knew():
    data = REAL / "five-people"
    keys = {"targets": "person1", "num_server_rounds": 40, "evaluate_every": 0, "seed": 100}
    model = load_model(run(data, "run", method="psan", **keys) / "models/person1.safetensors")
    own = own_rows(data, receiver="person1", labelled=lambda path: "gesture6-01" in path)
    before, after = (
        accuracy(each, data, "person1") for each in (model, psan_flwr.teach(model, own))
    )
    assert 0.4 < before < 0.9  # so there is something to lose, and to gain
    assert after > before - 0.05


@pytest.mark.parametrize("moved", [False, True])
def test_a_class_whose_rows_are_deleted_is_withdrawn(moved, toy_data, caplog):
    first = psan_flwr.teach(None, own_rows(toy_data))
    fewer = own_rows(toy_data, "moved" if moved else "own", listed=lambda path: "pull" not in path)
    second = psan_flwr.teach(first, fewer)
    assert (second.classes, len(second.demonstrations)) == (("push", "wave"), 16)
    assert "Withdrawn: 8 demonstrations of 'pull'" in caplog.text
    assert second.predict(toy_data / "rx4/wave-1.dat").label == "wave"


def test_a_taught_class_leaves_a_federated_model_whole(model, toy_data):
    own = own_rows(toy_data)
    (own / "hop.dat").write_bytes(as_dat(planted((-30, -30, 3))))
    write_manifest(own, [*read_manifest(own), ["hop.dat", "rx4", "hop"]])
    grown = psan_flwr.teach(model, own)
    shrunk = psan_flwr.teach(grown, own_rows(toy_data))
    assert ("hop" in grown.classes, shrunk.classes) == (True, model.classes)
    assert accuracy(shrunk, toy_data) == 1


def test_a_second_folder_adds_to_the_first_and_says_so(toy_data, caplog):
    first = psan_flwr.teach(None, own_rows(toy_data, listed=lambda path: "pull" not in path))
    second = psan_flwr.teach(first, own_rows(toy_data, "more", listed=lambda path: "pull" in path))
    assert "Also using 16 demonstrations" in caplog.text
    assert accuracy(second, toy_data) == 1


def test_another_receiver_is_not_taught_the_first_ones_demonstrations(toy_data, caplog):
    first = psan_flwr.teach(None, toy_data, receiver="rx4")
    second = psan_flwr.teach(first, toy_data, receiver="RX5")
    assert (second.receiver, len(second.demonstrations)) == ("rx5", 24)
    assert "are from rx4, and are not used for rx5" in caplog.text


def test_a_label_in_another_case_is_the_same_class(model, model_file, toy_data, psan):
    own = own_rows(toy_data)
    write_manifest(own, [[p, "RX4", label.upper()] for p, _, label in read_manifest(own)])
    assert psan_flwr.teach(model, own, other="Wave").gestures == ["pull", "push"]
    assert "of 24 captures" in psan("score", model_file, own, "--receiver", "rx4")[1]


def test_a_tilde_does_not_get_past_the_guards_on_out(model, toy_data, psan, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    model.save("model")
    Path("notes").write_text("mine")
    before = contents(tmp_path)
    assert psan("teach", "model", toy_data, "--out=~/notes")[0] == 1
    assert contents(tmp_path) == before


def test_captures_from_another_radio_are_named(caplog):
    rows = write_receiver(Path(), "hall", 0, antennas=1)
    Path(rows[0][0]).write_bytes(logs.esp32(logs.bins_of(planted())))
    psan_flwr.teach(None, write_manifest(Path(), rows))
    assert f"{rows[0][0]} is from another radio (ESP32)" in caplog.text


def test_a_run_reports_the_model_that_it_saved(confused, toy_run, toy_data):
    folder = shutil.copytree(toy_run, Path("run").absolute())
    table = pd.read_csv(folder / "captures/rx4.csv")
    trained, swapped = (
        set(table.query("use != 'test'")["capture"]),
        {"push": "pull", "pull": "push"},
    )
    own = own_rows(toy_data, listed=trained.__contains__)
    write_manifest(own, [[p, n, swapped.get(label, label)] for p, n, label in read_manifest(own)])
    psan_flwr.teach(confused, own).save(folder / "models/rx4.safetensors")
    run(toy_data, folder, resume=True)
    saved, tested = load_model(folder / "models/rx4.safetensors"), table.query("use == 'test'")
    right = [
        saved.predict(toy_data / row.capture).label == row.label for row in tested.itertuples()
    ]
    assert receivers_in(folder).at["rx4", "accuracy"] == pytest.approx(np.mean(right))
    assert np.mean(right) < 0.7 < receivers_in(toy_run).at["rx4", "accuracy"]


def test_a_federated_model_gives_its_class_other_no_label(toy_data, tmp_path):
    def rename(rows):
        return [[p, n, label.replace("wave", "Other")] for p, n, label in rows]

    folder = run(edited_copy(toy_data, tmp_path / "data", rename), "run")
    events = heard(
        load_model(folder / "models/rx4.safetensors"), as_dat(planted_stream(["wave", "push"]))
    )
    assert [(event.label, event.reason) for event in events] == [(None, "other"), ("push", None)]


def test_scratch_demo_owes_nothing_to_the_federation(toy_data):
    def targets(method, **keys):
        return models_in(run(toy_data, f"{method}{len(keys)}", method=method, **keys) / "models")[
            "rx4"
        ]

    assert np.array_equal(targets("scratch-demo"), targets("scratch-demo", learning_rate=0.01))
    assert receivers_in(Path("scratch-demo0")).at["rx4", "accuracy"] > 0.8


def test_a_model_states_less_until_it_has_learned_from_its_own_labels(model, toy_run, toy_data):
    source, capture = load_model(toy_run / "models/rx0.safetensors"), toy_data / "rx4/push-0.dat"
    for each, temperature in ((model, 2.5), (source, 1.5), (psan_flwr.teach(model, toy_data), 1.5)):
        logits = each.network.outputs(each.weights, each.features(capture)[None]).logits[0]
        calibrated_probabilities = list(each.predict(capture).probabilities.values())
        np.testing.assert_allclose(
            calibrated_probabilities, softmax(logits / temperature), rtol=1e-4
        )
