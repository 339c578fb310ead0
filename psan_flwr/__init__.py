"""pSAN on Flower: personalised models for labelled clients, zero-shot models for the rest.

The names in `__all__` are the stable Python API. All modules below are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from psan_flwr.csi.capture import Capture
    from psan_flwr.csi.reading import read_capture
    from psan_flwr.errors import FederationError, PSANError
    from psan_flwr.federation.client import add_handlers
    from psan_flwr.federation.in_process import simulate
    from psan_flwr.federation.messages import Profile
    from psan_flwr.federation.metrics import RoundReport
    from psan_flwr.federation.offers import Candidate, Offers
    from psan_flwr.federation.result import PSANResult
    from psan_flwr.federation.strategy import PSAN
    from psan_flwr.live.events import Event
    from psan_flwr.live.listener import Listener
    from psan_flwr.methods.method import Method
    from psan_flwr.model.model import Model, Prediction
    from psan_flwr.model.room import predict_room
    from psan_flwr.recipes.recipe import Recipe
    from psan_flwr.runs.api import RunResult, StudyResult, run, study
    from psan_flwr.teaching.folder import teach
    from psan_flwr.training.loading import load_model

__all__ = [
    "PSAN",
    "Candidate",
    "Capture",
    "Event",
    "FederationError",
    "Listener",
    "Method",
    "Model",
    "Offers",
    "PSANError",
    "PSANResult",
    "Prediction",
    "Profile",
    "Recipe",
    "RoundReport",
    "RunResult",
    "StudyResult",
    "add_handlers",
    "load_model",
    "predict_room",
    "read_capture",
    "run",
    "simulate",
    "study",
    "teach",
]
__version__ = "0.3.0"

_HOMES = {
    "csi.capture": ("Capture",),
    "csi.reading": ("read_capture",),
    "errors": ("FederationError", "PSANError"),
    "federation.client": ("add_handlers",),
    "federation.in_process": ("simulate",),
    "federation.messages": ("Profile",),
    "federation.metrics": ("RoundReport",),
    "federation.offers": ("Candidate", "Offers"),
    "federation.result": ("PSANResult",),
    "federation.strategy": ("PSAN",),
    "live.events": ("Event",),
    "live.listener": ("Listener",),
    "methods.method": ("Method",),
    "model.model": ("Model", "Prediction"),
    "model.room": ("predict_room",),
    "training.loading": ("load_model",),
    "teaching.folder": ("teach",),
    "recipes.recipe": ("Recipe",),
    "runs.api": ("RunResult", "StudyResult", "run", "study"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use, so that predicting needs neither Flower nor torch."""
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
