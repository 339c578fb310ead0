"""The server's models as plain vectors. They never change: each step returns new ones."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from psan_flwr.algorithm.distances import Real
from psan_flwr.algorithm.mixing import combine


@dataclass(frozen=True)
class Models:
    """One shared model, and the sources' own models if they have any."""

    shared: Real
    """(d,)"""
    personal: Real
    """(K, d) the last model of each source that has trained apart from the others."""
    sources: tuple[str, ...] = ()
    """The sorted names of those K sources."""
    vectors: dict[str, Real] = field(default_factory=dict)
    """The context vector of every source that ever answered."""

    @classmethod
    def of_one(cls, shared: Real) -> "Models":
        """Start from one model."""
        return cls(shared, np.empty((0, len(shared)), shared.dtype))

    @cached_property
    def by_source(self) -> dict[str, Real]:
        """The rows of `personal`."""
        return dict(zip(self.sources, self.personal, strict=True))

    @cached_property
    def mean(self) -> Real:
        """(d,) the mean of the personal models, or the shared one if there are none."""
        count = len(self.sources)
        return combine(np.full(count, 1 / count), self.personal) if count else self.shared

    def of_source(self, name: str) -> Real:
        """Return a source's own model or, until it has one, the shared one."""
        return self.by_source.get(name, self.shared)

    def with_vectors(self, vectors: Mapping[str, Real]) -> "Models":
        """Take in new sources. A known one keeps the vector that it first gave."""
        if vectors.keys() <= self.vectors.keys():
            return self
        return replace(self, vectors={**vectors, **self.vectors})

    def without(self, names: Collection[str]) -> "Models":
        """Drop these sources' personal models."""
        kept = [place for place, name in enumerate(self.sources) if name not in names]
        if len(kept) == len(self.sources):
            return self
        sources = tuple(self.sources[place] for place in kept)
        return replace(self, sources=sources, personal=self.personal[kept])

    def with_personal(self, names: Sequence[str], returned: Real) -> "Models":
        """Keep the models (K, d) of these sorted sources. The others keep their last."""
        if self.by_source.keys() <= set(names):
            return replace(self, sources=tuple(names), personal=returned)
        latest = self.by_source | dict(zip(names, returned, strict=True))
        sources = tuple(sorted(latest))
        return replace(self, sources=sources, personal=np.stack([latest[n] for n in sources]))

    def with_mean(self, mean: Real) -> "Models":
        """Move all models alike, so that their mean becomes `mean` (d,)."""
        if not self.sources:
            return replace(self, shared=mean)
        shift = mean - self.mean
        return replace(self, shared=self.shared + shift, personal=self.personal + shift)
