"""A method's name, parameters, metrics, targets and state, as a researcher uses them."""

from collections import OrderedDict, deque
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from flwr.app import Array, ArrayRecord
from flwr.serverapp.strategy import FedAvg, FedAvgM, FedYogi

import psan_flwr
from psan_flwr import PSAN, Method, PSANError, Recipe
from psan_flwr.app.settings import DEFAULTS
from psan_flwr.federation import engine
from psan_flwr.federation.checkpoint import load_checkpoint
from psan_flwr.methods.params import pack_params
from psan_flwr.methods.registry import METHODS
from psan_flwr.runs.in_process import run_in_process
from psan_flwr.user_code import providing
from tests.support.places import REAL, needs_real_data
from tests.support.runs import (
    as_argument,
    assert_same_models,
    config,
    models_in,
    run,
    run_on_nodes,
    summary_in,
)
from tests.support.toy_app import record, two_groups


def test_a_study_varies_a_parameter_that_reaches_the_strategy_and_the_clients(toy_data):
    at_server, reports = set(), []

    class Mine(FedAvg):
        def __init__(self, step_gain, **options):
            super().__init__(**options)
            self.gain = step_gain

        def configure_train(self, server_round, arrays, config, grid):
            at_server.add((self.gain, config["step_gain"]))
            return super().configure_train(server_round, arrays, config, grid)

    def update(local):
        return {"loss": local.train(), "seen": torch.tensor(local.params["step_gain"]), "round": 7}

    mine = Method(Mine, name="mine", params={"step_gain": 1.0}, local_update=update)
    study = psan_flwr.study(
        **config(toy_data, "study", num_server_rounds=2),
        methods=["fedavg", mine],
        vary={"step_gain": [2, 0.5]},
        against="mine",
        seeds=1,
        workers=1,
        on_round=reports.append,
    )
    assert at_server == {(2, 2), (0.5, 0.5)}
    cells = {(2, "fedavg"), (2, "mine"), (0.5, "fedavg"), (0.5, "mine")}
    assert set(zip(study.summary["step-gain"], study.summary["method"], strict=True)) == cells
    assert {(each.varied["step-gain"], each.method) for each in reports} == cells
    (path,) = Path("study").glob("step-gain-0.5/runs/*/*mine/history.csv")
    trained = pd.read_csv(path).query("stage == 'train'")
    assert (set(trained["seen"]), set(trained["metric_round"])) == ({0.5}, {7})


def test_parameters_survive_flowers_config_and_are_checked(toy_data):
    keys = config(toy_data, "run", method="ifca", num_server_rounds=1)
    packed = pack_params(keys | {"ifca-clusters": 2, "ifca-warmup": 0.5}, DEFAULTS)
    assert packed.keys() - keys.keys() == {"params"}
    folder, _ = run_on_nodes(packed, 2)
    assert summary_in(folder)["params"] == {"ifca_clusters": 2, "ifca_warmup": 0.5}
    for more, message in (
        ({"resume": True, "ifca-clusters": 2}, "ifca-warmup was 0.5"),
        ({"ifca-cluster": 2}, "Did you mean ifca-clusters"),
        ({"ifca-clusters": "two"}, "same type as"),
        ({"method": "psan", "ifca-clusters": 2}, "is not a setting"),
    ):
        with pytest.raises(PSANError, match=message):
            run_in_process(keys | more)


@pytest.mark.parametrize("strategy", [PSAN, FedAvg])
def test_targets_train_on_their_captures_outside_the_test_split_without_labels(strategy, toy_data):
    seen = {}

    def update(local):
        seen[local.receiver] = local.role, len(local.labels), torch.cat(list(local.unlabelled()))
        local.train()
        local.module.output.bias.data += local.role == "target"

    method = Method(strategy, local_update=update, targets_train=True)
    result = psan_flwr.run(**config(toy_data, "run", num_server_rounds=30), method=method)
    assert (seen["rx0"][:2], seen["rx4"][:2]) == (("source", 9), ("target", 0))
    table, model = pd.read_csv("run/captures/rx4.csv"), result.models["rx4"]
    used = [model.features(toy_data / p) for p in table.query("use != 'test'")["capture"]]
    assert sorted(seen["rx4"][2].sum(dim=(1, 2)).tolist()) == pytest.approx(
        sorted(each.sum() for each in used), abs=0.01
    )
    assert result.models["rx0"].weights[-3:].mean() > 5
    assert list(result.receivers["role"]) == 4 * ["source"] + 2 * ["target"]


def test_personalise_knows_its_role_and_can_take_a_gradient_step(toy_data):
    def personalise(local):
        bias, direction = local.module.output.bias, {"source": 1, "target": -1}[local.role]
        local.module(next(local.unlabelled())).mean().backward()
        bias.data += direction * local.params["size"] * bias.grad

    keys = {"num_server_rounds": 2}
    plain = models_in(run(toy_data, "plain", method="fedavg", **keys) / "models")
    method = Method(psan_flwr.Averaging, params={"size": 3.0}, personalise=personalise)
    models = psan_flwr.run(**config(toy_data, "run", **keys), method=method).models
    for name, change in (("rx0", 1), ("rx4", -1)):
        assert models[name].weights[-3:] == pytest.approx(plain[name][-3:] + change, abs=1e-5)
    with pytest.raises(PSANError, match="takes one argument"):
        Method(personalise=lambda module, state, inputs: None)


class Momentum(FedAvg):
    """Its state is in an OrderedDict of tensors, a deque and a generator."""

    def __init__(self, beta=0.5, **options):
        super().__init__(**options)
        self.beta, self.velocity = beta, OrderedDict()
        self.rates, self.rng = deque([1.0], maxlen=2), np.random.default_rng(0)

    def configure_train(self, server_round, arrays, config, grid):
        self.sent = arrays.to_torch_state_dict()
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round, replies):
        mean, metrics = super().aggregate_train(server_round, replies)
        self.rates.append(self.rng.uniform(0.5, 1))
        for name, new in mean.to_torch_state_dict().items():
            self.velocity[name] = self.beta * self.velocity.get(name, 0) + new - self.sent[name]
            mean[name] = Array(self.sent[name] + float(np.mean(self.rates)) * self.velocity[name])
        return mean, metrics


class SavedMomentum(Momentum):
    def state_dict(self):
        return {"velocity": self.velocity, "rates": self.rates, "rng": self.rng}

    def load_state_dict(self, state):
        vars(self).update(state)


OWN = {
    "own:momentum": Method(SavedMomentum),
    "own:fedavgm": Method(FedAvgM(server_momentum=0.5)),
    "own:fedyogi": Method(FedYogi),
}


def interrupted(keys, checkpoint, stop, monkeypatch):
    """Run until round `stop`, with the last checkpoint after round `checkpoint`."""

    def watch(report):
        monkeypatch.setattr(engine, "_CHECKPOINT_SECONDS", -1 if report.round < checkpoint else 999)
        if report.round == stop:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_in_process(keys, on_round=watch)
    assert load_checkpoint(Path(keys["output-dir"], "checkpoint.safetensors")).round == checkpoint


@pytest.mark.parametrize(("seed", "method"), list(enumerate([*METHODS, *OWN])))
def test_every_method_ends_alike_wherever_it_is_interrupted(seed, method, toy_data, monkeypatch):
    checkpoint, stop = sorted(np.random.default_rng(seed).integers(1, 10, 2).tolist())
    more = {"shot_epochs": 1} if method == "shot" else {}
    more |= {"network": "networks.batch_norm:build"} if method == "fedbn" else {}
    keys = config(
        toy_data, "run", method=method, seed=seed, num_server_rounds=10, evaluate_every=0, **more
    )
    with providing(OWN):
        interrupted(keys, checkpoint, stop, monkeypatch)
        resumed = run_in_process(keys | {"resume": True})
        unbroken = run_in_process(keys | {"output-dir": "unbroken"})
    assert_same_models(
        resumed, unbroken, **({"network": more["network"]} if "network" in more else {})
    )


def test_state_that_is_not_declared_or_another_argument_is_refused(toy_data, monkeypatch):
    keys = config(toy_data, "run", method="own:it", num_server_rounds=4)
    with providing({"own:it": Method(Momentum)}):
        interrupted(keys, 2, 2, monkeypatch)
        with pytest.raises(
            PSANError, match=r"Momentum, which changed velocity, rates, rng.*state_dict"
        ):
            run_in_process(keys | {"resume": True})

    class Scaled(PSAN):
        def __init__(self, scale, **options):
            super().__init__(**options)
            self.scale = scale

    Scaled(1.0, checkpoint="saved").start(two_groups().grid(), record([0, 0, 0]), 2)
    with pytest.raises(PSANError, match=r"scale was 1\.0 and is now 2\.0"):
        Scaled(2.0, checkpoint="saved").start(two_groups().grid(), record([0, 0, 0]), 3)


@pytest.mark.parametrize("method", ["ditto", "scaffold"])
def test_a_resume_without_a_receivers_state_is_refused(method, toy_data):
    folder = run(toy_data, "run", method=method, num_server_rounds=2)
    next(folder.glob("state/*/rx1/2.safetensors")).unlink()
    with pytest.raises(PSANError, match=r"without the method's state.\n  rx1 .* lacks round 2"):
        run(toy_data, "run", method=method, num_server_rounds=3, resume=True)


def test_a_study_is_not_rerun_after_a_list_in_the_options_has_changed(toy_data):
    def study(widths):
        method = Method(options={"transfer_widths": widths}, name="mine")
        keys = config(toy_data, "study", num_server_rounds=1)
        psan_flwr.study(**keys, seeds=1, methods=[method], workers=1)

    study([1.0, 0.5])
    study([1.0, 0.5])
    with pytest.raises(PSANError, match="has changed since this began"):
        study([1.0, 0.1])


def test_a_failed_run_costs_a_study_one_cell(toy_data, psan):
    keys = as_argument(config(toy_data, "study", num_server_rounds=3))
    flags = "--seeds=1", "--workers=1", "--methods=fedavg", "--vary=learning-rate=0.05,200,0.01"
    status, printed = psan("study", *flags, "-c", keys)
    assert status == 1
    assert "fedavg failed with seed=0, learning-rate=200.0" in printed
    table = pd.read_csv("study/table.csv", index_col="learning-rate")
    assert table["failed"].to_dict() == {0.05: 0, 0.01: 0, 200: 1}
    assert table["targets"].isna().to_dict() == {0.05: False, 0.01: False, 200: True}
    assert "1 of 1 seeds" in Path("study/report.html").read_text()
    assert r"\multicolumn" in Path("study/table.tex").read_text()
    assert "Macro F1" in Path("study/table.tex").read_text()


def test_any_strategy_can_give_each_target_its_own_model(toy_data):
    class Marking(FedAvg):
        def model_for(self, client, arrays):
            bias = np.full(3, int(client.name[-1]) * (client.role == "target"), np.float32)
            return ArrayRecord({**arrays, "output.bias": Array(bias)})

    keys = config(toy_data, "run", num_server_rounds=1)
    models = psan_flwr.run(**keys, method=Method(Marking)).models
    assert [models[name].weights[-1] for name in ("rx1", "rx4", "rx5")] == [0, 4, 5]


@needs_real_data
def test_a_methods_recipe_with_only_a_network_works_on_velocity_profiles():
    def build(classes):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1024, classes))

    keys = {"dataset": "widar3-bvp", "data_dir": REAL / "widar3-bvp", "rooms": "3", "users": "3"}
    method = Method(recipe=Recipe(network=build))
    result = psan_flwr.run(**keys, method=method, num_server_rounds=1, labels_per_class=1)
    assert {len(model.network.shapes) for model in result.models.values()} == {2}
