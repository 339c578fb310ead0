"""Sharing by context, and the validation that finds its bandwidth and any source that disagrees."""

import numpy as np
import pytest

from psan_flwr import PSAN, Profile
from psan_flwr.algorithm.sharing import context_weights
from psan_flwr.federation import engine
from tests.support.runs import edited_copy, run, summary_in
from tests.support.toy_app import Toy, record, two_groups, vector


def start(toy, **options):
    return PSAN(**options).start(toy.grid(), record([0, 0, 0]), 30)


def alike(**options):
    """Sources with nearly one optimum, whose vectors say nothing of it."""
    rng = np.random.default_rng(0)
    toy = Toy({n: 3 + rng.normal(0, 0.2, 3) for n in [*"abcdefgh", "t"]}, scores=True, **options)
    for name in toy.optima:
        toy.profiles[name] = Profile(name, "target" if name == "t" else "source", rng.random(3))
    return toy


def test_weights_follow_the_formula_and_a_source_counts_like_its_nearest():
    distances = np.array([[0, 0.1, 0.5], [0.1, 0, 0.3], [0.5, 0.3, 0]])
    weights = context_weights(distances, 0.2, np.ones(3, bool), with_own=True)
    expected = np.exp(-np.array([0.1, 0.1, 0.5]) / 0.2)
    assert weights[0] == pytest.approx(expected / expected.sum())


def test_sources_share_narrowly_only_where_their_scores_say_so():
    assert start(two_groups(scores=True)).context_width
    assert start(two_groups()).context_width is None
    result = start(alike())
    assert (result.context_width, result.suspects) == (None, {})


def test_a_source_whose_labels_disagree_is_named_and_harms_nobody(caplog):
    toy = alike()
    toy.optima["c"] = toy.optima["c"] + [2, 0, 0]
    result = start(toy)
    assert list(result.suspects) == ["c"]
    assert "c has labels that disagree" in caplog.text
    assert result.transfer_weights["t"].get("c", 0) == 0
    others = np.mean([toy.optima[name] for name in "abdefgh"], axis=0)
    assert vector(result.arrays) == pytest.approx(others, abs=0.01)


@pytest.mark.parametrize("minority", ["a", "ab", "abc"])
def test_a_minority_context_is_not_accused_and_serves_its_target(minority):
    rng = np.random.default_rng(0)
    centres = {name: 9 if name in minority + "t" else 3 for name in "abcdefght"}
    toy = Toy({n: centre + rng.normal(0, 0.2, 3) for n, centre in centres.items()}, scores=True)
    result = start(toy)
    assert result.suspects == {}
    assert sum(result.transfer_weights["t"][name] for name in minority) > 0.9


def test_sources_that_all_differ_accuse_nobody():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        assert not start(Toy({n: rng.normal(0, 1, 3) for n in "abcdeft"}, scores=True)).suspects


@pytest.mark.parametrize("stop", [4, 6, 9])
def test_a_run_that_stopped_around_its_trial_ends_like_an_unbroken_one(stop, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "_CHECKPOINT_SECONDS", -1)

    def halt(report):
        if report.round == stop:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        start(two_groups(scores=True), checkpoint=tmp_path / "saved", on_round=halt)
    resumed = start(two_groups(scores=True), checkpoint=tmp_path / "saved")
    assert min(resumed.train_metrics_clientapp) == stop + 1
    for name, model in start(two_groups(scores=True)).models.items():
        assert vector(resumed.models[name]) == pytest.approx(vector(model), abs=1e-12)


def test_the_only_source_with_some_classes_is_not_accused(toy_data, tmp_path):
    def edit(rows):
        """Only rx2 has waves, and it has little else."""
        own = {"rx2": ("wave", "push"), "rx4": ("wave", "push", "pull")}
        return [row for row in rows if row[2] in own.get(row[1], ("push", "pull"))]

    data = edited_copy(toy_data, tmp_path / "data", edit)
    summary = summary_in(run(data, "out", targets="rx4", num_server_rounds=60, evaluate_every=0))
    assert summary["suspects"] == []
