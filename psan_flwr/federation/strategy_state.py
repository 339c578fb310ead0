"""A strategy's `state_dict` as JSON and arrays, which a checkpoint holds without pickle."""

import hashlib
import pickle
from collections import OrderedDict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord

from psan_flwr.errors import FederationError
from psan_flwr.storage import Arrays

ARRAY_PREFIX = "memory/"

_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, dict, OrderedDict, ArrayRecord)}


@dataclass(frozen=True)
class StrategyState:
    """What a checkpoint knows of a strategy."""

    encoded: Any = None
    """Its `state_dict`, which refers to `arrays`."""
    arrays: Arrays = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    """Its attributes that are plain values and never changed. A resumed run must have the same."""
    unsaved: list[str] = field(default_factory=list)
    """The attributes that changed, if it has no `state_dict`."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """Only in format 3, which held all of a strategy's attributes."""


class AttributeWatch:
    """Notices which attributes of some objects change, so that no state is lost in silence."""

    def __init__(self, attributes: Mapping[str, object]) -> None:
        self._before = {name: _digest(value) for name, value in attributes.items()}

    def changed(self, attributes: Mapping[str, object]) -> list[str]:
        """Name the attributes that are new or have another value."""
        return [n for n, value in attributes.items() if self._before.get(n) != _digest(value)]


def _digest(value: object) -> object:
    try:
        return hashlib.sha256(pickle.dumps(value)).digest()  # which is never unpickled
    except Exception:  # such as a lambda or an open file
        return id(value)


def encode(value: object, arrays: Arrays) -> Any:
    """Describe `value` as JSON, and add its arrays to `arrays`."""
    kind = type(value).__name__
    if isinstance(value, Array | np.ndarray | np.generic) or kind == "Tensor":
        given: Any = value.detach().cpu() if hasattr(value, "detach") else value
        values = np.asarray(given.numpy() if hasattr(given, "numpy") else given)
        if values.dtype.kind in "fiub":
            arrays[key := f"{ARRAY_PREFIX}{len(arrays)}"] = values.copy()
            return [kind if kind in ("Array", "Tensor") else "ndarray", key]
    elif value is None or isinstance(value, str | int | float):
        return ["plain", value]
    elif isinstance(value, np.random.Generator):
        return ["generator", encode(value.bit_generator.state, arrays)]
    elif isinstance(value, deque):
        return ["deque", encode((list(value), value.maxlen), arrays)]
    elif kind in _CONTAINERS:
        items: Any = value.items() if isinstance(value, Mapping) else value
        return [kind, [encode(item, arrays) for item in items]]
    raise FederationError(
        f"A strategy's state_dict can't hold a {kind}. Use numbers, text, arrays and tensors, in "
        "plain lists and dicts."
    )


def decode(encoded: Any, arrays: Arrays) -> Any:
    """Undo `encode`."""
    kind, content = encoded
    match kind:
        case "plain":
            return content
        case "ndarray" | "Array":
            return Array(arrays[content]) if kind == "Array" else arrays[content].copy()[()]
        case "Tensor":  # so the strategy has loaded PyTorch already
            return import_module("torch").tensor(arrays[content])
        case "deque":
            return deque(*decode(content, arrays))
        case "generator":
            rng = np.random.default_rng()
            rng.bit_generator.state = decode(content, arrays)
            return rng
    items = [decode(each, arrays) for each in content]
    return _CONTAINERS[kind](dict(items) if kind == "ArrayRecord" else items)


def restore_attributes(strategy: object, attributes: Mapping[str, Any], arrays: Arrays) -> None:
    """Give a strategy back the attributes that a checkpoint of format 3 holds."""
    for name, (kind, content) in attributes.items():
        if kind == "strategy":
            restore_attributes(getattr(strategy, name), content, arrays)
        else:
            setattr(strategy, name, decode((kind, content), arrays))
