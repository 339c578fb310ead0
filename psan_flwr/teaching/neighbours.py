"""Labelling a receiver's captures with its neighbours' predictions for the same movements."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_softmax
from threadpoolctl import threadpool_limits

from psan_flwr.csi.capture import Real
from psan_flwr.model.room import as_votes, pooled
from psan_flwr.seeds import seeded
from psan_flwr.storage import Arrays
from psan_flwr.teaching.fine_tuning import MOST_CAPTURES, propagate
from psan_flwr.teaching.label_propagation import propagate_labels
from psan_flwr.trained.model import Model

Integers = NDArray[np.int64]

UNLABELLED = -1
"""The pseudo-label of a capture that no usable neighbour recorded."""

_PERMUTATIONS = 200
_FEWEST_PAIRS = 9  # of captures with equal labels. With fewer, no z-score can be high enough
_LEAST_Z_OF_LABELS, _LEAST_Z_OF_VOTES = 2.0, 3.0
_CLEARLY_HIGHER_Z = 2.0  # by which one of two contradicting neighbours must lead to be believed
_FEWEST_COMPARED = 8  # movements, to tell whether two neighbours contradict each other
_LEAST_KAPPA_OF_NEIGHBOURS, _LEAST_KAPPA_OF_MODEL = 0.3, 0.5
_LEAST_PROBABILITY = 1e-3
_REJECTION_LIMIT = 1.1  # above a listener's, since a gesture taught as `other` stays missed
_REJECTION_SOFTNESS = 0.1  # in the logarithm of the novelty score
_LEAST_REJECTION = 0.1  # the novelty score is a rough test, so it is never taken as certain
_SMOOTHING = {"similarity_weight": 9, "model_weight": 2, "evenness": 0}


@dataclass(frozen=True)
class Votes:
    """One receiver's predictions for some movements."""

    ids: Integers
    """(movements,)"""
    probabilities: Real
    """(movements, classes)"""
    rejection: Real
    """(movements,) the probability that a movement is none of the classes."""
    label_quality: float = np.nan
    """The `consistency` of the labels that its model was trained on."""

    def arrays(self) -> Arrays:
        """Return the votes as named arrays."""
        return {name: np.array(value, order="C") for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Votes":
        """Undo `arrays`."""
        quality = arrays["label_quality"].item()
        return cls(arrays["ids"], arrays["probabilities"], arrays["rejection"], quality)

    def rows_for(self, ids: Integers) -> Integers:
        """Return the row of each movement in `ids`, or -1 if there is no vote on it."""
        rows = {movement: row for row, movement in enumerate(self.ids.tolist())}
        return np.array([rows.get(movement, -1) for movement in ids.tolist()], np.int64)

    def with_rejection(self, other: int | None) -> Real:
        """Return scores (movements, classes + 1). A rejection is for `other`, or else the last."""
        # Relative to the best class, so that doubt between gestures is no reason to reject.
        relative = self.probabilities / self.probabilities.max(axis=1, keepdims=True)
        accepted = relative * (1 - self.rejection[:, None])
        columns: Real = np.pad(accepted, ((0, 0), (0, 1)))
        columns[:, -1 if other is None else other] += self.rejection
        return columns


@dataclass(frozen=True)
class PseudoLabels:
    """What a receiver's neighbours say about its captures."""

    labels: Integers
    """(captures,) a class, `UNLABELLED`, or the number of classes for a rejected movement."""
    teachers: list[str] = field(default_factory=list)
    """The neighbours that were used."""
    refused: dict[str, str] = field(default_factory=dict)
    """The other neighbours, each with the reason."""


def cast_votes(model: Model, ids: Integers, features: Real) -> Votes:
    """Predict a labelled receiver's own captures, `features` (captures, ...), for its neighbours.

    If the model has demonstrations, their labels are propagated to similar captures, which is more
    accurate than the network alone.
    """
    probabilities = np.exp(model.log_probabilities(features, calibrated=True))
    rejection, quality = np.zeros(len(ids)), np.nan
    if model.detector and len(ids):
        odds = np.log(model.novelty(features) / _REJECTION_LIMIT + 1e-12) / _REJECTION_SOFTNESS
        rejection = expit(odds).clip(_LEAST_REJECTION, 1 - _LEAST_REJECTION)
    if model.demonstrations:
        rng, labels = seeded("votes", model.receiver), model.demonstrated_labels
        accepted = np.flatnonzero(rejection <= 0.5)
        for part in np.array_split(accepted, -(-len(accepted) // MOST_CAPTURES) or 1):
            found = propagate(model, features[part], rng, len(model.classes))
            probabilities[part] = found.probabilities
        some = rng.permutation(len(labels))[:MOST_CAPTURES]
        # Without the network's embeddings, which have been fitted to these very labels.
        inputs = model.scale(model.demonstrated[some])
        quality = consistency(model.recipe.similarity(inputs, inputs), labels[some])
    return Votes(ids, probabilities, rejection, quality)


def pseudo_label(
    similarity: Real, ids: Integers, votes: Mapping[str, Votes], other: int | None, is_timed: bool
) -> PseudoLabels:
    """Label captures by the pooled `votes` of the neighbours that pass three checks.

    A neighbour's labels must fit its own captures, its predictions must depend on this receiver's
    captures, and it must not contradict the other neighbours. This receiver's model has no say,
    since a badly placed receiver disagrees with its neighbours by nature.

    Parameters
    ----------
    similarity : array (captures, captures)
        Of this receiver's captures, whose movements are `ids`.
    other : int, optional
        The class of movements that are no gesture.
    is_timed : bool
        Whether captures were matched by time. They may then coincide by chance, so a neighbour
        needs enough shared movements to pass the second check.
    """
    opinions, answers, refused = {}, {}, {}
    for name, own in votes.items():
        rows = own.rows_for(ids)
        if (is_shared := rows >= 0).any():
            opinions[name] = own.with_rejection(other)[rows]
            answers[name] = np.where(is_shared, opinions[name].argmax(axis=1), UNLABELLED)
            z = consistency(similarity[np.ix_(is_shared, is_shared)], answers[name][is_shared])
            if reason := _reason_to_refuse(own.label_quality, z, int(is_shared.sum()), is_timed):
                refused[name] = reason
    usable = {name: each for name, each in answers.items() if name not in refused}
    for name in _contradicting(usable, votes, other):
        refused[name] = "its predictions contradict another neighbour's. Check the labels of both"
    teachers, labels = sorted(answers.keys() - refused.keys()), np.full(len(ids), UNLABELLED)
    if teachers:
        heard = np.array([answers[name] != UNLABELLED for name in teachers])
        scores = np.log(np.array([opinions[name] for name in teachers]) + _LEAST_PROBABILITY)
        shared = heard.any(axis=0)
        totals = log_softmax((scores * heard[..., None]).sum(axis=0)[shared], axis=1)
        labels[shared] = _smoothed(similarity[np.ix_(shared, shared)], totals)
    return PseudoLabels(labels, teachers, refused)


def room_answer(own: Real, ids: Integers, votes: Iterable[Votes]) -> Real:
    """Pool `own` probabilities (captures, classes) with the `votes` on the same movements."""
    totals, voters = as_votes(np.log(own + 1e-300)), np.ones(len(ids))
    for each in votes:
        rows = each.rows_for(ids)
        totals[rows >= 0] += as_votes(np.log(each.probabilities[rows[rows >= 0]] + 1e-300))
        voters += rows >= 0
    return pooled(totals, voters)


def agrees(predicted: Integers, pseudo_labels: Integers) -> bool:
    """Return whether a receiver's model already fits what its neighbours say."""
    return _kappa(predicted, pseudo_labels) >= _LEAST_KAPPA_OF_MODEL


def consistency(similarity: Real, labels: Integers) -> float:
    """Test whether captures with equal labels are more alike than chance would make them.

    Return the z-score of their summed `similarity` (captures, captures) among random permutations
    of `labels` (captures,), or NaN if the labels are too few or all equal. Renaming the classes
    does not change it.
    """
    counts = np.bincount(labels)
    if (counts * (counts - 1) // 2).sum() < _FEWEST_PAIRS or np.count_nonzero(counts) < 2:
        return np.nan
    rng, one_hot = seeded("consistency"), np.eye(len(counts))[labels]

    def total(members: Real) -> float:
        return float((similarity @ members * members).sum())

    with threadpool_limits(1):
        by_chance = [total(rng.permutation(one_hot)) for _ in range(_PERMUTATIONS)]
        return float((total(one_hot) - np.mean(by_chance)) / (np.std(by_chance) + 1e-9))


def _reason_to_refuse(label_quality: float, z: float, shared: int, is_timed: bool) -> str:
    if label_quality < _LEAST_Z_OF_LABELS:
        return (
            "its labels fit its own captures no better than random labels would. Check them with "
            "`psan validate`, or label more"
        )
    if z < _LEAST_Z_OF_VOTES:
        return (
            f"its predictions for {shared} shared movements are unrelated to this receiver's "
            "captures. A clock may be off, or its model poor"
        )
    if np.isnan(z) and is_timed:
        return (
            f"the {shared} shared movements are too few, or too alike, to confirm that the clocks "
            "agree. Record more, with several gestures"
        )
    return ""


def _contradicting(
    answers: Mapping[str, Integers], votes: Mapping[str, Votes], other: int | None
) -> list[str]:
    """Remove the neighbour that agrees least with the rest, until all agree."""
    kappas: dict[str, dict[str, float]] = {name: {} for name in answers}
    for first, second in combinations(answers, 2):
        pair = np.array([answers[first], answers[second]])
        no_gesture = [UNLABELLED, votes[first].probabilities.shape[1] if other is None else other]
        pair = pair[:, ~np.isin(pair, no_gesture).any(axis=0)]
        if pair.shape[1] >= _FEWEST_COMPARED:
            kappas[first][second] = kappas[second][first] = _kappa(*pair)
    removed: list[str] = []
    while True:
        left = {
            name: {peer: kappa for peer, kappa in row.items() if peer not in removed}
            for name, row in kappas.items()
            if name not in removed
        }
        means = {name: float(np.mean([*row.values()])) for name, row in left.items() if row}
        worst = min(means, key=means.__getitem__, default=None)
        if worst is None or means[worst] >= _LEAST_KAPPA_OF_NEIGHBOURS:
            return removed
        if len(means) > 2:
            removed.append(worst)
        else:  # of two, either may be wrong
            low, high = sorted(means, key=lambda name: votes[name].label_quality)
            is_clear = votes[high].label_quality - votes[low].label_quality >= _CLEARLY_HIGHER_Z
            removed += [low] if is_clear else [low, high]


def _kappa(first: Integers, second: Integers) -> float:
    """Return the share of equal labels, rescaled so that 0 is guessing among those that occur.

    This is Brennan and Prediger's kappa. Cohen's is near 0 whenever one class dominates.
    """
    chance = 1 / max(2, len(np.union1d(first, second)))
    return float((np.mean(first == second) - chance) / (1 - chance)) if len(first) else 1.0


def _smoothed(similarity: Real, log_probabilities: Real) -> Integers:
    """Let similar captures correct each other's labels, where the neighbours were unsure."""
    no_labels, every_class = np.zeros(0, np.int64), np.ones(log_probabilities.shape[1], bool)
    with threadpool_limits(1):
        smoothed = propagate_labels(
            similarity, no_labels, log_probabilities, every_class, **_SMOOTHING
        )
    labels: Integers = smoothed.argmax(axis=1)
    return labels
