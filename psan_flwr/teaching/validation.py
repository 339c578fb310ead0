"""Cross-validating teaching at one receiver, by session wherever there are several."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.special import softmax

from psan_flwr.csi.capture import Real
from psan_flwr.data.digests import capture_id
from psan_flwr.data.features import load_features
from psan_flwr.data.recording import Recording
from psan_flwr.errors import DataError
from psan_flwr.log import LOG, filtered
from psan_flwr.model import scoring, trade_off
from psan_flwr.model.examples import stacked
from psan_flwr.recipes.pipeline import Builder
from psan_flwr.recipes.registry import RECIPES
from psan_flwr.recipes.still_room import STILL_ROOM, ridge_weights
from psan_flwr.teaching.fine_tuning import MOST_CAPTURES
from psan_flwr.teaching.folder import teach_material
from psan_flwr.teaching.label_propagation import left_out_labels
from psan_flwr.teaching.material import Material
from psan_flwr.text import find_name
from psan_flwr.trained.model import Model

_MOST_FOLDS, _FOLDS_IN_ONE_SESSION = 8, 5
_MOST_LEFT_OUT = 3  # classes, each of which costs one fine-tuning
_SUSPECT = 0.15  # the belief in a capture's own label, below which it looks wrong
_FIT_TO_JUDGE = 0.7  # the accuracy below which a model accuses no label
_SURE = 0.55  # and the belief in another, which it then needs

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Suspect:
    """A capture whose label looks wrong."""

    capture: str
    label: str
    guess: str
    probability: float


@dataclass(frozen=True)
class Validation:
    """How models did on the labelled captures that they were not taught."""

    receiver: str
    split: str
    """It is "session", or "time" for stretches of each class within one session."""
    classes: tuple[str, ...]
    score: scoring.Score
    refused: int
    """Labelled captures that are unusable. They count as wrong."""
    interval: tuple[float, float]
    """Of 95%, for the accuracy."""
    by_fold: dict[str, float]
    still_room: float
    """How well the static channel alone does under this split, averaged over classes."""
    suspects: list[Suspect]
    untested: list[str]
    """The classes that no fold could be taught, and then tested on."""
    trade: list[trade_off.Row]
    """Misses against false events. A class that is left out stands for other movements."""


def validate(
    model: Model | None,
    material: Material,
    network: str | Builder | None,
    seed: int,
    wake: str = "",
) -> Validation:
    """Teach `model`, or a first one, without each fold in turn, and test it on that fold."""
    recordings = [recording for recording, _ in material.captures]
    names = [
        (find_name(r.label or "", model.classes) if model else None) or r.label for r in recordings
    ]
    classes = tuple(sorted(set(filter(None, names))))
    if len(classes) < 2:
        raise DataError(
            f"Validating needs usable labelled captures of two classes, and {material.receiver} "
            f"has {'only ' + repr(classes[0]) if classes else 'none'}. Record or label another."
        )
    labels = np.array([classes.index(name) if name else -1 for name in names])
    if wake and not (wake := find_name(named := wake, classes) or ""):
        raise DataError(
            f"Unknown gesture {named!r} for --wake. The labels are: {', '.join(classes)}."
        )
    split, folds = _folds(recordings, labels)
    features = material.features
    if model and (count := sum(map(model.was_taught, features, map(capture_id, recordings)))):
        LOG.warning(
            "The model was taught %d of these captures, so first models are tested instead", count
        )
        model = None

    heard = stacked(
        (material.heard.get(r.name, f.values) for r, f in material.captures), material.recipe.shape
    )
    truths, answered = np.array(classes)[labels], list[trade_off.Answer]()

    def fit(start: Model | None, is_kept: Mask) -> Model:
        part = replace(material, captures=[material.captures[i] for i in np.flatnonzero(is_kept)])
        with filtered(lambda _: False):  # each fold would say the same
            return teach_material(start, part, None, network, seed).model

    def taught(is_kept: Mask, is_tested: Mask) -> Real:
        fitted = fit(model, is_kept)
        answered.extend(trade_off.answers(fitted, heard[is_tested], truths[is_tested].tolist()))
        answers = [
            fitted.calibrated_probabilities(row)
            for row in fitted.outputs(features[is_tested]).logits
        ]
        return np.array([[each.get(name, 0.0) for name in classes] for each in answers])

    probabilities = _out_of_fold(folds, labels, taught)
    is_tested = ~np.isnan(probabilities[:, 0])
    is_right = probabilities.argmax(axis=1) == labels
    by_fold = {
        name: float(is_right[own].mean())
        for name, fold in folds.items()
        if (own := fold & is_tested).any()
    }
    score = scoring.score(probabilities[is_tested], labels[is_tested])
    refused = len(material.refused)
    gestures = sorted({each.truth for each in answered if each.is_gesture} - {wake})
    for name in gestures[: _MOST_LEFT_OUT * (len(classes) > 2)]:
        is_left_out = labels == classes.index(name)
        fitted = fit(None, (labels >= 0) & ~is_left_out)
        answered += trade_off.answers(fitted, heard[is_left_out], truths[is_left_out].tolist())
    return Validation(
        material.receiver,
        split,
        classes,
        score.with_refused(refused),
        refused,
        _interval(np.append(is_right[is_tested], np.zeros(refused, bool)), list(by_fold.values())),
        by_fold,
        _still_room(material, folds, labels),
        _suspects(material, classes, labels, probabilities)
        if score.accuracy >= _FIT_TO_JUDGE
        else [],
        [name for place, name in enumerate(classes) if place not in labels[is_tested]],
        trade_off.trade_off(answered, refused, material.radio.seconds, wake),
    )


def _folds(
    recordings: Sequence[Recording], labels: NDArray[np.int64]
) -> tuple[str, dict[str, Mask]]:
    """Return whole sessions or, if no class could be tested so, stretches of each class in time."""
    sessions = np.array([recording.session.casefold() for recording in recordings])
    names = list(dict.fromkeys(sorted(sessions[labels >= 0].tolist())))
    groups = map(list, np.array_split(names, min(len(names), _MOST_FOLDS)))
    folds = {", ".join(group) or "(no session)": np.isin(sessions, group) for group in groups}
    tested = {label for fold in folds.values() for label in labels[_testable(fold, labels)]}
    if len(tested) > 1:
        return "session", folds
    if len(names) > 1:
        LOG.warning("No two classes recur from session to session, so sessions can't be held out")
    order = np.lexsort([[r.order for r in recordings], [r.time or 0 for r in recordings]])
    parts = np.full(len(labels), -1)
    for label in range(labels.max() + 1):
        own = order[labels[order] == label]
        parts[own] = np.arange(len(own)) * _FOLDS_IN_ONE_SESSION // len(own)
    folds = {f"part {part + 1}": parts == part for part in range(_FOLDS_IN_ONE_SESSION)}
    if not any(_testable(fold, labels).any() for fold in folds.values()):
        raise DataError("Validating needs two labelled captures of each class. Record more.")
    return "time", folds


def _testable(fold: Mask, labels: NDArray[np.int64]) -> Mask:
    """Return a mask of a fold's captures whose class also occurs in the other folds."""
    taught = np.unique(labels[~fold & (labels >= 0)])
    mask: Mask = fold & np.isin(labels, taught) & (len(taught) > 1)
    return mask


def _out_of_fold(
    folds: dict[str, Mask], labels: NDArray[np.int64], answer: Callable[[Mask, Mask], Real]
) -> Real:
    """Return (captures, classes) from `answer(taught, tested)`, with NaN for the untested."""
    answers = np.full((len(labels), labels.max() + 1), np.nan)
    for fold in folds.values():
        if (is_tested := _testable(fold, labels)).any():
            answers[is_tested] = answer(~fold, is_tested)
    return answers


def _interval(is_right: Mask, by_fold: list[float]) -> tuple[float, float]:
    """Return Wilson's interval, widened by as much as the folds differ beyond chance."""
    low, high = stats.binomtest(int(is_right.sum()), len(is_right)).proportion_ci(method="wilson")
    spread = 2 * float(stats.sem(by_fold)) if len(by_fold) > 1 else 0.0
    mean = float(is_right.mean())
    return max(0.0, min(low, mean - spread)), min(1.0, max(high, mean + spread))


def _still_room(material: Material, folds: dict[str, Mask], labels: NDArray[np.int64]) -> float:
    recordings, recipe = [recording for recording, _ in material.captures], RECIPES[STILL_ROOM]
    loaded = load_features(recordings, recipe, material.spec)
    found = {recording.name: features.values for recording, features in loaded.usable}
    blank, classes = np.zeros(recipe.shape), labels.max() + 1
    inputs = stacked((found.get(r.name, blank) for r in recordings), (math.prod(recipe.shape),))

    def regressed(is_kept: Mask, is_tested: Mask) -> Real:
        is_kept = is_kept & (labels >= 0)
        weights, biases = np.split(
            ridge_weights(inputs[is_kept], labels[is_kept], classes), [-classes]
        )
        probabilities: Real = softmax(
            inputs[is_tested] @ weights.reshape(classes, -1).T + biases, axis=-1
        )
        return probabilities

    probabilities = _out_of_fold(folds, labels, regressed)
    is_tested = ~np.isnan(probabilities[:, 0])
    return scoring.score(probabilities[is_tested], labels[is_tested]).balanced_accuracy


def _suspects(
    material: Material, classes: tuple[str, ...], labels: NDArray[np.int64], probabilities: Real
) -> list[Suspect]:
    """Return the labels that both the fold's model and the most similar captures contradict."""
    places = np.flatnonzero(labels >= 0)[: 2 * MOST_CAPTURES]
    inputs = material.recipe.fit_scale(material.features)(material.features[places])
    neighbours = left_out_labels(
        material.recipe.similarity(inputs, inputs), labels[places], len(classes)
    )
    beliefs = np.nanmean([neighbours, probabilities[places]], axis=0)
    suspects = [
        Suspect(
            material.captures[place][0].name,
            classes[labels[place]],
            classes[belief.argmax()],
            round(float(belief.max()), 2),
        )
        for place, belief in zip(places, beliefs, strict=True)
        if belief[labels[place]] < _SUSPECT
        and belief.max() > _SURE
        and (labels == labels[place]).sum() > 2
    ]
    return sorted(suspects, key=lambda suspect: -suspect.probability)
