"""pSAN on Flower: personalised models for labelled clients, zero-shot models for the rest.

The names in `__all__` are the stable Python API. All modules below are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.5.0"

if TYPE_CHECKING:
    from psan_flwr.algorithm.context import Profile as Profile
    from psan_flwr.algorithm.context import context_vector as context_vector
    from psan_flwr.algorithm.offers import Candidate as Candidate
    from psan_flwr.algorithm.offers import Offers as Offers
    from psan_flwr.csi.capture import Capture as Capture
    from psan_flwr.csi.reading import read_capture as read_capture
    from psan_flwr.errors import FederationError as FederationError
    from psan_flwr.errors import PSANError as PSANError
    from psan_flwr.federation.averaging import Averaging as Averaging
    from psan_flwr.federation.client import add_handlers as add_handlers
    from psan_flwr.federation.client import most_confident as most_confident
    from psan_flwr.federation.in_process import simulate as simulate
    from psan_flwr.federation.metrics import RoundReport as RoundReport
    from psan_flwr.federation.result import PSANResult as PSANResult
    from psan_flwr.federation.strategy import PSAN as PSAN
    from psan_flwr.live.events import Event as Event
    from psan_flwr.live.listener import Listener as Listener
    from psan_flwr.methods.method import Method as Method
    from psan_flwr.model.classifier import Prediction as Prediction
    from psan_flwr.model.room import predict_room as predict_room
    from psan_flwr.recipes.recipe import Recipe as Recipe
    from psan_flwr.runs.api import RunResult as RunResult
    from psan_flwr.runs.api import StudyResult as StudyResult
    from psan_flwr.runs.api import run as run
    from psan_flwr.runs.api import study as study
    from psan_flwr.teaching.folder import teach as teach
    from psan_flwr.trained.loading import load_model as load_model
    from psan_flwr.trained.model import Model as Model
    from psan_flwr.training.local import Local as Local

_HOMES = {
    "algorithm.context": "Profile context_vector",
    "csi.capture": "Capture",
    "csi.reading": "read_capture",
    "errors": "FederationError PSANError",
    "federation.client": "add_handlers most_confident",
    "federation.in_process": "simulate",
    "federation.averaging": "Averaging",
    "federation.metrics": "RoundReport",
    "algorithm.offers": "Candidate Offers",
    "federation.result": "PSANResult",
    "federation.strategy": "PSAN",
    "live.events": "Event",
    "live.listener": "Listener",
    "methods.method": "Method",
    "model.classifier": "Prediction",
    "trained.model": "Model",
    "model.room": "predict_room",
    "recipes.recipe": "Recipe",
    "runs.api": "RunResult StudyResult run study",
    "teaching.folder": "teach",
    "trained.loading": "load_model",
    "training.local": "Local",
}

if not TYPE_CHECKING:
    __all__ = sorted(" ".join(_HOMES.values()).split())

    def __getattr__(name: str) -> object:
        """Import on first use, so that predicting needs neither Flower nor torch."""
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
