"""All that the server knows after a round. It never changes: each step gives a new one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord

from psan_flwr.algorithm.distances import Real
from psan_flwr.algorithm.mixing import combine
from psan_flwr.federation.arrays import ArrayLayout
from psan_flwr.federation.metrics import Report
from psan_flwr.storage import Arrays


@dataclass(frozen=True)
class Federation:
    """A federation, keyed by client name throughout."""

    layout: ArrayLayout
    settings: dict[str, Any]
    """What a resumed run must agree on."""
    shared: Real
    """(d,) the averaged model. It stops changing when the warm-up ends."""
    models: Real
    """(K, d) the last model of each source that has trained apart from the others."""
    sources: tuple[str, ...] = ()
    """The sorted names of those K sources."""
    semantics: dict[str, Real] = field(default_factory=dict)
    """The vector of every source that ever answered."""
    round: int = 0
    history: tuple[Report, ...] = ()
    extras: dict[str, Array] = field(default_factory=dict)
    """Arrays that travel beside the model."""
    memory: tuple[dict[str, Any], Arrays] = field(default_factory=lambda: ({}, {}))
    """In a checkpoint, the attributes of a user's strategy, as `memory.stored` gives them."""

    width: float | None = None
    """How narrowly the sources share by context during the warm-up. None is plain averaging."""
    suspects: dict[str, str] = field(default_factory=dict)
    """The sources that no other model draws on, each with the cause."""

    @classmethod
    def begun(cls, arrays: Mapping[str, Array], settings: dict[str, Any]) -> "Federation":
        """Start from one model."""
        layout = ArrayLayout.of(arrays)
        return cls(
            layout, settings, layout.flatten(arrays), np.empty((0, layout.size), layout.dtype)
        )

    @property
    def warmup_rounds(self) -> int:
        """How many rounds average plainly."""
        return int(self.settings.get("warmup_rounds", self.round))

    @cached_property
    def own_models(self) -> dict[str, Real]:
        """The rows of `models`, by source."""
        return dict(zip(self.sources, self.models, strict=True))

    @cached_property
    def mean(self) -> Real:
        """(d,) the mean of the sources' models, or the shared one until they have their own."""
        count = len(self.sources)
        return combine(np.full(count, 1 / count), self.models) if count else self.shared

    @cached_property
    def mean_arrays(self) -> dict[str, Array]:
        """`mean` as it travels. A round needs it several times."""
        return dict(self.layout.restore(self.mean))

    def model_of(self, source: str) -> ArrayRecord:
        """Give a source's own model or, until it has one, the shared one."""
        return self.layout.restore(self.own_models.get(source, self.shared))

    def with_sources(self, vectors: Mapping[str, Real]) -> "Federation":
        """Take in new sources. A known one keeps the vector that it first gave."""
        if vectors.keys() <= self.semantics.keys():
            return self
        return replace(self, semantics={**vectors, **self.semantics})

    def trusted(self) -> "Federation":
        """Leave out the suspects' models."""
        kept = [place for place, name in enumerate(self.sources) if name not in self.suspects]
        if len(kept) == len(self.sources):
            return self
        return replace(self, sources=tuple(self.sources[i] for i in kept), models=self.models[kept])

    def with_layout(self, wider: ArrayLayout) -> "Federation":
        """Hold the same models in a layout that `ArrayLayout.widened` gave."""
        if wider is self.layout:
            return self
        shared, models = (self.layout.converted(each, wider) for each in (self.shared, self.models))
        return replace(self, layout=wider, shared=shared, models=models)

    def with_average(self, returned: Real, counts: Real) -> "Federation":
        """Average models (K, d) as FedAvg does, weighted by the sources' `counts` of examples."""
        return replace(self, shared=combine(counts / counts.sum(), returned))

    def with_models(self, names: Sequence[str], returned: Real) -> "Federation":
        """Keep the models (K, d) of these sorted sources apart. The others keep their last."""
        if self.own_models.keys() <= set(names):
            return replace(self, sources=tuple(names), models=returned)
        latest = self.own_models | dict(zip(names, returned, strict=True))
        sources = tuple(sorted(latest))
        return replace(self, sources=sources, models=np.stack([latest[name] for name in sources]))

    def with_mean(self, mean: Real) -> "Federation":
        """Move all models alike, so that their mean becomes `mean` (d,)."""
        if not self.sources:
            return replace(self, shared=mean)
        shift = mean - self.mean
        return replace(self, shared=self.shared + shift, models=self.models + shift)

    def with_reports(self, reports: Iterable[Report]) -> "Federation":
        """Add to the history."""
        return replace(self, history=(*self.history, *reports))
