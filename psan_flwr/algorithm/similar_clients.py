"""Which clients have a similar context, judged by how near the sources are to each other."""

from collections.abc import Collection, Mapping

import numpy as np
from scipy.spatial.distance import cdist

from psan_flwr.algorithm.distances import Real

_SIMILAR = 1.45  # times the usual Euclidean distance from a source to its nearest
_MOST_PEERS = 3


def similar_sources(vectors: Mapping[str, Real]) -> dict[str, list[str]]:
    """Return each source's nearest peers, or none if it lies outside of their group.

    A source belongs to a group if its second nearest peer is about as near to it as its peers are
    to their own nearest. So it takes three sources to form one.
    """
    names, peers = list(vectors), {}
    distances = _distances_among(np.array([*vectors.values()]))
    for source, name in enumerate(names):
        nearest = np.argsort(distances[source])[: min(_MOST_PEERS, len(names) - 1)]
        usual = np.median(np.delete(distances[nearest], source, axis=1).min(axis=1))
        similar = [names[peer] for peer in nearest if distances[source, peer] <= _SIMILAR * usual]
        peers[name] = similar if len(similar) >= 2 else []
    return peers


def dissimilar_targets(vectors: Mapping[str, Real], sources: Collection[str]) -> set[str]:
    """Return the other clients that are much farther from every source than sources usually are."""
    of_sources = np.array([vectors[name] for name in sources if name in vectors])
    if len(of_sources) < 2:
        return set()
    limit = _SIMILAR * np.median(_distances_among(of_sources).min(axis=1))
    targets = vectors.keys() - set(sources)
    return {name for name in targets if cdist(vectors[name][None], of_sources).min() > limit}


def _distances_among(vectors: Real) -> Real:
    distances: Real = cdist(vectors, vectors)
    np.fill_diagonal(distances, np.inf)
    return distances
