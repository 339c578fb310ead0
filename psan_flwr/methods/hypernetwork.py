"""A hypernetwork from a client's context vector to its model.

This is pFedHN (Shamsian, Navon, Fetaya and Chechik, ICML 2021), with `phi` in place of the learned
embedding, so that a target gets a model without labels. With `z` the standardised `phi`, the model
is `theta = base + output @ tanh(hidden @ z)`. `base` travels as the strategy's arrays.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

import psan_flwr as psan

_UNITS = 16
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")  # which are only averaged


class Hypernetwork(FedAvg):
    """Takes each source's change for the gradient at its model, and backpropagates it."""

    def __init__(self, hyper_rate: float, **options: Any) -> None:
        super().__init__(**options)
        self._rate, self._state = hyper_rate / _UNITS, dict[str, Any]()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Note the base that goes out."""
        self._base = {name: array.numpy() for name, array in arrays.items()}
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Algorithm 1: step along `(d theta / d weights)^T (trained - theta)`, in the mean.

        `base` takes the whole step, so with a rate of 0 this is FedAvg with equal weights.
        """
        contents: list[Any] = [reply.content for reply in replies]
        vectors = np.array([each["client"]["vector"] for each in contents])
        state = self._state = self._state or self._initial(vectors)
        contexts, units = self._forward(vectors)
        base, to_units = ArrayRecord(), np.zeros_like(units)
        for name, old in self._base.items():
            trained = np.array([each["arrays"][name].numpy().ravel() for each in contents])
            if (output := state["output"].get(name)) is not None:
                trained -= units @ output
                changes = trained - old.ravel()
                to_units += changes @ output.T
                state["output"][name] = output + self._rate * units.T @ changes / len(contents)
            base[name] = Array(np.asarray(trained.mean(axis=0).reshape(old.shape)))
        to_hidden = (to_units * (1 - units**2)).T @ contexts
        state["hidden"] = state["hidden"] + self._rate * to_hidden / len(contents)
        return base, self.train_metrics_aggr_fn(contents, self.weighted_by_key)

    def model_for(self, client: psan.Profile, arrays: ArrayRecord) -> ArrayRecord:
        """Generate a client's model."""
        for name, output in self._state.get("output", {}).items():
            base, units = arrays[name].numpy(), self._forward(np.array([client.vector]))[1]
            arrays[name] = Array(np.asarray(base + (units @ output).reshape(base.shape)))
        return arrays

    def state_dict(self) -> dict[str, Any]:
        """Return the hypernetwork's weights."""
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore them."""
        self._state = state

    def _initial(self, vectors: Any) -> dict[str, Any]:
        """Standardise by the first round's sources. Every client starts from the base."""
        generated = (name for name in self._base if not name.endswith(_STATISTICS))
        return {
            "mean": vectors.mean(axis=0),
            "spread": float(np.sqrt(vectors.var(axis=0).sum())) or 1.0,
            "hidden": np.random.default_rng(0).standard_normal((_UNITS, vectors.shape[1])),
            "output": {n: np.zeros((_UNITS, self._base[n].size), np.float32) for n in generated},
        }

    def _forward(self, vectors: Any) -> tuple[Any, Any]:
        """Return `z` (clients, p) and the hidden units (clients, units)."""
        contexts = (vectors - self._state["mean"]) / self._state["spread"]
        return contexts, np.tanh(contexts @ self._state["hidden"].T).astype(np.float32)


HYPERNETWORK = psan.Method(Hypernetwork, name="hypernetwork", params={"hyper_rate": 0.1})
