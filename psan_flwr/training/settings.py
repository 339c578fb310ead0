"""The settings of one round's local training. This module does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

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
    momentum: float = 0.0
    optimizer: Literal["sgd", "adam"] | Callable[..., Any] = "sgd"
    """Or a function from the parameters to one. Its state lasts one round."""
    loss: Callable[..., Any] | None = None
    """In place of the cross-entropy, as `Method` describes it."""

    def varied(self, inputs: Real, rng: np.random.Generator) -> Real:
        """Augment `inputs`, if that is on."""
        return self.augment(inputs, rng) if self.augment else inputs

    @property
    def is_plain(self) -> bool:
        """Whether it is SGD on the cross-entropy, which many sources can run as one batch."""
        return self.optimizer == "sgd" and not (self.momentum or self.loss)
