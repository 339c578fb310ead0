"""Checkpoints of earlier formats. Formats 1 and 2 hold a model as flat arrays."""

from dataclasses import replace

import numpy as np
from flwr.app import ArrayRecord

from psan_flwr.algorithm.models import Models
from psan_flwr.app import protocol
from psan_flwr.federation.arrays import ArrayLayout
from psan_flwr.federation.state import Federation
from psan_flwr.model.network import Network

STATEFUL_METHODS = ("ditto", "fedrep", "scaffold")
_FLAT = {"weights", "statistics", "more"}
_OF_PSAN = {"warmup", "warmup_rounds", "context_widths", "trial", "self_weight", "sigma", "step"}


def upgraded(
    federation: Federation, job: protocol.Job, network: Network, excluded: list[str]
) -> tuple[Federation, dict[str, ArrayRecord]]:
    """Return a federation under its layers' names, and the state that now belongs at each source.

    Ditto's personal models and FedRep's heads used to lie at the server.
    """
    method = job.settings.method
    settings = federation.settings | {"exclude_from_distance": excluded}
    if not job.method.is_psan:  # FedAvg used to be pSAN with a warm-up to the end
        settings = {key: value for key, value in settings.items() if key not in _OF_PSAN}
    layout = ArrayLayout.of(
        protocol.model_record(network.initial_weights(np.random.default_rng(0)), network)
    )
    if not federation.layout.shapes.keys() <= _FLAT:
        layout = federation.layout
    elif method in ("ditto", "fedrep"):
        head = [name for place, name in enumerate(network.shapes) if place in network.head]
        own, models, states = network.shapes if method == "ditto" else head, federation.models, {}
        for source, vector in models.by_source.items():
            model = layout.restore(vector[: layout.size])
            states[source] = ArrayRecord({name: model[name] for name in own})
        shared = Models.of_one(models.mean[-layout.size :]).with_vectors(models.vectors)
        return replace(federation, layout=layout, settings=settings, models=shared), states
    return replace(federation, layout=layout, settings=settings), {}
