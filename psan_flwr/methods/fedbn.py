"""FedBN (Li, Jiang, Zhang, Kamp and Dou, ICLR 2021): FedAvg on all but the BatchNorm layers."""

import logging
import sys
from typing import Any

import psan_flwr as psan


def _batch_norms(module: Any) -> dict[str, Any]:
    from torch.nn.modules.batchnorm import _BatchNorm  # a server needs no torch

    return {name: each for name, each in module.named_modules() if isinstance(each, _BatchNorm)}


def _arrays(module: Any) -> dict[str, Any]:
    """Return the parameters and statistics of a module's BatchNorm layers, by name."""
    layers = _batch_norms(module).items()
    return {f"{n}.{key}": array for n, layer in layers for key, array in layer.state_dict().items()}


def _load(module: Any, values: dict[str, Any]) -> None:
    arrays = _arrays(module)
    for name, each in values.items():
        arrays[name].copy_(arrays[name].new_tensor(each))


def _saved(module: Any) -> dict[str, Any]:
    return {name: array.cpu().numpy().copy() for name, array in _arrays(module).items()}


def update(local: "psan.Local") -> float:
    """Train with this source's own layers, whose statistics never leave it.

    Their scale and shift are sent, so that a target can start from the sources' mean.
    """
    came = _saved(local.module)
    if not came and local.round == 1:
        logging.getLogger("psan_flwr").warning(
            "%s has a network without BatchNorm, on which fedbn is FedAvg", local.receiver
        )
    _load(local.module, local.state or came)
    loss = local.train()
    local.state.update(_saved(local.module))
    parameters = dict(local.module.named_parameters())
    _load(local.module, {name: each for name, each in came.items() if name not in parameters})
    return loss


def personalise(local: "psan.Local") -> None:
    """Put a source's own layers in. A target measures its statistics on its unlabelled captures."""
    if local.state:
        _load(local.module, local.state)
    elif len(inputs := next(local.unlabelled(sys.maxsize))) > 1:
        local.module.eval()
        for layer in _batch_norms(local.module).values():
            layer.train().momentum = 1.0
        local.module(inputs)


FEDBN = psan.Method(psan.Averaging, local_update=update, personalise=personalise)
