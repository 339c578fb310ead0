"""How unlike a movement is to the gestures that a model has seen at its own receiver."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Real

LESSON_SLACK, RUN_SLACK = 1.15, 1.28
"""Times the usual distance, at which the limit lies. A run's captures were not cut like streams."""
TOLERANCES = (0.8, 0.9, 1.0, 1.1, 1.25, 1.5, 2.0)
"""Those that tables of the trade show."""

_FEWEST = 6  # captures to judge by
_NEAREST, _AROUND = 4, 6  # seen captures: that a distance is taken to, and whose spacing counts
_PROFILE_SHARE = 0.5  # of a distance's logarithm; the rest is the embedding's
_CLOSEST = 0.35  # of the median distance: the least spacing, however alike the repetitions were


@dataclass(frozen=True, eq=False)
class NoveltyDetector:
    """Seen gestures, and how far apart they lie. It takes no label, and no test capture."""

    embeddings: Real
    """(seen, d)"""
    profiles: Real
    """(seen, p), where p may be 0."""
    limits: Real
    """(seen,) the logarithm of the distance that is still familiar near each."""

    @classmethod
    def of(
        cls, embeddings: Real, profiles: Real, captures: NDArray[np.intp], slack: float
    ) -> "NoveltyDetector | None":
        """Measure the spacing of rows. Those with one number in `captures` are one's cuts."""
        if len(np.unique(captures)) < _FEWEST:
            return None
        distances = _log_distances(embeddings, profiles, embeddings, profiles)
        is_same = captures[:, None] == captures
        least = np.median(distances[~is_same]) + np.log(_CLOSEST)
        spacing = np.sort(np.where(is_same, np.inf, distances))[:, :_NEAREST].mean(axis=1)
        spacing = spacing.clip(min=least)
        limits = (spacing + spacing.mean()) / 2 + np.log(slack)
        return cls(*(each.astype(np.float32) for each in (embeddings, profiles, limits)))

    def novelty(self, embeddings: Real, profiles: Real) -> Real:
        """Give (movements,) each one's distance from the seen gestures, where the limit is 1."""
        distances = _log_distances(embeddings, profiles, self.embeddings, self.profiles)
        limits = self.limits[distances.argsort()[:, :_AROUND]].mean(axis=1)
        ratios: Real = np.exp(np.sort(distances)[:, :_NEAREST].mean(axis=1) - limits)
        return ratios


def _log_distances(embeddings: Real, profiles: Real, seen: Real, seen_profiles: Real) -> Real:
    logarithms = _log_euclidean(embeddings, seen)
    if not seen_profiles.size:
        return logarithms
    return logarithms + _PROFILE_SHARE * (_log_euclidean(profiles, seen_profiles) - logarithms)


def _log_euclidean(rows: Real, others: Real) -> Real:
    rows, others = rows.astype(float), others.astype(float)
    squared = (rows**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * rows @ others.T
    logarithms: Real = np.log(squared.clip(min=1e-12)) / 2
    return logarithms
