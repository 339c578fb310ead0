"""scikit-learn's digits, turned by each client's own angle, and a softmax regression."""

from functools import cache

import numpy as np
from scipy.ndimage import rotate
from scipy.special import softmax
from sklearn.datasets import load_digits


@cache
def load_data(client: int, clients: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return a client's training images and labels, then its test images and labels."""
    digits = load_digits()
    rng = np.random.default_rng(client)
    mine = np.random.default_rng(0).permutation(len(digits.target))[client::clients]
    degrees = 90 * (client % 4) + rng.uniform(-10, 10)
    images = rotate(digits.images[mine], degrees, axes=(1, 2), reshape=False, order=1)
    x, y, cut = images.reshape(len(mine), -1) / 16, digits.target[mine], len(mine) * 2 // 3
    return x[:cut], y[:cut], x[cut:], y[cut:]


def initial_model() -> list[np.ndarray]:
    """Return the weights and the biases."""
    return [np.zeros((64, 10)), np.zeros(10)]


def fit(model: list[np.ndarray], x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Take twenty gradient steps."""
    weights, biases = model
    for _ in range(20):
        error = softmax(x @ weights + biases, axis=1) - np.eye(10)[y]
        weights, biases = weights - x.T @ error / len(x), biases - error.mean(axis=0)
    return [weights, biases]


def accuracy(model: list[np.ndarray], x: np.ndarray, y: np.ndarray) -> float:
    """Return the share of right answers."""
    return float(np.mean((x @ model[0] + model[1]).argmax(axis=1) == y))
