"""What a method is made of. All are the PSAN strategy, set up in different ways."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from psan_flwr.federation.strategy import PSAN

MIXING_KEYS = ("self-weight", "sigma", "mixing-step")
TRANSFER_KEYS = ("transfer-widths", "pick")


@dataclass(frozen=True)
class Training:
    """How models are trained. A study trains once for all the methods that share one."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of `PSAN` that take the place of the settings'."""
    learners: Literal["sources", "everyone", "pooled"] = "sources"
    """Who trains: the sources; targets too, on labels of their own; or one for all sources."""
    is_proximal: bool = False
    unused_keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class Method:
    """How sources train, and how targets get their models."""

    training: Training
    strategy: type[PSAN] = PSAN
    keys: Mapping[str, Any] = field(default_factory=dict)
    """Settings that it switches on."""
    forgets: bool = False
    """Whether a target learns from random weights instead of the delivered ones."""
    unused_keys: tuple[str, ...] = ()


PERSONAL = Training("psan")
AVERAGED = Training("fedavg", {"warmup": 1}, unused_keys=("warmup", *MIXING_KEYS, *TRANSFER_KEYS))
