"""Personalised methods that pSAN is compared with."""

from collections.abc import Collection
from copy import deepcopy
from typing import Any

import psan_flwr as psan
from psan_flwr.methods.controls import Uniform
from psan_flwr.methods.method import TRANSFER_KEYS

_FEDAMP_SELF_WEIGHT = 0.5


def _load_own(module: Any, state: dict[str, Any]) -> None:
    arrays = module.state_dict()
    for name, values in state.items():
        arrays[name].copy_(arrays[name].new_tensor(values))


def _personalise(local: "psan.Local") -> None:
    _load_own(local.module, local.state)


def _keep(local: "psan.Local", module: Any, names: Collection[str]) -> None:
    local.state.update({name: module.state_dict()[name] for name in names})


def _halves(local: "psan.Local") -> tuple[int, int]:
    """Divide the epochs between two phases, so that a method with two gets no more steps."""
    first = (local.config["local-epochs"] + 1) // 2
    return first, max(1, local.config["local-epochs"] - first)


def _ditto(local: "psan.Local") -> float:
    """Ditto (Li, Hu, Beirami and Smith, ICML 2021).

    The global model `w` takes FedAvg's steps. The personal one takes
    `v <- v - eta (grad F(v) + mu (v - w))`, with the `w` that was sent.
    """
    personal, (first, second) = deepcopy(local.module), _halves(local)
    sent = [parameter.detach().clone() for parameter in local.module.parameters()]
    _load_own(personal, local.state)
    local.train(epochs=first, mu=0)
    loss = local.train(personal, second, toward=sent)
    _keep(local, personal, personal.state_dict())
    return loss


def _fedrep(local: "psan.Local") -> float:
    """FedRep (Collins, Hassani, Mokhtari and Shakkottai, ICML 2021).

    A source trains its own head on the shared body, and then the body under that head.
    """
    first, second = _halves(local)
    _load_own(local.module, local.state)
    local.train(epochs=first, only=local.head)
    _keep(local, local.module, local.head)
    return local.train(epochs=second, only=local.module.state_dict().keys() - local.head)


# FedAMP (Huang et al., AAAI 2021) has eq. 13-14 at the server from the first round on, and holds
# each source near the mixture that it was sent.
FEDAMP = psan.Method(
    Uniform,
    {"warmup": 0, "self_weight": _FEDAMP_SELF_WEIGHT},
    proximal_key="personal-mu",
    unused_keys=TRANSFER_KEYS,
)
DITTO = psan.Method(
    psan.Averaging, local_update=_ditto, personalise=_personalise, proximal_key="personal-mu"
)
FEDREP = psan.Method(psan.Averaging, local_update=_fedrep, personalise=_personalise)
