"""FedAvg's server step, which is also the interface between an algorithm and the engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psan_flwr.algorithm.distances import Real
from psan_flwr.algorithm.mixing import combine
from psan_flwr.algorithm.models import Models


@dataclass(frozen=True)
class Fit:
    """How well a model fits a source's labels, from 0 to 1."""

    overall: float
    on_shared_classes: float
    """Without the classes that the model doesn't know. It is NaN if none is left."""


@dataclass(frozen=True)
class Round:
    """What the engine tells an algorithm about a round."""

    number: int
    columns: NDArray[np.bool_]
    """(d,) the parts of a model that count toward distances."""
    scorers: int
    """How many sources can score a model on their labels."""
    score: Callable[[Mapping[str, Real]], dict[str, Fit]]
    """Has each named source score a model. A source that does not answer is left out."""


class Algorithm:
    """Federated averaging (McMahan et al., 2017). Other algorithms override its steps."""

    def schedule(self, rounds: int) -> dict[str, Any]:
        """Begin a run of so many rounds. Return the settings that a resumed run must agree on."""
        return {}

    def resume(self, stored: Mapping[str, Any], finished: int) -> dict[str, Any]:
        """Continue after round `finished`. Return `stored` settings that the run may now have."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Return what it has learned besides the models, as JSON."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Undo `state_dict`."""

    def starting_models(self, models: Models, current: Round) -> dict[str, Real]:
        """Return the model that each source trains from, unless that is the shared one."""
        return {}

    def aggregate(
        self, models: Models, current: Round, names: Sequence[str], returned: Real, counts: Real
    ) -> Models:
        """Take in the models (K, d) that these sources trained on `counts` (K,) examples."""
        return replace(models, shared=combine(counts / counts.sum(), returned))

    def end_round(self, models: Models, current: Round) -> Models:
        """Do what is left once the round's models are final."""
        return models
