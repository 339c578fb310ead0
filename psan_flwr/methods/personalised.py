"""Personalised methods that pSAN is compared with."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord
from numpy.typing import NDArray

from psan_flwr.algorithm.distances import Real
from psan_flwr.algorithm.mixing import combine
from psan_flwr.federation.strategy import PSAN
from psan_flwr.methods.baselines import SharedOnly
from psan_flwr.methods.controls import Uniform
from psan_flwr.methods.method import MIXING_KEYS, TRANSFER_KEYS, Method
from psan_flwr.model.network import Network
from psan_flwr.training.updates import LocalUpdate, Outcome, Round

_FEDAMP_SELF_WEIGHT = 0.5


class _PartlyAveraged(PSAN):
    """FedAvg on the columns `averaged` (d,), while each source keeps the rest to itself."""

    def __init__(self, *, averaged: NDArray[np.bool_], **options: Any) -> None:
        super().__init__(**options)
        self._averaged = averaged

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        _, metrics = super().aggregate_train(server_round, replies)
        state, columns = self._run.state, self._averaged
        reports = self._reports(server_round, "train")
        counts = np.array([report.metrics[self.weighted_by_key] for report in reports], float)
        average = combine(
            counts / counts.sum(), np.stack([state.own_models[r.client] for r in reports])
        )
        models = np.where(columns, average, state.models)
        self._run.state = replace(state, models=models, shared=self._for_newcomers(average))
        return self._mean(), metrics

    def _for_newcomers(self, average: Real) -> Real:
        return average


class _Ditto(_PartlyAveraged, SharedOnly):
    def _for_newcomers(self, average: Real) -> Real:
        return np.tile(average[self._averaged], 2)


class _FedRep(_PartlyAveraged, Uniform):
    pass


class DittoUpdate(LocalUpdate):
    """Ditto (Li, Hu, Beirami and Smith, ICML 2021). Its arrays are (v, w).

    The global model `w` takes FedAvg's steps. The personal one takes
    `v <- v - eta (grad F(v) + mu (v - w))`, with the `w` that was sent.
    """

    def initial(self, weights: Real) -> Real:
        """Start both models alike."""
        return np.tile(weights, 2)

    def averaged(self, network: Network) -> NDArray[np.bool_]:
        """Mark the global model."""
        return np.repeat([False, True], sum(map(math.prod, network.shapes.values())))

    def __call__(self, received: Real, local: Round) -> Outcome:
        """Train the global model, and then the personal one."""
        (personal, sent), (first, second) = np.split(received, 2, axis=1), local.halves()
        shared, _ = local.train(sent, replace(first, proximal=0.0), None)
        personal, losses = local.train(personal, second, sent)
        return np.hstack([personal, shared]), losses


class FedRepUpdate(LocalUpdate):
    """FedRep (Collins, Hassani, Mokhtari and Shakkottai, ICML 2021).

    A source trains its own head on the shared body, and then the body under that head.
    """

    def averaged(self, network: Network) -> NDArray[np.bool_]:
        """Mark the body."""
        sizes = list(map(math.prod, network.shapes.values()))
        return np.repeat([place not in network.head for place in range(len(sizes))], sizes)

    def __call__(self, received: Real, local: Round) -> Outcome:
        """Train the head, and then the body."""
        head, (first, second) = local.network.head, local.halves()
        body = frozenset(range(len(local.network.shapes))) - head
        models, _ = local.train(received, replace(first, frozen=body), None)
        return local.train(models, replace(second, frozen=head), None)


_APART, _UNUSED = {"warmup": 0, "step": 0}, (*MIXING_KEYS, *TRANSFER_KEYS)
# FedAMP (Huang et al., AAAI 2021) has eq. 13-14 at the server from the first round on, and holds
# each source near the mixture that it was sent.
FEDAMP = Method(
    Uniform,
    {"warmup": 0, "self_weight": _FEDAMP_SELF_WEIGHT},
    proximal_key="personal-mu",
    unused_keys=TRANSFER_KEYS,
)
DITTO = Method(
    _Ditto, _APART, update=DittoUpdate(), proximal_key="personal-mu", unused_keys=_UNUSED
)
FEDREP = Method(_FedRep, _APART, update=FedRepUpdate(), unused_keys=_UNUSED)
