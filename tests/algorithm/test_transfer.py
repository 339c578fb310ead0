import numpy as np
import pytest

from psan_flwr.algorithm.mapping import fit_mapping
from psan_flwr.algorithm.transfer import fit_transfer


@pytest.mark.parametrize("truth", [lambda s: 3 * s + 1, np.sqrt, lambda s: np.tanh(4 * (s - 1))])
def test_g_recovers_a_planted_mapping(truth):
    rng = np.random.default_rng(0)
    semantic, grid = rng.uniform(0.1, 2, 400), np.linspace(0.2, 1.9, 50)
    mapping = fit_mapping(semantic, truth(semantic) + rng.normal(0, 0.05, 400))
    assert np.mean((mapping(grid) - truth(grid)) ** 2) < 0.02 * truth(grid).var()


@pytest.mark.parametrize("seed", range(20))
def test_g_never_falls_even_beyond_what_it_saw(seed):
    mapping = fit_mapping(*np.random.default_rng(seed).random((2, 3 + 3 * seed)))
    assert (np.diff(mapping(np.linspace(-5, 5, 500))) >= -1e-12).all()


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
@pytest.mark.parametrize("width", [None, 1, 0.25, 1e-4])
def test_a_twin_gives_its_source_the_most_weight(distance, width):
    rng = np.random.default_rng(1)
    semantics = rng.normal(size=(9, 4))
    transfer = fit_transfer(semantics, semantics @ rng.normal(size=(4, 50)), distance)
    for source, twin in enumerate(semantics):
        weights = transfer.weights(twin, width)
        assert weights.argmax() == source
        assert weights.sum() == pytest.approx(1)


def test_semantics_that_predict_nothing_give_the_plain_mean():
    transfer = fit_transfer(np.ones((4, 3)), np.random.default_rng(0).normal(size=(4, 9)), "cosine")
    assert transfer.weights(np.arange(3.0), 0.25) == pytest.approx([0.25] * 4)
