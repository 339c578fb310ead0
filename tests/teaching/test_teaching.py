"""`psan teach` and its keys. The toy's odd receivers see halved shifts, which misleads a model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import psan_flwr
from psan_flwr import PSANError, load_model
from tests.support.captures import as_dat, planted, read_manifest, write_manifest
from tests.support.receivers import receiver_at
from tests.support.runs import assert_same_models, edited_copy, models_in, receivers_in, run


def with_labels(data, is_labelled):
    rows = [row for row in read_manifest(data) if row[1] == "rx4"]
    Path("own").mkdir(exist_ok=True)
    return write_manifest(Path("own"), [[data / p, n, c * is_labelled(p)] for p, n, c in rows])


def accuracy(model, data):
    rows = [row for row in read_manifest(data) if row[1] == "rx4"]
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
        with_labels(toy_data, lambda path: "-0" in path),
        Path("confused.safetensors").read_bytes(),
    )
    status, printed = psan("teach", "confused.safetensors", own, "--out", "better.safetensors")
    assert status == 0
    assert "from 3 labelled and 21 unlabelled" in printed
    assert len(printed.split("Most worth labelling next:")[1].split()) == 5
    assert accuracy(confused, toy_data) == 0
    assert accuracy(load_model("better.safetensors"), toy_data) == 1
    for out in ("confused.safetensors", "own/../confused.safetensors", "own/manifest.csv"):
        assert psan("teach", "confused.safetensors", own, "--out", out)[0] == 1
    assert Path("confused.safetensors").read_bytes() == before


def test_a_first_model_needs_no_federation(toy_data, psan):
    own = with_labels(toy_data, lambda path: "-0" in path)
    assert psan("teach", "--new", own, "--out", "first")[0] == 0
    score = json.JSONDecoder().raw_decode(psan("score", "first", toy_data, "--json")[1])[0]
    assert score["receivers"]["rx4"]["count"] == 21  # without those that it was shown
    assert score["receivers"]["rx4"]["accuracy"] == 1


@pytest.mark.parametrize("labelled", ["nothing", "wave-0"])
def test_some_labels_or_none_will_do(labelled, toy_run, toy_data):
    model = load_model(toy_run / "models/rx4.safetensors")
    taught = psan_flwr.teach(model, with_labels(toy_data, lambda path: labelled in path))
    assert not np.array_equal(taught.weights, model.weights)
    assert accuracy(taught, toy_data) == 1


def test_with_too_little_it_declines_and_says_why(toy_run, toy_data):
    own = write_manifest(Path(), [[toy_data / "rx4/push-0.dat", "rx4", ""]])
    with pytest.raises(PSANError, match="no labels, and only 1 of 12 captures"):
        psan_flwr.teach(load_model(toy_run / "models/rx4.safetensors"), own)


def test_a_new_gesture_becomes_a_class_and_survives_a_delivery(toy_run, toy_data, caplog):
    own = with_labels(toy_data, lambda path: False)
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
    shutil.copytree(run(toy_data, "run", num_server_rounds=1, learning_rate=1e-4), "copy")
    assert "unsure" in receivers_in(Path("run")).at["rx4", "doubt"]
    assert "run `psan teach`" in psan("report", "copy")[1]
    assert "Doubt the model of" in Path("copy/report.html").read_text()
