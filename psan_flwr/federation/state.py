"""The engine's state after a round. It is immutable, so each step returns a new one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from flwr.app import Array, ArrayRecord

from psan_flwr.algorithm.models import Models
from psan_flwr.federation.arrays import ArrayLayout
from psan_flwr.federation.metrics import Report
from psan_flwr.federation.strategy_state import StrategyState


@dataclass(frozen=True)
class Federation:
    """The state of a federation. Clients are identified by name."""

    layout: ArrayLayout
    settings: dict[str, Any]
    """What a resumed run must agree on."""
    models: Models
    round: int = 0
    history: tuple[Report, ...] = ()
    extras: dict[str, Array] = field(default_factory=dict)
    """Arrays that travel beside the model."""
    algorithm_state: dict[str, Any] = field(default_factory=dict)
    strategy_state: StrategyState = field(default_factory=StrategyState)
    """This and `algorithm_state` are filled in for a checkpoint."""

    @classmethod
    def begun(cls, arrays: Mapping[str, Array], settings: dict[str, Any]) -> "Federation":
        """Start from one model."""
        layout = ArrayLayout.of(arrays)
        return cls(layout, settings, Models.of_one(layout.flatten(arrays)))

    @cached_property
    def mean_arrays(self) -> dict[str, Array]:
        """The models' mean as it travels. A round needs it several times."""
        return dict(self.layout.restore(self.models.mean))

    def model_of(self, source: str) -> ArrayRecord:
        """Return a source's own model or, until it has one, the shared one."""
        return self.layout.restore(self.models.of_source(source))

    def with_layout(self, new: ArrayLayout) -> "Federation":
        """Hold the same models in a layout that `ArrayLayout.widened` or `narrowed` returned."""
        if new is self.layout:
            return self
        old = self.models
        shared, personal = (self.layout.converted(each, new) for each in (old.shared, old.personal))
        return replace(self, layout=new, models=replace(old, shared=shared, personal=personal))
