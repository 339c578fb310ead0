"""A target without a neighbour: it adapts if that is safe, and is flagged if it can't work."""

import numpy as np
import pytest

import psan_flwr as psan
from psan_flwr.algorithm.similar_clients import dissimilar_targets
from psan_flwr.report.text import describe_results
from tests.support.runs import models_in, receivers_in, summary_in

CLASSES = 4


def site(seed):
    """Return the mean sample of each class at a site."""
    return np.random.default_rng(seed).normal(0, 1, (CLASSES, 24)) + np.sin(seed * np.arange(24))


def run(folder, places, **keys):
    """Run on a receiver for each `name: (class means, captures per class)`. "t" is the target."""
    rng, parts = np.random.default_rng(0), []
    for name, (means, counts) in places.items():
        labels = np.repeat(range(CLASSES), counts)
        parts.append(
            (means[labels] + rng.normal(0, 0.4, (len(labels), 24)), labels, [name] * len(labels))
        )
    x, y, receiver = map(np.concatenate, zip(*parts, strict=True))
    keys = {"targets": "t", "num_server_rounds": 60, "evaluate_every": 0, **keys}
    psan.run(data={"x": x, "y": y, "receiver": receiver}, output_dir=str(folder), **keys)
    return folder


HOME = dict.fromkeys("abcd", (site(1), 20))


def test_a_target_unlike_every_source_is_flagged_and_left_as_delivered(tmp_path):
    places = HOME | {"t": (site(2), 20)}
    delivered, default = run(tmp_path / "a", places, method="psan"), run(tmp_path / "b", places)
    for folder in (delivered, default):
        assert "dissimilar" in receivers_in(folder).loc["t", "doubt"]
    assert np.array_equal(models_in(delivered / "models")["t"], models_in(default / "models")["t"])
    assert "beside a taught one" in describe_results(default)


def test_one_label_per_class_clears_that_flag(tmp_path):
    folder = run(tmp_path / "run", HOME | {"t": (site(2), 20)}, target_labels=1)
    assert "dissimilar" not in str(receivers_in(folder).loc["t", "doubt"])
    assert receivers_in(folder).loc["t", "accuracy"] > 0.9


def test_the_only_source_at_a_site_serves_its_target(tmp_path):
    rotated = np.roll(site(1), 1, axis=0) + site(2).mean(axis=0)
    folder = run(tmp_path / "run", HOME | dict.fromkeys("et", (rotated, 20)))
    assert summary_in(folder)["suspects"] == []
    assert receivers_in(folder).loc["t", "accuracy"] > 0.9
    assert "dissimilar" not in str(receivers_in(folder).loc["t", "doubt"])


def test_a_source_whose_labels_contradict_similar_sources_is_named(tmp_path):
    places = dict.fromkeys("abcdt", (site(1), 20)) | {"e": (np.roll(site(1), 1, axis=0), 20)}
    summary = summary_in(run(tmp_path / "run", places, test_fraction=0.25))
    assert summary["suspects"] == ["e"]
    assert "labels that disagree" in summary["notes"]["e"][0]
    assert summary["mean-accuracy"]["target"] > 0.9


@pytest.mark.parametrize("counts", [(40, 40, 0, 0), (70, 4, 4, 4)])
def test_a_target_that_uses_few_classes_keeps_its_accuracy_and_its_flag(counts, tmp_path):
    target = receivers_in(run(tmp_path / "run", HOME | {"t": (site(1), counts)})).loc["t"]
    assert target["accuracy"] == 1
    assert "lopsided" in target["doubt"]


def test_dissimilar_is_relative_to_the_distances_among_the_sources():
    vectors = {"a": [0], "b": [1], "c": [2], "near": [3], "far": [4]}
    for unit in (1e-3, 1e3):
        scaled = {name: unit * np.array(vector) for name, vector in vectors.items()}
        assert dissimilar_targets(scaled, ["a", "b", "c"]) == {"far"}
        assert dissimilar_targets(scaled, ["a"]) == set()
