"""Finding a network by its name, and opening model files. The built-in network needs no torch."""

import os
import pkgutil
import sys
from collections.abc import Callable
from importlib import invalidate_caches
from pathlib import Path
from typing import Any

from psan_flwr.csi.reading import AnyPath
from psan_flwr.errors import ModelError
from psan_flwr.log import LOG
from psan_flwr.model.cnn import Cnn
from psan_flwr.model.model import Model, read_model
from psan_flwr.model.network import NETWORKS, Network

Builder = Callable[[int], Any]
"""From the number of classes to a `torch.nn.Module`."""


def load_model(path: AnyPath, network: str | Builder | None = None) -> Model:
    """Open a model file. Raises `PSANError` if it is damaged or has diverged.

    A file never decides what is imported. So a model of a network of your own takes `network`:
    the function that builds it, or that function's name as "module:function".
    """

    def network_for(stored: str, classes: int) -> Network:
        if stored in NETWORKS:
            if network:
                LOG.warning("%s has the built-in network %s, so yours is not used", path, stored)
            return open_network(stored, classes)
        if not network:
            raise ModelError(
                f"{path} was made with the network {stored!r}, and a file never decides what is "
                "imported. If you trust that code, name it with --network, or network= in Python."
            )
        return open_network(network, classes)

    return read_model(Path(path).expanduser(), network_for)


def open_network(network: str | Builder, classes: int) -> Network:
    """Build a key of `NETWORKS`, a "module:function" or a function, for `classes` classes."""
    build = _imported(NETWORKS.get(network, network)) if isinstance(network, str) else network
    if build is Cnn:
        return Cnn(classes)
    from psan_flwr.training.modules import ModuleNetwork  # torch is slow to import, or absent

    return ModuleNetwork(network_name(network), build, classes)


def network_name(network: str | Builder) -> str:
    """Give the name under which runs and model files record a network."""
    if isinstance(network, str):
        return network
    name = getattr(network, "__qualname__", type(network).__qualname__)
    return f"{network.__module__}:{name}"


def _imported(name: str) -> Builder:
    if ":" not in name:
        raise ModelError(
            f'A network is {" or ".join(NETWORKS)} or "module:function", not {name!r}.'
        )
    sys.path.append(os.getcwd())  # as under `python -m`, which a command's script leaves out
    try:
        invalidate_caches()
        build: Builder = pkgutil.resolve_name(name)
    except Exception as error:  # the user's code may raise anything
        raise ModelError(
            f"The network {name} can't be imported ({error}). Its module must be in the working "
            "folder, installed, or in the Flower app's networks/ folder."
        ) from error
    finally:
        sys.path.pop()
    return build
