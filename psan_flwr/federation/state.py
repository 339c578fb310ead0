"""All that the server knows after a round. It never changes: each step gives a new one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from flwr.app import Array

from psan_flwr.algorithm.distances import Real
from psan_flwr.algorithm.mixing import combine
from psan_flwr.federation.arrays import ArrayLayout
from psan_flwr.federation.metrics import Report


@dataclass(frozen=True)
class Federation:
    """A federation, keyed by client name throughout."""

    layout: ArrayLayout
    settings: dict[str, Any]
    """What a resumed run must agree on."""
    shared: Real
    """(d,) the averaged model. It stops changing when the warm-up ends."""
    models: Real
    """(K, d) the last model of each source that has trained since the warm-up."""
    sources: tuple[str, ...] = ()
    """The sorted names of those K sources."""
    semantics: dict[str, Real] = field(default_factory=dict)
    """The vector of every source that ever answered."""
    round: int = 0
    history: tuple[Report, ...] = ()

    @property
    def warmup_rounds(self) -> int:
        """How many rounds average plainly."""
        return int(self.settings["warmup_rounds"])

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

    def with_sources(self, vectors: Mapping[str, Real]) -> "Federation":
        """Take in new sources. A known one keeps the vector that it first gave."""
        if vectors.keys() <= self.semantics.keys():
            return self
        return replace(self, semantics={**vectors, **self.semantics})

    def with_average(self, returned: Mapping[str, Real], counts: Iterable[float]) -> "Federation":
        """End a round of the warm-up: FedAvg, weighted by the sources' `counts` of examples."""
        weights = np.array(list(counts), float)
        shared = combine(weights / weights.sum(), np.stack(list(returned.values())))
        return replace(self, shared=shared)

    def with_models(self, returned: Mapping[str, Real]) -> "Federation":
        """End a later round. Sources that sat it out keep their models."""
        latest = self.own_models | dict(returned)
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
