"""Partitioning a data set without receivers among synthetic ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from psan_flwr.errors import SettingsError
from psan_flwr.seeds import seeded

Kind = Literal["iid", "dirichlet", "classes"]
USUAL_RECEIVERS = 8
_FEWEST = 4  # samples at a receiver
_DRAWS = 100  # of Dirichlet shares, until every receiver has so many


@dataclass(frozen=True)
class Partition:
    """How to partition the samples."""

    kind: Kind = "iid"
    receivers: int = 0
    """0 means the usual number, or the set's own receivers."""
    seed: int = 0
    alpha: float = 0.5
    """Of the Dirichlet distribution of each class over the receivers. Smaller is more uneven."""
    classes_each: int = 2


def assign_receivers(labels: Sequence[str], partition: Partition) -> list[str]:
    """Return each sample's receiver."""
    count, rng = partition.receivers or USUAL_RECEIVERS, seeded("partition", partition.seed)
    classes, members = np.unique(labels, return_inverse=True)
    for _ in range(_DRAWS if count * _FEWEST <= len(labels) else 0):
        owners = rng.permutation(len(labels)) % count
        if partition.kind != "iid":
            for place, shares in enumerate(_shares(len(classes), count, partition, rng)):
                own = rng.permutation(np.flatnonzero(members == place))
                owners[own] = np.searchsorted(
                    np.cumsum(shares), (np.arange(len(own)) + 0.5) / len(own)
                )
        if np.bincount(owners, minlength=count).min() >= _FEWEST:
            return [f"rx{owner + 1:0{len(str(count))}}" for owner in owners]
    raise SettingsError(
        f"{len(labels)} samples can't be partitioned among {count} receivers so that each has "
        f"{_FEWEST}. Lower num-receivers, or raise dirichlet-alpha."
    )


def _shares(
    classes: int, count: int, partition: Partition, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return (classes, receivers), where each row sums to 1."""
    if partition.kind == "dirichlet":
        return rng.dirichlet(np.full(count, partition.alpha), classes)
    each = partition.classes_each
    if not each <= classes <= each * count:
        raise SettingsError(
            f"{count} receivers with classes-per-receiver={each} can't share {classes} classes."
        )
    holds, turns = np.zeros((classes, count)), np.arange(each * count)
    holds[rng.permutation(classes)[turns % classes], turns // each] = 1
    shares: NDArray[np.float64] = holds / holds.sum(axis=1, keepdims=True)
    return shares
