import numpy as np
import pytest
import torch

from psan_flwr.algorithm.mixing import MixingRule, mix


@pytest.mark.parametrize("seed", range(5))
def test_a_fixed_sigma_and_step_give_an_autograd_step_on_the_penalty(seed):
    models, sigma, step = np.random.default_rng(seed).normal(size=(5, 7)), 9.0, 0.4
    tensor = torch.tensor(models, requires_grad=True)
    (1 - torch.exp(-(torch.pdist(tensor) ** 2) / sigma)).sum().backward()
    mixed, mixing = mix(models, MixingRule(0, sigma, step))
    assert not mixing.scaled_down
    assert mixed == pytest.approx(models - step * tensor.grad.numpy())


@pytest.mark.parametrize("seed", range(40))
def test_mixing_is_convex_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    models = rng.normal(size=(rng.integers(2, 14), 5)) * 10.0 ** rng.integers(-12, 12)
    models[rng.integers(len(models))] = models[0]  # sometimes a twin
    sigma, step = (rng.choice([None, 10.0 ** rng.integers(-6, 6)]) for _ in range(2))
    weights = mix(models, MixingRule(rng.random(), sigma, step))[1].weights
    assert (weights >= 0).all()
    assert weights.sum(axis=1) == pytest.approx(1)


def test_the_smallest_self_weight_equals_the_setting():
    weights = mix(np.random.default_rng(0).normal(size=(8, 4)), MixingRule(0.9))[1].weights
    assert weights.diagonal().min() == pytest.approx(0.9)


def test_a_step_that_would_break_convexity_is_scaled_down():
    mixing = mix(np.array([[0.0], [0.1], [0.2]]), MixingRule(0.9, sigma=1, step=100))[1]
    assert mixing.scaled_down
    assert mixing.weights.diagonal().min() == pytest.approx(0, abs=1e-12)
