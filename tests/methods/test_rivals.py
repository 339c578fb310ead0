"""SHOT, IFCA and the hypernetwork, against their papers' equations."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import entropy
from torch.nn import functional

import psan_flwr
from psan_flwr.algorithm.context import information
from psan_flwr.methods import shot
from psan_flwr.seeds import seeded
from psan_flwr.trained.loading import open_network
from tests.support.receivers import receiver_at
from tests.support.runs import config

SOURCES, TARGET, RATE = ["rx0", "rx1", "rx2", "rx3"], "rx4", 0.05


def build(classes):
    nn = torch.nn
    return nn.Sequential(nn.Flatten(), nn.Linear(1024, 4), nn.Tanh(), nn.Linear(4, classes))


def forward(weights, inputs):
    """Return the features and the logits."""
    w1, b1, w2, b2 = weights.split([4096, 4, 12, 3])
    hidden = (torch.as_tensor(inputs).flatten(1) @ w1.view(4, -1).T + b1).tanh()
    return hidden, hidden @ w2.view(3, 4).T + b2


def loss_of(weights, examples):
    return functional.cross_entropy(
        forward(weights, examples.inputs)[1], torch.tensor(examples.labels)
    )


def step(weights, examples):
    weights = weights.detach().requires_grad_()
    return (weights - RATE * torch.autograd.grad(loss_of(weights, examples), weights)[0]).detach()


@pytest.fixture
def start(toy_data):
    receivers = {name: receiver_at(toy_data, name) for name in (*SOURCES, TARGET)}
    network = open_network(build, 3, receivers[TARGET].task.selection.recipe)
    sample = receivers[TARGET].local_data
    first = torch.tensor(network.initial_weights(seeded("model", 0)))
    return first, receivers, sample.scale(sample.sample.values)


def models_of(data, method, rounds, **params):
    keys = {"num_server_rounds": rounds, "local_epochs": 1, "batch_size": 99, "augment": False}
    keys["self_training"] = False
    result = psan_flwr.run(**config(data, method, **keys, **params), method=method, network=build)
    return {name: torch.tensor(model.weights) for name, model in result.models.items()}


def papers_labels(features, logits):
    """Eq. 4-6 of SHOT."""
    weights = softmax(logits, axis=1)
    for _ in range(2):
        present = np.flatnonzero(weights.sum(axis=0))
        centroids = [np.average(features, axis=0, weights=weights[:, k]) for k in present]
        labels = present[cdist(features, centroids, "cosine").argmin(axis=1)]
        weights = np.eye(logits.shape[1])[labels]
    return labels


@pytest.mark.parametrize("seed", range(5))
def test_shots_loss_and_pseudo_labels_are_the_papers(seed):
    rng = np.random.default_rng(seed)
    features, logits = rng.normal(size=(12, 5)), 2 * rng.normal(size=(12, 6))
    found = shot.pseudo_labels(torch.tensor(features), torch.tensor(logits))
    assert found.tolist() == papers_labels(features, logits).tolist()
    p = softmax(logits, axis=1)
    diversity = entropy(p.mean(axis=0), np.full(6, 1 / 6)) - np.log(6)
    expected = entropy(p, axis=1).mean() + diversity
    assert shot.information_loss(torch.tensor(logits)).item() == pytest.approx(expected)


def test_shot_moves_only_a_targets_feature_extractor(start, toy_data):
    inputs, shared = start[2], models_of(toy_data, "fedavg", 3)[TARGET]
    models = models_of(toy_data, "shot", 3, shot_epochs=1, shot_rate=0.1, shot_beta=0.3)
    features, logits = forward(shared.requires_grad_(), inputs)
    labels = torch.tensor(papers_labels(features.detach().numpy(), logits.detach().numpy()))
    (shot.information_loss(logits) + 0.3 * functional.cross_entropy(logits, labels)).backward()
    shared.grad[4100:] = 0
    np.testing.assert_allclose(models[TARGET], shared.data - 0.1 * shared.grad, atol=1e-5)
    np.testing.assert_allclose(models["rx0"], shared.data, atol=1e-6)


def test_ifca_trains_and_averages_each_sources_best_cluster(start, toy_data):
    first, receivers, inputs = start
    examples = [receivers[name].examples for name in SOURCES]
    trained = torch.stack([step(first, own) for own in examples])
    farthest = trained[(trained - trained.mean(0)).norm(dim=1).argmax()]
    clusters = [farthest, trained[(trained - farthest).norm(dim=1).argmax()]]
    for _ in range(3):
        chosen = [int(np.argmin([loss_of(each, own) for each in clusters])) for own in examples]
        trained = [step(clusters[k], own) for k, own in zip(chosen, examples, strict=True)]
        for k in set(chosen):
            clusters[k] = torch.stack(trained)[torch.tensor(chosen) == k].mean(0)
    assert len(set(chosen)) == 2
    models = models_of(toy_data, "ifca", 4, ifca_clusters=2, ifca_warmup=0.0)
    picked = np.argmax([information(forward(c, inputs)[1].softmax(1).numpy()) for c in clusters])
    for name, k in zip([*SOURCES, TARGET], [*chosen, picked], strict=True):
        np.testing.assert_allclose(models[name], clusters[k], atol=2e-5, err_msg=name)
    assert list(pd.read_csv("ifca/history.csv").query("stage == 'train'")["cluster"][-4:]) == chosen


def test_the_hypernetwork_follows_autograds_chain_rule(start, toy_data):
    base, receivers, _ = start
    vectors = torch.tensor(np.array([each.describe() for each in receivers.values()])).float()
    contexts = (vectors - vectors[:4].mean(0)) / vectors[:4].var(0, correction=0).sum().sqrt()
    hidden = torch.tensor(np.random.default_rng(0).standard_normal((16, vectors.shape[1]))).float()
    weights = [each.requires_grad_() for each in (base, torch.zeros(16, len(base)), hidden)]

    def generated():
        return weights[0] + (contexts @ weights[2].T).tanh() @ weights[1]

    for _ in range(4):
        models = generated()[:4]
        trained = torch.stack(
            [step(m, receivers[n].examples) for m, n in zip(models, SOURCES, strict=True)]
        )
        gradients = torch.autograd.grad(models, weights, (models.detach() - trained) / 4)
        for each, gradient, rate in zip(weights, gradients, (1, 2 / 16, 2 / 16), strict=True):
            each.data -= rate * gradient
    found = models_of(toy_data, "hypernetwork", 4, hyper_rate=2.0)
    assert not torch.allclose(found["rx0"], found["rx1"], atol=1e-3)
    for name, expected in zip(receivers, generated().detach(), strict=True):
        np.testing.assert_allclose(found[name], expected, atol=2e-5, err_msg=name)
