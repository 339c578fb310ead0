"""Each method's rounds against its paper's rule, worked with plain tensors and autograd."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import psan_flwr
from psan_flwr import load_model
from psan_flwr.methods.registry import METHODS
from psan_flwr.seeds import seeded
from psan_flwr.training.loading import open_network
from tests.support.receivers import receiver_at
from tests.support.runs import config

SOURCES, RATE, MU, ROUNDS = ["rx0", "rx1", "rx2", "rx3"], 0.05, 2.0, 3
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
    keys = {"num_server_rounds": ROUNDS, "batch_size": 99, "augment": False, "method": method}
    result = psan_flwr.run(**config(data, "run", **keys, **more), network=build)
    for name, expected in zip([*SOURCES, "rx4"], [*sources, target], strict=True):
        saved = load_model(f"run/models/{name}.safetensors", build)
        np.testing.assert_allclose(saved.weights, expected, atol=2e-5, err_msg=name)
    assert not np.allclose(result.models["rx0"].weights, result.models["rx1"].weights, atol=1e-3)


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
    assert_run_gives("fedrep", models, torch.stack(models).mean(0), toy_data)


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


def test_only_methods_that_train_alike_share_a_training():
    groups = {}
    for name, method in METHODS.items():
        groups.setdefault(method.training, []).append(name)
    assert [len(names) for names in groups.values()] == [8, 4, *[1] * 8]
    assert psan_flwr.Method(options={"warmup": 0.2}).training not in groups
