import numpy as np
import pytest
from scipy.spatial.distance import cdist

from psan_flwr.algorithm.distances import distances_from, pairs, pairwise_distances

METRICS = [("cosine", "cosine"), ("euclidean", "sqeuclidean")]


@pytest.mark.parametrize(("distance", "metric"), METRICS)
def test_distances_match_scipy_about_the_mean(distance, metric):
    rng = np.random.default_rng(0)
    vectors, other = rng.normal(5, 1, (6, 20_000)), rng.normal(5, 1, 20_000)
    columns = rng.random(20_000) < 0.5
    centred = vectors - vectors.mean(axis=0)
    for mask, kept in ((None, centred), (columns, centred[:, columns])):
        expected = cdist(kept, kept, metric)
        assert pairwise_distances(vectors, distance, mask) == pytest.approx(expected, abs=1e-6)
    expected = cdist(centred, [other - vectors.mean(axis=0)], metric)[:, 0]
    assert distances_from(vectors, distance)(other) == pytest.approx(expected)


def test_small_differences_survive_single_precision():
    models = np.float32(1000) + np.array([[0, 0], [0.125, 0], [0, 0.25]], np.float32)
    squared = pairs(pairwise_distances(models, "euclidean"))
    assert squared == pytest.approx([0.015625, 0.0625, 0.078125], rel=1e-5)


def test_a_diverging_model_does_not_overflow():
    models = np.array([[0, 0], [1, 1], [1e30, 1e30]], np.float32)
    assert pairwise_distances(models, "euclidean")[0, 2] == pytest.approx(2e60, rel=1e-5)
