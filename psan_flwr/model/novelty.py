"""Novelty detection: how unlike a movement is to the gestures seen at the model's own receiver."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Real
from psan_flwr.recipes.similarity import best_correlation, rhythms

TOLERANCES = (0.8, 0.9, 1.0, 1.1, 1.25, 1.5, 2.0)
"""The tolerances that tables of the trade-off show."""
WAKE_LENIENCY = 1.08
"""Multiplies the tolerance under `--wake`, where a false event takes two mistakes in a row."""

_FEWEST = 6  # captures to judge by
_SMALLEST_SPACING = 0.3  # of the median distance, however alike the repetitions were
_OTHER_CLASS = 1.0  # added to the log distance from a reference of another class
_CONFIDENCE = 0.12  # taken off the log score if the network is as sure as of the references
_UNCUT_SLACK = 1.11  # more, for references that were not cut as a listener cuts a stream
_COUNTEREXAMPLE_REACH = 0.95  # of the distance to the gestures, within which one rejects


class _Rule(NamedTuple):
    nearest: int
    """A distance is the mean over this many references."""
    around: int
    """The limit is the mean of this many references' limits."""
    slack: float
    """The limit, as a multiple of the references' own spacing."""


_WITH_IMAGES, _WITHOUT_IMAGES = _Rule(2, 3, 1.02), _Rule(4, 6, 1.15)


class Descriptors(NamedTuple):
    """What movements are compared by. A part that a recipe doesn't provide has no columns."""

    embeddings: Real
    """(movements, d)"""
    profiles: Real
    """(movements, p)"""
    images: Real
    """(movements, bins, frames) spectrograms."""
    logits: Real
    """(movements, classes)"""

    def log_distances(self, others: "Descriptors") -> Real:
        """Return (movements, others): the mean log distance, over the parts that `others` have."""
        squares = [_squared_distances(self.embeddings, others.embeddings)]
        if others.profiles.size:
            squares.append(_squared_distances(self.profiles, others.profiles))
        if others.images.size:
            ours, theirs = self.images.astype(np.float32), others.images.astype(np.float32)
            squares.append(_squared_distances(rhythms(ours), rhythms(theirs)))
            squares.append(2 - 2 * best_correlation(ours, theirs))
        logarithms: Real = np.log(np.maximum(squares, 1e-12)).mean(axis=0) / 2
        return logarithms

    def select(self, rows: NDArray[np.bool_]) -> "Descriptors":
        """Keep some of the movements."""
        return Descriptors(*(part[rows] for part in self))


@dataclass(frozen=True, eq=False)
class NoveltyDetector:
    """Scores movements by their distance from reference gestures, relative to their spacing."""

    references: Descriptors
    limits: Real
    """(references,) the log distance that is still familiar near each."""
    counterexamples: Descriptors
    """Movements that are known to be no gesture."""

    @classmethod
    def fit(
        cls, references: Descriptors, captures: NDArray[np.intp], is_cut: bool
    ) -> "NoveltyDetector | None":
        """Measure the references' spacing. Rows with equal `captures` are crops of one capture."""
        if len(np.unique(captures)) < _FEWEST:
            return None
        rule, distances = _rule_for(references), references.log_distances(references)
        is_same = captures[:, None] == captures
        spacing = np.sort(np.where(is_same, np.inf, distances))[:, : rule.nearest].mean(axis=1)
        spacing = spacing.clip(min=np.median(distances[~is_same]) + np.log(_SMALLEST_SPACING))
        limits = (spacing + spacing.mean()) / 2 + np.log(
            rule.slack * (1 if is_cut else _UNCUT_SLACK)
        )
        return cls(references, limits.astype(np.float32), references.select(captures < 0))

    def rejecting(self, movements: Descriptors) -> "NoveltyDetector":
        """Return a detector that also has these counterexamples."""
        parts = (  # a file from an earlier release lacks some parts, which are then left out
            np.concatenate([old, new[:, : old.shape[1]].reshape(len(new), *old.shape[1:])])
            for old, new in zip(self.counterexamples, movements, strict=True)
        )
        return replace(self, counterexamples=Descriptors(*parts))

    def without(self, movements: Descriptors) -> "NoveltyDetector":
        """Return a detector that no longer has these movements as counterexamples."""
        ours, theirs = self.counterexamples.embeddings, movements.embeddings
        is_same = np.abs(ours[:, None] - theirs).max(axis=2).min(axis=1) < 1e-3
        return replace(self, counterexamples=self.counterexamples.select(~is_same))

    def scores(self, movements: Descriptors) -> Real:
        """Return (movements,) novelty scores. The limit is 1, and near a counterexample is inf."""
        references, rule = self.references, _rule_for(self.references)
        distances, confidence = movements.log_distances(references), np.zeros(1)
        if references.images.size:
            classes = movements.logits.argmax(axis=1)[:, None]
            distances += _OTHER_CLASS * (classes != references.logits.argmax(axis=1))
            usual = np.median(_margins(references.logits)) + 1e-6
            confidence = np.minimum(_margins(movements.logits) / usual, 1)
        nearest = np.sort(distances)[:, : rule.nearest].mean(axis=1)
        limits = self.limits[distances.argsort()[:, : rule.around]].mean(axis=1)
        scores: Real = np.exp(nearest - limits - _CONFIDENCE * confidence)
        if len(self.counterexamples.embeddings):
            closest = movements.log_distances(self.counterexamples).min(axis=1)
            scores[closest < nearest + np.log(_COUNTEREXAMPLE_REACH)] = np.inf
        return scores


def _rule_for(references: Descriptors) -> _Rule:
    return _WITH_IMAGES if references.images.size else _WITHOUT_IMAGES


def _margins(logits: Real) -> Real:
    second, first = np.sort(logits)[:, -2:].T
    margins: Real = first - second
    return margins


def _squared_distances(rows: Real, others: Real) -> Real:
    rows, others = (each.reshape(len(each), -1).astype(float) for each in (rows, others))
    squares: Real = (rows**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * rows @ others.T
    return squares
