"""Checkpoints of format 1 and 2, which hold a model as flat arrays."""

from dataclasses import replace

import numpy as np
from flwr.app import ArrayRecord

from psan_flwr.app import wire
from psan_flwr.federation.arrays import ArrayLayout
from psan_flwr.federation.state import Federation
from psan_flwr.model.network import Network

_FLAT = {"weights", "statistics", "more"}


def upgraded(
    federation: Federation, method: str, network: Network, excluded: list[str]
) -> tuple[Federation, dict[str, ArrayRecord]]:
    """Give a federation under its layers' names, and the state that now belongs at each source.

    Ditto's personal models and FedRep's heads used to lie at the server.
    """
    layout = ArrayLayout.of(
        wire.model_record(network.initial_weights(np.random.default_rng(0)), network)
    )
    if federation.layout.shapes == layout.shapes or not federation.layout.shapes.keys() <= _FLAT:
        return federation, {}
    settings = federation.settings | {"exclude_from_distance": excluded}
    if method not in ("ditto", "fedrep"):
        return replace(federation, layout=layout, settings=settings), {}
    own = [
        name
        for place, name in enumerate(network.shapes)
        if method == "ditto" or place in network.head
    ]
    states = {}
    for source, vector in federation.own_models.items():
        model = layout.restore(vector[: layout.size])
        states[source] = ArrayRecord({name: model[name] for name in own})
    settings |= {"warmup": 1, "warmup_rounds": settings["num_rounds"], "step": None}
    shared = federation.mean[-layout.size :]
    plain = replace(federation, layout=layout, settings=settings, shared=shared, sources=())
    return replace(plain, models=np.empty((0, layout.size), np.float32)), states
