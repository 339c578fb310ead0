"""Fine-tuning a model at its receiver, on labelled captures and on pseudo-labels for the rest."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from psan_flwr.csi.capture import Real
from psan_flwr.model.examples import FROM_NEIGHBOURS, stacked
from psan_flwr.teaching import confidence
from psan_flwr.teaching.label_propagation import (
    CONFIDENT,
    is_near_its_class,
    propagate_labels,
    worth_labelling,
)
from psan_flwr.teaching.references import ENOUGH_LABELS, Recut, no_recut, with_detector
from psan_flwr.trained.model import Model
from psan_flwr.training.devices import Device
from psan_flwr.training.fine_tuning_steps import fine_tuned

MOST_CAPTURES = 400  # of each kind, labelled or not: comparing them grows with the square
FEWEST_PER_CLASS = 4  # unlabelled captures, to learn without labels. Fewer do more harm than good

_STEPS, _STEPS_IF_NEW = 100, 300
# How often a capture is drawn in training, if one with a confident pseudo-label counts 1.
_DEMONSTRATION_WEIGHT, _UNCERTAIN_WEIGHT = 2.0, 0.5
# The share of the old weights in the new model.
_RETAINED, _RETAINED_IF_CLASSES_ARE_UNSEEN = 0.35, 0.5
# Without labels, equal shares are all that corrects a model's bias, so they count for more.
_EVENNESS_WITHOUT_LABELS = 5.0
_TRUST_EXPONENT = 4  # so that only a model that predicts nearly every demonstration has a say
_MODEL_WEIGHTS = 0.08, 0.68  # in label propagation, at the least and the most trust
_SUGGESTIONS = 5


@dataclass(frozen=True)
class FineTuning:
    """The outcome of fine-tuning."""

    model: Model
    declined: str = ""
    """Why the model was left as it is."""
    worth_labelling: list[int] = field(default_factory=list)
    """Indices of unlabelled captures, the most useful first."""
    lacks_captures: bool = False
    """Whether it declined for want of captures, and not because of what they show."""


@dataclass(frozen=True)
class Propagated:
    """Pseudo-labels for the unlabelled captures."""

    probabilities: Real
    """(captures, classes)"""
    trust: float
    """From 0 to 1: how well the model predicts the demonstrations, or 1 without any."""
    worth_labelling: list[int]
    is_near: NDArray[np.bool_]
    """(captures,) whether each is close to a demonstration of its class."""


def teach(
    model: Model,
    unlabelled: Real,
    rng: np.random.Generator,
    device: Device,
    known_classes: int,
    is_augmented: bool = True,
    recut: Recut = no_recut,
) -> FineTuning:
    """Learn from the model's demonstrations and from `unlabelled` features.

    The model's predictions count for its first `known_classes` classes. With 0 it is a new model.
    """
    if not model.demonstrations:
        return _adapt(model, unlabelled, rng, device, is_augmented, recut)
    labels, found = model.demonstrated_labels, propagate(model, unlabelled, rng, known_classes)
    has_neighbours = any(each.manifest_id == FROM_NEIGHBOURS for each in model.demonstrations)
    forgotten = _classes_without_examples(model, found.probabilities, known_classes)
    if forgotten and not has_neighbours:  # a user can label those, but a room may never use them
        cause = (
            f"it would forget {', '.join(forgotten)}, since no capture has such a label, and too "
            "few unlabelled ones seem to be such"
        )
        return FineTuning(model, cause, lacks_captures=True)
    # Each demonstration also counts as a listener would have cut it, so that streams look alike.
    cut = [place for place, each in enumerate(model.demonstrations) if each.heard is not None]
    heard = stacked((model.demonstrations[place].as_streamed for place in cut), model.recipe.shape)
    features = np.concatenate([model.demonstrated, unlabelled, heard])
    targets = np.vstack([np.eye(len(model.classes))[labels], _sharpened(found.probabilities)])
    shares = np.repeat([_DEMONSTRATION_WEIGHT, 1.0], [len(labels), len(unlabelled)])
    if has_neighbours:  # nobody chose how often each class occurs, so rare ones are drawn more
        counts = np.bincount(labels)[labels]
        shares[: len(labels)] *= np.sqrt(counts.mean() / counts)
    shown = Counter(each.label for each in model.demonstrations)
    if has_enough := all(shown[name] >= ENOUGH_LABELS for name in model.gestures):
        shares[len(labels) :] *= found.is_near  # the others may be everyday movements
    shares[cut] /= 2
    captures = np.r_[: len(targets), cut].astype(np.intp)
    steps = max(_STEPS if known_classes and not has_neighbours else _STEPS_IF_NEW, len(labels))
    inputs, targets, shares = model.scale(features), targets[captures], shares[captures]
    trained = [place for place, name in enumerate(model.classes) if name not in forgotten]
    weights = fine_tuned(model, inputs, targets, trained, shares, steps, rng, device, is_augmented)
    retained = _RETAINED * found.trust if known_classes == len(model.classes) else 0.0
    taught = _moved_to(model, weights, _RETAINED_IF_CLASSES_ARE_UNSEEN if forgotten else retained)

    count = len(labels) + (0 if has_enough else len(unlabelled))
    gestures = features[:count][_is_gesture(model, targets[:count])]
    is_other = [
        d.label == model.other and d.manifest_id != FROM_NEIGHBOURS for d in model.demonstrations
    ]
    taught = with_detector(taught, gestures, model.demonstrated[is_other], recut)
    return FineTuning(
        replace(taught, temperature=model.recipe.temperature), "", found.worth_labelling
    )


def _adapt(
    model: Model,
    unlabelled: Real,
    rng: np.random.Generator,
    device: Device,
    is_augmented: bool,
    recut: Recut,
) -> FineTuning:
    """Learn without any label, but only if the model tells the clusters of captures apart."""
    if len(unlabelled) < (fewest := FEWEST_PER_CLASS * len(model.classes)):
        cause = f"it has no labels, and only {len(unlabelled)} of {fewest} captures"
        return FineTuning(model, cause, lacks_captures=True)
    found = propagate(model, unlabelled, rng, len(model.classes))
    log_probabilities = model.log_probabilities(unlabelled)
    if not confidence.is_safe_to_adapt(log_probabilities, found.probabilities):
        cause = (
            "its captures don't form a clear group for each class, so adapting could do harm. "
            "Some gestures may be unused, or many movements no gesture"
        )
        return FineTuning(model, cause, found.worth_labelling)
    is_confident = found.probabilities.max(axis=1) > CONFIDENT
    own = np.exp(log_probabilities)
    targets = np.where(is_confident[:, None], _sharpened(found.probabilities), own)
    shares = np.where(is_confident, 1.0, _UNCERTAIN_WEIGHT)
    inputs, classes = model.scale(unlabelled), list(range(len(model.classes)))
    weights = fine_tuned(model, inputs, targets, classes, shares, _STEPS, rng, device, is_augmented)
    gestures = unlabelled[_is_gesture(model, targets)]
    adapted = with_detector(_moved_to(model, weights, _RETAINED), gestures, gestures[:0], recut)
    return FineTuning(adapted, "", found.worth_labelling)


def propagate(model: Model, unlabelled: Real, rng: np.random.Generator, known: int) -> Propagated:
    """Pseudo-label captures from the demonstrations and the model's first `known` classes."""
    compared = np.sort(rng.permutation(len(model.demonstrations))[:MOST_CAPTURES])
    labels, classes = model.demonstrated_labels[compared], np.arange(len(model.classes))
    features = np.concatenate([model.demonstrated[compared], unlabelled])
    if not len(unlabelled):
        return Propagated(np.zeros((0, len(classes))), 0.0, [], np.zeros(0, bool))
    outputs, scores, trust = model.outputs(features), np.zeros((len(features), len(classes))), 1.0
    if known:
        scores[:, :known] = log_softmax(outputs.logits[:, :known].astype(float), axis=-1)
        # A class that is new to the model is as probable as the one that it predicts.
        scores[:, known:] = scores[:, :known].max(axis=1, keepdims=True)
    if (is_known := labels < known).any():
        trust = float(
            np.exp(scores[np.arange(len(labels)), labels][is_known]).mean() ** _TRUST_EXPONENT
        )
    may_be_absent = ((classes >= known) & (known > 0)) | (np.array(model.classes) == model.other)
    weights = {"evenness": _EVENNESS_WITHOUT_LABELS}
    if len(labels):
        weights = {"model_weight": float(np.interp(trust, [0, 1], _MODEL_WEIGHTS))}
    with threadpool_limits(1):  # the same bits on any number of cores
        similarity = model.recipe.similarity(model.scale(features), outputs.embeddings)
        probabilities = propagate_labels(
            similarity, labels, scores[len(labels) :], may_be_absent, **weights
        )
    suggestions = worth_labelling(similarity, probabilities, _SUGGESTIONS)
    is_near = is_near_its_class(similarity, labels, probabilities.argmax(axis=1))
    return Propagated(probabilities, trust, suggestions, is_near)


def _sharpened(probabilities: Real) -> Real:
    squares: Real = probabilities**2 / (probabilities**2).sum(axis=1, keepdims=True)
    return squares


def _moved_to(model: Model, weights: Real, retained: float) -> Model:
    """Return the model with new `weights`, but for the share `retained` of its old ones."""
    moved = replace(model, weights=weights + np.float32(retained) * (model.weights - weights))
    moved.check_sound()
    return moved


def _is_gesture(model: Model, targets: Real) -> np.ndarray:
    return np.isin(np.array(model.classes)[targets.argmax(axis=1)], model.gestures)


def _classes_without_examples(model: Model, probabilities: Real, known: int) -> list[str]:
    """Name the classes that have neither a demonstration nor enough pseudo-labels."""
    missing = np.setdiff1d(np.arange(known), model.demonstrated_labels)
    if len(probabilities) >= FEWEST_PER_CLASS * len(missing):
        missing = np.setdiff1d(missing, probabilities.argmax(axis=1))
    return [model.classes[place] for place in missing]
