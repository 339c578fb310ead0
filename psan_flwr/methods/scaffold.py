"""SCAFFOLD (Karimireddy et al., ICML 2020), with option II and a global step size of 1."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

import psan_flwr as psan


def update(local: "psan.Local") -> float:
    """Eq. 3 and 4: step along `g - c_i + c`, and then renew this source's control `c_i`."""
    import torch  # a server needs none

    parameters = {f"c/{name}": p for name, p in local.module.named_parameters() if p.requires_grad}
    start, losses = {name: p.detach().clone() for name, p in parameters.items()}, []
    own, shared = (
        {name: p.new_tensor(arrays.get(name, 0.0)) for name, p in parameters.items()}
        for arrays in (local.state, local.received)
    )
    for inputs, labels in local.batches():
        loss = torch.nn.functional.cross_entropy(local.module(inputs), labels)
        gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
        for (name, parameter), gradient in zip(parameters.items(), gradients, strict=True):
            parameter.data -= local.learning_rate * (gradient - own[name] + shared[name])
        losses.append(loss.item())
    for name, parameter in parameters.items():
        change = (start[name] - parameter.data) / (len(losses) * local.learning_rate) - shared[name]
        local.state[name] = (own[name] + change).cpu().numpy()
        local.reply[name] = change.cpu().numpy()
    return float(np.mean(losses))


class Scaffold(FedAvg):
    """Eq. 5: the plain mean of the models, and `c` gains the sum of the changes over all N."""

    _sources = 0

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Note the control that goes out, and how many sources there are."""
        self._controls = {name: a.numpy() for name, a in arrays.items() if name.startswith("c/")}
        self._sources = max(len(list(grid.get_node_ids())), self._sources)
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Return the next model and control."""
        contents, arrays = [reply.content for reply in replies], ArrayRecord()
        for name in contents[0].array_records["arrays"]:
            total: Any = sum(each.array_records["arrays"][name].numpy() for each in contents)
            is_control = name.startswith("c/")
            mean = total / (self._sources if is_control else len(contents))
            arrays[name] = Array(np.asarray(self._controls.get(name, 0) + mean))
        return arrays, self.train_metrics_aggr_fn(contents, self.weighted_by_key)

    def state_dict(self) -> dict[str, Any]:
        """Return N, for the checkpoint. The control is saved with the arrays."""
        return {"sources": self._sources}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore N."""
        self._sources = state["sources"]


SCAFFOLD = psan.Method(Scaffold, local_update=update, unused_keys=("optimizer", "momentum"))
