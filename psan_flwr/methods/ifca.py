"""IFCA (Ghosh, Chung, Yin and Ramchandran, NeurIPS 2020), with option II of algorithm 1.

The clusters start from the most distant models of a FedAvg round. A target has no loss to go by,
so it picks the cluster whose predictions on its unlabelled captures are confident yet varied.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

import psan_flwr as psan


def clusters_in(arrays: Any) -> list[dict[str, Any]]:
    """Return the models that travel under the names "cluster/NUMBER/LAYER"."""
    clusters: dict[int, dict[str, Any]] = {}
    for name in filter(lambda name: name.startswith("cluster/"), arrays):
        _, number, layer = name.split("/", 2)
        clusters.setdefault(int(number), {})[layer] = arrays[name]
    return [clusters[number] for number in sorted(clusters)]


def update(local: "psan.Local") -> dict[str, float]:
    """Train the cluster's model that has the lowest loss on this source's labels."""
    import torch  # a server needs none

    def loss_of(cluster: dict[str, Any]) -> float:
        local.module.load_state_dict({n: torch.tensor(a) for n, a in cluster.items()}, strict=False)
        with torch.no_grad():
            logits = local.module.eval()(local.inputs)
        return torch.nn.functional.cross_entropy(logits, local.labels).item()

    best = 0
    if clusters := clusters_in(local.received):
        loss_of(clusters[best := int(np.argmin([loss_of(each) for each in clusters]))])
    return {"loss": local.train(local.module.train()), "cluster": best}


class Ifca(FedAvg):
    """Averages the models of each cluster's members."""

    def __init__(self, ifca_clusters: int, ifca_warmup: float, **options: Any) -> None:
        super().__init__(**options)
        self._count, self._warmup, self._members = ifca_clusters, ifca_warmup, dict[str, int]()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Note the clusters that go out."""
        self._clusters = clusters_in(arrays)
        self._is_warm = server_round >= self._warmup * int(str(config["num-server-rounds"]))
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Return the mean of all models, and each cluster's. An empty cluster stays as it is."""
        replies = list(replies)
        contents: list[Any] = [reply.content for reply in replies]
        models = [{name: a.numpy() for name, a in each["arrays"].items()} for each in contents]
        chosen = [int(each["metrics"]["cluster"]) for each in contents]
        if self._clusters:
            self._members |= {c["client"]["name"]: n for c, n in zip(contents, chosen, strict=True)}
            for number in set(chosen):
                own = [model for model, its in zip(models, chosen, strict=True) if its == number]
                means = {name: np.mean([each[name] for each in own], axis=0) for name in own[0]}
                self._clusters[number] = {n: Array(np.asarray(mean)) for n, mean in means.items()}
        elif self._is_warm:
            flat = np.array([np.concatenate([*each.values()], axis=None) for each in models])
            far = [int(np.square(flat - flat.mean(axis=0)).sum(axis=1).argmax())]
            while len(far) < min(self._count, len(models)):
                far.append(int(np.min([np.square(flat - flat[n]).sum(1) for n in far], 0).argmax()))
            self._clusters = [dict(contents[number]["arrays"]) for number in far]
        mean, metrics = super().aggregate_train(server_round, replies)
        more = {f"cluster/{k}/{n}": a for k, c in enumerate(self._clusters) for n, a in c.items()}
        return ArrayRecord({**(mean or {}), **more}), metrics

    def model_for(self, client: psan.Profile, arrays: ArrayRecord) -> list[Any]:
        """Return a source's cluster, or all clusters for a target to pick from."""
        clusters, number = clusters_in(arrays), self._members.get(client.name)
        return (clusters if number is None else [clusters[number]]) or [arrays]

    def state_dict(self) -> dict[str, Any]:
        """Return each source's cluster. The clusters' models are saved with the arrays."""
        return self._members

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore them."""
        self._members = state


PARAMS = {"ifca_clusters": 3, "ifca_warmup": 0.1}
IFCA = psan.Method(Ifca, name="ifca", params=PARAMS, local_update=update)
