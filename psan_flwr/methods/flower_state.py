"""The state of a Flower strategy, of the strategies that it wraps, and of its accountant.

Flower's stock strategies have no `state_dict`, so this lists their attributes that change.
"""

import sys
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from flwr.serverapp.strategy import FedAvgM, QFedAvg, Strategy
from flwr.serverapp.strategy.dp_adaptive_clipping import DifferentialPrivacyAdaptiveBase
from flwr.serverapp.strategy.dp_fixed_clipping import DifferentialPrivacyFixedClippingBase
from flwr.serverapp.strategy.fedopt import FedOpt

PRIVACY_WRAPPERS = (DifferentialPrivacyFixedClippingBase, DifferentialPrivacyAdaptiveBase)

_STOCK_STATE: dict[type, tuple[str, ...]] = {
    FedAvgM: ("current_arrays", "momentum_vector"),
    FedOpt: ("current_arrays", "m_t", "v_t"),
    QFedAvg: ("current_arrays",),
    DifferentialPrivacyFixedClippingBase: ("current_arrays",),
    DifferentialPrivacyAdaptiveBase: ("current_arrays", "clipping_norm"),
}
_PARTS = ("strategy", "accountant")  # which Flower's wrappers hold, and which save themselves
_OWN, _SCRATCH = "state_dict", "_pending_events"


def unused_copy(thing: object) -> object:
    """Copy a strategy or an accountant, so that no run leaves state for the next."""
    if isinstance(thing, Strategy) or hasattr(thing, "get_privacy_spent"):
        # Flower's accountant holds modules, which can't be copied.
        return deepcopy(thing, {id(module): module for module in sys.modules.values()})
    return thing


def layers_of(strategy: Strategy) -> Iterator[Any]:
    """Yield a strategy, and then each that it wraps."""
    yield strategy
    if isinstance(inner := getattr(strategy, "strategy", None), Strategy):
        yield from layers_of(inner)


def stock_state(strategy: object) -> dict[str, Any]:
    """Return the changing attributes that a strategy inherits from one of Flower's."""
    names = (n for kind, each in _STOCK_STATE.items() if isinstance(strategy, kind) for n in each)
    return {name: getattr(strategy, name) for name in names if hasattr(strategy, name)}


def attributes_of(strategy: Strategy) -> dict[str, object]:
    """Return the attributes of all layers. Those of an inner one begin with "strategy."."""
    return {
        depth * "strategy." + name: value
        for depth, layer in enumerate(layers_of(strategy))
        for name, value in vars(layer).items()
        if name not in (*_PARTS, _SCRATCH)
    }


def is_saved(strategy: Strategy, attribute: str) -> bool:
    """Return whether `state_of` takes care of one of `attributes_of`."""
    layer = list(layers_of(strategy))[attribute.count("strategy.")]
    return hasattr(layer, _OWN) or attribute.rpartition(".")[2] in stock_state(layer)


def state_of(strategy: Strategy) -> list[dict[str, Any]]:
    """Return the state of each layer."""
    states = []
    for layer in layers_of(strategy):
        states.append(stock_state(layer))
        if hasattr(layer, _OWN):
            states[-1][_OWN] = layer.state_dict()
        if getattr(layer, "accountant", None):
            states[-1]["accountant"] = layer.accountant.state_dict()
    return states


def load_state(strategy: Strategy, states: list[Mapping[str, Any]]) -> None:
    """Undo `state_of`."""
    for layer, state in zip(layers_of(strategy), states, strict=True):
        for name, value in state.items():
            if name == _OWN:
                layer.load_state_dict(value)
            elif name == "accountant":
                layer.accountant.load_state_dict(value)
            else:
                setattr(layer, name, value)
