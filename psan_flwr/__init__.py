"""pSAN on Flower: personalised models for labelled clients, zero-shot models for the rest.

The names in `__all__` are the stable Python API. All modules below are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from psan_flwr.federation.client import add_handlers
    from psan_flwr.federation.messages import FederationError, Profile
    from psan_flwr.federation.result import PSANResult
    from psan_flwr.federation.strategy import PSAN

__all__ = ["PSAN", "FederationError", "PSANResult", "Profile", "add_handlers"]
__version__ = "0.1.0"

_MODULES = {
    "PSAN": "strategy",
    "PSANResult": "result",
    "FederationError": "messages",
    "Profile": "messages",
    "add_handlers": "client",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use, so that `psan --help` doesn't wait for Flower."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.federation.{_MODULES[name]}"), name)
