"""FedBN (Li, Jiang, Zhang, Kamp and Dou, ICLR 2021): FedAvg on all but the BatchNorm layers."""

import logging
from typing import Any

import psan_flwr as psan


def _batch_norms(module: Any) -> dict[str, Any]:
    return {n: each for n, each in module.named_modules() if "BatchNorm" in type(each).__name__}


def _arrays(module: Any) -> dict[str, Any]:
    """Give the parameters and statistics of a module's BatchNorm layers, by name."""
    layers = _batch_norms(module).items()
    return {f"{n}.{key}": array for n, layer in layers for key, array in layer.state_dict().items()}


def _load(module: Any, values: dict[str, Any]) -> None:
    for name, array in _arrays(module).items():
        array.copy_(array.new_tensor(values[name]))


def _saved(module: Any) -> dict[str, Any]:
    return {name: array.cpu().numpy().copy() for name, array in _arrays(module).items()}


def update(local: "psan.Local") -> float:
    """Train with this source's own layers, and send back the untouched ones that came."""
    came = _saved(local.module)
    if not came and local.round == 1:
        logging.getLogger("psan_flwr").warning(
            "%s has a network without BatchNorm, on which fedbn is FedAvg", local.receiver
        )
    _load(local.module, local.state or came)
    loss = local.train()
    local.state.update(_saved(local.module))
    _load(local.module, came)
    return loss


def personalise(module: Any, state: dict[str, Any], inputs: Any) -> None:
    """Put a source's own layers in. A target measures its statistics on its unlabelled captures."""
    if state:
        _load(module, state)
    elif len(inputs) > 1:
        module.eval()
        for layer in _batch_norms(module).values():
            layer.train().momentum = 1.0
        module(inputs)


FEDBN = psan.Method(psan.Averaging, local_update=update, personalise=personalise)
