"""Captures' features, with and without labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Real

_ROUNDING = 0.01  # of the features' deviation: another processor's bits differ by less


def stacked(features: Iterable[Real], shape: tuple[int, ...]) -> Real:
    """Give any number of captures' features, even none, as (captures, *shape)."""
    return np.array(list(features), np.float32).reshape(-1, *shape)


@dataclass(frozen=True)
class Examples:
    """A network's inputs (captures, ...) and their class indices (captures,)."""

    inputs: Real
    labels: NDArray[np.int64]

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        """Put several sets together."""
        inputs = np.concatenate([part.inputs for part in parts])
        return cls(inputs, np.concatenate([part.labels for part in parts]))

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class Demonstration:
    """A labelled capture that a model was taught."""

    features: Real
    label: str
    lesson: str = ""
    """Stands for the manifest that listed it. It is empty for a run's, and in older files."""


def is_among(features: Real, others: Real) -> bool:
    """Tell whether a capture's `features` are one of `others` (captures, ...), up to rounding."""
    differences = np.abs(others - features).reshape(len(others), features.size).max(axis=1)
    return bool((differences <= _ROUNDING * features.std()).any())
