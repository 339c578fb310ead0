from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from flwr.serverapp.strategy import FedAvg, FedMedian, FedProx
from torch.nn import functional

import psan_flwr
from psan_flwr import PSAN, Method, PSANError
from psan_flwr.federation import engine
from psan_flwr.federation.checkpoint import load_checkpoint
from psan_flwr.runs.in_process import run_in_process
from tests.support.guides import blocks
from tests.support.runs import assert_same_models, config, run, run_on_nodes, summary_in

MINE, STATEFUL = blocks("docs/studies.md", "python")


def weights(data, folder, **keys):
    return psan_flwr.run(**config(data, folder, num_server_rounds=2), **keys).models["rx0"].weights


def test_the_guides_method_decides_what_targets_get_and_is_named_to_be_served(toy_data, own_file):
    assert len(MINE.splitlines()) < 30
    own_file("my_method", MINE)
    folder = run(toy_data, "run", method="my_method:METHOD")
    assert summary_in(folder)["choices"] == {"rx4": "two", "rx5": "two"}
    shares = pd.read_csv(folder / "transfer.csv").query("target == 'rx4' and weight > 0")
    assert list(shares["source"]) == ["rx0", "rx2"]  # which see the same shifts
    with pytest.raises(PSANError, match="if you name it"):
        run(toy_data, "late", from_run="run")


def test_a_loss_an_optimizer_and_the_settings_for_them_agree(toy_data):
    def proximal(module, inputs, labels, start):
        pairs = zip(module.parameters(), start, strict=True)
        return functional.cross_entropy(module(inputs), labels) + sum(
            (a - b).square().sum() for a, b in pairs
        )

    own = Method(
        options={"warmup": 1}, loss=proximal, optimizer=lambda p: torch.optim.SGD(p, 0.05, 0.5)
    )
    built_in = weights(toy_data, "a", method="fedprox", proximal_mu=2.0, momentum=0.5)
    np.testing.assert_allclose(weights(toy_data, "b", method=own), built_in, atol=1e-5)
    assert not np.allclose(
        weights(toy_data, "c", method="fedavg", momentum=0.5), built_in, atol=1e-3
    )
    adam = Method(optimizer=torch.optim.Adam)
    assert np.array_equal(
        weights(toy_data, "d", method=adam), weights(toy_data, "e", optimizer="adam")
    )


def test_objects_in_a_parallel_study_each_get_their_own_training(toy_data):
    class Frozen(PSAN):
        def aggregate_train(self, server_round, replies):
            return None, super().aggregate_train(server_round, replies)[1]

    keys, methods = (
        config(toy_data, "study", num_server_rounds=6),
        ["psan", Method(), Method(Frozen)],
    )
    study = psan_flwr.study(**keys, seeds=1, methods=methods, workers=2)
    ours, same, frozen = study.summary["sources"]
    assert ours == same > frozen + 20
    for path in Path("study").glob("runs/*/*"):
        settings = summary_in(path)["settings"]
        assert (settings["output-dir"], settings["from-run"]) == (str(path.absolute()), "")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"keys": {"learning-rate": 1}}, "but not learning-rate"),
        ({"strategy": object}, "a subclass of PSAN"),
        ({"options": {"warm_up": 1}}, "can't take its options.*warm_up"),
        ({"loss": lambda *_: 0.5}, "`loss` failed with TypeError"),
        ({"local_update": lambda local: {}["k"]}, r"KeyError: 'k' \(test_own_method.py, line"),
        ({"optimizer": list}, "`optimizer` failed with TypeError"),
    ],
)
def test_a_faulty_method_is_a_message(parts, message, toy_data):
    with pytest.raises(PSANError, match=message):
        weights(toy_data, "run", method=Method(**parts))


def test_fraction_train_samples_the_sources(toy_data):
    history = pd.read_csv(run(toy_data, "run", fraction_train=0.5) / "history.csv")
    assert set(history.query("stage == 'train'").groupby("round").size()) == {2}


def test_min_replies_changes_no_model(toy_data):
    half, patient = (run(toy_data, str(n), fraction_train=0.5, min_replies=n) for n in (1, 2))
    assert_same_models(half, patient)
    with pytest.raises(PSANError, match="min-replies=4, but only 2 can train in a round"):
        run(toy_data, "four", fraction_train=0.5, min_replies=4)


def test_plain_cross_entropy_as_a_loss_or_an_update_changes_nothing(toy_data):
    def update(local):
        optimizer = torch.optim.SGD(local.module.parameters(), local.learning_rate)
        for inputs, labels in local.batches():
            optimizer.zero_grad()
            functional.cross_entropy(local.module(inputs), labels).backward()
            optimizer.step()

    plain = Method(loss=lambda module, x, y, _: functional.cross_entropy(module(x), y))
    usual = weights(toy_data, "usual", method="psan")
    for folder, method in (("loss", plain), ("update", Method(local_update=update))):
        np.testing.assert_allclose(weights(toy_data, folder, method=method), usual, atol=1e-5)
    losses = [pd.read_csv(f"{folder}/history.csv")["loss"][:8] for folder in ("usual", "loss")]
    np.testing.assert_allclose(*losses, rtol=1e-4)


def test_flowers_median_runs_in_a_study_and_sees_the_layers_names(toy_data):
    seen, reports = [], []

    class Watching(FedMedian):
        def aggregate_train(self, server_round, replies):
            seen.append([reply.content["arrays"]["output.bias"].numpy() for reply in replies])
            return super().aggregate_train(server_round, replies)

    keys = config(toy_data, "study", num_server_rounds=2)
    methods = ["psan", Method(strategy=FedMedian)]
    study = psan_flwr.study(**keys, seeds=2, methods=methods, workers=1, on_round=reports.append)
    assert len(study.summary) == 2
    assert {(r.seed, r.method, r.round) for r in reports} == set(
        product((0, 1), study.summary["method"], (1, 2))
    )
    biases = weights(toy_data, "run", method=Method(Watching), on_round=reports.append)[-3:]
    assert (len(seen[-1]), reports[-1].round) == (4, 2)
    np.testing.assert_allclose(biases, np.median(seen[-1], axis=0))


def test_flowers_fedprox_gets_its_term_and_a_strategy_never_waits_for_ever(toy_data):
    theirs = weights(toy_data, "a", method=Method(FedProx(proximal_mu=2.0)))
    ours = weights(toy_data, "b", method="fedprox", proximal_mu=2.0)
    np.testing.assert_allclose(theirs, ours, atol=1e-5)
    with pytest.raises(PSANError, match="waits for more than the 4 sources"):
        weights(toy_data, "c", method=Method(FedMedian, {"min_train_nodes": 9}))


@pytest.mark.parametrize("strategy", [PSAN, FedAvg])
def test_state_stays_and_extra_arrays_travel_both_ways(strategy, toy_data):
    seen = {}

    def update(local):
        seen[local.receiver, local.round] = dict(local.state), dict(local.received)
        local.state["count"] = local.state.get("count", 0) + 1
        local.reply = {"mine": np.full(2, local.round), "output.bias": np.ones(1)}

    keys = config(toy_data, "run", num_server_rounds=3)
    psan_flwr.run(**keys, method=Method(strategy, local_update=update))
    assert seen["rx1", 1] == ({}, {})
    state, received = seen["rx1", 3]
    assert (state, received["output.bias"]) == ({"count": 2}, pytest.approx([1]))
    assert received["mine"] == pytest.approx([2, 2])


@pytest.mark.parametrize("method", ["scaffold", "ifca"])
def test_a_sampled_stateful_method_resumes_alike_on_other_nodes(method, toy_data, monkeypatch):
    def die(report):
        monkeypatch.setattr(engine, "_CHECKPOINT_SECONDS", -1 if report.round < 2 else 999)
        if report.round == 4:  # two rounds after the last checkpoint
            raise KeyboardInterrupt

    keys = {"method": method, "num_server_rounds": 6, "fraction_train": 0.5}
    with pytest.raises(KeyboardInterrupt):
        run_in_process(config(toy_data, "run", **keys), on_round=die)
    assert load_checkpoint(Path("run/checkpoint.safetensors")).round == 2
    resumed, _ = run_on_nodes(config(toy_data, "run", resume=True, **keys), 3)
    assert_same_models(resumed, run(toy_data, "unbroken", **keys), tolerance=1e-5)


def test_the_guides_stateful_method_learns(toy_data, own_file):
    own_file("mine", STATEFUL)
    assert summary_in(run(toy_data, "run", method="mine:METHOD"))["mean-accuracy"]["source"] > 0.8
