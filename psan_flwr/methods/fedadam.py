"""FedAdam (Reddi et al., ICLR 2021, algorithm 2). Flower's own adds a correction of bias."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

import psan_flwr as psan

RATE, BETA_1, BETA_2, TAU = 0.01, 0.9, 0.99, 1e-3
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")  # which have no gradient


class FedAdam(FedAvg):
    """Takes the sources' mean change for a gradient, and makes a step of Adam along it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._moments: dict[str, tuple[Any, Any]] = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Note the model that goes out."""
        self._sent = {n: a.numpy() for n, a in arrays.items() if not n.endswith(_STATISTICS)}
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Return `x + eta m / (sqrt(v) + tau)`."""
        mean, metrics = super().aggregate_train(server_round, replies)
        for name, sent in self._sent.items():
            if mean:
                change, (m, v) = mean[name].numpy() - sent, self._moments.get(name, (0.0, TAU**2))
                m, v = BETA_1 * m + (1 - BETA_1) * change, BETA_2 * v + (1 - BETA_2) * change**2
                self._moments[name] = m, v
                mean[name] = Array(np.asarray(sent + RATE * m / (np.sqrt(v) + TAU)))
        return mean, metrics

    def state_dict(self) -> dict[str, Any]:
        """Return Adam's moments, for the checkpoint."""
        return dict(self._moments)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore them."""
        self._moments = state


FEDADAM = psan.Method(FedAdam)
