"""How a source trains in one round. It can be described without importing torch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from psan_flwr.csi.capture import Real


@dataclass(frozen=True)
class Sgd:
    """One round's training."""

    epochs: int
    learning_rate: float
    batch_size: int
    augment: Callable[[Real, np.random.Generator], Real] | None
    proximal: float = 0.0
    """FedProx's mu: the loss gains mu / 2 times the squared distance from the round's start."""
