"""Building the strategy for a run's method and settings."""

import glob
import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from flwr.serverapp.strategy import Strategy

from psan_flwr.app.protocol import Job
from psan_flwr.errors import SettingsError
from psan_flwr.federation.averaging import Averaging
from psan_flwr.federation.metrics import RoundReport
from psan_flwr.methods.flower_state import unused_copy
from psan_flwr.methods.registry import label_of
from psan_flwr.methods.wrapped import Wrapped
from psan_flwr.model.network import Network
from psan_flwr.text import items

Watcher = Callable[[RoundReport], object]


def statistics_of(network: Network) -> list[str]:
    """Return patterns for the arrays that are mixed but not compared."""
    to_end = np.cumsum([math.prod(shape) for shape in network.shapes.values()][::-1])[::-1]
    pairs = zip(network.shapes, to_end, strict=True)
    return [glob.escape(name) for name, size in pairs if size <= network.statistics]


def build_strategy(
    job: Job, network: Network, checkpoint: Path, patience: float, on_round: Watcher | None
) -> Averaging:
    """Set the strategy up for the run's method."""
    settings, method, sources = job.settings, job.method, len(job.plan.sources)
    sampled = int(settings.fraction_train * sources)
    fewest = settings.min_replies or min(max(2, sampled // 2), sources)
    engine: dict[str, Any] = {
        "evaluate_every": settings.evaluate_every,
        "fraction_train": settings.fraction_train,
        "min_replies": fewest,
        "min_available_nodes": 1,  # the handshake has waited already
        "rejoin_timeout": patience,
        "checkpoint": checkpoint,
        "query_config": job.for_nodes(),
        "seed": settings.seed,
        "exclude_from_distance": statistics_of(network),
        "on_round": on_round
        and (lambda each: on_round(replace(each, method=label_of(settings.method)))),
    }
    mixing: dict[str, Any] = {
        "distance": settings.distance,
        "warmup": settings.warmup,
        "self_weight": settings.self_weight,
        "sigma": settings.sigma or None,
        "step": settings.mixing_step or None,
        "transfer_widths": [float(bandwidth) for bandwidth in items(settings.transfer_widths)],
        "context_widths": [float(bandwidth) for bandwidth in items(settings.context_widths)],
    }
    make: Any = method.strategy
    try:
        if isinstance(make, type) and issubclass(make, Averaging):
            strategy = make(**engine | (mixing if method.is_psan else {}) | _arguments(job))
        else:
            strategy = Wrapped(
                _inner_strategy(job), **engine | {"min_replies": settings.min_replies}
            )
    except TypeError as error:
        raise SettingsError(
            f"The strategy of {settings.method} can't take its options: {error}"
        ) from error
    has_update = method.local_update is not None
    strategy.engine_options = replace(strategy.engine_options, carries_extras=has_update)
    return strategy


def _arguments(job: Job) -> dict[str, Any]:
    """Return the method's options, and those of its parameters that its strategy names."""
    kinds = inspect.getmro(cast(type, job.method.strategy))
    own = (kind for kind in kinds if "__init__" in vars(kind))
    named = {name for kind in own for name in inspect.signature(vars(kind)["__init__"]).parameters}
    options = {key: unused_copy(value) for key, value in job.method.options.items()}
    return {**options, **{k: v for k, v in job.params.items() if k in named}}


def _inner_strategy(job: Job) -> Strategy:
    make, fraction = job.method.strategy, job.settings.fraction_train
    if isinstance(make, Strategy):
        if fraction < 1:
            raise TypeError("fraction-train needs its class. Give an instance its fraction_train")
        return cast(Strategy, unused_copy(make))
    taken = inspect.signature(make).parameters
    can_sample = "fraction_train" in taken or any(p.kind is p.VAR_KEYWORD for p in taken.values())
    if fraction < 1 and not can_sample:
        raise TypeError("it has no fraction_train")
    return make(**({"fraction_train": fraction} if fraction < 1 else {}) | _arguments(job))
