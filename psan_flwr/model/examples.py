"""Captures' features, with and without labels."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Real

NUMBERS_AT_ONCE = 2**22
"""The most feature values that are held in memory, or passed to a network, at a time."""
FROM_NEIGHBOURS = "neighbours"
"""The `manifest_id` of a demonstration whose label is a neighbour's prediction."""
_ROUNDING = 0.01  # of the features' deviation: another processor's bits differ by less


@dataclass(frozen=True)
class OnDisk:
    """An array (captures, ...) that is too large for memory, and is read on demand."""

    readers: Sequence[Callable[[], Real]]
    shape: tuple[int, ...]
    """Of one capture."""

    def __len__(self) -> int:
        return len(self.readers)

    def __iter__(self) -> Iterator[Real]:
        return (read() for read in self.readers)

    def __getitem__(self, places: slice | NDArray[np.int64]) -> Real:
        return stacked((self.readers[i]() for i in np.arange(len(self))[places]), self.shape)


Batch = Real | OnDisk


def stacked(features: Iterable[Real], shape: tuple[int, ...]) -> Real:
    """Return any number of captures' features, even none, as (captures, *shape)."""
    return np.array(list(features), np.float32).reshape(-1, *shape)


def mapped(function: Callable[[Real], Real], batch: Batch) -> Batch:
    """Apply a function that keeps the shape: at once or, to many captures, as they are read."""
    if isinstance(batch, OnDisk) and len(batch) * math.prod(batch.shape) > NUMBERS_AT_ONCE:
        return OnDisk(
            [partial(lambda read: function(read()), each) for each in batch.readers], batch.shape
        )
    return function(batch[:])


@dataclass(frozen=True)
class Examples:
    """A network's inputs (captures, ...) and their class indices (captures,)."""

    inputs: Batch
    labels: NDArray[np.int64]
    pseudo_labelled: "Examples | None" = None
    """More captures of these classes, which take turns with the labelled ones in training."""

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        """Put several sets together."""
        batches, labels = [part.inputs for part in parts], np.concatenate([p.labels for p in parts])
        more = [part.pseudo_labelled for part in parts if part.pseudo_labelled]
        pseudo_labelled = cls.joined(more) if more else None
        if not any(isinstance(batch, OnDisk) for batch in batches):
            return cls(np.concatenate([batch[:] for batch in batches]), labels, pseudo_labelled)
        readers = [
            read
            for batch in batches
            for read in (
                batch.readers if isinstance(batch, OnDisk) else [row.view for row in batch]
            )
        ]
        return cls(OnDisk(readers, readers[0]().shape), labels, pseudo_labelled)

    def epoch(self, rng: np.random.Generator) -> tuple["Examples", NDArray[np.int64]]:
        """Return a set of examples, and the shuffled indices of those that one epoch trains on.

        An epoch has as many examples of each class as there are labels. They are drawn from the
        labelled and the pseudo-labelled captures alike, so that pseudo-labels change neither the
        number of steps nor the balance of the classes.
        """
        if not self.pseudo_labelled:
            return self, rng.permutation(len(self))
        order = rng.permutation(len(self._both))
        labels, counts = self._both.labels[order], np.bincount(self.labels)
        drawn = [order[labels == label][:count] for label, count in enumerate(counts)]
        return self._both, rng.permutation(np.concatenate(drawn))

    @cached_property
    def _both(self) -> "Examples":
        return Examples.joined([self, *filter(None, [self.pseudo_labelled])])

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class Demonstration:
    """A labelled capture that a model was taught."""

    features: Real
    label: str
    manifest_id: str = ""
    """Identifies the manifest that listed it. It is empty if a run or an old release added it."""
    heard: Real | None = None
    """Its features as a listener would have cut it, if that was tried."""

    @property
    def as_streamed(self) -> Real:
        """`heard`, or else the features."""
        return self.features if self.heard is None else self.heard


def is_among(features: Real, others: Real) -> bool:
    """Return whether a capture's `features` are one of `others` (captures, ...), up to rounding."""
    differences = np.abs(others - features).reshape(len(others), features.size).max(axis=1)
    return bool((differences <= _ROUNDING * features.std(dtype=float)).any())
