"""A strategy's own attributes as JSON and arrays, which a checkpoint holds with no pickle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord
from flwr.serverapp.strategy import Strategy

from psan_flwr.errors import FederationError
from psan_flwr.storage import Arrays

_CONTAINERS: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "dict": dict}
_CONTAINERS["ArrayRecord"] = ArrayRecord


def stored(attributes: Mapping[str, object], arrays: Arrays) -> dict[str, Any]:
    """Describe the attributes that hold data, and add their values to `arrays`."""
    described = {}
    for name, value in attributes.items():
        try:
            described[name] = _encoded(value, arrays)
        except TypeError:  # a function, say, which the strategy's constructor makes anew
            continue
    return described


def _encoded(value: object, arrays: Arrays) -> Any:
    if isinstance(value, Array | np.ndarray | np.generic):
        values = value.numpy() if isinstance(value, Array) else np.asarray(value)
        if values.dtype.kind not in "fiub":
            raise TypeError
        arrays[key := f"memory/{len(arrays)}"] = values
        return ["Array" if isinstance(value, Array) else "ndarray", key]
    if value is None or isinstance(value, str | int | float):
        return ["plain", value]
    if isinstance(value, Strategy):  # within a wrapper
        return ["strategy", stored(vars(value), arrays)]
    if isinstance(value, np.random.Generator):
        return ["generator", _encoded(value.bit_generator.state, arrays)]
    if type(value).__name__ not in _CONTAINERS:
        raise TypeError
    items: Any = value.items() if isinstance(value, Mapping) else value
    return [type(value).__name__, [_encoded(item, arrays) for item in items]]


def restore(strategy: object, described: Mapping[str, Any], arrays: Arrays) -> None:
    """Give a strategy back the attributes that `stored` described."""
    for name, (kind, content) in described.items():
        if kind == "strategy":
            restore(getattr(strategy, name), content, arrays)
        else:
            setattr(strategy, name, _decoded(kind, content, arrays))


def _decoded(kind: str, content: Any, arrays: Arrays) -> Any:
    match kind:
        case "plain":
            return content
        case "ndarray" | "Array":
            return Array(arrays[content]) if kind == "Array" else arrays[content][()]
        case "generator":
            rng = np.random.default_rng()
            rng.bit_generator.state = _decoded(content[0], content[1], arrays)
            return rng
        case "strategy":
            raise FederationError("A strategy that holds others in a collection can't be resumed.")
    items = [_decoded(each[0], each[1], arrays) for each in content]
    return _CONTAINERS[kind](dict(items) if kind == "ArrayRecord" else items)
