"""Each method's rounds against its paper's rule, worked with plain tensors and autograd."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import psan_flwr
from networks import batch_norm
from psan_flwr import load_model
from psan_flwr.federation.checkpoint import load_checkpoint
from psan_flwr.methods.registry import METHODS
from psan_flwr.model.network import as_arrays
from psan_flwr.seeds import seeded
from psan_flwr.trained.loading import open_network
from psan_flwr.training.modules import weights_of
from tests.support.places import ROOT
from tests.support.receivers import receiver_at
from tests.support.runs import arrays_in, assert_same_models, config, models_in, run, run_on_nodes

SOURCES, RATE, MU, ROUNDS = ["rx0", "rx1", "rx2", "rx3"], 0.05, 2.0, 3
LABELS_AS_GIVEN = {"augment": False, "self_training": False}
HEAD = 4 * 1024 + 4  # where the output layer's weights begin


def build(classes):
    nn = torch.nn
    return nn.Sequential(nn.Flatten(), nn.Linear(1024, 4), nn.Tanh(), nn.Linear(4, classes))


def step(weights, examples, anchor=None, part=slice(None)):
    """One step on the whole batch, for the cross-entropy plus MU / 2 |weights - anchor|^2."""
    weights = weights.clone().requires_grad_()
    w1, b1, w2, b2 = weights.split([4096, 4, 12, 3])
    hidden = (torch.tensor(examples.inputs).flatten(1) @ w1.view(4, -1).T + b1).tanh()
    loss = functional.cross_entropy(hidden @ w2.view(3, 4).T + b2, torch.tensor(examples.labels))
    (loss + (0 if anchor is None else MU / 2 * (weights - anchor).square().sum())).backward()
    moved = weights.detach()
    moved[part] -= RATE * weights.grad[part]
    return moved


@pytest.fixture
def start(toy_data):
    """The first weights, each source's examples, and FedAvg's average over the sources."""
    receivers = [receiver_at(toy_data, name) for name in SOURCES]
    network = open_network(build, 3, receivers[0].task.selection.recipe)
    examples = [receiver.examples for receiver in receivers]
    shares = torch.tensor([len(own) / sum(map(len, examples)) for own in examples])
    first = torch.tensor(network.initial_weights(seeded("model", 0)))
    return first, examples, lambda models: shares @ torch.stack(models)


def assert_run_gives(method, sources, target, data, **more):
    keys = {"num_server_rounds": ROUNDS, "batch_size": 99, **LABELS_AS_GIVEN, "method": method}
    result = psan_flwr.run(**config(data, "run", **keys, **more), network=build)
    for name, expected in zip([*SOURCES, "rx4"], [*sources, target], strict=True):
        saved = load_model(f"run/models/{name}.safetensors", build)
        np.testing.assert_allclose(saved.weights, expected, atol=2e-5, err_msg=name)
    is_shared = np.allclose(result.models["rx0"].weights, result.models["rx1"].weights, atol=1e-3)
    assert is_shared == (method in ("scaffold", "fedadam"))


def test_ditto_trains_a_global_model_and_personal_ones_held_near_it(start, toy_data):
    shared, examples, average = start
    personal = [shared] * 4
    for _ in range(ROUNDS):
        personal = [step(v, own, shared) for v, own in zip(personal, examples, strict=True)]
        shared = average([step(shared, own) for own in examples])
    assert_run_gives("ditto", personal, shared, toy_data, personal_mu=MU)


def test_fedrep_trains_the_head_and_then_the_body_and_shares_only_that(start, toy_data):
    first, examples, average = start
    models, head, body = [first] * 4, slice(HEAD, None), slice(HEAD)
    for _ in range(ROUNDS):
        models = [
            step(step(w, own, part=head), own, part=body)
            for w, own in zip(models, examples, strict=True)
        ]
        models = [torch.cat([average(models)[body], w[head]]) for w in models]
    assert_run_gives("fedrep", models, average(models), toy_data)


def test_fedamp_passes_attentive_messages_and_holds_each_source_near_its_own(start, toy_data):
    first, examples, _ = start
    models, sigma, alpha = torch.stack([first] * 4), 0.5, 0.05
    for _ in range(ROUNDS):
        # The paper's server step: u = w - alpha grad of the sum over pairs of A(|w_i - w_j|^2).
        models.requires_grad_()
        squared = (models[:, None] - models).square().sum(dim=2)
        (1 - torch.exp(-squared / sigma)).triu(1).sum().backward()
        clouds = (models - alpha * models.grad).detach()
        models = torch.stack(
            [step(step(u, own, u), own, u) for u, own in zip(clouds, examples, strict=True)]
        )
    assert_run_gives(
        "fedamp", models, models.mean(0), toy_data, personal_mu=MU, sigma=sigma, mixing_step=alpha
    )


@pytest.mark.parametrize("method", ["ditto", "fedrep"])
def test_they_learn_on_the_batched_cnn_with_sampling_and_teaching(method, toy_data):
    keys = config(toy_data, "run", num_server_rounds=30, fraction_train=0.5, target_labels=1)
    result = psan_flwr.run(**keys, method=method)
    assert result.receivers["accuracy"].min() > 0.8
    assert len(result.models["rx4"].demonstrations) == 3


def gradient(weights, examples):
    return (weights - step(weights, examples)) / RATE


def test_scaffold_corrects_each_step_by_its_controls(start, toy_data):
    x, examples, _ = start
    c, controls = torch.zeros_like(x), [torch.zeros_like(x)] * 4
    for _ in range(ROUNDS):
        models = [x] * 4
        for _ in range(2):
            models = [
                y - RATE * (gradient(y, own) - c_i + c)
                for y, own, c_i in zip(models, examples, controls, strict=True)
            ]
        controls = [c_i - c + (x - y) / (2 * RATE) for y, c_i in zip(models, controls, strict=True)]
        x, c = torch.stack(models).mean(0), torch.stack(controls).mean(0)
    assert_run_gives("scaffold", [x] * 4, x, toy_data)


def test_fedadam_takes_the_mean_change_for_a_gradient(start, toy_data):
    x, examples, average = start
    m, v = 0, 1e-6
    for _ in range(ROUNDS):
        change = average([step(step(x, own), own) for own in examples]) - x
        m, v = 0.9 * m + 0.1 * change, 0.99 * v + 0.01 * change**2
        x = x + 0.01 * m / (v.sqrt() + 1e-3)
    assert_run_gives("fedadam", [x] * 4, x, toy_data)


def test_fedbn_averages_all_but_batch_norm_whose_statistics_never_leave(toy_data):
    receivers = [receiver_at(toy_data, name) for name in SOURCES]
    network = open_network(batch_norm.build, 3, receivers[0].task.selection.recipe)
    modules = [network.module_with(network.initial_weights(seeded("model", 0))) for _ in SOURCES]
    counts = torch.tensor([float(len(each.examples)) for each in receivers])
    for _ in range(ROUNDS):
        for module, own in zip(modules, (each.examples for each in receivers), strict=True):
            optimizer = torch.optim.SGD(module.train().parameters(), RATE)
            optimizer.zero_grad()
            functional.cross_entropy(
                module(torch.tensor(own.inputs)), torch.tensor(own.labels)
            ).backward()
            optimizer.step()
        for name in ("0.weight", "0.bias", "5.weight", "5.bias"):
            stack = torch.stack([module.get_parameter(name).data for module in modules])
            mean = torch.tensordot(counts / counts.sum(), stack, 1)
            for module in modules:
                module.get_parameter(name).data = mean.clone()
    keys = {"num_server_rounds": ROUNDS, "local_epochs": 1, "batch_size": 99, **LABELS_AS_GIVEN}
    own_code = {"network": "networks.batch_norm:build"}
    folder, carried = run_on_nodes(config(toy_data, "run", method="fedbn", **keys, **own_code), 2)
    models = models_in(folder / "models", **own_code)
    for name, module in zip(SOURCES, modules, strict=True):
        np.testing.assert_allclose(models[name], weights_of(module), atol=1e-4)
    records = arrays_in(carried)
    records = [record for record in records if list(record) != ["capture-ids"]]
    assert len(records) > 2 * 4 * ROUNDS
    assert not any(record["1.running_mean"].numpy().any() for record in records)
    assert np.abs(as_arrays(models["rx4"], network.shapes)["1.running_mean"]).max() > 0.1


def test_fedbn_says_when_it_is_fedavg(toy_data, caplog):
    run(toy_data, "run", method="fedbn", num_server_rounds=1)
    assert "without BatchNorm, on which fedbn is FedAvg" in caplog.text


@pytest.mark.parametrize("name", ["scaffold", "fedbn", "shot", "ifca", "hypernetwork"])
def test_a_copy_outside_the_package_runs_alike(name, toy_data, own_file):
    code = (ROOT / f"psan_flwr/methods/{name}.py").read_text()
    assert "from psan_flwr" not in code
    assert set(re.findall(r"\bpsan\.(\w+)", code)) <= set(psan_flwr.__all__)
    own_file("outside", code)
    keys, network = {"num_server_rounds": 2}, {"network": "networks.batch_norm:build"}
    outside = run(toy_data, "copy", method=f"outside:{name.upper()}", **keys, **network)
    assert_same_models(
        outside, run(toy_data, "built-in", method=name, **keys, **network), **network
    )


@pytest.mark.parametrize("method", ["ditto", "fedrep"])
def test_personal_models_in_a_checkpoint_of_format_2_go_back_to_their_sources(method, toy_data):
    stored = shutil.copytree(ROOT / "tests/methods/version-3" / method, Path("stored").absolute())
    before = load_checkpoint(stored / "checkpoint.safetensors")
    keys = {"method": method, "targets": "rx2,rx3,rx4,rx5", "augment": False}
    keys |= {"network": "linear"} if method == "ditto" else {}
    models = models_in(run(toy_data, stored, resume=True, num_server_rounds=2, **keys) / "models")
    size = len(models["rx0"])
    for name in ("rx0", "rx1"):
        np.testing.assert_allclose(models[name], before.models.by_source[name][:size], atol=1e-6)
    np.testing.assert_allclose(models["rx4"], before.models.mean[-size:], atol=1e-6)
    run(toy_data, stored, resume=True, num_server_rounds=3, **keys)
    assert load_checkpoint(stored / "checkpoint.safetensors").round == 3


def test_a_scaffold_run_of_the_last_release_resumes_to_that_releases_models(toy_data):
    stored = shutil.copytree(ROOT / "tests/methods/version-4/scaffold", Path("stored").absolute())
    keys = {"method": "scaffold", "targets": "rx2,rx3,rx4,rx5", "num_server_rounds": 4}
    models = models_in(run(toy_data, stored, resume=True, **keys) / "models")
    expected = load_model(stored / "after-four-rounds.safetensors").weights
    np.testing.assert_allclose(models["rx0"], expected, atol=1e-4)


def test_methods_that_share_a_training_do_train_alike():
    for name, method in METHODS.items():
        if other := METHODS.get(method.trained_as):
            parts = ("options", "loss", "optimizer", "local_update", "learners", "proximal_key")
            assert all(getattr(method, part) == getattr(other, part) for part in parts), name
